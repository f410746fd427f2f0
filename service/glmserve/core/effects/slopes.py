"""Moving one column a little, for the slope of everything that depends on it."""

from collections.abc import Callable, Mapping
from functools import partial
from operator import methodcaller

import numpy as np

from glmserve.core.arrays import Floats, thinned
from glmserve.core.columns import Column
from glmserve.core.design.design import Design
from glmserve.core.design.terms import Terms
from glmserve.core.effects.averages import Rows
from glmserve.core.frame import Frame, columns_behind

# Central differences over this share of a variable's spread are right to about ten digits.
_STEP = 1e-5
# A one-sided slope is believed once it changes by less than this share as the step shrinks.
_SETTLED, _SHRINKING, _MOST_SHRINKINGS = 1e-3, 16, 5
_ONLY_STEPS = "It enters the model only through steps, so it has no slope. Ask for `means` at some values."
_NO_SLOPE = "Its slope is infinite in some rows, as a square root's is at 0. Ask for it `at` some values."


def _spread(values: Floats) -> float:
    """That of values that are all alike is rounding, so their size stands in."""
    sample = thinned(values)
    spread, size = float(np.nanstd(sample)), float(np.nanmax(np.abs(sample), initial=0))
    return spread if spread > 1e-12 * size else size / 100 or 1.0


def _derivative(frame: Frame, name: str, function: Callable[[Frame], Floats]) -> Floats:
    """At a jump or at the end of the domain it is the slope on the other side. NaN where neither side has one."""
    column, here = frame.columns[name], function(frame)
    x = np.nan_to_num(column.numbers)
    typical, step = _spread(here) / _spread(x), _STEP * np.where(x == 0, _spread(x), np.minimum(np.abs(x), _spread(x)))

    def slope_to(moved: Floats) -> Floats:
        local = None if column.local is None else column.local + (moved - x)
        shifted = Column(column.type, moved + 0 * column.numbers, convention=column.convention, local=local)
        return np.asarray((function(frame.with_column(name, shifted)) - here) / (moved - x))

    result, coarse = np.full(len(x), np.nan), np.array([slope_to(x - step), slope_to(x + step)])
    for _ in range(_MOST_SHRINKINGS):
        step = step / _SHRINKING
        fine = np.array([slope_to(x - step), slope_to(x + step)])
        is_settled = np.abs(fine - coarse) <= _SETTLED * (np.abs(coarse) + typical)
        is_settled &= np.isfinite(coarse)
        result = np.where(
            np.isnan(result), np.where(is_settled, coarse, 0).sum(axis=0) / is_settled.sum(axis=0), result
        )
        if not np.isnan(result).any():
            break
        coarse = fine
    return result


def nudged(
    terms: Terms,
    frame: Frame,
    rows: Rows,
    name: str,
    offsets_of: Callable[[Frame], Mapping[str, Floats]],
    moves_offsets: bool,
    ranges: Mapping[str, tuple[float, float]],
) -> tuple[Rows, Rows, Floats | float] | str:
    """The rows a little below and above, and how far apart those are in the column. Or else why there is no slope.

    Each variable moves along its own derivative, and a factor stays, so no row crosses a step.
    """

    def offset(part: str, own: Frame) -> Floats:
        return offsets_of(own)[part]

    bases = terms.joint.bases
    paces: dict[str, Floats | float] = {}
    for variable in dict.fromkeys(own for basis in bases if not basis.has_levels for own in basis.inputs):
        if variable == name:
            paces[name] = np.where(gaps.missing, 0.0, 1.0) if (gaps := frame.unfilled[name]).extent.has_missing else 1.0
        elif name in columns_behind([variable], frame.columns, frame.limits):
            paces[variable] = _derivative(frame, name, methodcaller("numbers", variable))
    of_offsets = {part: _derivative(frame, name, partial(offset, part)) for part in rows.offsets if moves_offsets}
    speeds = [np.abs(pace) / _spread(np.array(ranges.get(own) or frame.numbers(own))) for own, pace in paces.items()]
    speed = sum([*speeds, *map(np.abs, of_offsets.values())])
    if np.isnan(speed).any() or not np.any(speed):
        return _NO_SLOPE if np.any(speed) else _ONLY_STEPS
    step = _STEP / 2 / np.where(speed > 0, speed, np.max(speed))

    def moved(sign: int) -> Rows:
        inputs = [
            own
            if basis.has_levels
            else [x + sign * step * paces[v] if v in paces else x for v, x in zip(basis.inputs, own, strict=True)]
            for basis, own in zip(bases, rows.design.inputs, strict=True)
        ]
        offsets = {
            part: own + sign * step * of_offsets[part] if moves_offsets else own for part, own in rows.offsets.items()
        }
        return Rows(Design(rows.design.layout, inputs, frame.n_rows), offsets)

    return moved(-1), moved(1), 2 * step
