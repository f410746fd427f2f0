"""Cheap stand-ins for the inverse Hessian, for solvers that cannot form it."""

from collections.abc import Callable

import numpy as np

from glmserve.core.arrays import Floats
from glmserve.core.design.layout import BANDED
from glmserve.core.solvers.factorisation import by_cholesky
from glmserve.core.solvers.glm_objective import GlmObjective
from glmserve.core.solvers.objective import Objective, Point

Preconditioner = Callable[[Floats], Floats]

_MOST_DENSE = 64


def by_diagonal(objective: Objective, coefficients: Floats) -> Preconditioner:
    """Each coefficient's gradient over its own curvature, so that units and rare levels do not slow the rest."""
    scales = _inverse_diagonal(objective, coefficients)
    return lambda score: scales * score


def by_arrow(objective: Objective, coefficients: Floats) -> Preconditioner:
    """Exact for the dense functions together with the widest factor, whose own block is diagonal."""
    design, layout = objective.design, objective.design.layout
    if not isinstance(objective, GlmObjective) or not 0 < layout.n_dense <= _MOST_DENSE:
        return by_diagonal(objective, coefficients)
    every, scales = np.arange(layout.n_functions), _inverse_diagonal(objective, coefficients)
    dense = np.concatenate([every[slot.functions] for slot in layout.slots.values() if slot.storage != BANDED])
    factors = [
        s.functions
        for s in layout.slots.values()
        if s.storage == BANDED and all(layout.bases[p.basis].width == 1 for p in s.nesting)
    ]
    wide = max(factors, key=lambda span: span.stop - span.start, default=slice(0))

    point = Point(coefficients, 0.0, 0.0, coefficients, "expected")
    (sides,) = design.sum(lambda block: [block.half_gram(objective.information(block, point), dense_only=True)])
    sides[: len(dense)] += sides[: len(dense)].T.copy()
    sides = layout.to_functions(sides)
    if objective.penalty is not None:
        sides += objective.penalty.matrix[:, dense].toarray()
    crossed = sides[wide] * scales[wide, None]
    schur = sides[dense] - sides[wide].T @ crossed + 1e-10 * np.diag(sides[dense].diagonal())
    cholesky = by_cholesky(schur, np.flatnonzero(schur.diagonal() > 0))
    if cholesky is None:
        return lambda score: scales * score

    def solve(score: Floats) -> Floats:
        step = scales * score
        step[dense] = cholesky.solve(score[dense] - score[wide] @ crossed)
        step[wide] -= crossed @ step[dense]
        return step

    return solve


def _inverse_diagonal(objective: Objective, coefficients: Floats) -> Floats:
    diagonal = objective.diagonal(coefficients) + (0 if objective.penalty is None else objective.penalty.diagonal)
    return np.where(diagonal > 0, 1 / diagonal, 0)
