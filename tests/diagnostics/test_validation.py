import numpy as np
import pytest
from scipy import stats

from glmserve.core.diagnostics import bootstrap
from glmserve.schemas.diagnostics import DiagnosticsRequest
from glmserve.schemas.fit import FitRequest
from glmserve.tables.json_data import from_json
from glmserve.workflows.diagnose import diagnose
from glmserve.workflows.fit import fit


def sine(rng, n):
    x = np.linspace(0, 1, n)
    return {"x": x, "y": rng.normal(np.sin(2 * np.pi * x), 0.3)}


def policies(rng, n):
    x, g, years = rng.normal(size=n), rng.choice(["a", "b"], n), rng.uniform(0.2, 3, n)
    return {"x": x, "g": g, "years": years, "y": rng.poisson(years * np.exp(0.5 * x))}


def test_holdout_measures_follow_from_the_predictions(api, rng):
    training, new = policies(rng, 500), policies(rng, 400)
    model = api.fit(training, formula="y ~ x + g", family="poisson", exposure="years")
    found, y = api.diagnose(model, new, by="g")["holdout"], new["y"]
    mu = np.array(api.predict(model, new)["predictions"]["y"]["mean"])
    for name, means in (
        ("deviance", mu),
        ("null_deviance", new["years"] * training["y"].sum() / training["years"].sum()),
    ):
        assert found[name] == pytest.approx(2 * (stats.poisson.logpmf(y, y) - stats.poisson.logpmf(y, means)).sum())
    assert (found["rmse"], found["mae"]) == pytest.approx((np.sqrt(np.mean((y - mu) ** 2)), np.abs(y - mu).mean()))
    balance, is_b = found["actual_over_expected"], new["g"] == "b"
    assert balance["by_level"]["b"]["ratio"] == pytest.approx(y[is_b].sum() / mu[is_b].sum())
    assert [sum(part[key] for part in balance["by_decile"]) for key in ("actual", "expected")] == pytest.approx(
        [y.sum(), mu.sum()]
    )

    def lorenz_gini(score):
        order = np.argsort(score)
        shares = (np.append(0, np.cumsum(values[order]) / values.sum()) for values in (y, new["years"]))
        return 1 - 2 * np.trapezoid(*shares)

    assert found["gini"] == pytest.approx(lorenz_gini(mu / new["years"]) / lorenz_gini(y / new["years"]))


def test_auc_counts_ties_as_half(api, rng):
    x = rng.integers(5, size=600)
    y = np.where(rng.random(600) < (x + 1) / 6, "yes", "no")
    model = api.fit({"x": x[:300], "y": y[:300]}, target="y", family="binomial")
    found, (x, event) = api.diagnose(model, {"x": x[300:], "y": y[300:]})["holdout"], (x[300:], y[300:] == "yes")
    assert found["auc"] == pytest.approx(
        stats.mannwhitneyu(x[event], x[~event]).statistic / event.sum() / (~event).sum()
    )


def test_a_held_out_row_with_an_unseen_level_is_named_and_left_out(api, rng):
    model = api.fit(policies(rng, 100), formula="y ~ g")
    reply = api.expect(200, "/diagnostics", {"g": ["a", "new", "b"], "y": [1, 2, 3]}, model_id=model["model_id"])
    assert reply["diagnostics"]["y"]["holdout"]["n_rows"] == 2
    assert [(warning["code"], warning["rows"]) for warning in reply["warnings"]] == [("rows_not_scored", [1])]


def test_leaving_one_out_gives_the_press_statistic(api, rng):
    model = api.fit(sine(rng, 30), formula="y ~ poly(x, 3)")
    found = api.diagnose(model, include="rows", cross_validation={"folds": 30})
    press = np.sum((np.array(found["rows"]["residual"]) / (1 - np.array(found["rows"]["leverage"]))) ** 2)
    assert found["cross_validation"]["deviance"] == pytest.approx(press)


def test_groups_stay_together_and_time_runs_forward(api, rng):
    period = rng.permutation(np.repeat(np.arange(4), 25))
    y = rng.normal(period**2)
    dataset = api.upload({"period": period, "y": y})
    model = api.fit(dataset_id=dataset["dataset_id"], formula="y ~ 1")
    grouped = api.diagnose(model, cross_validation={"folds": 4, "group_by": "period"})["cross_validation"]
    assert grouped["deviance"] == pytest.approx(
        sum(np.sum((y[period == p] - y[period != p].mean()) ** 2) for p in range(4))
    )
    forward = api.diagnose(model, cross_validation={"folds": 3, "order_by": "period"})["cross_validation"]
    errors = [np.sum((y[period == p] - y[period < p].mean()) ** 2) for p in (1, 2, 3)]
    assert [fold["deviance"] for fold in forward["by_fold"]] == pytest.approx(errors)
    assert (forward["n_rows"], forward["spread"]["deviance"]) == pytest.approx((75, np.std(errors, ddof=1)))


def test_a_column_that_was_not_kept_is_explained(api, rng):
    model = api.fit(policies(rng, 50), formula="y ~ x")
    assert "/datasets" in api.refusal("/diagnostics", model_id=model["model_id"], order_by="years")["detail"]


def test_the_textbook_sweep_trades_bias_for_variance(api, rng):
    model = api.fit(sine(rng, 25), formula="y ~ poly(x, 3)")
    found = api.diagnose(model, bias_variance={"sweep": {"parameter": "degree", "values": list(range(10))}})[
        "bias_variance"
    ]
    curve = found["curve"]
    assert (found["evaluated_on"], found["failed"]) == ("out_of_bag", 0)
    assert found["best"] in (3, 4, 5)
    assert curve[3]["error"] == pytest.approx(found["error"])
    assert curve[0]["bias_squared"] > 3 * curve[3]["bias_squared"]
    assert curve[9]["variance"] > 10 * curve[3]["variance"]
    assert np.all(np.diff([point["training_error"] for point in curve]) <= 1e-12)
    assert 0.03 < found["noise"]["estimate"] < 0.18


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("method", ["rows", "parametric"])
def test_the_figures_follow_from_the_curves_and_agree_with_the_standard_errors(api, rng, method, family):
    training, new = ({"x": (x := rng.uniform(size=n)), "y": rng.poisson(np.exp(2 + x / 5))} for n in (400, 30))
    model = api.fit(training, formula="y ~ x", family=family)
    found = api.diagnose(model, new, bias_variance={"method": method, "replicates": 400, "curves": 400})[
        "bias_variance"
    ]
    curves = np.array(found["curves"]["replicates"])
    assert found["curves"]["mean"] == pytest.approx(curves.mean(axis=0))
    assert found["variance"] == pytest.approx(curves.var(axis=0).mean())
    assert found["error"] == pytest.approx(np.mean((curves - new["y"]) ** 2))
    errors = api.predict(model, new, include="std_error")["predictions"]["y"]["std_error"]
    assert found["variance"] == pytest.approx(np.mean(np.square(errors)), rel=0.25)


def test_the_noise_leaves_out_an_underfitted_models_misfit(api, rng):
    found = api.diagnose(api.fit(sine(rng, 2000), formula="y ~ x"), bias_variance={"replicates": 20})["bias_variance"]
    assert found["noise"] == {"estimate": pytest.approx(0.09, rel=0.15), "method": "nearest_neighbours"}
    assert found["bias_squared"] > 0.25


@pytest.mark.parametrize("method", ["rows", "parametric"])
def test_batched_replicates_equal_separate_fits(rng, monkeypatch, context, method):
    data = {name: values.tolist() for name, values in sine(rng, 40).items()} | {"g": ["rare"] * 2 + ["usual"] * 38}
    with np.errstate(all="ignore"):
        model = fit(FitRequest(formula="y ~ poly(x, 3) + g", weights="1 + x"), from_json(data, context.limits), context)
        request = DiagnosticsRequest(model_id=model.model_id, bias_variance={"method": method, "replicates": 40})
        batched = diagnose(request, None, context)["diagnostics"]["y"]["bias_variance"]
        monkeypatch.setattr(bootstrap, "_MOST_BATCHED_VALUES", 0)
        separate = diagnose(request, None, context)["diagnostics"]["y"]["bias_variance"]
    assert [batched[name] for name in ("bias_squared", "variance")] == pytest.approx(
        [separate["bias_squared"], separate["variance"]]
    )
