"""What is done to a column once it has a type: values that mark gaps, and what a model remembers of it."""

from dataclasses import replace

import numpy as np

from glmserve.core.columns import MISSING_INTEGER, Column
from glmserve.core.convention import Convention
from glmserve.tables.rules import Rules
from glmserve.tables.zones import in_zone_of


def without_marked_values(column: Column, rules: Rules) -> Column:
    """-999 in `missing_values` is a gap however it is spelled, and also where a file holds it as a number."""
    if rules.missing_values is None:
        return column
    convention = replace(column.convention, missing_values=rules.missing_values)
    marks = convention.gap_values(column.type)
    if not marks or not (gaps := np.isin(column.clock, marks)).any():
        return replace(column, convention=convention)
    values = np.where(gaps, np.nan if column.values.dtype == np.float64 else MISSING_INTEGER, column.values)
    local = None if column.local is None else np.where(gaps, np.nan, column.local)
    return Column(column.type, values, (), column.doubt, None, convention, local)


def as_remembered(column: Column, remembered: Convention) -> Column:
    """New rows have the training rows' order of levels and their zone, whatever their own file declares."""
    if column.type == "datetime":
        return in_zone_of(column, remembered)
    if column.type == "text":
        are_numbers = remembered.labels_are_numbers or column.convention.labels_are_numbers
        return replace(column, convention=replace(remembered, labels_are_numbers=are_numbers))
    if remembered.is_from_format_1 and column.convention.is_single:
        return Column(column.type, column.values.astype(np.float32).astype(np.float64))
    return column
