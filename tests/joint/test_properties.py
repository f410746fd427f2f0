"""What holds for every model with several predictors."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from benchmarks.study.joint_scenarios import JOINT_MODELS
from fitting.reference import take
from glmserve.core.design import design
from glmserve.core.solvers import starts
from harness import statistics
from joint.local import figures, stacked


@pytest.fixture(params=JOINT_MODELS, ids=lambda model: model.name)
def scenario(request):
    return request.param


@pytest.fixture
def body(scenario, rng):
    return scenario.body(rng, 401)[0]


def assert_alike(one, other, rtol=1e-6):
    for field in ("estimate", "std_error"):
        assert_allclose(figures(one, field), figures(other, field), rtol=rtol, atol=1e-8)
    names = ("n_rows", "deviance", "null_deviance", "bic")
    assert_allclose(*(np.array([statistics(own)[name] for name in names], float) for own in (one, other)), rtol=1e-8)


def test_frequency_is_repetition_in_any_order(local, body, rng):
    data = body.pop("data") | {
        "n": rng.integers(0, 4, 401),
        "k": rng.uniform(0.5, 2, 401),
        "o": rng.normal(0, 0.1, 401),
    }
    repeated, fields = (
        take(data, rng.permutation(np.repeat(np.arange(401), data["n"]))),
        body | {"weights": "k", "offset": "o"},
    )
    fields["covariance"] = {"type": "HC3"}
    assert_alike(local.fit(data, frequency="n", **fields), local.fit(repeated, **fields))


def test_a_gap_in_one_target_costs_another_nothing(local, body):
    data = body.pop("data")
    holed = [None if row % 5 == 0 else value for row, value in enumerate(data["y"].tolist())]
    both = local.fit(data | {"h": holed}, **body | {"formula": "cbind(y, h) ~ x + z + g"})
    assert_alike({"fits": {"h": both["fits"]["h"]}}, local.fit(data | {"y": holed}, **body))


def test_blocks_and_a_sampled_start_change_nothing(local, body, monkeypatch):
    whole = local.fit(**body)
    monkeypatch.setattr(design, "block_rows", lambda layout, n_rows: min(n_rows, 300))
    monkeypatch.setattr(starts, "_LEAST_SAMPLE", 16)
    body["data"] = take(body["data"], np.tile(np.arange(401), 4))
    assert_allclose(figures(local.fit(**body)), figures(whole), rtol=1e-6, atol=1e-8)


def test_a_row_alone_equals_the_row_in_a_batch(local, body, scenario):
    model, fields = local.fit(**body), {"interval": "confidence", "include": ["std_error"]}
    fields |= {"quantiles": [0.25]} if scenario.has_distribution else {}
    batch, alone = (local.predict(model, own, **fields) for own in (body["data"], take(body["data"], [7])))
    for name in batch:
        assert_allclose(stacked(alone[name])[:, 0], stacked(batch[name])[:, 7], rtol=1e-9)
    assert stacked(next(iter(local.predict(model, {"x": [], "z": [], "g": []}, **fields).values()))).size == 0


def test_a_correct_model_passes_its_checks_and_is_validated(local, body):
    model = local.fit(**body)
    found = local.diagnose(model, body["data"], include=["terms", "rows"], cross_validation={"folds": 3})
    assert "violated" not in {check["verdict"] for check in found["checks"].values()}
    assert found["checks"]["linearity"]["verdict"] != "not_applicable" and found["terms"][0]["p_value"] < 0.01
    for name in ("deviance", "null_deviance"):
        assert found["holdout"][name] == pytest.approx(statistics(model)[name])
    assert (
        found["holdout"]["deviance"]
        < found["cross_validation"]["deviance"]
        < found["cross_validation"]["null_deviance"]
    )


def test_a_missed_curve_is_caught_and_its_refit_mends_it(local, scenario, rng):
    x = rng.uniform(-1.5, 1.5, 2000)
    y, _ = scenario.draw(rng, x * x - 1, 0.5 * x - 1)
    check = local.diagnose(local.fit({"x": x, "y": y}, formula="y ~ x", **scenario.fields))["checks"]["linearity"]
    assert check["verdict"] == "violated"
    assert local.diagnose(local.fit(**check["refit"]))["checks"]["linearity"]["verdict"] == "ok"


@pytest.mark.parametrize(
    "fields", [{"family": "student_t"}, {"family": "quantile"}, {"dispersion_model": {"formula": "~ x"}}]
)
@pytest.mark.parametrize("unit", [1e-9, 1e12])
def test_the_targets_units_change_no_test(local, rng, fields, unit):
    x = rng.normal(size=301)
    y = 5 + x + rng.standard_t(4, 301)
    usual, scaled = (local.fit({"x": x, "y": y * own}, formula="y ~ x", **fields) for own in (1, unit))
    assert_allclose(figures(scaled, "statistic")[:2], figures(usual, "statistic")[:2], rtol=1e-6)
