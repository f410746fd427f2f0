"""The `tariff` export: a base rate, and multipliers whose product with it is the model's mean.

Under a log link, columns that share no term multiply. So each multiplier is a prediction over the base row's.
"""

from collections.abc import Iterator, Sequence
from itertools import product
from math import prod
from typing import Any

import numpy as np
import pyarrow as pa

from glmserve.core import progress
from glmserve.core.arrays import Floats
from glmserve.core.columns import Column
from glmserve.core.errors import RefusalError, listing, quote
from glmserve.core.expressions.syntax import addends, logged_addends, parse
from glmserve.core.frame import columns_behind
from glmserve.core.limits import Limits
from glmserve.schemas.predict import PredictRequest
from glmserve.schemas.stored import StoredModel
from glmserve.tables.json_data import from_json
from glmserve.workflows.context import Context
from glmserve.workflows.predict import predict
from glmserve.workflows.rated_columns import Rated
from glmserve.workflows.replay import training_rows_if_kept

_MOST_ROWS = 200_000
_SCHEMA = pa.schema(
    {"factor": pa.string(), "kind": pa.string(), "level": pa.string()}
    | dict.fromkeys(("lower", "upper", "multiplier"), pa.float64())
)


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
    fits = {name: fit.ignoring_aliasing() for name, fit in model.fits.items()}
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
        name: Rated(name, models, seen.get(name), limits) for name in dict.fromkeys(inputs) if name not in exposures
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
