"""From a table and a spec to the rows that a fit uses."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from glmserve.core.arrays import Floats
from glmserve.core.bases.base import Part
from glmserve.core.bases.factors import CategoricalSpec
from glmserve.core.bases.random_effect import RandomEffectSpec
from glmserve.core.design.terms import Plan, plan_terms, variables_of
from glmserve.core.errors import Notice, RefusalError, counted, listing, notice, quote
from glmserve.core.families.traits import MEAN
from glmserve.core.formulas.formula import Formula, read_formula, read_part_formula, right_side
from glmserve.core.formulas.smooth_calls import with_numeric_by
from glmserve.core.frame import Frame, columns_behind, without
from glmserve.core.inference.covariance import covariance_groupings
from glmserve.core.inference.method import Instruments, Target
from glmserve.core.limits import Limits
from glmserve.schemas.fit import MOST_ABSORBED, FitSpec
from glmserve.schemas.parts import PartModel
from glmserve.schemas.stored import StoredModel
from glmserve.tables.table import Table
from glmserve.workflows.gaps import with_gaps_kept
from glmserve.workflows.learning import definitions, rows_to_learn_from
from glmserve.workflows.targets import amounts, empty_classes, read_targets

_Described = TypeVar("_Described", FitSpec, PartModel)


@dataclass(frozen=True)
class Training:
    """`table` holds all rows of the columns used, and `frame` the rows used. `spec` has explicit targets and basis."""

    spec: FitSpec
    plans: list[Plan]
    table: Table
    frame: Frame
    targets: list[Target]
    n_dropped: dict[str, int]
    notices: list[Notice]

    @property
    def frequency(self) -> Floats | None:
        return None if self.spec.frequency is None else self.frame.numbers(self.spec.frequency)


def prepare(
    spec: FitSpec, table: Table, limits: Limits, *, also: Sequence[str] = (), model: StoredModel | None = None
) -> Training:
    """`also` names further variables to read, whose gaps drop no row. A fitted `model` gives labels and definitions."""
    if not (table.n_rows > len(table.empty_rows) and table.raw):
        raise RefusalError("invalid_data", "The data has no rows.")
    parts = [part for plan in _all_plans(spec, limits) for part in plan.parts]
    inputs = [variable for part in parts for variable in part.variables]
    sources = {part: own.formula for part, own in spec.parts.items() if own.formula is not None}
    texts = [spec.formula, *map(right_side, sources.values()), *(spec.target or ()), *inputs, *spec.roles, *also]
    table = table.spelled_as([*texts, spec.where, *spec.types], limits)
    formulas = {} if spec.basis is not None else {MEAN: _formula(spec, table, limits)}
    spec = _with_formula(spec, formulas[MEAN]) if formulas else spec
    for part, source in sources.items():
        formulas[part] = read_part_formula(source, table.raw, spec.target or [], spec.roles, limits)
        spec = spec.with_parts({part: _with_offset(spec.parts[part], formulas[part])})
    # Thresholds are fitted as an intercept and distances from it, and absorbed effects hold an intercept anyway.
    if spec.method.family.has_thresholds or spec.absorb:
        spec = spec.model_copy(update={"intercept": True})
    for formula in formulas.values():
        parts, inputs = parts + formula.parts, inputs + formula.variables
    names = table.columns_for([*(spec.target or ()), *inputs, *spec.roles, *also], spec, limits)
    table = table.typed(
        names, spec, factors=_factors(spec, parts) | {name for own in formulas.values() for name in own.labels}
    )
    frame = table.data_frame(spec, limits)
    if not frame.n_rows:
        raise RefusalError("invalid_data", f"No row meets the condition {quote(spec.where)}.")
    if model is None:
        spec, frame = _settled(spec, formulas, inputs, frame)
    else:
        frame = frame.changed(definitions=model.definitions, fills=model.fills)
    plans, keeps_gaps = plan_terms(spec.basis or [], limits), model is None and spec.missing == "keep"
    inputs = [] if keeps_gaps else variables_of(_all_plans(spec, limits) if spec.parts else plans)
    frame, n_dropped, notices = _usable_rows(spec, frame, list(dict.fromkeys([*inputs, *spec.roles])))
    if keeps_gaps:
        spec, frame = with_gaps_kept(spec, frame)
        plans = plan_terms(spec.basis or [], limits)
    frame.exposure = spec.exposure_among(frame.columns, limits) or spec.weights
    notices += _about_levels(frame, table)
    labels = None if model is None else {name: fit.labels for name, fit in model.fits.items()}
    targets = read_targets(frame, spec, labels)
    if model is None and spec.method.family.has_classes:
        notices += [own for target in targets for own in empty_classes(frame, spec, target)]
    return Training(spec, plans, table, frame, targets, n_dropped, table.notices + notices)


def _all_plans(spec: FitSpec, limits: Limits) -> list[Plan]:
    bases = [spec.basis, *(own.basis for own in spec.parts.values())]
    return [plan for basis in bases for plan in plan_terms(basis or [], limits)]


def _factors(spec: FitSpec, parts: Sequence[Part]) -> set[str]:
    """The variables that are known to be used as labels."""
    own = {name for part in parts if isinstance(part, CategoricalSpec | RandomEffectSpec) for name in part.inputs}
    own |= {*(spec.absorb or ()), *covariance_groupings(spec.covariance)}
    return own | {*(spec.target or ())} if spec.method.family.has_classes else own


def _settled(spec: FitSpec, formulas: dict[str, Formula], inputs: list[str], frame: Frame) -> tuple[FitSpec, Frame]:
    """The spec with an explicit basis in every part, and the frame with what its expressions have learned."""
    sources = [spec.formula, *(right_side(own.formula or "") for own in spec.parts.values())]
    rows = rows_to_learn_from(spec, inputs, list(filter(None, sources)), frame)
    if MEAN in formulas and spec.formula is None:
        formulas = formulas | {MEAN: _without_filters(formulas[MEAN], spec, frame)}

    def explicit(part: str, own: _Described) -> _Described:
        basis = with_numeric_by(formulas[part].basis(rows) if part in formulas else own.basis or [], rows.frame)
        return own.model_copy(update={"basis": basis, "formula": None})

    spec = explicit(MEAN, spec).with_parts({part: explicit(part, own) for part, own in spec.parts.items()})
    if MEAN in formulas and (own := formulas[MEAN]).instrumented and own.instruments:
        instrumented = own.instrumented.basis(rows)
        names = [plan.name for plan in plan_terms(instrumented, frame.limits)]
        instruments = Instruments(of=names, basis=own.instruments.basis(rows))
        spec = spec.model_copy(update={"basis": [*(spec.basis or ()), *instrumented], "instruments": instruments})
    if problem := spec.why_not_grouped():
        raise RefusalError("invalid_request", problem)
    variables = [*(spec.target or ()), *variables_of(_all_plans(spec, frame.limits)), *spec.roles]
    learned = definitions(variables, rows)
    return spec, frame.defined(learned) if learned else frame


def _about_levels(frame: Frame, table: Table) -> Iterator[Notice]:
    for name, column in frame.columns.items():
        if column.doubt is not None and column.doubt.of_spelling and column.doubt.value in column.levels:
            yield notice(
                "similar_levels", f"In {quote(name)}, {quote(column.doubt.value)} {column.doubt.reason}", columns=[name]
            )
        is_unsaid = table.clues.is_sheet and not table.remembered and column.convention.missing_values is None
        if is_unsaid and column.convention.na_is_level and not table.clues.quotes_text:
            message = f"In {quote(name)}, 'NA' is a level. If it marks a gap, list it in `missing_values`."
            yield notice("na_is_level", message, columns=[name])


def _formula(spec: FitSpec, table: Table, limits: Limits) -> Formula:
    if spec.formula is not None:
        return read_formula(spec.formula, table.raw, spec.roles, spec.is_binomial, limits)
    taken = set(columns_behind([*(spec.target or ()), *spec.roles], table.raw, limits))
    return Formula.of_columns(spec.target or [], without(table.raw, taken), spec.intercept)


def _with_formula(spec: FitSpec, formula: Formula) -> FitSpec:
    for field in ("offset", "trials"):
        if getattr(formula, field) is not None and getattr(spec, field) is not None:
            raise RefusalError("invalid_request", f"The formula already gives the {field}, so leave `{field}` out.")
    for field, given in (("absorb", formula.absorbed), ("instruments", formula.instruments)):
        if given and getattr(spec, field):
            raise RefusalError("invalid_request", f"The formula already gives that, so leave `{field}` out.")
    if len(formula.absorbed) > MOST_ABSORBED:
        raise RefusalError("invalid_request", f"At most {MOST_ABSORBED} factors can be absorbed.")
    if len(set(formula.targets)) < len(formula.targets):
        raise RefusalError("invalid_request", "The formula names a target twice.")
    update: dict[str, object] = {"offset": formula.offset or spec.offset, "trials": formula.trials or spec.trials}
    update["absorb"] = list(formula.absorbed) or spec.absorb
    return spec.model_copy(
        update={"target": formula.targets, "intercept": formula.intercept and spec.intercept, **update}
    )


def _with_offset(part: PartModel, formula: Formula) -> PartModel:
    if formula.offset is not None and part.offset is not None:
        raise RefusalError("invalid_request", "The part's formula already gives its offset, so leave `offset` out.")
    update = {"offset": formula.offset or part.offset, "intercept": formula.intercept and part.intercept}
    return part.model_copy(update=update)


def _without_filters(formula: Formula, spec: FitSpec, frame: Frame) -> Formula:
    """A column that `where` holds to one value has had its role, and is no input."""
    filters = columns_behind(filter(None, [spec.where]), frame.columns, frame.limits)
    fixed = {name for name in filters if not frame[name].extent.low < frame[name].extent.high}
    return Formula.of_columns(
        formula.targets, [name for name in formula.variables if name not in fixed], formula.intercept
    )


def _usable_rows(spec: FitSpec, frame: Frame, needed: list[str]) -> tuple[Frame, dict[str, int], list[Notice]]:
    targets = spec.target or []
    deleted = np.zeros(frame.n_rows, bool)
    for role in ("weights", "frequency", "trials"):
        if (values := amounts(frame, getattr(spec, role), role)) is not None:
            for name in targets if role == "trials" else ():
                frame.refuse_rows(
                    name, ~deleted & (values == 0) & (frame.numbers(name) > 0), "is more than its 0 `trials`."
                )
            deleted |= values == 0
    if deleted.all():
        raise RefusalError("invalid_data", "Every row has a weight, frequency or number of trials of 0.")
    if deleted.any():
        frame = frame.take(np.flatnonzero(~deleted))

    n_dropped, notices = dict.fromkeys(targets, 0), []
    if incomplete := frame.incomplete(dict.fromkeys([*targets, *needed])):
        for name in incomplete if spec.missing == "error" else ():
            frame.refuse_rows(
                name, frame[name].missing, "`missing: error` refuses. Fill it in, or use `missing: drop`."
            )
        unusable = frame.missing(needed)
        lost = np.array([unusable | frame[name].missing for name in targets])
        counts = (
            np.ones(frame.n_rows) if spec.frequency is None else np.nan_to_num(frame.numbers(spec.frequency), nan=1)
        )
        n_dropped = {name: round(counts[rows].sum()) for name, rows in zip(targets, lost, strict=True)}
        if lost.all():
            emptiest = max(incomplete, key=lambda name: frame[name].missing.sum())
            gaps = counted(frame[emptiest].missing.sum(), "row")
            raise RefusalError("invalid_data", f"Every row lacks some value. {quote(emptiest)} is missing in {gaps}.")
        rows = frame.row_numbers(np.flatnonzero(lost.any(axis=0)))
        message = (
            f"{counted(len(rows), 'row')} of {frame.n_rows:,} left out for a missing value in {listing(incomplete)}."
        )
        notices.append(notice("rows_dropped", message, columns=incomplete, rows=rows))
        frame = frame.take(np.flatnonzero(~lost.all(axis=0)))
    frame.refuse_infinite([*targets, *needed])
    return frame, n_dropped, notices
