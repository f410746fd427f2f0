"""The terms that a formula makes. The expected ones are those of R's `terms`."""

import pytest

from glmserve.core.formulas.formula import read_formula
from glmserve.core.limits import Limits


def read(source, roles=(), binomial=False):
    return read_formula(source, ["y", "a", "b", "c", "unit price"], roles, binomial, Limits())


def labels(formula):
    return " ".join(":".join(atom.variables[0] for atom in term) for term in formula.terms)


@pytest.mark.parametrize(
    ("right_side", "terms"),
    [
        ("a + b + a", "a b"),
        ("a * b", "a b a:b"),
        ("b:a + a + a:b", "a b:a"),
        ("a:a", "a"),
        ("a * b * c", "a b c a:b a:c b:c a:b:c"),
        ("a * b * c - a:b:c - b", "a c a:b a:c b:c"),
        ("(a + b + c)^2", "a b c a:b a:c b:c"),
        ("(a + b)^9", "a b a:b"),
        ("(a + b):c", "a:c b:c"),
        ("a * (b + c)", "a b c a:b a:c"),
        ("a * b:c", "a b:c a:b:c"),
        ("a / b / c", "a a:b a:b:c"),
        ("(a + b) / c", "a b a:b:c"),
        ("a + b %in% a", "a a:b"),
        ("a - a + a", "a"),
        ("-a + b", "b"),
        ("a + b - (a + c)", "b"),
        (". - `unit price`", "a b c"),
        ("(. - `unit price` - c)^2", "a b a:b"),
        ("log(a) + log( a ) + I(a + b)", "log(a) I(a + b)"),
        ("1", ""),
    ],
)
def test_operators(right_side, terms):
    assert labels(read(f"y ~ {right_side}")) == terms


@pytest.mark.parametrize(
    ("right_side", "intercept"),
    [("a", True), ("a - 1", False), ("-1 + a", False), ("0 + a", False), ("a - 0", True), ("0 + a + 1", True)],
)
def test_intercept(right_side, intercept):
    assert read(f"y ~ {right_side}").intercept is intercept


def test_dot_leaves_out_columns_with_another_role():
    assert labels(read("log(y) ~ . + offset(log(a))", roles=["b"])) == "c unit price"


def test_offsets_add_up():
    assert read("y ~ offset(a) + b + offset(log(c))").offset == "(a) + (log(c))"


def test_cbind_is_counts_for_binomial_and_targets_otherwise():
    counts, several = read("cbind(y, a - y) ~ b", binomial=True), read("cbind(y, a) ~ b")
    assert (counts.targets, counts.trials) == (["y"], "y + (a - y)")
    assert (several.targets, several.trials) == (["y", "a"], None)
