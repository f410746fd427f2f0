"""Admitting a design against the memory budget, and deciding whether it is too wide for a matrix."""

from dataclasses import replace

from glmserve.core.arrays import Floats
from glmserve.core.design.design import MOST_FOR_GRAM, Need, memory_needed
from glmserve.core.design.terms import Plan, Size, Terms, learn_terms
from glmserve.core.errors import RefusalError, quote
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
    method, is_smooth = spec.method, any(part.is_penalised for plan in plans for part in plan.parts)
    if is_smooth and (spec.penalty or spec.family == "multinomial" or spec.solver.type not in ("auto", "direct")):
        problem = "cannot go with a `penalty`, a matrix-free `solver` or the multinomial family"
        raise RefusalError(
            "invalid_request",
            f"A `smooth`, `radial` or `random_effect` {problem}. Use `natural_spline` or `categorical`.",
        )
    n_outputs = max(len(target.labels or ()) - 1 for target in targets) if spec.family == "multinomial" else 1
    folds = method.shrinkage.folds if method.shrinkage else None
    n_copies = len(targets) + 2 * is_smooth + (folds.folds if folds else 0)

    def admit(size: Size) -> None:
        nonlocal method
        n_coefficients = size.n_functions * n_outputs
        need = extra + memory_needed(frame.n_rows * (1 + n_outputs // 2), n_coefficients, n_copies)
        reported = Need(_BYTES_PER_COEFFICIENT * n_coefficients * len(targets))
        if (
            method.can_do_without_a_matrix
            and not is_smooth
            and (n_coefficients > MOST_FOR_GRAM or (need + reported).fixed > context.limits.memory_limit)
        ):
            method = replace(method, is_wide=True)
            need = extra + memory_needed(frame.n_rows, size.n_not_indicators, 1)
            need += Need(for_rows=24 * frame.n_rows * (n_copies + n_outputs))
        what = f"With the term {quote(size.widest)} the design has {size.n_functions:,} columns, and"
        context.reserve(need + reported, what)

    terms = learn_terms(plans, frame, frequency, spec.intercept, admit)
    return terms, method


def memory_to_refit(terms: Terms, method: Method, n_rows: int) -> Need:
    n_functions = terms.layout.n_functions
    return memory_needed(n_rows, 0 if method.is_wide else n_functions, 1) + Need(_BYTES_PER_COEFFICIENT * n_functions)
