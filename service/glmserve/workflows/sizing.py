"""Admitting a design against the memory budget, and deciding whether it is too wide for a matrix."""

from dataclasses import replace
from functools import partial

from glmserve.core.arrays import Floats
from glmserve.core.design.design import MOST_FOR_GRAM, Need, memory_needed
from glmserve.core.design.group_plans import is_grouping, with_groupings
from glmserve.core.design.terms import Plan, Size, Terms, intercept_only, learn_terms, plan_terms
from glmserve.core.errors import RefusalError, quote
from glmserve.core.families.traits import MEAN
from glmserve.core.frame import Frame
from glmserve.core.inference.method import Method, Target
from glmserve.schemas.fit import FitSpec
from glmserve.workflows.context import Context

# A weight's share of the solver's vectors, the stored model and the reply.
_BYTES_PER_COEFFICIENT = 2500
_NOTHING = Need()


def learn(
    plans: list[Plan],
    frame: Frame,
    frequency: Floats | None,
    spec: FitSpec,
    targets: list[Target],
    context: Context,
    extra: Need = _NOTHING,
) -> tuple[Terms, Method]:
    """`extra` is memory that the caller needs beside the fit's."""
    method, random = spec.method, [plan for plan in plans if is_grouping(plan) and spec.is_marginal]
    plans, is_grouped = [plan for plan in plans if plan not in random], bool(random or spec.absorb or spec.instruments)
    others = {part: plan_terms(own.basis or [], frame.limits) for part, own in spec.parts.items()}
    specs = [part for own in (plans, *others.values()) for plan in own for part in plan.parts]
    is_smooth = any(part.is_penalised for part in specs)
    if is_smooth and (spec.penalty or spec.solver.type not in ("auto", "direct")):
        problem = "A `smooth`, `radial` or `random_effect` cannot go with a `penalty` or a matrix-free `solver`."
        raise RefusalError("invalid_request", f"{problem} Use `natural_spline` or `categorical`.")
    if any(getattr(part, "shape", None) for part in specs if part.is_penalised):
        spec.require("shape")
    predictors = max((method.family_of(target).predictors for target in targets), key=len)
    folds = method.shrinkage.folds if method.shrinkage else None
    n_copies, n_earlier = len(targets) + 2 * is_smooth + (folds.folds if folds else 0), 0
    need = extra

    def admit(size: Size, part: str) -> None:
        nonlocal method, n_earlier, need
        n_coefficients = n_earlier = n_earlier + size.n_functions * sum(own.part == part for own in predictors)
        need = extra + memory_needed(frame.n_rows * (1 + len(predictors) // 2), n_coefficients, n_copies)
        # Each pair of predictors takes a Gram matrix over the functions of every part.
        need += Need(8 * 3 * len(others) * len(predictors) * n_coefficients**2)
        reported = Need(_BYTES_PER_COEFFICIENT * n_coefficients * len(targets))
        if (
            method.can_do_without_a_matrix
            and not (is_smooth or is_grouped)
            and (n_coefficients > MOST_FOR_GRAM or (need + reported).fixed > context.limits.memory_limit)
        ):
            method = replace(method, is_wide=True)
            need = extra + memory_needed(frame.n_rows, size.n_not_indicators, 1)
            need += Need(for_rows=24 * frame.n_rows * (n_copies + len(predictors)))
        what = f"With the term {quote(size.widest)} the design has {size.n_functions:,} columns, and"
        context.reserve(need + reported, what)

    terms = learn_terms(plans, frame, frequency, spec.intercept, partial(admit, part=MEAN))
    parts = {part: intercept_only() for part, _ in predictors if part != MEAN}
    for part, own in others.items():
        parts[part] = learn_terms(own, frame, frequency, spec.parts[part].intercept, partial(admit, part=part))
    terms = terms.changed(parts=parts) if parts else terms
    if random or spec.absorb:
        terms = with_groupings(terms, random, spec.absorb or (), frame, frequency)
        context.reserve(need + _of_groupings(terms, frame.n_rows, n_earlier, len(targets)), "The groups' effects")
    return terms, method


def _of_groupings(terms: Terms, n_rows: int, n_coefficients: int, n_targets: int) -> Need:
    """A few copies of how each effect moves with each coefficient, and a few vectors of rows for each function."""
    widths = [len(own.functions) for own in terms.groupings]
    n_effects = sum(terms.bases[own.basis].size * width for own, width in zip(terms.groupings, widths, strict=True))
    table = 8 * n_effects * (n_coefficients + max(widths, default=0) + 1)
    return Need(2 * table * n_targets, 4 * table + 8 * n_rows * (4 * bool(widths) + 4 * sum(widths)))


def memory_to_refit(terms: Terms, method: Method, n_rows: int) -> Need:
    n_functions = terms.joint.layout.n_functions
    need = memory_needed(n_rows, 0 if method.is_wide else n_functions, 1) + Need(_BYTES_PER_COEFFICIENT * n_functions)
    return need + _of_groupings(terms, n_rows, n_functions, 1)
