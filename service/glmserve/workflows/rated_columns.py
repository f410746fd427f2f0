"""The levels, bands or values under which a tariff lists one column."""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple, cast

import numpy as np

from glmserve.core.arrays import Bools, Floats, Ints
from glmserve.core.bases.base import Basis
from glmserve.core.bases.factors import OTHER, Bins, Categorical, Factor
from glmserve.core.bases.steps import Step, steps_of
from glmserve.core.columns import Column
from glmserve.core.errors import RefusalError, quote
from glmserve.core.expressions.syntax import Number, parse
from glmserve.core.fills import MISSING_LEVEL
from glmserve.core.frame import Frame, columns_behind
from glmserve.core.levels import UNSEEN, Level
from glmserve.core.limits import Limits
from glmserve.schemas.stored import StoredModel
from glmserve.workflows.gaps import indicator_of
from glmserve.workflows.inputs import as_cell

_MOST_VALUES, _N_POINTS = 5000, 200


class Choice(NamedTuple):
    """A row of the tariff for one column, and a cell that falls in it."""

    kind: str
    label: str
    cell: Level | None
    lower: float | None = None
    upper: float | None = None


class Rated:
    """The choices of one column, over all the models that read it, and that of the base row."""

    def __init__(self, name: str, models: Sequence[StoredModel], seen: Column | None, limits: Limits) -> None:
        models = [own for own in models if name in own.columns]
        uses = [
            (own, basis)
            for own in models
            for basis in own.terms.joint.bases
            if name in columns_behind(basis.inputs, own.columns, limits) and basis.inputs != [indicator_of(name)]
        ]
        self._name, self._type, self._limits = name, models[0].columns[name], limits
        factors = [basis for _, basis in uses if isinstance(basis, Categorical) and basis.inputs == [name]]
        ranges = [own.ranges[name] for own in models if name in own.ranges]
        is_offset = any(name in columns_behind(own.spec.offsets, own.columns, limits) for own in models)
        if factors and (self._type == "text" or len(factors) == len(uses)):
            self.choices, self.base = self._levels(factors)
        elif not (factors or is_offset) and (bands := self._bands(uses, seen)):
            self.choices, self.base = bands
        else:
            self.choices, self.base = self._values(seen, ranges)
        takes_gaps = all(name in columns_behind(own.fills, own.columns, limits) for own in models)
        if takes_gaps and all(own.label != MISSING_LEVEL for own in self.choices):
            self.choices.append(Choice("level", MISSING_LEVEL, None))

    def _levels(self, factors: list[Categorical]) -> tuple[list[Choice], Choice]:
        labels = dict.fromkeys(label for own in factors for label in own.members or own.levels)
        cells = {label: as_cell(label, self._type) for label in labels}
        if self._type in ("text", "number") and all(own.pool is not None for own in factors):
            numbers = [abs(cell) for cell in cells.values() if isinstance(cell, int | float)]
            cells.setdefault(OTHER, OTHER if self._type == "text" else max(numbers, default=0) + 1)
        choices = {label: Choice("level", label, cell) for label, cell in cells.items()}
        return list(choices.values()), choices[factors[0].example_of(factors[0].reference)]

    def _bands(
        self, uses: Sequence[tuple[StoredModel, Basis]], seen: Column | None
    ) -> tuple[list[Choice], Choice] | None:
        """If only factors read the column, and it alone. A factor of a date, such as its month, comes round again."""
        seeds, limits = [0.0], self._limits
        for model, basis in uses:
            is_alone = columns_behind(basis.inputs, model.columns, limits) == [self._name]
            seeds += basis.breaks if isinstance(basis, Bins) else []
            if isinstance(basis, Bins) and basis.inputs == [self._name]:
                continue
            if isinstance(basis, Categorical | Bins) and is_alone and self._type == "number":
                tree = parse(model.definitions.get(basis.inputs[0], basis.inputs[0]), limits.for_definitions)
                seeds += [sign * node.value for node in tree.walk() if isinstance(node, Number) for sign in (-1, 1)]
                seeds += [] if seen is None else seen.numbers.tolist()
            else:
                return None

        def codes_at(x: Floats) -> Ints:
            frame = Frame({self._name: Column(self._type, x)}, len(x), limits)
            frames = [(frame.defined(model.definitions), basis) for model, basis in uses]
            return np.array(
                [np.where(_is_defined(own[basis.inputs[0]]), basis.read(own)[0], UNSEEN) for own, basis in frames]
            )

        finite = np.array(seeds)[np.isfinite(seeds)]
        reach = 1.0 if self._type == "datetime" else 1 + 1000 * np.abs(finite).max()
        if not (steps := steps_of(codes_at, np.append(finite, [finite.min() - reach, finite.max() + reach]))):
            return None
        codes, first = codes_at(np.array([own.inside for own in steps])), uses[0][1]
        is_known, is_reference = (codes != UNSEEN).all(axis=0), codes[0] == cast(Factor, first).reference
        choices = list(map(self._band, steps))
        return list(compress(choices, is_known)), choices[int((1 * is_known + (is_known & is_reference)).argmax())]

    def _band(self, step: Step) -> Choice:
        ends, show = (
            [end if np.isfinite(end) else None for end in (step.lower, step.upper)],
            Column(self._type, np.empty(0)).label,
        )
        label = (
            f"{'[' if step.has_lower else '('}{show(step.lower)}, {show(step.upper)}{']' if step.has_upper else ')'}"
        )
        return Choice("band", label, self._cell(step.inside), *(ends if self._type == "number" else ()))

    def _values(self, seen: Column | None, ranges: list[tuple[float, float]]) -> tuple[list[Choice], Choice]:
        """Every whole number of a short range, or the training values if they are few, or else points on a grid."""
        if self._type in ("text", "boolean"):
            if self._type == "text" and seen is None:
                problem = f"The levels of {quote(self._name)} are only in the training rows, which are not kept."
                raise RefusalError("data_unavailable", problem)
            labels = ["false", "true"] if seen is None else seen.factor[1]
            choices = [Choice("level", label, label) for label in labels]
            return choices, choices[0]
        values = np.unique(ranges if seen is None else seen.numbers[~seen.missing])
        if not len(values):
            raise RefusalError("data_unavailable", f"The values of {quote(self._name)} are only in the training rows.")
        kind, (low, high) = "value", values[[0, -1]]
        if not (values % 1).any() and high - low < _MOST_VALUES and (seen is None or high - low < 10 * len(values)):
            values = np.arange(low, high + 1)
        elif seen is None or len(values) > _MOST_VALUES:
            kind, values = "point", _points(values)
        show = Column(self._type, np.empty(0)).label
        ends = values.tolist() if self._type == "number" else [None] * len(values)
        choices = [Choice(kind, show(x), self._cell(x), end, end) for x, end in zip(values.tolist(), ends, strict=True)]
        middle = np.median(values) if seen is None else np.nanmedian(seen.numbers)
        return choices, choices[int(np.abs(values - middle).argmin())]

    def _cell(self, value: float) -> Level:
        return Column(self._type, np.empty(0)).label(value) if self._type == "datetime" else value


def _is_defined(column: Column) -> Bools:
    return ~column.missing if column.type == "text" else np.isfinite(column.numbers)


def _points(values: Floats) -> Floats:
    """Evenly spaced, and by rank or else by ratio too, since a skewed number changes fastest where it is small."""
    low, high = values[[0, -1]]
    dense = values[np.linspace(0, len(values) - 1, _N_POINTS).astype(np.intp)]
    points = np.unique(
        [*np.linspace(low, high, _N_POINTS), *dense, *(np.geomspace(low, high, _N_POINTS) if low > 0 else ())]
    )
    digits = -np.floor(np.log10(np.diff(points, append=2 * high - points[-2]).clip((high - low) * 1e-9))).astype(int)
    return np.unique(np.clip([low, *map(round, points.tolist(), digits.tolist()), high], low, high))
