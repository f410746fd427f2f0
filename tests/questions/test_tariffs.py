"""From policies to a filed table. Each option must equal the model that recoding the rows by hand gives."""

import io
import sqlite3
import zipfile
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from scipy import optimize

from glmserve import Client, GlmserveError
from joint.local import figures

_rng = np.random.default_rng(0)
N, HOSTILE = 4000, "=HYPERLINK(1)"
POLICIES = pd.DataFrame(
    {
        "age": _rng.integers(18, 80, N),
        "value": _rng.lognormal(9, 0.5, N),
        "zone": _rng.choice(["a", "b", "c", HOSTILE, "rare", "scarce"], N, p=[0.2, 0.4, 0.2, 0.19, 0.005, 0.005]),
        "code": _rng.integers(1, 4, N),
        "years": _rng.uniform(0.2, 2, N),
    }
)
POLICIES["claims"] = _rng.poisson(
    POLICIES.years * np.exp(((POLICIES.age - 50) / 30) ** 2 - 1 + 0.3 * (POLICIES.zone == "c"))
)
POLICIES["size"] = _rng.gamma(3, POLICIES.value**0.5) * np.where(POLICIES.claims > 0, 1, np.nan)
GAPPED = POLICIES.assign(**{name: POLICIES[name].mask(_rng.random(N) < 0.1) for name in ("age", "zone", "code")})
COUNTS = {"family": "poisson", "exposure": "years"}
pytestmark = pytest.mark.filterwarnings("ignore::glmserve.client.results.GlmserveWarning")


@pytest.fixture(scope="module")
def client(server):
    with Client(server.url) as own:
        yield own


@pytest.fixture(scope="module")
def factors(client):
    basis = [
        {"type": "smooth", "inputs": ["age"]},
        {"type": "bins", "inputs": ["value"], "quantiles": 4, "reference_by": "exposure"},
        {"type": "categorical", "inputs": ["zone"], "merge": {"ab": ["a", "b"]}, "min_rows": 50, "reference": "ab"},
        {"type": "categorical", "inputs": ["code"]},
    ]
    fixed = [{"weight": "zone[c]", "equals": 0.25}]
    frequency = client.fit(GAPPED, target="claims", basis=basis, constraints=fixed, missing="keep", **COUNTS)
    bands = [{"type": "bins", "inputs": ["value"], "count": 3}]
    severity = client.fit(GAPPED, target="size", basis=bands, family="gamma", weights="claims", where="claims > 0")
    return frequency, severity


@pytest.fixture(scope="module")
def premium(client, factors):
    return client.product(factors)


def multiplied_out(tariff, rows):
    result = tariff.multiplier[0] * rows.years.to_numpy()
    for name, own in tariff[1:].groupby("factor"):
        if (own.kind == "band").all():
            places = np.searchsorted(own.upper.fillna(np.inf), rows[name], "right")
            result = result * own.multiplier.to_numpy()[places]
        else:
            listed = dict(zip(own.level, own.multiplier, strict=True))
            labels = ["missing" if pd.isna(x) else x if isinstance(x, str) else f"{x:g}" for x in rows[name]]
            result = result * [listed.get(label) or listed["other"] for label in labels]
    return result


def test_the_tariff_multiplies_out_to_the_predictions(client, factors, premium):
    from python_calamine import CalamineWorkbook

    rows, workbook = GAPPED.replace({"zone": {"scarce": "new"}}), client.export(premium, "tariff", file="xlsx")
    head, *cells = CalamineWorkbook.from_filelike(io.BytesIO(workbook)).get_sheet_by_index(0).to_python()
    tariff = pd.DataFrame(cells, columns=head).replace("", np.nan).astype({"upper": float})
    expected = np.prod([client.predict(own, rows).mean for own in factors], axis=0)
    assert client.predict(premium, rows).mean == pytest.approx(expected, rel=1e-12)
    assert multiplied_out(tariff, rows) == pytest.approx(expected, rel=1e-10)
    assert tariff.set_index("level").multiplier["c"] == pytest.approx(np.exp(0.25), rel=1e-8)
    assert HOSTILE in set(tariff.level) and b"<f>" not in zipfile.ZipFile(io.BytesIO(workbook)).read(
        "xl/worksheets/sheet1.xml"
    )
    as_text = pd.read_csv(io.BytesIO(client.export(premium, "tariff")))
    assert f"'{HOSTILE}" in set(as_text.level) and as_text.multiplier.to_numpy() == pytest.approx(tariff.multiplier)


def test_a_products_exports_predict_as_it_does(client, premium):
    import onnxruntime

    rows = GAPPED.replace({"zone": {"scarce": "new"}})[:500]
    expected = client.predict(premium, rows).mean
    assert client.predict(client.import_model(client.export(premium)), rows).mean == pytest.approx(expected)
    with closing(sqlite3.connect(":memory:")) as database:
        rows.to_sql("data", database)
        assert pd.read_sql(client.export(premium, "sql").decode(), database)["claims.mean"].to_numpy() == pytest.approx(
            expected
        )
    session = onnxruntime.InferenceSession(client.export(premium, "onnx"))
    inputs = {name: rows[[name]].to_numpy(float) for name in ("age", "value", "code", "years")}
    assert session.run(None, inputs | {"zone": rows[["zone"]].fillna("").to_numpy(object)})[0][:, 0] == pytest.approx(
        expected
    )
    table = pd.read_csv(io.BytesIO(client.export(premium, "table")))
    assert set(table.target) == {"claims", "size"}
    assert table.exp_estimate.isna().eq(table.term == "smooth(age)").all()


def test_a_product_is_judged_on_the_total_cost_and_outlives_its_models(client):
    models = client.fit(POLICIES, "claims ~ age", **COUNTS), client.fit(POLICIES, "size ~ code", family="gamma")
    product = client.product(*models)
    for model in models:
        client.delete(model)
    overall = client.diagnose(product, POLICIES).results["holdout"]["actual_over_expected"]["overall"]
    assert overall["n_rows"] == N and overall["actual"] == pytest.approx((POLICIES.claims * POLICIES["size"]).sum())
    assert overall["expected"] == pytest.approx(client.predict(product, POLICIES).mean.sum())
    tariff = pd.read_csv(io.BytesIO(client.export(product, "tariff")))
    assert multiplied_out(tariff, POLICIES) == pytest.approx(client.predict(product, POLICIES).mean)
    with pytest.raises(GlmserveError, match="A product has no weights"):
        client.effects(product)


def test_kept_gaps_are_a_level_and_an_indicator(client):
    kept = client.fit(GAPPED, "claims ~ age + zone + factor(code) + value", missing="keep", **COUNTS)
    filled = GAPPED.fillna({"age": GAPPED.age.mean(), "zone": "zz", "code": 9}).assign(gap=GAPPED.age.isna())
    recoded = client.fit(filled, "claims ~ age + zone + factor(code) + value + gap", **COUNTS)
    assert kept.statistics["n_rows"] == N and kept.estimates["age[missing]"] == pytest.approx(
        recoded.estimates["gap[true]"]
    )
    assert client.predict(kept, GAPPED).mean == pytest.approx(client.predict(recoded, filled).mean)
    new, average = (client.predict(kept, GAPPED[:5].assign(value=value)) for value in (np.nan, GAPPED.value.mean()))
    assert new.mean == pytest.approx(average.mean) and new.warnings[0]["code"] == "missing_inputs"
    assert client.diagnose(kept, cross_validation={}).results["cross_validation"]["n_rows"] == N
    assert "zone" in client.report(kept)


def test_a_fixed_weight_is_an_offset_and_no_exposure(client):
    rows = POLICIES.assign(relativity=np.exp(0.8 * (POLICIES.code == 2)))
    fixed = client.fit(
        rows, "claims ~ age + I(code == 2)", constraints=[{"weight": "I(code == 2)[true]", "equals": 0.8}], **COUNTS
    )
    offset = client.fit(rows, "claims ~ age + offset(log(years)) + offset(log(relativity))", family="poisson")
    for field in ("estimate", "std_error"):
        assert figures(fixed.reply, field)[:2] == pytest.approx(figures(offset.reply, field), rel=1e-5)
    assert fixed.statistics["aic"] == pytest.approx(offset.statistics["aic"])
    assert (fixed.coefficients[2]["status"], fixed.coefficients[2]["std_error"]) == ("fixed", None)
    ginis = [client.diagnose(own, rows, include="terms").results["holdout"]["gini"] for own in (fixed, offset)]
    assert ginis[0] == pytest.approx(ginis[1], rel=1e-4)
    assert pd.read_csv(io.BytesIO(client.export(offset, "table"))).exposure[0] == pytest.approx(rows.years.sum())
    assert "relativity" in set(pd.read_csv(io.BytesIO(client.export(offset, "tariff"))).factor)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("shape", ["increasing", "decreasing"])
def test_monotone_bands_are_the_isotonic_regression(client, family, shape):
    bands = [
        {"type": "bins", "inputs": ["age"], "name": "age", "breaks": list(range(22, 80, 4)), "reference_by": "rows"}
    ]
    model = client.fit(
        POLICIES, target="claims", basis=bands, family=family, constraints=[{"term": "age", "shape": shape}]
    )
    groups = POLICIES.claims.groupby((POLICIES.age - 18) // 4)
    expected = optimize.isotonic_regression(groups.mean(), weights=groups.size(), increasing=shape == "increasing").x
    assert client.predict(model, {"age": list(range(18, 80, 4))}).mean == pytest.approx(expected, rel=1e-6)
    assert model.statistics["rank"] == len({*expected}) and not {own["code"] for own in model.warnings} - {
        "overdispersion"
    }


def test_found_breaks_are_short_and_move_no_row(client):
    model = client.fit(POLICIES, target="claims", basis=[{"type": "bins", "inputs": ["value"], "count": 5}])
    breaks, exact = (
        model.reply["terms"][0]["learned"]["breaks"],
        np.linspace(POLICIES.value.min(), POLICIES.value.max(), 6),
    )
    assert max(len(f"{own:.15g}") for own in breaks) <= 7
    assert (np.digitize(POLICIES.value, breaks) == np.digitize(POLICIES.value, exact[1:-1])).all()


def test_actual_against_expected_for_any_column(client):
    model = client.fit(client.upload(GAPPED), "claims ~ 1", **COUNTS)
    found = client.diagnose(model, by=["zone", "value"]).results["actual_over_expected"]["by_column"]
    assert [own["n_rows"] for own in found["value"].values()] == pytest.approx([N / 10] * 10, abs=1)
    actual = GAPPED.claims.groupby(GAPPED.zone.fillna("(missing)")).sum()
    assert {label: own["actual"] for label, own in found["zone"].items()} == actual.to_dict()


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"constraints": [{"weight": "age", "lower": 1}, {"weight": "age", "upper": 0}]}, "contradict"),
        ({"constraints": [{"weight": "agee", "lower": 1}]}, "Did you mean"),
        ({"constraints": [{"weight": "age", "lower": 0}], "absorb": "code"}, "cannot go with absorbed"),
        ({"interval": "profile", "covariance": {"type": "HC1"}}, "cannot go with a robust"),
    ],
)
def test_what_cannot_be_held_is_refused(client, fields, cause):
    with pytest.raises(GlmserveError, match=cause):
        client.fit(POLICIES, "claims ~ age", **COUNTS, **fields)


def test_a_smooth_is_printed_as_one_line_with_its_test(client):
    model = client.fit(POLICIES, "claims ~ s(value) + code", **COUNTS)
    (line,) = (line for line in repr(model).splitlines() if line.startswith("smooth(value)"))
    (smooth,) = (own for own in client.diagnose(model, include="terms").results["terms"] if "value" in own["name"])
    assert float(line.split()[2]) == pytest.approx(smooth["p_value"], rel=0.02) and "NA" not in repr(model)


def test_a_random_effect_is_printed_as_one_line_with_its_test(client):
    model = client.fit(POLICIES, "claims ~ age + random_effect(zone)", **COUNTS)
    (line,) = (line for line in repr(model).splitlines() if line.startswith("random_effect(zone)"))
    assert float(line.split()[2]) == pytest.approx(
        client.diagnose(model, include="terms").results["terms"][-1]["p_value"], rel=0.01
    )


def test_bands_with_gaps_stay_bands(client):
    rows = GAPPED.assign(value=GAPPED.value.where(GAPPED.age.notna()))
    basis = [{"type": "bins", "inputs": [name], "quantiles": 4} for name in ("age", "value")]
    model = client.fit(rows, target="claims", basis=basis, missing="keep", **COUNTS)
    assert model.reply["terms"][1]["learned"]["breaks"] == pytest.approx(
        rows.value.quantile([0.25, 0.5, 0.75]), rel=2e-3
    )
    tariff = pd.read_csv(io.BytesIO(client.export(model, "tariff")))
    assert tariff.kind.value_counts().to_dict() == {"band": 8, "level": 2, "base": 1}
    gap = rows[rows.age.isna()][:1].assign(years=1)
    assert [tariff.multiplier[tariff.kind != "band"].prod()] == pytest.approx(client.predict(model, gap).mean)


def test_points_of_a_skewed_number_interpolate(client, rng):
    rows = pd.DataFrame({"sum": rng.lognormal(9, 2, 6000), "years": 1})
    model = client.fit(rows.assign(claims=rng.poisson(rows["sum"] ** 0.4 / 40)), "claims ~ log(sum)", **COUNTS)
    tariff = pd.read_csv(io.BytesIO(client.export(model, "tariff")))
    between = np.interp(rows["sum"], tariff.lower[1:], tariff.multiplier[1:])
    assert tariff.multiplier[0] * between == pytest.approx(client.predict(model, rows).mean, rel=2e-3)


def test_the_order_of_a_product_changes_no_measure(client, factors, premium):
    rows = GAPPED.assign(size=GAPPED["size"].fillna(0))
    each = [client.diagnose(own, rows).results["holdout"] for own in (premium, client.product(reversed(factors)))]
    assert each[0] == each[1] and each[0]["n_rows"] == N


def test_a_constrained_model_is_checked_and_cross_validated(client):
    basis = [
        {"type": "categorical", "inputs": ["zone"], "min_rows": int((POLICIES.zone == "c").sum())},
        {"type": "linear", "inputs": ["age"]},
    ]
    held = [{"weight": "zone[c]", "equals": 0.2}, {"weight": "age", "equals": 0.001}]
    found = client.diagnose(
        client.fit(POLICIES, target="claims", basis=basis, constraints=held, **COUNTS), cross_validation={}
    )
    assert found.results["cross_validation"]["n_rows"] == N and found.checks["uniqueness"]["verdict"] == "ok"
    assert (found.checks["linearity"]["verdict"], found.checks["linearity"]["refit"]) == ("violated", None)


def test_cuts_and_conditions_are_bands(client):
    terms = "cut(age, c(17, 30.5, 60, 79)) + I(age < 25) + I(age == 40) + I(value / 1000 >= 8)"
    model = client.fit(POLICIES, f"claims ~ {terms}", **COUNTS)
    tariff = pd.read_csv(io.BytesIO(client.export(model, "tariff")))
    ages = ["(17, 25)", "[25, 30.5]", "(30.5, 40)", "[40, 40]", "(40, 60]", "(60, 79]"]
    assert list(tariff.level[1:]) == [*ages, "(-inf, 8000)", "[8000, inf)"]
    expected = client.predict(model, {"age": [18, 25, 31, 40, 60, 79], "value": [8000] * 6, "years": [1] * 6}).mean
    assert tariff.multiplier[0] * tariff.multiplier[1:7].to_numpy() * tariff.multiplier[8] == pytest.approx(expected)


def test_bands_of_dates(client):
    rows = POLICIES.assign(start=pd.Timestamp("2024-01-01") + pd.to_timedelta(POLICIES.age * 5, "D"))
    model = client.fit(rows, target="claims", basis=[{"type": "bins", "inputs": ["start"], "quantiles": 3}], **COUNTS)
    tariff = pd.read_csv(io.BytesIO(client.export(model, "tariff")))
    assert [own[1:] for own in tariff.level[1:]] == [own[1:] for own in model.reply["terms"][0]["learned"]["levels"]]
    assert tariff.multiplier[2:].to_numpy() == pytest.approx(np.exp(figures(model.reply)[1:]))


@pytest.mark.parametrize("term", ["cut(log(age), 3)", "factor(floor(age / 30))", "cut(age, c(0, 30, 60, 90))"])
def test_any_steps_of_a_number_have_bands_and_contrasts(client, term):
    model = client.fit(GAPPED, f"claims ~ {term}", missing="keep", **COUNTS)
    tariff = pd.read_csv(io.BytesIO(client.export(model, "tariff")))
    assert list(tariff.kind) == ["base", "band", "band", "band", "level"] and "e-" not in tariff.level[1]
    assert [row["estimate"] for row in client.effects(model, measure="ratio").rows][:2] == pytest.approx(
        tariff.multiplier[2:4]
    )
