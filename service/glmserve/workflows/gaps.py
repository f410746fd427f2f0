"""Keeping the rows that lack an input: a factor gets a level for its gaps, and a number a weight."""

from collections.abc import Sequence

import numpy as np

from glmserve.core.arrays import Floats, mean
from glmserve.core.bases.base import Part
from glmserve.core.bases.factors import BinsSpec, CategoricalSpec
from glmserve.core.bases.linear import ExpressionSpec
from glmserve.core.bases.random_effect import RandomEffectSpec
from glmserve.core.bases.registry import BasisSpec
from glmserve.core.errors import RefusalError, quote
from glmserve.core.expressions.syntax import as_name
from glmserve.core.fills import MISSING_LEVEL, Fill
from glmserve.core.frame import Frame, columns_behind
from glmserve.schemas.fit import FitSpec


def indicator_of(column: str) -> str:
    return f"is_missing({as_name(column)})"


def _parts(basis: Sequence[BasisSpec] | None) -> list[Part]:
    return [part for spec in basis or () for parts in spec.products() for part in parts]


def with_gaps_kept(spec: FitSpec, frame: Frame) -> tuple[FitSpec, Frame]:
    """The frame holds the rows that the fit uses. A variable that also has another role keeps its gaps."""
    parts = _parts(spec.basis) + [part for own in spec.parts.values() for part in _parts(own.basis)]
    frequency, kinds = None if spec.frequency is None else frame.numbers(spec.frequency), dict[str, set[bool]]()
    for part in parts:
        for name in {*part.variables} - {*spec.roles}:
            kinds.setdefault(name, set()).add(isinstance(part, CategoricalSpec | RandomEffectSpec))
    frame.refuse_infinite(kinds)
    banded = {name for part in parts if isinstance(part, BinsSpec) for name in part.variables}
    fills = {}
    for name, is_factor in sorted(kinds.items()):
        if len(is_factor) == 1:
            fills[name] = _fill(name, is_factor.pop(), name in banded, frame, frequency)
        elif frame[name].extent.has_missing:
            problem = f"`missing: keep` cannot take {quote(name)} as both a number and a factor."
            raise RefusalError("invalid_request", f"{problem} Write one of them as an expression, such as factor(x).")
    others = {
        part: own.model_copy(update={"basis": _with_indicators(own.basis or [], fills, frame)})
        for part, own in spec.parts.items()
    }
    spec = spec.model_copy(update={"basis": _with_indicators(spec.basis or [], fills, frame)}).with_parts(others)
    return spec, frame.changed(fills=fills)


def _fill(name: str, is_factor: bool, is_banded: bool, frame: Frame, frequency: Floats | None) -> Fill:
    gaps = frame[name].missing
    if gaps.all():
        raise RefusalError("invalid_data", f"{quote(name)} is missing in every row. Leave it out.")
    if not is_factor:
        average = mean(known := frame.numbers(name)[~gaps], None if frequency is None else frequency[~gaps])
        average = known[np.abs(known - average).argmin()] if is_banded else average  # the mean's band may be empty
        return Fill(value=average, has_weight=bool(gaps.any()))
    if gaps.any():
        return Fill(value=MISSING_LEVEL, has_weight=True)
    codes, labels = frame.levels(name)
    return Fill(value=labels[int(np.bincount(codes, frequency).argmax())], has_weight=False)


def _with_indicators(basis: list[BasisSpec], fills: dict[str, Fill], frame: Frame) -> list[BasisSpec]:
    """One indicator serves all the terms of a column, unless an expression has gaps of its own."""
    indicators = {}
    for name in dict.fromkeys(name for part in _parts(basis) for name in part.variables):
        if name in fills and fills[name].has_weight and not isinstance(fills[name].value, str):
            alike = (
                column
                for column in columns_behind([name], frame.columns, frame.limits)
                if np.array_equal(frame[column].missing, frame[name].missing)
            )
            column = next(alike, None)
            indicators[f"{column or name}[{MISSING_LEVEL}]"] = indicator_of(column) if column else f"is_missing({name})"
    taken = {spec.name for spec in basis}
    added = (ExpressionSpec(type="expression", expression=text, name=name) for name, text in indicators.items())
    return [*basis, *(spec for spec in added if spec.name not in taken)]
