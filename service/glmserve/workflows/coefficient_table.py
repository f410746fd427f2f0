"""The `table` export: a model's weights as CSV, with the totals behind each level."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from glmserve.core.arrays import Floats
from glmserve.core.bases.factors import Factor
from glmserve.core.design.design import Need
from glmserve.core.design.term import Component, Term
from glmserve.core.design.terms import INTERCEPT, Terms
from glmserve.core.families.traits import DISPERSION, MEAN, THRESHOLD, ZERO
from glmserve.core.inference.estimation import TargetFit, tables_of
from glmserve.core.inference.group_report import level_errors, levels_of, reported_effects
from glmserve.core.inference.method import Target
from glmserve.core.levels import level_label
from glmserve.core.solvers.predictors import Member, Predictors
from glmserve.schemas.fit import Model
from glmserve.schemas.stored import StoredModel
from glmserve.tables.writing import as_csv
from glmserve.workflows.context import Context
from glmserve.workflows.replay import training_rows_if_kept
from glmserve.workflows.targets import exposure_of
from glmserve.workflows.training import Training

_NUMBERS = ("estimate", "std_error", "lower", "upper", "p_value")
_BYTES_PER_EFFECT = 600


def coefficient_table(model: StoredModel, context: Context) -> bytes:
    """A product lists each of its models in turn."""
    reply: Model = orjson.loads(context.store.model_reply(model.model_id))
    tables = []
    for own, shown in zip(model.multiplied, [reply, *reply.get("times", ())], strict=True):
        training = training_rows_if_kept(own, context)
        n_effects = sum(effects.values.size for fit in own.fits.values() for effects in fit.effects)
        context.reserve(Need(_BYTES_PER_EFFECT * n_effects), f"A table of {n_effects:,} effects")
        rows = list(_rows(own, shown, training))
        tables += [pa.Table.from_pylist(rows)] * bool(rows) + list(_of_levels(own, training))
    return as_csv(pa.concat_tables(tables, promote_options="permissive"))


def _rows(model: StoredModel, reply: Model, training: Training | None) -> Iterator[dict[str, Any]]:
    """A row for each weight and each reference level."""
    labelled = {own.family.told_apart_by for own in model.fits.values()} - {None}
    for position, (target, fit) in enumerate(reply["fits"].items()):
        for part, member, term, listed in _by_term(model, target, fit):
            terms = member.terms
            lead = {"target": target} | (
                {"part": part} if model.terms.parts or model.fits[target].family.thresholds else {}
            )
            lead |= {name: level_label(member.label) for name in labelled if name and member.label is not None}
            sizes = (
                {}
                if training is None or term is None
                else _sizes(model, terms, term, training, training.targets[position])
            )
            is_of_logs = part in (DISPERSION, ZERO) or model.spec.link in ("log", "logit")
            # The weight of a spline's function, or of a power, is no relativity.
            bases = [terms.bases[own.basis] for own in (term.components if term else ())]
            is_of_logs &= all(basis.has_levels or basis.kind == "linear" for basis in bases)
            for index, row in enumerate(listed if term is None else _with_reference(terms, term, listed)):
                shown: dict[str, Any] = lead | {
                    name: row.get(name) for name in ("term", "name", "level", "status", *_NUMBERS)
                }
                for name in (
                    ("estimate", "lower", "upper") if model.spec.link in ("log", "logit") or model.terms.parts else ()
                ):
                    has_one = is_of_logs and shown[name] is not None and shown[name] <= 709
                    shown[f"exp_{name}"] = float(np.exp(shown[name])) if has_one else None
                yield shown | {
                    name: sizes[name][index] if name in sizes else None for name in ("rows", "exposure", "weight")
                }


def _of_levels(model: StoredModel, training: Training | None) -> Iterator[pa.Table]:
    """A table for each function of each grouping, with a row for each level. There may be millions."""
    terms, has_exponents = model.terms, model.spec.link in ("log", "logit")
    for position, (target, fit) in enumerate(model.fits.items()):
        for grouping, own, values in zip(terms.groupings, fit.effects, reported_effects(terms, fit), strict=True):
            levels, sizes = pa.array(levels_of(terms, grouping)), {}
            if training is not None:
                factor = Term(
                    name="", components=[Component(basis=grouping.basis, name="", reduced=False, form="raw")], spec=None
                )
                sizes = _sizes(model, terms, factor, training, training.targets[position])
            errors = level_errors(own, fit) if grouping.is_random else np.full(values.shape, np.nan)
            for function, estimates, error in zip(grouping.functions, values.T, errors.T, strict=True):
                reach, prefix = fit.critical_value(model.spec.level) * error, grouping.factor(terms.bases)
                prefix = (
                    grouping.name if grouping.is_listed else prefix if function == INTERCEPT else f"{function}:{prefix}"
                )
                numbers = {
                    "estimate": estimates,
                    "std_error": error,
                    "lower": estimates - reach,
                    "upper": estimates + reach,
                }
                numbers["p_value"] = np.full(len(error), np.nan)
                numbers |= {
                    f"exp_{name}": np.exp(numbers[name]) for name in ("estimate", "lower", "upper") if has_exponents
                }
                yield pa.table(
                    {
                        "target": pa.repeat(target, len(levels)),
                        **({"part": pa.repeat(MEAN, len(levels))} if terms.parts or fit.family.thresholds else {}),
                        "term": pa.repeat(grouping.name, len(levels)),
                        "name": pc.binary_join_element_wise(f"{prefix}[", levels, "]", ""),
                        "level": levels,
                        "status": pc.if_else(np.isnan(estimates), "dropped", "ok"),
                        **{name: pa.array(cells, mask=~np.isfinite(cells)) for name, cells in numbers.items()},
                        **{name: sizes.get(name, pa.nulls(len(levels))) for name in ("rows", "exposure", "weight")},
                    }
                )


def _by_term(model: StoredModel, target: str, fit: TargetFit) -> Iterator[tuple[str, Member, Term | None, list[Any]]]:
    """Each predictor's terms with their rows of the reply, and then any thresholds, which are of no term."""
    predictors, tables = Predictors(model.terms, model.fits[target].family), tables_of(fit)
    by_place = {
        place: row
        for part, rows in tables.items()
        for place, row in zip(
            predictors.tables[part].tolist(), rows, strict=False
        )  # any further rows are levels of a grouping
    }
    for member in predictors.members:
        for term in member.terms.terms:
            places = range(predictors.size)[member.span][member.terms.layout.functions[term.name]]
            if member.part != THRESHOLD and (not places or places[0] in predictors.tables[member.part]):
                yield member.part, member, term, [by_place[place] for place in places]
    if THRESHOLD in tables:
        yield THRESHOLD, predictors.members[0], None, tables[THRESHOLD]


def _with_reference(terms: Terms, term: Term, rows: list[Any]) -> list[Any]:
    if len(term.components) == 1 and term.components[0].reduced:
        basis = terms.bases[term.components[0].basis]
        if isinstance(basis, Factor):
            name, level = basis.names(term.name)[basis.reference], basis.levels[basis.reference]
            rows.insert(
                basis.reference,
                {"term": term.name, "name": name, "level": level, "status": "reference", "estimate": 0.0},
            )
    return rows


def _sizes(model: StoredModel, terms: Terms, term: Term, training: Training, target: Target) -> dict[str, list[Any]]:
    """The totals behind each of a term's rows, if it is made of factors alone."""
    bases, response = [terms.bases[part.basis] for part in reversed(term.components)], target.response
    if not all(basis.has_levels for basis in bases):
        return {}
    counts = np.ones(len(response.y)) if response.frequency is None else response.frequency
    banded = [basis.inputs[0] for basis in bases if basis.has_a_range]
    counts = counts * ~training.frame.unfilled.missing(banded)  # a kept gap has a weight of its own
    amounts: dict[str, Floats] = {"rows": counts}
    if (exposure := exposure_of(training.frame, model.spec)) is not None:
        amounts["exposure"] = counts * exposure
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
