"""Smooths and random slopes against the fits of `gam(method = "REML")` that mgcv/answers.R stored."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from harness import codes, column, only_fit, statistics

ROWS = pd.read_csv(Path(__file__).parent / "mgcv/rows.csv")
ANSWERS = {
    (model, figure): np.array(values.split(), float)
    for model, figure, values in pd.read_csv(Path(__file__).parent / "mgcv/answers.csv").to_numpy()
}


def spec(kind, *inputs, **fields):
    return {"type": kind, "inputs": list(inputs), **fields}


def times(*parts):
    return {"type": "interaction", "of": list(parts)}


def pure_interaction(*inputs, size=5):
    return times(*(spec("smooth", name, size=size) for name in inputs))


DOSE, GROUP = spec("linear", "dose"), spec("random_effect", "g")
BY_DOSE = [DOSE, times(spec("smooth", "x"), DOSE)]
# These have mgcv's own functions and penalties.
SAME = {
    "radial": ("surface", [spec("radial", "x", "z")]),
    "radial_in_other_units": ("surface", [spec("radial", "1000 * x", "3000 * z", size=40)]),
    "radial_by": ("surface", [spec("categorical", "h"), spec("radial", "x", "z", by="h", size=20)]),
    "radial_of_three": ("solid", [spec("radial", "x", "z", "w")]),
    "cyclic": ("wave", [spec("smooth", "x", cyclic=True, size=8)]),
    "sizes": ("surface", [spec("smooth", "x", "z", size=[5, 8])]),
    "numeric_by": ("dosed", BY_DOSE),
    "random_slope": ("grouped", [DOSE, times(DOSE, GROUP)]),
    "random_line": ("grouped", [DOSE, GROUP, times(DOSE, GROUP)]),
}
# These weigh the parts of a penalty a little differently, or apply REML to a working problem.
ALIKE = {
    "radial_of_counts": ("count", [spec("radial", "x", "z")]),
    "radial_shrunk": ("surface", [spec("radial", "x", "z", shrink=True)]),
    "radial_shrunk_away": ("dosed", [*BY_DOSE, spec("radial", "z", "w", shrink=True)]),
    "shrunk": ("wave", [spec("smooth", name, shrink=True) for name in "xzw"]),
    "pure_interaction": ("surface", [spec("smooth", "x"), spec("smooth", "z"), pure_interaction("x", "z")]),
    "pure_interaction_of_three": (
        "solid",
        [
            spec("smooth", "x", "z", size=5),
            spec("smooth", "w"),
            pure_interaction("x", "w"),
            pure_interaction("x", "z", "w", size=4),
        ],
    ),
}


def fitted(api, name):
    target, basis = (SAME | ALIKE)[name]
    family = "poisson" if target == "count" else "gaussian"
    return api.fit(ROWS.to_parquet(), target=target, basis=basis, family=family)


def predicted(api, model, rows=ROWS[:12]):
    (result,) = api.predict(model, rows.to_parquet(), include="std_error")["predictions"].values()
    return np.array(result["mean"]), np.array(result["std_error"])


@pytest.mark.parametrize("name", SAME)
def test_the_same_model_has_the_same_fit(api, name):
    model = fitted(api, name)
    mean, error = predicted(api, model)
    assert statistics(model)["edf"] == pytest.approx(ANSWERS[name, "edf"][0], abs=0.01)
    assert (np.abs(mean - ANSWERS[name, "mean"]) / error).max() < 0.002
    assert error == pytest.approx(ANSWERS[name, "std_error"], rel=1e-3)


@pytest.mark.parametrize("name", ALIKE)
def test_a_like_model_differs_by_a_fraction_of_its_error(api, name):
    model = fitted(api, name)
    mean, error = predicted(api, model)
    assert statistics(model)["edf"] == pytest.approx(ANSWERS[name, "edf"][0], rel=0.03)
    assert (np.abs(mean - ANSWERS[name, "mean"]) / error).max() < 0.25
    assert error == pytest.approx(ANSWERS[name, "std_error"], rel=0.1)


@pytest.mark.parametrize("name", ["random_slope", "random_line"])
def test_random_slopes_are_reported_as_mgcv_reports_them(api, name):
    model = fitted(api, name)
    _, *effects = only_fit(model)["terms"]
    assert [term["std_deviation"] for term in effects] == pytest.approx(ANSWERS[name, "std_deviation"], rel=1e-3)
    assert [term["edf"] for term in effects] == pytest.approx(ANSWERS[name, "term_edf"], abs=0.01)
    assert list(column(model).values()) == pytest.approx(ANSWERS[name, "estimate"], abs=1e-3)


def test_an_unseen_level_has_the_common_slope_and_the_variance_of_a_new_one(api):
    model, dose = fitted(api, "random_line"), np.array([0.0, 1, 4])
    rows = pd.DataFrame({"dose": dose, "g": "new"})
    mean, error = predicted(api, model, rows)
    assert mean == pytest.approx(column(model)["intercept"] + column(model)["dose"] * dose)
    assert codes(api.predict(model, rows.to_parquet())) == {"unseen_level", "extrapolation"}

    # The generalised least squares of the mixed model gives the covariance of the common line.
    level, slope = ANSWERS["random_line", "std_deviation"] ** 2
    x, new = np.vander(ROWS.dose, 2), np.vander(dose, 2)
    shared = np.equal.outer(*[ROWS.g.to_numpy()] * 2) * (level + slope * np.outer(ROWS.dose, ROWS.dose))
    covariance = np.linalg.inv(x.T @ np.linalg.solve(shared + statistics(model)["dispersion"] * np.eye(len(x)), x))
    assert error**2 == pytest.approx(np.diag(new @ covariance @ new.T) + level + slope * dose**2, rel=2e-3)


def test_a_term_test_does_not_depend_on_how_a_slope_is_centred(api):
    """The groups differ only in slope, so at a dose of 0 they do not differ."""
    rng = np.random.default_rng(0)
    slopes = rng.normal(size=12)[pd.factorize(ROWS.g)[0]]
    rows = ROWS.assign(y=rng.normal(slopes * ROWS.dose, 0.5), v=rng.normal(np.sin(6 * ROWS.x) * ROWS.dose, 0.5))
    for target, part in (("y", GROUP), ("v", spec("smooth", "x"))):
        model = api.fit(rows.to_parquet(), target=target, basis=[DOSE, part, times(DOSE, part)])
        _, alone, crossed = (term["p_value"] for term in api.diagnose(model, include="terms")["terms"])
        assert alone > 0.01 and crossed < 1e-20
