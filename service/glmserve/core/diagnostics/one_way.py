"""The groups of rows in which actual is set against expected."""

from collections.abc import Sequence

import numpy as np

from glmserve.core.arrays import Ints
from glmserve.core.bases.breaks import band_of, quantile_breaks, short_breaks
from glmserve.core.expressions.labels import Bands
from glmserve.core.frame import Frame

_MOST_VALUES, _N_BANDS = 30, 10


def one_way_groups(frame: Frame, variables: Sequence[str]) -> dict[str, tuple[Ints, Sequence[str]]]:
    """For each variable, each row's level, or -1 for a gap, and the labels. A number of many values is banded."""
    return {variable: _groups(frame.unfilled, variable) for variable in variables}


def _groups(frame: Frame, variable: str) -> tuple[Ints, Sequence[str]]:
    column = frame[variable]
    if column.type == "text" or len(np.unique(known := column.numbers[~column.missing])) <= _MOST_VALUES:
        frame.limits.check("max_design_columns", len(frame.groups(variable)[1]), "`by` has {} levels")
        return column.factor
    frame.refuse_infinite([variable])
    breaks = short_breaks(quantile_breaks(known, _N_BANDS, None, "left"), known, "left")
    labels = Bands.usual_labels(["-inf", *map(column.label, breaks), "inf"], False, ", ")
    return np.where(column.missing, -1, band_of(column.numbers, breaks, "left")), labels
