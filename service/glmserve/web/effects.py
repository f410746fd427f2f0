"""What a model predicts as one input varies and the others stay as they are in a typical training row."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import repeat
from typing import NamedTuple

import numpy as np

from glmserve.core.arrays import Array, Floats
from glmserve.core.bases.factors import Categorical
from glmserve.core.columns import Column
from glmserve.core.design.design import Design
from glmserve.core.diagnostics.subject import Subject
from glmserve.core.errors import RefusalError
from glmserve.core.families.traits import MEAN
from glmserve.core.frame import columns_behind
from glmserve.core.inference.predicting import predicted
from glmserve.workflows.scoring import design_rows

_GRID, _MOST_LEVELS, _MOST_CURVES, _MOST_FUNCTIONS, _MOST_OUTPUTS = 150, 25, 5, 40, 10


class Curve(NamedTuple):
    label: str
    mean: Floats
    band: tuple[Floats, Floats] | None = None


@dataclass
class Effect:
    """`labels` name the values of an input that has levels. `functions` are the terms' that need no other input."""

    name: str
    terms: list[str]
    values: Array
    labels: list[str] | None
    is_date: bool
    curves: list[Curve] = field(default_factory=list)
    functions: dict[str, Floats] = field(default_factory=dict)


class Effects:
    def __init__(self, subject: Subject) -> None:
        self._subject, terms, frame = subject, subject.terms.joint, subject.frame
        behind = [columns_behind(basis.inputs, frame.columns, frame.limits) for basis in terms.bases]
        self._held: list[str] = []
        self._inputs_of = {
            term.name if part == MEAN else f"{term.name} ({part})": list(
                dict.fromkeys(name for own in term.components for name in behind[places[own.basis]])
            )
            for part in (MEAN, *subject.terms.parts)
            for places in [subject.terms.basis_places(part)]
            for term in subject.terms.of(part).terms
        }
        # Along another input, random effects are those of a typical group, and absorbed ones those of the typical row.
        self._groups: set[str] = set()
        for grouping in subject.terms.groupings:
            self._held += [name for term in grouping.terms for own in term.components for name in behind[own.basis]]
            self._held += behind[grouping.basis]
            if grouping.is_random and len(behind[grouping.basis]) == 1:
                self._inputs_of[grouping.name] = list(behind[grouping.basis])
                self._groups.update(behind[grouping.basis])
        self.inputs = list(dict.fromkeys(name for names in self._inputs_of.values() for name in names))
        self._factors = {name for name in (*self.inputs, *self._held) if frame[name].type in ("text", "boolean")}
        self._factors |= self._groups
        self._sample = {
            name: frame[name].values[:: max(1, frame.n_rows // 5000) | 1] for name in (*self.inputs, *self._held)
        }
        for basis, names in zip(terms.bases, behind, strict=True):
            if isinstance(
                basis, Categorical
            ):  # a factor of an expression, such as a month, may have many values behind it
                self._factors |= {
                    n
                    for n in names
                    if n in self._sample and (n in basis.inputs or len(np.unique(self._sample[n])) <= _MOST_LEVELS)
                }

    def most_marked(self, count: int) -> list[Effect]:
        """Of many inputs, those that move the prediction most."""
        effects = [effect for name in self.inputs[: 10 * count] if (effect := self._of(name))]
        reach = [
            np.nanmax(effect.curves[0].mean, initial=0) - np.nanmin(effect.curves[0].mean, initial=np.inf)
            for effect in effects
        ]
        return [effects[index] for index in sorted(np.argsort(reach)[-count:])]

    @cached_property
    def typical(self) -> dict[str, Array]:
        """A real row, since medians need not occur together."""
        distance = np.zeros(1)
        for name, values in self._sample.items():
            if name in self._factors:
                distance = distance + 2 * (values != _commonest(values, 1)[0])
            else:
                distance = distance + np.nan_to_num(np.abs(values - np.nanmedian(values)) / np.nanstd(values), nan=1)
        return {name: values[distance.argmin()] for name, values in self._sample.items()}

    def _of(self, name: str) -> Effect | None:
        column, terms = self._subject.frame[name], [term for term, names in self._inputs_of.items() if name in names]
        values, labels = np.linspace(*column.extent[:2], _GRID), None
        if len(column) > 10 * len(self._sample[name]) and len(self.inputs) > 1:  # a few far rows would flatten the rest
            values = np.linspace(np.nanmin(self._sample[name]), np.nanmax(self._sample[name]), _GRID)
        if name in self._factors:
            values = _commonest(self._sample[name], _MOST_LEVELS)
            labels = [column.label(value) for value in values.tolist()]
        effect = Effect(name, terms, values, labels, has_dates(column))
        try:
            for label, changes in self._partner_values(name, terms):
                is_typical = name not in self._groups and not self._subject.terms.absorbs
                design = self._design({name: values, **changes}, len(values), is_typical)
                effect.curves += self._curves(label, design, is_typical)
        except RefusalError:  # an expression is not finite somewhere between the training values
            return None
        own = [term for term in terms if self._inputs_of[term] == [name]]
        if labels is None and design.layout.n_functions < 5000:
            design = self._subject.predictors.design_of(self._subject.member, design)
            functions = zip(self._subject.terms.functions, design.unconditioned().dense(), strict=True)
            effect.functions = dict([(f.name, row) for f, row in functions if f.term in own][:_MOST_FUNCTIONS])
        return effect if any(np.isfinite(curve.mean).any() for curve in effect.curves) else None

    def _partner_values(self, name: str, terms: list[str]) -> Iterator[tuple[str, dict[str, Array]]]:
        """An input that shares a term with one other gets a curve for each of a few values of that."""
        pairs = (self._inputs_of[term] for term in terms if len(self._inputs_of[term]) == 2)
        partner = next((other for pair in pairs for other in pair if other != name), None)
        if partner is None or self._subject.family.told_apart_by or self._subject.family.has_classes:
            yield "", {}
            return
        sample, column = self._sample[partner], self._subject.frame[partner]
        is_level = partner in self._factors
        for value in (
            _commonest(sample, _MOST_CURVES)
            if is_level
            else np.unique(np.nanquantile(sample, [0.1, 0.5, 0.9], method="nearest"))
        ):
            shown = column.label(value.item()) if is_level or column.type == "datetime" else f"{value:.4g}"
            yield f"{partner} = {shown}", {partner: value}

    def _design(self, changes: dict[str, Array], n_rows: int, is_typical: bool) -> Design:
        frame = self._subject.frame
        columns = {
            name: _holding(frame[name], np.resize(changes.get(name, value), n_rows))
            for name, value in self.typical.items()
        }
        rows = frame.changed(columns=columns, n_rows=n_rows, origin=None)
        return design_rows(
            self._subject.terms,
            rows,
            [],
            "error",
            is_typical=is_typical and bool(self._subject.terms.groupings),
        ).design

    def _curves(self, label: str, design: Design, is_typical: bool) -> list[Curve]:
        fit = self._subject.fit
        prediction = replace(predicted(fit, self._subject.terms, design, {}), is_typical=is_typical)
        bands = prediction.confidence_intervals(self._subject.method.level) if fit.has_errors else repeat(None)
        names = (output.key or label for output in prediction.outputs)
        return list(map(Curve, names, prediction.values, bands))[:_MOST_OUTPUTS]


def _holding(column: Column, values: Array) -> Column:
    """A column like this one, with other values. Times keep the first row's offset from UTC."""
    local = None if column.local is None else values + np.nan_to_num(column.local[0] - column.values[0])
    return Column(column.type, values, column.levels, convention=column.convention, local=local).take(slice(None))


def has_dates(column: Column) -> bool:
    """Such that an axis around them stays within the years 1 to 9999."""
    return column.type == "datetime" and column.extent.low > -500_000 and column.extent.high < 2_500_000


def _commonest(values: Array, count: int) -> Array:
    distinct, counts = np.unique(values[values == values], return_counts=True)
    return np.sort(distinct[np.argsort(-counts, kind="stable")[:count]])
