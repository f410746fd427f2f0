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
# Slopes on the two sides of a point that differ by this factor are a jump.
_JUMP = 100


def _spread(values: Floats) -> float:
    sample = thinned(values)
    return float(np.nanstd(sample) or np.nanmax(np.abs(sample), initial=0) or 1.0)


def _derivative(frame: Frame, name: str, function: Callable[[Frame], Floats]) -> Floats:
    """At a jump or at the end of the domain it is the slope on the other side."""
    column, here = frame.columns[name], function(frame)
    x = np.nan_to_num(column.numbers)
    step = _STEP * np.where(x == 0, _spread(x), np.minimum(np.abs(x), _spread(x)))
    sides = []
    for moved in (x - step, x + step):
        local = None if column.local is None else column.local + (moved - x)
        shifted = Column(column.type, moved + 0 * column.numbers, convention=column.convention, local=local)
        slope = (function(frame.with_column(name, shifted)) - here) / (moved - x)
        sides.append(np.where(np.isfinite(slope), slope, np.inf))
    gentler, steeper = np.where(np.abs(sides[0]) < np.abs(sides[1]), sides, sides[::-1])
    is_jump = np.abs(steeper) * step > _JUMP * (np.abs(gentler) * step + _STEP * _spread(here))
    return np.asarray(np.nan_to_num(np.where(is_jump, gentler, (gentler + steeper) / 2), posinf=np.nan))


def nudged(
    terms: Terms,
    frame: Frame,
    rows: Rows,
    name: str,
    offsets_of: Callable[[Frame], Mapping[str, Floats]],
    moves_offsets: bool,
) -> tuple[Rows, Rows, Floats | float] | None:
    """The rows a little below and above, and how far apart those are in the column. None if nothing moves.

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
    speeds = [np.abs(pace) / _spread(frame.numbers(variable)) for variable, pace in paces.items()]
    speed = sum([*speeds, *map(np.abs, of_offsets.values())])
    if not np.any(speed):
        return None
    step = _STEP / np.where(speed > 0, speed, np.max(speed))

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
