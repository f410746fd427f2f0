"""The `table` export: a model's weights as CSV, with the totals behind each level."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import orjson
import pyarrow as pa

from glmserve.core.arrays import Floats
from glmserve.core.bases.factors import Factor
from glmserve.core.design.term import Term
from glmserve.core.inference.method import Target
from glmserve.core.levels import level_label
from glmserve.schemas.fit import Model
from glmserve.schemas.stored import StoredModel
from glmserve.tables.writing import write_table
from glmserve.workflows.context import Context
from glmserve.workflows.replay import training_rows
from glmserve.workflows.training import Training

_NUMBERS = ("estimate", "std_error", "lower", "upper", "p_value")


def coefficient_table(model: StoredModel, context: Context) -> bytes:
    write_table(pa.Table.from_pylist(list(_rows(model, context))), "csv", sink := pa.BufferOutputStream())
    return bytes(sink.getvalue())


def _rows(model: StoredModel, context: Context) -> Iterator[dict[str, Any]]:
    """A row for each weight and each reference level."""
    reply: Model = orjson.loads(context.store.model_reply(model.model_id))
    training = None if model.dataset_id is None else training_rows(model, context, [])
    terms, n_functions = model.terms, model.terms.layout.n_functions
    for position, (target, fit) in enumerate(reply["fits"].items()):
        for first in range(0, len(fit["coefficients"]), n_functions):
            weights: list[Any] = fit["coefficients"][first : first + n_functions]
            lead = {"target": target} | ({"class": level_label(weights[0]["class"])} if "class" in weights[0] else {})
            for term in terms.terms:
                rows = _with_reference(model, term, weights[terms.layout.functions[term.name]])
                sizes = {} if training is None else _sizes(model, term, training, training.targets[position])
                for index, row in enumerate(rows):
                    shown: dict[str, Any] = lead | {
                        name: row.get(name) for name in ("term", "name", "level", "status", *_NUMBERS)
                    }
                    for name in ("estimate", "lower", "upper") if model.spec.link in ("log", "logit") else ():
                        shown[f"exp_{name}"] = (
                            None if shown[name] is None or shown[name] > 709 else float(np.exp(shown[name]))
                        )
                    yield shown | {
                        name: sizes[name][index] if name in sizes else None for name in ("rows", "exposure", "weight")
                    }


def _with_reference(model: StoredModel, term: Term, rows: list[Any]) -> list[Any]:
    if len(term.components) == 1 and term.components[0].reduced:
        basis = model.terms.bases[term.components[0].basis]
        if isinstance(basis, Factor):
            name, level = basis.names(term.name)[basis.reference], basis.levels[basis.reference]
            rows.insert(
                basis.reference,
                {"term": term.name, "name": name, "level": level, "status": "reference", "estimate": 0.0},
            )
    return rows


def _sizes(model: StoredModel, term: Term, training: Training, target: Target) -> dict[str, list[Any]]:
    """The totals behind each of a term's rows, if it is made of factors alone."""
    bases, response = [model.terms.bases[part.basis] for part in reversed(term.components)], target.response
    if not all(basis.has_levels for basis in bases):
        return {}
    counts = np.ones(len(response.y)) if response.frequency is None else response.frequency
    amounts: dict[str, Floats] = {"rows": counts}
    if response.offset is not None and model.spec.link == "log":
        amounts["exposure"] = counts * np.exp(response.offset)
    if response.precision is not None:
        amounts["weight"] = counts * response.precision
    shape = [basis.size for basis in bases]
    cells = (
        np.ravel_multi_index([basis.read(training.frame)[0] for basis in bases], shape)
        if bases
        else np.zeros(len(counts), int)
    )
    kept = [part.kept(basis) for part, basis in zip(reversed(term.components), bases, strict=True)]
    totals = {name: np.bincount(cells, values, int(np.prod(shape))).reshape(shape) for name, values in amounts.items()}
    return {name: (own[np.ix_(*kept)] if len(kept) > 1 else own).ravel().tolist() for name, own in totals.items()}
