"""Average effects against their definitions: differences of mean predictions, and the delta method by brute force."""

import io

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import optimize, special, stats

from glmserve.api import tasks
from glmserve.api.payload import Payload
from glmserve.core.errors import RefusalError
from joint.local import figures, stacked

_rng = np.random.default_rng(0)
N = 600
DATA = {
    "x": _rng.uniform(1, 3, N),
    "z": _rng.normal(size=N),
    "g": _rng.choice(["a", "b", "c"], N),
    "u": np.arange(N) % 30,
}
ETA = 0.5 * DATA["x"] + 0.3 * DATA["z"] + 0.4 * (DATA["g"] == "b") + _rng.normal(0, 0.5, 30)[DATA["u"]] - 1
TARGETS = {
    "number": _rng.normal(ETA),
    "flag": _rng.binomial(1, special.expit(ETA)),
    "count": _rng.poisson(np.exp(ETA + 1)) * _rng.binomial(1, 0.7, N),
    "grade": np.digitize(ETA + _rng.logistic(size=N), [-0.5, 1]),
}
TERMS = "y ~ log(x) * g + z + I(x^2)"
MODELS = {
    "least squares": ("number", {}),
    "logistic": ("flag", {"family": "binomial"}),
    "smooth": ("count", {"family": "poisson", "formula": "y ~ s(x) + g"}),
    "hurdle": ("count", {"family": "poisson", "zero_model": {"type": "hurdle", "formula": "~ x + g"}}),
    "ordinal": ("grade", {"family": "ordinal"}),
    "multinomial": ("grade", {"family": "multinomial"}),
    "quantiles": ("number", {"family": "quantile", "quantile": [0.25, 0.75]}),
    "absorbed": ("count", {"family": "poisson", "formula": TERMS + " | u"}),
    "ridge": ("flag", {"family": "binomial", "penalty": {"type": "ridge", "strength": 0.01}}),
}


def fitted(local, target, **fields):
    return local.fit({**DATA, "y": TARGETS[target]}, **{"formula": TERMS, **fields})


def effects(local, model, **fields):
    return local.call(tasks.average_effects, model_id=model["model_id"], **fields)["effects"]["y"]


def equations(local, model, *hypotheses):
    return local.call(tasks.judge_hypotheses, model_id=model["model_id"], hypotheses=hypotheses)["tests"]["y"]


def numbers(rows, field="estimate"):
    return np.array([row[field] for row in rows], float)


def covariance(local, model):
    reply = tasks.export_model(Payload("", "", [("format", "covariance")], b"", model["model_id"]), local.context)
    return pd.read_csv(io.BytesIO(reply.content), index_col=0)


@pytest.mark.parametrize("name", MODELS)
def test_effects_are_differences_of_average_predictions(local, name):
    model = fitted(local, MODELS[name][0], **MODELS[name][1])

    def average(**changes):
        return stacked(next(iter(local.predict(model, DATA | changes).values()))).mean(axis=1)

    slope = (average(x=DATA["x"] + 1e-5) - average(x=DATA["x"] - 1e-5)) / 2e-5
    assert numbers(found := effects(local, model, of="x")) == pytest.approx(slope, rel=1e-5, abs=1e-8)
    assert np.isfinite(numbers(found, "std_error")).all() == (name != "ridge")
    contrasts = [row for row in effects(local, model, of="g") if row["name"] == "g[c] - g[a]"]
    assert numbers(contrasts) == pytest.approx(average(g=["c"] * N) - average(g=["a"] * N))


@pytest.mark.parametrize("name", ["logistic", "hurdle", "ordinal", "multinomial", "absorbed", "smooth"])
def test_the_mean_of_one_row_has_its_predictions_error(local, name):
    model, row = fitted(local, MODELS[name][0], **MODELS[name][1]), {key: own[:1] for key, own in DATA.items()}
    found = effects(local, model, data=row, type="means", of="x", at={"x": row["x"]})
    expected = stacked(local.predict(model, row, include="std_error")["std_error"])[:, 0]
    assert numbers(found, "std_error") == pytest.approx(expected)


def test_logistic_slopes_are_those_of_statsmodels(local):
    model = fitted(local, "flag", formula="y ~ x + z", family="binomial", covariance={"type": "HC0"})
    design = sm.add_constant(np.column_stack([DATA["x"], DATA["z"]]))
    theirs = sm.Logit(TARGETS["flag"], design).fit(disp=False, cov_type="HC0")
    assert numbers(found := effects(local, model)) == pytest.approx(theirs.get_margeff().margeff)
    assert numbers(found, "std_error") == pytest.approx(theirs.get_margeff().margeff_se, rel=1e-5)
    assert covariance(local, model).to_numpy() == pytest.approx(theirs.cov_params(), rel=1e-5)


def test_absorbed_effects_give_what_indicators_do(local):
    each = (fitted(local, "count", formula=TERMS + ending, family="poisson") for ending in (" | u", " + factor(u)"))
    absorbed, plain = (effects(local, model, of=["x", "g"], by="z > 0") for model in each)
    for field in ("estimate", "std_error"):
        assert numbers(absorbed, field) == pytest.approx(numbers(plain, field), rel=1e-5)


def test_a_log_link_averages_over_random_effects_in_closed_form(local):
    model = fitted(local, "count", formula="y ~ z + (1 | u)", family="poisson")
    deviation = model["fits"]["y"]["random_effects"][0]["std_deviations"]["intercept"]
    (mean,) = effects(local, model, type="means", of="z", at={"z": 0})
    assert mean["estimate"] == pytest.approx(np.exp(figures(model)[0] + deviation**2 / 2))
    # The variance's own error adds to the intercept's, and cancels in a ratio.
    assert mean["std_error"] / mean["estimate"] > figures(model, "std_error")[0]
    (ratio,) = effects(local, model, measure="ratio")
    assert ratio["std_error"] / ratio["estimate"] == pytest.approx(figures(model, "std_error")[1], rel=1e-5)


def test_frequency_is_repetition_and_units_only_scale(local, rng):
    data, counts = {**DATA, "y": TARGETS["flag"]}, rng.integers(0, 4, N)
    weighed = effects(local, local.fit(data | {"k": counts}, formula=TERMS, family="binomial", frequency="k"))
    repeated = {name: own.repeat(counts) for name, own in (data | {"x": data["x"] * 1e6}).items()}
    other = effects(local, local.fit(repeated, formula=TERMS, family="binomial"))
    for field in ("estimate", "std_error"):
        assert numbers(other, field) * [1e6, 1, 1, 1] == pytest.approx(numbers(weighed, field), rel=1e-5)


def test_tukeys_intervals_are_scipys(local):
    found = effects(local, fitted(local, "number", formula="y ~ g"), contrast="pairwise", adjust="tukey")
    theirs, pairs = stats.tukey_hsd(*(TARGETS["number"][DATA["g"] == own] for own in "abc")), ([1, 2, 2], [0, 0, 1])
    assert numbers(found, "p_value") == pytest.approx(theirs.pvalue[pairs], rel=1e-5)
    assert numbers(found, "lower") == pytest.approx(theirs.confidence_interval().low[pairs])


def test_an_empty_cell_gives_null_with_a_reason(local):
    model = fitted(local, "number", formula="y ~ g * I(z > 0)", where="g != 'c' | z > 0")
    known, unknown = effects(local, model, of="g")
    assert known["std_error"] > 0 and known["note"] is None
    assert unknown["estimate"] is None and "empty cell" in unknown["note"]


def test_equations_match_the_f_test_and_the_delta_method(local):
    small, model = (fitted(local, "number", formula=formula) for formula in ("y ~ x + z", "y ~ x + z + g"))
    joint = equations(local, model, "`g[b]` = 0", "`g[c]`", "`g[b]` == `g[c]`")["joint"]
    assert joint["df"] == [2, N - 5]
    assert joint["statistic"] == pytest.approx(local.compare(small, model)["tests"][0]["statistic"])
    (ratio,), (x, z) = equations(local, model, "x / z = 1")["each"], figures(model)[1:3]
    slope = np.array([1 / z, -x / z**2])
    assert ratio["estimate"] == pytest.approx(x / z - 1)
    assert ratio["std_error"] ** 2 == pytest.approx(slope @ covariance(local, model).to_numpy()[1:3, 1:3] @ slope)
    assert equations(local, model, "x = 0", "x = 1")["joint"]["p_value"] is None


def test_a_profile_ends_where_the_deviance_has_risen_by_the_quantile(local):
    data = {"z": DATA["z"][:40], "y": TARGETS["flag"][:40]}
    model = local.fit(data, formula="y ~ z", family="binomial", interval="profile")

    def rise(slope):
        held = sm.GLM(data["y"], np.ones(40), sm.families.Binomial(), offset=slope * data["z"]).fit()
        return held.deviance - model["fits"]["y"]["statistics"]["deviance"] - stats.chi2.ppf(0.95, 1)

    ends = [optimize.brentq(rise, figures(model)[1], far) for far in (-5, 5)]
    assert [figures(model, end)[1] for end in ("lower", "upper")] == pytest.approx(ends, abs=1e-4)


@pytest.mark.parametrize(("target", "undone"), [("log(y)", np.exp), ("log(y + 3/2 - 0.5, 10)", lambda t: 10**t - 1)])
def test_original_units_are_duans_smearing(local, target, undone):
    data = {"z": DATA["z"], "y": np.exp(TARGETS["number"])}
    model = local.fit(data, formula=f"{target} ~ z")
    result = local.call(tasks.score_rows, model_id=model["model_id"], data=data, interval="prediction")
    result = result["predictions"][target]
    residuals = (np.log(data["y"]) if target == "log(y)" else np.log10(data["y"] + 1)) - result["mean"]
    assert result["original"]["mean"] == pytest.approx(undone(np.add.outer(result["mean"], residuals)).mean(axis=1))
    assert result["original"]["upper"] == pytest.approx(undone(np.array(result["upper"])))


def test_held_out_rows_set_a_log_model_against_a_gamma_one(local):
    data = {"z": DATA["z"], "y": np.exp(TARGETS["number"])}
    early, late = ({name: own[rows] for name, own in data.items()} for rows in (slice(400), slice(400, None)))
    ids = [
        local.fit(early, formula="log(y) ~ z")["model_id"],
        local.fit(early, formula="y ~ z", family="gamma")["model_id"],
    ]
    reply = local.call(tasks.compare_models, model_ids=ids, data=late)
    logged, gamma = (local.call(tasks.score_rows, model_id=own, data=late)["predictions"] for own in ids)
    losses = (late["y"] - np.array([logged["log(y)"]["original"]["mean"], gamma["y"]["mean"]])) ** 2
    assert [own["holdout"]["rmse"] for own in reply["models"]] == pytest.approx(np.sqrt(losses.mean(axis=1)))
    (difference,), gaps = reply["differences"], losses[1] - losses[0]
    assert [difference["estimate"], difference["std_error"]] == pytest.approx([gaps.mean(), stats.sem(gaps)])
    assert sum(own["actual"] for own in difference["double_lift"]) == pytest.approx(late["y"].sum())


@pytest.mark.parametrize(
    ("style", "shown"),
    [("latex", r"\textbackslash{}input\{a\}\%\textbar{}"), ("markdown", r"\\input{a}%\|"), ("csv", "'=")],
)
def test_a_table_keeps_names_as_text(local, style, shown):
    data = {"=z": DATA["z"], "g": np.where(DATA["g"] == "b", r"\input{a}%|", "A"), "y": TARGETS["number"]}
    ids = [local.fit(data, target="y", where=where)["model_id"] for where in (None, "y > 0")]
    assert shown in local.call(tasks.compare_models, model_ids=ids, table=style)["table"]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"of": "xx"}, "not among the model's inputs"),
        ({"type": "means", "of": "x"}, "`at`"),
        ({"at": {"g": "d"}}, "did not hold"),
    ],
)
def test_mistakes_are_named(local, fields, cause):
    with pytest.raises(RefusalError, match=cause):
        effects(local, fitted(local, "number"), **fields)


@pytest.mark.parametrize("fields", [{"at": {"x": 1.3}}, {"data": {"x": [1.3] * 7}}])
def test_a_slope_where_every_row_has_one_value(local, fields):
    model = fitted(local, "number", formula="y ~ log(x) + x")
    assert numbers(effects(local, model, **fields)) == pytest.approx([figures(model)[1:] @ [1 / 1.3, 1]])


@pytest.mark.parametrize(("term", "cause"), [("sqrt(u)", "infinite"), ("sin(floor(u) / 5)", "steps")])
def test_a_slope_that_does_not_exist_is_null(local, term, cause):
    (found,) = effects(local, fitted(local, "number", formula=f"y ~ {term}"))
    assert found["estimate"] is None and cause in found["note"]


def test_a_steep_slope_near_the_edge_of_its_domain(local):
    model = fitted(local, "number", formula="y ~ log(u + 1e-4)")
    assert numbers(effects(local, model)) == pytest.approx(
        [figures(model)[1] * np.mean(1 / (DATA["u"] + 1e-4))], rel=2e-3
    )


def test_absorbed_effects_have_no_robust_error(local):
    model = fitted(local, "number", formula="y ~ x | g", covariance={"type": "cluster", "by": "u"})
    slope, contrast, _ = effects(local, model, of=["x", "g"])
    assert slope["std_error"] == pytest.approx(figures(model, "std_error")[0])
    assert contrast["std_error"] is None and "robust" in contrast["note"]
