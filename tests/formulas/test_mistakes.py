"""A mistake in a formula is refused with its position and a remedy."""

import pytest

from glmserve.core.errors import RefusalError
from glmserve.core.formulas.formula import read_formula
from glmserve.core.limits import Limits


def refusal(source):
    with pytest.raises(RefusalError) as caught:
        read_formula(source, ["y", "age", "g"], [], False, Limits())
    return caught.value


@pytest.mark.parametrize(
    ("marked", "advice"),
    [
        ("y ~ age +▶", "the text ends"),
        ("y ~ age + ▶* g", "found '*'"),
        ("y ~ (age + g▶", "expected ')'"),
        ("y ~ age▶)", "found ')'"),
        ("y ~ age ▶g", "backticks"),
        ("y ~ ▶`age", "never closed"),
        ("y ~ age ▶$ g", "not in the grammar"),
        ("y + age▶", "one '~'"),
        ("y ~ log(age▶", "expected ',' or ')'"),
        ("y ~ g + ▶age^2", "I(age^2)"),
        ("y ~ g + ▶age^2", "poly(age, 2)"),
        ("y ~ (age + g)^▶1.5", "whole number"),
        ("y ~ ▶2 * age", "I(...)"),
        ("y ~ age:▶offset(g)", "cannot stand here"),
        ("y ~ g:(▶age | g)", "cannot stand here"),
        ("y ~ ▶bs(age, dff = 4)", "Did you mean 'df'?"),
        ("y ~ bs(age, df = 4, ▶df = 5)", "twice"),
        ("y ~ bs(age, df = ▶g)", "constant"),
        ("y ~ gaussian(age, ▶5)", "by name"),
        ("y ~ ▶s(age, bs = 'gp')", "The nearest is"),
    ],
)
def test_position_and_advice(marked, advice):
    error = refusal(marked.replace("▶", ""))
    assert error.code == "invalid_request"
    assert error.detail.startswith(f"At position {marked.index('▶')} of '{marked}'")
    assert advice in error.detail


def test_unknown_column_gets_the_nearest_name():
    error = refusal("y ~ Age")
    assert error.code == "unknown_column"
    assert "Did you mean 'age'?" in error.detail
