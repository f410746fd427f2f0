"""Infinite weights: found when they are there, and only then."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linprog

from fitting.reference import (
    SHAPES,
    assert_agrees,
    numbers,
    reference_fit,
    sample,
    scored,
    take,
    warning,
    with_intercept,
)
from harness import codes, column

LINKS = ["logit", "probit", "cloglog", "cauchit"]


@pytest.mark.parametrize("link", LINKS)
def test_complete_separation_is_refused_with_its_cause_and_remedies(api, rng, link):
    problem = api.refusal("/fit", sample(rng), formula="x + z > 2.5 ~ x + z", family="binomial", link=link)
    assert problem["code"] == "separation"
    assert all(word in problem["detail"] for word in ("'x'", "'z'", "Firth", "ridge"))


@pytest.mark.parametrize("family", ["binomial", "poisson", "negative_binomial", "tweedie"])
def test_a_target_of_zeros_is_refused(api, family):
    assert api.refusal("/fit", {"x": [1, 2, 3], "y": [0, 0, 0]}, target="y", family=family)["code"] == "separation"


@pytest.mark.parametrize(
    ("family", "link", "limit"),
    [
        *(("binomial", link, limit) for link in LINKS for limit in (0, 1)),
        *((family, "log", 0) for family in ("poisson", "negative_binomial", "tweedie")),
    ],
)
def test_a_pure_level_is_separated_and_the_rest_are_limits(api, rng, family, link, limit):
    data = sample(rng, family)
    data["y"][data["g"] == "c"] = limit
    fields = {"formula": "y ~ x + g", "family": family, "link": link, **SHAPES.get(family, {})}
    model, rest = api.fit(data, **fields), api.fit(take(data, data["g"] != "c"), **fields)
    assert column(model, "status") == {"intercept": "ok", "x": "ok", "g[b]": "ok", "g[c]": "separated"}
    assert warning(model, "separation")["columns"] == ["g[c]"]
    assert_allclose(numbers(model), [*numbers(rest), np.nan], rtol=1e-6)
    expected = [*scored(api.predict(rest, {"x": [0], "g": ["a"]})), limit]
    assert_allclose(scored(api.predict(model, {"x": [0, 0], "g": ["a", "c"]})), expected, rtol=1e-6)


def test_a_separated_reference_suggests_another(api, rng):
    data = sample(rng, "poisson")
    data["y"][data["g"] == "a"] = 0
    model = api.fit(data, formula="y ~ x + g", family="poisson")
    other = api.fit(data, formula="y ~ x + relevel(g, 'b')", family="poisson")
    assert warning(model, "separation")["columns"] == ["intercept", "g[b]", "g[c]"]
    assert "`reference`" in warning(model, "separation")["message"]
    assert warning(other, "separation")["columns"] == ["g[a]"]
    assert_allclose(scored(api.predict(model, data)), scored(api.predict(other, data)), rtol=1e-8)


def test_ties_on_the_dividing_line_keep_their_share(api):
    model = api.fit({"x": [1, 2, 3, 3, 3, 4, 5], "y": [0, 0, 0, 1, 1, 1, 1]}, target="y", family="binomial")
    assert set(column(model, "status").values()) == {"separated"}
    assert_allclose(scored(api.predict(model, {"x": [2.9, 3, 3.1]})), [0, 2 / 3, 1])


def test_one_overlapping_pair_keeps_the_weights_finite(api):
    x = np.linspace(-50, 50, 200)
    y = (x > 0).astype(float)
    y[[99, 100]] = 1, 0
    model = api.fit({"x": x, "y": y}, target="y", family="binomial")
    assert not codes(model)
    assert_agrees(model, reference_fit(y, with_intercept(x), "binomial"))


def separated_rows(matrix, pull):
    """By linear programming: the most rows that one direction moves the way they `pull`, with the rest left alone."""
    n_rows, size = matrix.shape
    moves = np.hstack([-matrix * pull[:, None], np.eye(n_rows)])
    still = np.hstack([matrix * (pull == 0)[:, None], np.zeros((n_rows, n_rows))])
    bounds = [(None, None)] * size + [(0, 1)] * n_rows
    best = linprog([0] * size + [-1] * n_rows, moves, np.zeros(n_rows), still, np.zeros(n_rows), bounds)
    return np.flatnonzero(best.x[size:] > 0.5).tolist()


@pytest.mark.parametrize(("family", "link"), [*(("binomial", link) for link in LINKS[:3]), ("poisson", "log")])
def test_separated_rows_are_those_of_a_linear_programme(api, rng, family, link):
    for _ in range(40):
        inputs = rng.integers(0, 3, (4, 12))
        y = rng.binomial(1, 0.3, 12) * (1 if family == "binomial" else rng.integers(1, 5, 12))
        expected = separated_rows(with_intercept(*inputs), 2.0 * y - 1 if family == "binomial" else -1.0 * (y == 0))
        data = dict(zip("abcdy", [*inputs, y], strict=True))
        reply = api.send_data("/fit", data, target="y", family=family, link=link).json()
        if len(expected) == 12:
            assert reply.get("code") == "separation", data
        else:
            assert "code" not in reply, data
            assert (warning(reply, "separation")["rows"] if "separation" in codes(reply) else []) == expected, data
