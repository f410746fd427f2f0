"""The `tariff` export: a base rate, and multipliers whose product with it is the model's mean.

Under a log link, columns that share no term multiply. So each multiplier is a prediction over the base row's.
"""

from collections.abc import Iterator, Sequence
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from glmserve.core import progress
from glmserve.core.arrays import Floats
from glmserve.core.bases.base import Basis
from glmserve.core.bases.factors import OTHER, Bins, Categorical
from glmserve.core.columns import Column
from glmserve.core.errors import RefusalError, listing, quote
from glmserve.core.expressions.labels import Bands
from glmserve.core.expressions.syntax import addends, logged_addends, parse
from glmserve.core.fills import MISSING_LEVEL
from glmserve.core.frame import columns_behind
from glmserve.core.levels import Level
from glmserve.core.limits import Limits
from glmserve.schemas.predict import PredictRequest
from glmserve.schemas.stored import StoredModel
from glmserve.tables.json_data import from_json
from glmserve.workflows.context import Context
from glmserve.workflows.gaps import indicator_of
from glmserve.workflows.inputs import as_cell
from glmserve.workflows.predict import predict
from glmserve.workflows.replay import training_rows_if_kept

_MOST_VALUES, _N_POINTS, _MOST_ROWS = 5000, 200, 200_000
_SCHEMA = pa.schema(
    {"factor": pa.string(), "kind": pa.string(), "level": pa.string()}
    | dict.fromkeys(("lower", "upper", "multiplier"), pa.float64())
)


class _Choice(NamedTuple):
    """A row of the tariff for one column, and a cell that falls in it."""

    kind: str
    label: str
    cell: Level | None
    lower: float | None = None
    upper: float | None = None


class _Rated:
    """The choices of one column, over all the models that read it, and that of the base row."""

    def __init__(self, name: str, models: Sequence[StoredModel], seen: Column | None, limits: Limits) -> None:
        models = [own for own in models if name in own.columns]
        bases = [
            basis
            for own in models
            for basis in own.terms.joint.bases
            if name in columns_behind(basis.inputs, own.columns, limits) and basis.inputs != [indicator_of(name)]
        ]
        self._name, self._type = name, models[0].columns[name]
        is_direct = bool(bases) and all(basis.inputs == [name] for basis in bases)
        factors = [basis for basis in bases if isinstance(basis, Categorical) and basis.inputs == [name]]
        if is_direct and all(isinstance(basis, Bins) for basis in bases) and len({_side(own) for own in bases}) == 1:
            self.choices, self.base = self._bands([basis for basis in bases if isinstance(basis, Bins)])
        elif factors and (self._type == "text" or len(factors) == len(bases)):
            self.choices, self.base = self._levels(factors)
        else:
            self.choices, self.base = self._values(seen, [own.ranges[name] for own in models if name in own.ranges])
        takes_gaps = all(name in columns_behind(own.fills, own.columns, limits) for own in models)
        if takes_gaps and all(own.label != MISSING_LEVEL for own in self.choices):
            self.choices.append(_Choice("level", MISSING_LEVEL, None))

    def _levels(self, factors: list[Categorical]) -> tuple[list[_Choice], _Choice]:
        labels = dict.fromkeys(label for own in factors for label in own.members or own.levels)
        cells = {label: as_cell(label, self._type) for label in labels}
        if self._type in ("text", "number") and all(own.pool is not None for own in factors):
            numbers = [abs(cell) for cell in cells.values() if isinstance(cell, int | float)]
            cells.setdefault(OTHER, OTHER if self._type == "text" else max(numbers, default=0) + 1)
        choices = {label: _Choice("level", label, cell) for label, cell in cells.items()}
        return list(choices.values()), choices[factors[0].example_of(factors[0].reference)]

    def _bands(self, bins: list[Bins]) -> tuple[list[_Choice], _Choice]:
        breaks, first = sorted({point for own in bins for point in own.breaks}), bins[0]
        show = Column(self._type, np.empty(0)).label
        labels = Bands.usual_labels(["-inf", *map(show, breaks), "inf"], first.closed == "right", ", ")
        reach = 1 + max(map(abs, breaks), default=0) * (self._type != "datetime")
        ends = np.array([min(breaks, default=0) - reach, *breaks, max(breaks, default=0) + reach])
        middles: list[float] = ((ends[1:] + ends[:-1]) / 2).tolist()
        bounds = [None, *breaks, None] if self._type == "number" else [None] * len(ends)
        choices = [
            _Choice("band", label, self._cell(middle), lower, upper)
            for label, middle, lower, upper in zip(labels, middles, bounds, bounds[1:], strict=False)
        ]
        is_reference = np.searchsorted(first.breaks, middles) == first.occupied[first.reference]
        return choices, choices[int(is_reference.argmax())]

    def _values(self, seen: Column | None, ranges: list[tuple[float, float]]) -> tuple[list[_Choice], _Choice]:
        """Every whole number of a short range, or the training values if they are few, or else points on a grid."""
        if self._type in ("text", "boolean"):
            if self._type == "text" and seen is None:
                problem = f"The levels of {quote(self._name)} are only in the training rows, which are not kept."
                raise RefusalError("data_unavailable", problem)
            labels = ["false", "true"] if seen is None else seen.factor[1]
            choices = [_Choice("level", label, label) for label in labels]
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
        choices = [
            _Choice(kind, show(x), self._cell(x), end, end) for x, end in zip(values.tolist(), ends, strict=True)
        ]
        middle = np.median(values) if seen is None else np.nanmedian(seen.numbers)
        return choices, choices[int(np.abs(values - middle).argmin())]

    def _cell(self, value: float) -> Level:
        return Column(self._type, np.empty(0)).label(value) if self._type == "datetime" else value


def _points(values: Floats) -> Floats:
    """Evenly spaced, and by rank or else by ratio too, since a skewed number changes fastest where it is small."""
    low, high = values[[0, -1]]
    dense = values[np.linspace(0, len(values) - 1, _N_POINTS).astype(np.intp)]
    points = np.unique(
        [*np.linspace(low, high, _N_POINTS), *dense, *(np.geomspace(low, high, _N_POINTS) if low > 0 else ())]
    )
    digits = -np.floor(np.log10(np.diff(points, append=2 * high - points[-2]).clip((high - low) * 1e-9))).astype(int)
    return np.unique(np.clip([low, *map(round, points.tolist(), digits.tolist()), high], low, high))


def _side(basis: Basis) -> str | None:
    return basis.closed if isinstance(basis, Bins) else None


def _shared_columns(model: StoredModel, limits: Limits) -> Iterator[list[str]]:
    """The columns of each term, of each grouping, and of each addend of the offset that is not the exposure."""
    terms, spec = model.terms, model.spec
    places = [[own.basis for own in term.components] for term in terms.terms]
    places += [[own.basis, *(part.basis for term in own.terms for part in term.components)] for own in terms.groupings]
    for own in places:
        yield columns_behind([name for place in own for name in terms.bases[place].inputs], model.columns, limits)
    if spec.offset in model.columns:
        yield [str(spec.offset)]
    elif spec.offset is not None:
        exposure = None if spec.exposure else spec.exposure_among(model.columns, limits)
        for addend in addends(parse(spec.offset, limits)):
            if [*logged_addends(addend)] != [exposure]:
                yield columns_behind([addend.text], model.columns, limits)


def _rating_factors(models: Sequence[StoredModel], limits: Limits) -> list[list[str]]:
    """Columns that share a term are one factor."""
    factors: list[list[str]] = []
    for columns in filter(None, (own for model in models for own in _shared_columns(model, limits))):
        touched = [own for own in factors if {*own} & {*columns}]
        place = factors.index(touched[0]) if touched else len(factors)
        factors = [own for own in factors if own not in touched]
        factors.insert(place, list(dict.fromkeys([*(name for own in touched for name in own), *columns])))
    return factors


def _exposures(models: Sequence[StoredModel], rated: Sequence[str], limits: Limits) -> list[str]:
    names = [own.spec.exposure_among(own.columns, limits) for own in models]
    for model, name in zip(models, names, strict=True):
        if len(model.fits) > 1 or model.spec.link != "log" or model.spec.zero_model or model.why_not_multiplied():
            problem = "A `tariff` is of one target's mean under a log link, with no `zero_model`, since only then do"
            raise RefusalError("invalid_request", f"{problem} its factors multiply. Use the format `table`.")
        if name is not None and (name not in model.columns or name in rated):
            problem = f"For a `tariff` the exposure must be a column that is no input, and {quote(name)} is not."
            raise RefusalError("invalid_request", problem)
    return list(filter(None, names))


def _with_aliased_as_0(model: StoredModel) -> StoredModel:
    """Columns that are always missing together have only one weight between them, which goes to the first."""
    fits = {
        name: fit.model_copy(update={"aliased_probes": fit.aliased_probes[:, :0]}) for name, fit in model.fits.items()
    }
    return model.model_copy(update={"fits": fits, "times": list(map(_with_aliased_as_0, model.times))})


def tariff(model: StoredModel, context: Context) -> pa.Table:
    models, limits, seen = model.multiplied, context.limits, dict[str, Column]()
    factors = _rating_factors(models, limits)
    exposures = _exposures(models, [name for own in factors for name in own], limits)
    for training in filter(None, (training_rows_if_kept(own, context) for own in reversed(models))):
        seen |= training.frame.columns
    inputs = [
        name
        for own in models
        for name in columns_behind([*own.terms.variables, *own.spec.offsets], own.columns, limits)
    ]
    rated = {
        name: _Rated(name, models, seen.get(name), limits) for name in dict.fromkeys(inputs) if name not in exposures
    }
    sizes = [prod(len(rated[name].choices) for name in own) for own in factors]
    if sum(sizes) > _MOST_ROWS:
        problem = f"With {listing(factors[int(np.argmax(sizes))])} the tariff has over {_MOST_ROWS:,} rows."
        raise RefusalError("too_large", f"{problem} Band the numbers that interact.")
    base_row = {name: own.base.cell for name, own in rated.items()} | dict.fromkeys(exposures, 1)

    def means(changes: dict[str, list[Any]], n_rows: int, model: StoredModel = model) -> Floats:
        table = from_json(({name: [cell] * n_rows for name, cell in base_row.items()} or {"": [0]}) | changes, limits)
        reply = predict(PredictRequest(model_id=model.model_id, unseen="null"), table, model, context)
        return next(iter(reply["predictions"].values()))["mean"]

    if not 0 < (base := float(means({}, 1)[0])) < np.inf:
        described = ", ".join(f"{name} {own.base.label}" for name, own in rated.items())
        raise RefusalError(
            "invalid_data", f"The base row ({described}) has no mean above 0. Choose other reference levels."
        )
    per = " × ".join(exposures) or None
    rows = [{"factor": "base", "kind": "base", "level": per and f"per {per}", "multiplier": base}]
    for columns in progress.steps(factors):
        cells = list(product(*(rated[name].choices for name in columns)))
        changes = {name: [cell[place].cell for cell in cells] for place, name in enumerate(columns)}
        multipliers, is_gap = means(changes, len(cells)), [any(own.cell is None for own in cell) for cell in cells]
        if np.isnan(multipliers[is_gap]).any():
            multipliers[is_gap] = means(changes, len(cells), _with_aliased_as_0(model))[is_gap]
        for cell, multiplier in zip(cells, (multipliers / base).tolist(), strict=True):
            row = {
                "factor": ":".join(columns),
                "multiplier": float(f"{multiplier:.14g}") if np.isfinite(multiplier) else None,
            }
            row |= {"kind": ":".join(own.kind for own in cell), "level": ":".join(own.label for own in cell)}
            rows.append(row | ({"lower": cell[0].lower, "upper": cell[0].upper} if len(cell) == 1 else {}))
    return pa.Table.from_pylist(rows, _SCHEMA)
