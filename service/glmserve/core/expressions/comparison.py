"""Comparing two values. Only like compares with like: numbers, dates, or labels."""

from typing import NamedTuple

import numpy as np

from glmserve.core.arrays import Bools, Floats
from glmserve.core.columns import Column
from glmserve.core.errors import listing, quote
from glmserve.core.expressions import functions
from glmserve.core.expressions.constants import moment
from glmserve.core.expressions.syntax import Call, Tree
from glmserve.core.levels import UNSEEN, LevelIndex

EQUALITIES = ("==", "!=")


class Side(NamedTuple):
    """An operand. A constant's column has one row, or as many as its list has items."""

    node: Tree
    column: Column
    is_constant: bool

    @property
    def is_gap(self) -> bool:
        """NA stands in for a value of any type."""
        return self.is_constant and bool(self.column.missing.all())


def truth(holds: Bools, unknown: Bools) -> Column:
    return Column("boolean", np.where(unknown, np.nan, holds))


def are_labels(left: Side, right: Side) -> bool:
    """Whether two sides are compared as labels. Categories that are numbers may be named by number."""
    return any(
        own.column.type == "text"
        and (
            other.column.type == "text"
            or other.is_gap
            or (own.column.convention.labels_are_numbers and other.is_constant and other.column.type == "number")
        )
        for own, other in ((left, right), (right, left))
    )


def compared(operator: str, a: Floats, b: Floats) -> Column:
    return truth(functions.COMPARE[operator](a, b), np.isnan(a) | np.isnan(b))


def label_keys(operator: str, left: Side, right: Side) -> tuple[Floats, Floats]:
    """A number for each side's labels that compares as they do."""
    sides = (left, right)
    declared = {side.column.convention.categories for side in sides} - {None}
    if operator not in EQUALITIES and len(declared) > 1:
        raise left.node.mistake("these two have their levels in different orders.")
    if operator not in EQUALITIES and declared:
        order = declared.pop() or ()
        return _ranks(left, order), _ranks(right, order)
    if operator not in EQUALITIES and not any(side.column.convention.is_ordered for side in sides):
        name = (right if left.is_constant else left).node
        raise name.mistake(
            f"{quote(name.text)} is text, which has no order. List the levels that you want with %in%, or give their "
            f"order, as in factor({name.text[:80]}, levels = c('low', 'high')). For the alphabet's, write ordered()."
        )
    for own, other in ((left, right), (right, left)):
        if isinstance(own.node, Call) and other.is_constant and own.column.convention.categories is not None:
            _ranks(other, own.column.convention.categories)  # a label that the call cannot give is a slip
    labels = sorted({label for side in sides if side.column.type == "text" for label in side.column.levels})
    if operator in EQUALITIES and any(side.column.convention.labels_are_numbers for side in sides):
        labels = list((left if left.is_constant else right).column.factor[1])
    index = LevelIndex(labels)
    a, b = (np.where(side.column.missing, np.nan, index.positions(side.column)) for side in sides)
    return a, b


def _ranks(side: Side, order: tuple[str, ...]) -> Floats:
    column = side.column
    ranks = LevelIndex(order).positions(column)
    if (unknown := (ranks == UNSEEN) & ~column.missing).any():
        label = column.label(column.values[unknown.argmax()].item())
        raise side.node.mistake(f"{quote(label)} has no place in the order of the levels, {listing(order)}.")
    return np.where(column.missing, np.nan, ranks)


def as_dates(left: Side, right: Side) -> tuple[Column, Column]:
    """Two sides of which one is a date, both as dates. A time with no zone is held against the other's clock."""
    columns = [_as_date(own, other) for own, other in ((left, right), (right, left))]
    if any(column.convention.zone is None for column in columns):
        columns = [Column("datetime", column.clock) for column in columns]
    return columns[0], columns[1]


def _as_date(own: Side, other: Side) -> Column:
    column = own.column
    if column.type == "datetime" or own.is_gap:
        return column
    if column.type != "text" or not own.is_constant:
        noun = "text" if column.type == "text" else "a number"
        raise own.node.mistake(
            f"{quote(other.node.text)} is a date, and {quote(own.node.text)} is {noun}. Write a date in quotes, as in "
            f"'2024-12-31', or use year({other.node.text[:80]}) or as.numeric(), which counts days since 1970."
        )
    days, have_zones = zip(*(moment(text, own.node) for text in column.levels), strict=True)
    values = np.array([*days, np.nan])[column.values]
    return Column("datetime", values, convention=functions.IN_UTC if all(have_zones) else column.convention)
