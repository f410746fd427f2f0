"""Hypothesis strategies for whole requests: mostly valid, on small and awkward tables."""

from hypothesis import strategies as st

from glmserve.core.families.registry import FAMILIES

ORDINARY = st.one_of(st.integers(-3, 6), st.integers(-300, 300).map(lambda n: n / 100))
EXTREME = st.sampled_from([1e308, -1e308, 1e154, 1e-154, 1e-308, 5e-324, 1e15, 1.7e9, 1e-9, 0, 1])
NUMBER = st.one_of(ORDINARY, ORDINARY, ORDINARY, EXTREME)
POSITIVE = NUMBER.map(lambda value: abs(value) or 1)
INPUT = st.sampled_from(["x", "z", "x", "z", "w", "x * z", "d"])


def _spec(kind, inputs=None, **fields):
    inputs = st.lists(INPUT, min_size=1, max_size=1) if inputs is None else inputs
    return st.fixed_dictionaries({"type": st.just(kind), "inputs": inputs, **fields})


_SEVERAL = st.lists(INPUT, min_size=1, max_size=2, unique=True)
_POINTS, _COUNT = st.lists(NUMBER, min_size=1, max_size=3), st.integers(1, 5)
_FACTOR = _spec("categorical", st.sampled_from([["g"], ["h"], ["b"], ["x"]]))
_PART = st.one_of(
    _spec("linear", _SEVERAL),
    _FACTOR,
    _spec("polynomial", _SEVERAL, degree=st.integers(0, 4)),
    *(_spec(kind, _SEVERAL, count=_COUNT) for kind in ("gaussian", "mexican_hat")),
    *(_spec(kind, centers=_POINTS, width=st.none() | POSITIVE) for kind in ("gaussian", "sigmoid")),
    *(_spec(kind, count=_COUNT) for kind in ("hat", "bins")),
    *(_spec(kind, knots=_POINTS) for kind in ("hat", "bspline", "natural_spline")),
    *(_spec(kind, df=_COUNT) for kind in ("bspline", "natural_spline")),
    _spec("bins", breaks=_POINTS),
    _spec("fourier", period=POSITIVE, harmonics=_COUNT),
    _spec("smooth", size=st.integers(3, 5), by=st.sampled_from([None, None, "g"])),
    _spec("smooth", shape=st.sampled_from(["increasing", "decreasing"])),
    _spec("smooth", period=POSITIVE),
    _spec("smooth", _SEVERAL, size=st.just(3)),
    _spec("random_effect", st.sampled_from([["g"], ["x"]])),
    _spec("grouped", st.just(["g"]), slopes=st.sampled_from([[], [{"type": "linear", "inputs": ["x"]}]])),
    _spec("pca", _SEVERAL, components=st.integers(1, 2)),
)
_COMMON = st.one_of(_spec("linear"), _FACTOR)
_PRODUCT = st.lists(st.one_of(_COMMON, _COMMON, _PART), min_size=2, max_size=3, unique_by=repr)
_TERM = st.one_of(_COMMON, _PART, _PRODUCT.map(lambda of: {"type": "interaction", "of": of}))
_PENALTIES = [
    {"type": "firth"},
    {"type": "ridge", "strength": 0.1},
    {"type": "lasso", "strength": 0.05},
    {"type": "elastic_net", "cross_validation": {"folds": 2}},
]
_PARTS = {
    "dispersion_model": {"dispersion_model": {"formula": "~ z"}},
    "inflated": {"zero_model": {"type": "inflated", "formula": "~ h"}},
    "hurdle": {"zero_model": {"type": "hurdle", "formula": "~ z"}},
    "quantile": {"quantile": [0.1, 0.6]},
}
_SOLVERS = [{"type": "lbfgs", "trace": True}, {"type": "gradient_descent", "max_iterations": 200}]
_COVARIANCES = [{"type": "HC3"}, {"type": "cluster", "by": "h"}, {"type": "HAC", "lags": 2}]


@st.composite
def tables(draw, targets=ORDINARY):
    n_rows = draw(st.integers(1, 14))

    def column(values):
        values = draw(st.sampled_from([values] * 7 + [st.one_of(values, values, st.none())]))
        return draw(st.lists(values, min_size=n_rows, max_size=n_rows))

    return {
        "x": column(draw(st.sampled_from([ORDINARY, ORDINARY, NUMBER]))),
        "z": column(ORDINARY),
        "w": column(draw(st.sampled_from([st.integers(1, 4), st.integers(0, 4), POSITIVE]))),
        "g": column(st.sampled_from("abc")),
        "h": column(st.sampled_from("uv")),
        "b": column(st.booleans()),
        "d": column(st.sampled_from(["2024-01-01", "2024-02-29", "1999-12-31"])),
        "y": column(targets),
        "y2": column(targets),
    }


@st.composite
def fits(draw):
    family = draw(st.sampled_from(["gaussian", *FAMILIES]))
    if "binomial" in family and family != "negative_binomial":
        targets, roles = st.integers(0, 1), ["trials"]
    elif family == "beta":
        targets, roles = st.floats(0.01, 0.99), []
    else:
        least = int(family in ("gamma", "inverse_gaussian"))
        targets, roles = draw(st.sampled_from([st.integers(least, 4), st.integers(least, 40), POSITIVE])), []
    roles = draw(st.lists(st.sampled_from([*roles, "weights", "frequency", "offset"]), max_size=2))
    return {
        "data": draw(tables(targets)),
        "target": draw(st.sampled_from(["y", "y", ["y", "y2"]])),
        "family": family,
        "link": draw(st.none() | st.sampled_from(FAMILIES[family].links)),
        "basis": draw(st.lists(_TERM, max_size=3, unique_by=repr)),
        "intercept": draw(st.sampled_from([True, True, False])),
        "penalty": draw(st.sampled_from([None] * 5 + _PENALTIES)),
        "solver": draw(st.sampled_from([None] * 8 + _SOLVERS)),
        "covariance": draw(st.sampled_from([None] * 9 + _COVARIANCES)),
        **draw(st.sampled_from([{}, *(own for name, own in _PARTS.items() if name in FAMILIES[family].abilities)])),
        **dict.fromkeys(roles, "w"),
    }


diagnoses = st.fixed_dictionaries(
    {
        "data": st.none() | tables(),
        "include": st.sampled_from([["terms"], ["rows", "terms"]]),
        "cross_validation": st.sampled_from([None, {"folds": 2}]),
        "bias_variance": st.sampled_from(
            [None, {"replicates": 3}, {"replicates": 3, "method": "parametric", "curves": 1}]
        ),
    }
)

_EXTRAS = ["std_error", "basis", "link", "contributions", "variance", "natural_parameter"]
predictions = st.fixed_dictionaries(
    {
        "data": tables(),
        "interval": st.sampled_from(["none", "confidence", "confidence", "prediction"]),
        "include": st.sampled_from([_EXTRAS, _EXTRAS[:-1], _EXTRAS[:2]]),
        "unseen": st.sampled_from(["null", "reference", "error"]),
    }
)
