import numpy as np
import pytest

from benchmarks.study.scenarios import FAULTS, MODELS


def verdicts(diagnostics):
    return {name: check["verdict"] for name, check in diagnostics["checks"].items()}


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: f"{fault.check}-{fault.family}-{fault.name}")
def test_a_planted_fault_is_caught_and_its_refit_mends_it(api, fault):
    model = api.fit(**fault.body(np.random.default_rng(0), 1000))
    before = api.diagnose(model)
    check = before["checks"][fault.check]
    assert check["verdict"] == "violated"
    assert check["remedy"]
    assert fault.check in before["summary"]
    after = api.diagnose(api.fit(**check["refit"]))["checks"][fault.check]
    if "zeros" in fault.name:  # the negative binomial takes up only part of a true excess
        assert after["effect"] < check["effect"]
        assert "zero_model" in after["refit"]
        assert "violated" not in verdicts(api.diagnose(api.fit(**after["refit"]))).values()
    else:
        assert after["verdict"] in ("ok", "not_applicable") or "covariance allows for this" in after["message"]


@pytest.mark.parametrize("model", MODELS, ids=lambda model: model.name)
def test_a_correct_model_raises_no_alarm(api, model):
    found = verdicts(api.diagnose(api.fit(**model.body(np.random.default_rng(1), 500)[0])))
    assert len(found) == 10
    assert "violated" not in found.values()


def test_a_trivial_departure_in_many_rows_is_sure_but_not_violated(api, rng):
    x = rng.normal(size=400_000)
    noise = rng.standard_t(30, len(x)) * np.exp(0.02 * x)
    data = {"x": x, "y": x + 0.02 * x**2 + noise + 0.02 * np.roll(noise, 1)}
    checks = api.diagnose(api.fit(data, formula="y ~ x"))["checks"]
    named = {
        "linearity": "reset",
        "independence": "breusch_godfrey",
        "constant_variance": "breusch_pagan",
        "distribution": "jarque_bera",
    }
    for check, test in named.items():
        assert checks[check]["tests"][test]["p_value"] < 1e-10
        assert checks[check]["verdict"] == "ok"


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
def test_rows_sorted_by_the_target_are_said_to_be(api, rng, family):
    x = rng.normal(size=500)
    y = {"gaussian": rng.normal(x), "binomial": rng.normal(x) > 0, "poisson": rng.poisson(np.exp(x / 2))}[family]
    order = np.argsort(y, kind="stable")
    dataset = api.upload({"x": x[order], "y": y[order], "arrival": order})
    model = api.fit(dataset_id=dataset["dataset_id"], formula="y ~ x", family=family)
    check = api.diagnose(model)["checks"]["independence"]
    assert (check["verdict"], check["refit"]) == ("caution", None)
    assert "sorted by the target" in check["message"]
    assert api.diagnose(model, order_by="arrival")["checks"]["independence"]["verdict"] == "ok"


def test_a_curve_in_one_of_many_inputs_is_named(api, rng):
    x = rng.normal(size=(20, 2000))
    data = {**{f"x{j}": values for j, values in enumerate(x)}, "y": rng.normal(x.sum(axis=0) + 0.3 * x[13] ** 2)}
    check = api.diagnose(api.fit(data, target="y"))["checks"]["linearity"]
    assert check["verdict"] == "violated"
    assert "'x13'" in check["message"]


def test_a_missing_interaction_is_proposed(api, rng):
    x, g = rng.normal(size=600), rng.choice(["a", "b"], 600)
    data = {"x": x, "g": g, "y": rng.normal(x * (1 + (g == "b")) + 3 * (g == "b"))}
    refit = api.diagnose(api.fit(data, formula="y ~ x + g"))["checks"]["linearity"]["refit"]
    assert [term["name"] for term in api.fit(**refit)["terms"]] == ["x", "g", "x:g"]


def test_nested_factors_lose_the_coarser_one_and_keep_their_fit(api, rng):
    town = rng.integers(9, size=200)
    model = api.fit(
        {"town": town, "county": town // 3, "y": rng.normal(town)}, formula="y ~ factor(county) + factor(town)"
    )
    refitted = api.fit(**api.diagnose(model)["checks"]["collinearity"]["refit"])
    assert [term["name"] for term in refitted["terms"]] == ["town"]
    assert refitted["warnings"] == []


@pytest.mark.parametrize("data", [{"x": [1, 2, 3, 4, 5, 6], "y": [3, 5, 7, 9, 11, 13]}, {"x": [1], "y": [2]}])
def test_an_exact_fit_has_no_residual_checks(api, data):
    found = api.diagnose(api.fit(data, formula="y ~ x"))
    assert {found["checks"][name]["verdict"] for name in ("linearity", "independence", "distribution")} == {
        "not_applicable"
    }
    assert found["checks"]["linearity"]["tests"]["reset"]["statistic"] is None


def test_separated_rows_are_left_out_of_the_checks_but_not_of_the_rows(api, rng):
    g = np.repeat(["a", "b", "c"], 40)
    data = {"g": g, "x": rng.normal(size=120), "y": rng.poisson(3, 120) * (g != "b")}
    found = api.diagnose(api.fit(data, formula="y ~ x + g", family="poisson"), include=["rows", "terms"])
    assert found["checks"]["uniqueness"]["verdict"] == "caution"
    assert found["checks"]["zero_inflation"]["verdict"] == "ok"
    assert found["rows"]["fitted"][40:80] == [0] * 40
    assert sum(filter(None, found["rows"]["leverage"])) == pytest.approx(3)
    assert found["terms"][1]["df"] == 2


def test_the_same_request_gives_the_same_answer_and_the_seed_changes_only_the_draws(api, rng):
    model = api.fit({"x": rng.normal(size=80), "y": rng.poisson(2, 80)}, formula="y ~ x", family="poisson")
    first, again, other = (api.diagnose(model, include="rows", seed=seed) for seed in (0, 0, 1))
    assert first == again
    assert first["rows"]["quantile"] != other["rows"]["quantile"]
    assert first["rows"]["pearson"] == other["rows"]["pearson"]
