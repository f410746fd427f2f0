"""Requests past a limit are refused at once, and those just inside do not hang."""

import time

import numpy as np
import pytest

from harness import column

WIDE = {f"x{index}": np.random.default_rng(index).normal(size=5) for index in range(120)} | {"y": np.arange(5)}


def product(*specs):
    return {"type": "interaction", "of": specs}


def nested(depth):
    linear = {"type": "linear", "inputs": ["x0"]}
    return linear if depth == 0 else product(linear, nested(depth - 1))


def crossed(count, operator="*"):
    return f" {operator} ".join(f"x{index}" for index in range(count))


SOME_COLUMNS = {"type": "linear", "inputs": list(WIDE)[:40]}
TOO_LARGE = {
    "terms of a power": ({"formula": "y ~ .^3"}, "max_terms", ".^3"),
    "terms of a product": ({"formula": f"y ~ {crossed(40)}"}, "max_terms", "x0 * x1"),
    "terms of a spec": ({"target": "y", "basis": [product(*[SOME_COLUMNS] * 3)]}, "max_terms", "x39:x39"),
    "centres": ({"formula": "y ~ gaussian(x0, count = 1000000000000)"}, "max_design_columns", "gaussian(x0)"),
    "monomials": ({"formula": f"y ~ poly({crossed(50, ',')}, degree = 100)"}, "max_design_columns", "polynomial(x0"),
    "products": ({"formula": "y ~ bs(x0, 200):bs(x1, 200)"}, "memory_limit", "bspline(x0):bspline(x1)"),
    "small splines": ({"formula": "y ~ " + ":".join(f"ns(x{j}, 1)" for j in range(16))}, "max_design_columns", "(x0)"),
    "nested products": (
        {"target": "y", "basis": [product(product(*[SOME_COLUMNS] * 3), nested(0))] * 100},
        "max_terms",
        "",
    ),
    "memory": ({"formula": "y ~ hat(x0, count = 9000)"}, "memory_limit", "hat(x0)"),
    "brackets": ({"formula": "y ~ " + "(" * 5000 + "x0" + ")" * 5000}, "max_nesting", "y ~ (("),
    "signs": ({"target": "-" * 5000 + "y"}, "max_nesting", "---"),
    "specs": ({"target": "y", "basis": [nested(30)]}, "max_nesting", ""),
    "length": ({"formula": "y ~ " + "x0 + " * 100_000 + "x1"}, "max_expression_length", "y ~ x0"),
}


@pytest.mark.parametrize("case", TOO_LARGE)
def test_refusal_is_quick_and_names_the_term_and_the_limit(api, case):
    fields, limit, term = TOO_LARGE[case]
    started = time.monotonic()
    problem = api.refusal("/fit", WIDE, **fields)
    assert time.monotonic() - started < 1
    assert problem["code"] == "too_large"
    assert f"`{limit}`" in problem["detail"]
    assert term in problem["detail"]


def test_a_long_sum_needs_no_deep_recursion(api):
    assert len(column(api.fit(WIDE, formula="y ~ I(" + " + ".join(["x0"] * 3000) + ")"))) == 2


def test_a_product_of_too_many_parts_is_refused(api):
    assert "16" in api.refusal("/fit", WIDE, formula=f"y ~ {crossed(17, ':')}")["detail"]
    api.predict(api.fit(WIDE, formula=f"y ~ {crossed(16, ':')}"), WIDE)


def test_a_formula_that_repeats_its_products_is_refused_quickly(api):
    started = time.monotonic()
    problem = api.refusal("/fit", WIDE, formula="y ~ " + ":".join([f"({crossed(12)})"] * 50))
    assert time.monotonic() - started < 1
    assert "same products" in problem["detail"]
