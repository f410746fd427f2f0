"""The values of expressions: R's precedence, functions, gaps, text and dates."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

from glmserve.core.columns import Column
from glmserve.core.errors import RefusalError
from glmserve.core.frame import Frame
from glmserve.core.limits import Limits

NA = np.nan
COLUMNS = {
    "x": Column("number", np.array([-2, 3, NA])),
    "x + 1": Column("number", np.array([7.0, 8, 9])),
    "g": Column("text", np.array([0, 1, -1], np.int32), ["north", "south"]),
    "d": Column("datetime", np.array([19782.75, -0.25, NA])),  # 2024-02-29 18:00 and 1969-12-31 18:00
}


def evaluate(expression):
    frame = Frame(COLUMNS, 3, Limits())
    with np.errstate(all="ignore"):
        frame.refuse_infinite([expression])
        return frame.numbers(expression)


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("1 + 2 * 3", 7),
        ("8 - 3 - 2", 3),
        ("8 / 4 / 2", 1),
        ("-2^2", -4),
        ("2^3^2", 512),
        ("2^-1 * 4", 2),
        ("2 ** 3", 8),
        ("-7 %% 3", 2),
        ("2 * 7 %/% 2", 6),
        ("1.5e2 + .5", 150.5),
        ("TRUE | FALSE & FALSE", 1),
        ("!1 == 2", 1),
        ("not F and F", 0),
        ("log(8, 2)", 3),
        ("round(2.5) + round(1.26, 1)", 3.3),
        ("sin(3 * pi)", 0),
        ("logit(logistic(0.3))", 0.3),
        ("ceiling(0.3) + floor(-0.3) + abs(-2) * sign(-5)", -2),
        *((f"{name}(0.3)", getattr(math, name)(0.3)) for name in ("exp", "expm1", "log", "log2", "log10", "log1p")),
        *((f"{name}(0.3)", getattr(math, name)(0.3)) for name in ("sin", "cos", "tan", "asin", "acos", "atan")),
        *((f"{name}(0.3)", getattr(math, name)(0.3)) for name in ("sinh", "cosh", "tanh", "sqrt")),
    ],
)
def test_constants(expression, value):
    assert_allclose(evaluate(expression), [value] * 3, rtol=1e-14)


@pytest.mark.parametrize(
    ("expression", "values"),
    [
        ("x + 1", [7, 8, 9]),
        ("x+1", [-1, 4, NA]),
        ("`x + 1` * 2", [14, 16, 18]),
        ("x^0", [1, 1, NA]),
        ("x > 0", [0, 1, NA]),
        ("x > 0 | TRUE", [1, 1, 1]),
        ("x > 0 & FALSE", [0, 0, 0]),
        ("pmax(x, 0)", [0, 3, NA]),
        ("ifelse(is.na(x), 0, x)", [-2, 3, 0]),
        ("ifelse(x > 0, log(x), 0)", [0, math.log(3), NA]),
        ("ifelse(x > 0, x, NA)", [NA, 3, NA]),
        ("g == 'south'", [0, 1, NA]),
        ('g != "west"', [1, 1, NA]),
        ("g %in% c('north', 'east')", [1, 0, 0]),
        ("x in [3, 4]", [0, 1, 0]),
        ("x %in% c(-2:0, NA)", [1, 0, 1]),
        ("week(d)", [9, 1, NA]),
        ("yday(d)", [60, 365, NA]),
        ("ifelse(x > 0, 'north', g) == 'north'", [1, 1, NA]),
        ("year(d)", [2024, 1969, NA]),
        ("month(d)", [2, 12, NA]),
        ("day(d)", [29, 31, NA]),
        ("weekday(d)", [4, 3, NA]),
        ("hour(d)", [18, 18, NA]),
        ("d >= '2024-02-29'", [1, 0, NA]),
    ],
)
def test_columns(expression, values):
    assert_allclose(evaluate(expression), values)


@pytest.mark.parametrize(
    ("expression", "code", "cause"),
    [
        ("log(x)", "invalid_data", "row 0"),
        ("1 / (x - 3)", "invalid_data", "x = 3"),
        ("ifelse(x < 0, sqrt(x), NA)", "invalid_data", "row 0"),
        ("g * 2", "invalid_data", "is text"),
        ("0 < x < 1", "invalid_request", "cannot be chained"),
        ("sqr(x)", "invalid_request", "Did you mean 'sqrt'?"),
        ("exp(x, 2)", "invalid_request", "1 argument"),
        ("year(x)", "invalid_request", "needs a date"),
        ("d > 'soon'", "invalid_request", "write a date"),
        ("eval('1')", "invalid_request", "not one of the functions"),
        ("x.__class__", "unknown_column", "x.__class__"),
    ],
)
def test_faults(expression, code, cause):
    with pytest.raises(RefusalError) as caught:
        evaluate(expression)
    assert caught.value.code == code
    assert cause in caught.value.detail
