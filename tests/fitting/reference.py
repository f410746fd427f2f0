"""Seeded data, and dense references that share no code with the service."""

import warnings

import mpmath
import numpy as np
import statsmodels.api as sm
from numpy.testing import assert_allclose

from glmserve.core.families.base import Family
from glmserve.core.families.registry import FAMILIES
from harness import column, statistics

_links = sm.families.links
ONE_PREDICTOR = {name: kind for name, kind in FAMILIES.items() if issubclass(kind, Family)}
LINKS = {
    "identity": _links.Identity(),
    "log": _links.Log(),
    "logit": _links.Logit(),
    "probit": _links.Probit(),
    "cloglog": _links.CLogLog(),
    "cauchit": _links.Cauchy(),
    "inverse": _links.InversePower(),
    "inverse_squared": _links.InverseSquared(),
    "sqrt": _links.Sqrt(),
}
SHAPES = {"negative_binomial": {"theta": 4.0}, "tweedie": {"power": 1.4}}
KNOWN_DISPERSION = ("binomial", "poisson", "negative_binomial")


def reference_fit(y, matrix, family="gaussian", link=None, *, start=None, theta=4.0, power=1.4, **roles):
    """statsmodels' IRLS, run until the weights stop moving."""
    kind, options, usual_link = {
        "gaussian": (sm.families.Gaussian, {}, "identity"),
        "binomial": (sm.families.Binomial, {}, "logit"),
        "poisson": (sm.families.Poisson, {}, "log"),
        "negative_binomial": (sm.families.NegativeBinomial, {"alpha": 1 / theta}, "log"),
        "gamma": (sm.families.Gamma, {}, "log"),
        "inverse_gaussian": (sm.families.InverseGaussian, {}, "log"),
        "tweedie": (sm.families.Tweedie, {"var_power": power}, "log"),
    }[family.removeprefix("quasi")]
    with warnings.catch_warnings(action="ignore"):
        model = sm.GLM(y, matrix, kind(LINKS[link or usual_link], check_link=False, **options), **roles)
        scale = None if family in KNOWN_DISPERSION else "X2"
        return model.fit(start, scale=scale, tol_criterion="params", atol=1e-11, rtol=1e-11, maxiter=200)


def draw(rng, family, mu):
    match family.removeprefix("quasi"):
        case "gaussian":
            return mu + 0.05 * rng.normal(size=len(mu))
        case "binomial":
            return rng.binomial(1, mu).astype(float)
        case "poisson":
            return rng.poisson(mu).astype(float)
        case "negative_binomial":
            return rng.poisson(rng.gamma(4, mu / 4)).astype(float)
        case "gamma":
            return rng.gamma(8, mu / 8)
        case "inverse_gaussian":
            return rng.wald(mu, 40)
    return rng.gamma(rng.poisson(mu**0.6 / 0.6) * 1.5, 0.4 * mu**0.4)


def sample(rng, family="gaussian", n_rows=200):
    """Numbers x and z, factors g and h, whole weights k, and a target y that depends on x and g."""
    x, g = rng.uniform(-1, 1, n_rows), rng.choice(list("abc"), n_rows)
    eta = 0.3 + 0.6 * x + 0.4 * (g == "b")
    mu = LINKS["logit" if family in ("binomial", "quasibinomial") else "log"].inverse(eta)
    others = {"z": rng.uniform(1, 4, n_rows), "h": rng.choice(list("uv"), n_rows), "k": rng.integers(1, 4, n_rows)}
    return {"x": x, "g": g, **others, "y": draw(rng, family, mu)}


def take(data, rows):
    return {name: np.asarray(values)[rows] for name, values in data.items()}


def indicators(values):
    """One column for each level, the reference first."""
    return (np.asarray(values)[:, None] == np.unique(values)).astype(float)


def with_intercept(*columns):
    return np.column_stack([np.ones(len(columns[0])), *columns])


def numbers(model, field="estimate"):
    return np.array(list(column(model, field).values()), float)


def scored(reply, field="mean"):
    (results,) = reply["predictions"].values()
    return np.array(results[field], float)


def basis_matrix(api, model, data):
    (results,) = api.predict(model, data, include="basis")["predictions"].values()
    return np.array(list(results["basis"].values()), float).T


def warning(reply, code):
    (found,) = (item for item in reply["warnings"] if item["code"] == code)
    return found


def assert_agrees(model, reference, kept=slice(None)):
    """Estimates to a millionth of a standard error, and standard errors to six digits."""
    assert_allclose((numbers(model)[kept] - reference.params) / reference.bse, 0, atol=1e-6)
    assert_allclose(numbers(model, "std_error")[kept], reference.bse, rtol=1e-6)
    assert_allclose(statistics(model)["deviance"], reference.deviance, rtol=1e-9)


def assert_same_fit(one, other):
    assert list(column(one)) == list(column(other))
    for field in ("estimate", "std_error"):
        assert_allclose(numbers(one, field), numbers(other, field), rtol=1e-6, atol=1e-9)
    for name in statistics(one).keys() - {"iterations", "n_dropped"}:
        a, b = np.array([statistics(one)[name], statistics(other)[name]], float)
        assert_allclose(a, b, rtol=1e-6, err_msg=name)


def exact_least_squares(rows, y):
    """Estimates and standard errors from the normal equations in 120 digits. `rows` makes the matrix."""
    with mpmath.workdps(120):
        matrix, target = mpmath.matrix(rows()), mpmath.matrix(list(map(float, y)))
        inverse = (matrix.T * matrix) ** -1
        weights = inverse * (matrix.T * target)
        variance = mpmath.norm(target - matrix * weights) ** 2 / (matrix.rows - matrix.cols)
        errors = [mpmath.sqrt(variance * inverse[j, j]) for j in range(matrix.cols)]
        return np.array(list(weights), float), np.array(errors, float)
