import numpy as np
import pytest
from scipy import sparse, special

from benchmarks.study.scenarios import MODELS
from harness import codes, column, only_fit, statistics


@pytest.mark.parametrize("solver", ["lbfgs", "gradient_descent"])
@pytest.mark.parametrize("model", MODELS, ids=lambda model: model.name)
def test_every_solver_descends_to_the_same_optimum(api, rng, model, solver):
    body = model.body(rng, 300)[0]
    direct, other = api.fit(**body), api.fit(**body, solver={"type": solver, "trace": True})
    assert column(other, "std_error") == pytest.approx(column(direct, "std_error"), rel=1e-5)
    assert only_fit(other)["solver"]["type"] == solver
    losses = [step["loss"] for step in only_fit(other)["solver"]["trace"]]
    assert losses[-1] == pytest.approx(statistics(direct)["loss"], rel=1e-5)
    assert model.name == "negative_binomial" or np.all(np.diff(losses) <= 1e-12)


def test_a_learning_rate_gives_textbook_steps_and_too_high_a_one_is_explained(api):
    request = {"data": {"y": [1.0, 3.0]}, "formula": "y ~ 1"}
    solver = {"type": "gradient_descent", "start": [10], "trace": True}
    trace = only_fit(api.fit(**request, solver={**solver, "learning_rate": 0.5}))["solver"]["trace"]
    assert [step["gradient_norm"] for step in trace[:4]] == pytest.approx([8, 4, 2, 1])
    assert trace[0]["loss"] == pytest.approx((81 + 49) / 4)
    refusal = api.refusal("/fit", **request, solver={**solver, "learning_rate": 3})
    assert (refusal["code"], "learning_rate" in refusal["detail"]) == ("not_converged", True)
    assert refusal["trace"][1]["loss"] > refusal["trace"][0]["loss"]


@pytest.mark.parametrize("solver", ["direct", "lbfgs", "gradient_descent"])
def test_a_start_at_the_optimum_stays_there_and_too_few_steps_are_refused(api, rng, solver):
    x = rng.uniform(10, 20, 100)
    request = {
        "data": {"x": x, "y": rng.poisson(np.exp(np.sin(x / 3)))},
        "formula": "y ~ poly(x, 3)",
        "family": "poisson",
    }
    best = list(column(api.fit(**request)).values())
    assert statistics(api.fit(**request, solver={"type": solver, "start": best}))["iterations"] == 1
    refusal = api.refusal("/fit", **request, solver={"type": solver, "max_iterations": 2, "trace": True})
    assert (refusal["code"], len(refusal["trace"])) == ("not_converged", 2)
    assert "4" in api.refusal("/fit", **request, solver={"type": solver, "start": [0]})["detail"]


@pytest.fixture
def wide(rng):
    g, x = np.append(np.arange(8000), rng.integers(8000, size=32_000)), rng.normal(size=40_000)
    return {"g": g, "x": x, "y": rng.binomial(1, special.expit(x + rng.normal(size=8000)[g]))}


def test_a_wide_ridge_goes_matrix_free_and_says_so(api, wide):
    penalty = {"type": "ridge", "strength": 1e-4, "standardize": False}
    model = api.fit(wide, formula="y ~ x + factor(g)", family="binomial", penalty=penalty)
    assert only_fit(model)["solver"] == {"type": "lbfgs", "standard_errors": False}
    assert "no_standard_errors" in codes(model)
    weights = np.array(list(column(model).values()))
    levels = sparse.csr_array((np.ones(40_000), (np.arange(40_000), wide["g"])))[:, 1:]
    x = sparse.hstack([np.column_stack([np.ones(40_000), wide["x"]]), levels])
    mu = special.expit(x @ weights)
    assert x.T @ (wide["y"] - mu) == pytest.approx(np.append(0, 4 * weights[1:]), abs=0.02)
    assert api.predict(model, {"g": wide["g"][:3], "x": wide["x"][:3]})["predictions"]["y"]["mean"] == pytest.approx(
        mu[:3]
    )
    found = api.diagnose(model, wide, include=["rows", "terms"], bias_variance={"replicates": 2})
    assert "too wide" in found["summary"]
    assert found["holdout"]["deviance"] == pytest.approx(statistics(model)["deviance"])


def test_a_wide_ridge_can_choose_its_strength(api, wide):
    model = api.fit(
        wide, formula="y ~ x + factor(g)", family="binomial", penalty={"type": "ridge", "standardize": False}
    )
    assert 0.2 < 40_000 * only_fit(model)["penalty"]["strength"] < 5  # the levels' variance is 1


def test_a_wide_model_with_separated_levels_is_refused_with_the_remedy(api, wide):
    refusal = api.refusal("/fit", wide, formula="y ~ x + factor(g)", family="binomial")
    assert (refusal["code"], "ridge" in refusal["detail"]) == ("separation", True)
