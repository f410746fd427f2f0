"""The minimum of Σ k·ρ(y - x·b) - pull·b + ½·bᵀSb, where ρ is the pinball loss, by a primal-dual interior point.

Each row has a dual value a between 0 and 1, and its residual is split as above - below. At the optimum
XᵀK(a - (1 - τ)) + pull = Sb, with a·below = 0 and (1 - a)·above = 0. Steps follow Mehrotra's predictor and corrector
(Portnoy and Koenker, 1997).
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from glmserve.core import progress
from glmserve.core.arrays import EPSILON, Bools, Floats, Ints
from glmserve.core.design.design import Design
from glmserve.core.solvers.factorisation import Cholesky, by_cholesky

EXACT = 1e-11
_MOST_STEPS = 600  # most fits take under 30, and those with very uneven weights some hundreds
# A step goes this share of the way to the nearest bound.
_TO_THE_BOUND = 0.9995
# Rounding may end the search once the gap is below this share of a typical residual.
_GOOD_ENOUGH = 1e-6
# A gap that has grown this many times over shows that the loss has no minimum.
_DIVERGING = 1e8


class Minimum(NamedTuple):
    """`on_the_fit` marks the rows that every minimum passes through."""

    coefficients: Floats
    on_the_fit: Bools
    n_steps: int


class _State(NamedTuple):
    dual: Floats
    rest: Floats  # 1 - dual, kept apart since either may be tiny
    above: Floats
    below: Floats


def _reach(values: Floats, change: Floats) -> float:
    return 1 / max(-float((change / values).min()), 1e-300)


@dataclass(frozen=True, eq=False)
class Programme:
    """Only the `kept` coefficients move."""

    design: Design
    y: Floats
    weight: Floats
    level: float
    kept: Ints
    penalty: Floats
    pull: Floats | float = 0.0

    def solve(self, start: Floats, tolerance: float = EXACT) -> Minimum | None:
        """None if there is no minimum, or it was not reached."""
        coefficients, residuals, n = start, self.y - self.design.times(start), len(self.y)
        rounding = 1e3 * EPSILON * float(np.median(np.abs(self.y))) or 1e-300
        slack = max(float(np.median(np.abs(residuals))) or float(np.abs(residuals).mean()), rounding)
        state = _State(
            np.full(n, 1 - self.level),
            np.full(n, self.level),
            np.maximum(residuals, 0) + slack,
            np.maximum(-residuals, 0) + slack,
        )
        first_gap = gap = self._gap(state)
        imbalance = 1.0  # what is left of the first step's shortfall in the linear conditions
        for n_steps in range(_MOST_STEPS):
            progress.reached(0)
            typical = min(float(np.median(np.abs(residuals[:: n // 2000 + 1]))), slack) or slack
            typical = max(typical, _GOOD_ENOUGH * slack)
            is_done = gap <= tolerance * typical + EPSILON * rounding and imbalance <= tolerance**0.75
            ratios = self.weight / (state.above / state.rest + state.below / state.dual)
            if is_done or (cholesky := self._factorised(ratios)) is None:
                if not (is_done or (gap <= _GOOD_ENOUGH * typical + rounding and imbalance <= _GOOD_ENOUGH)):
                    return None
                on_the_fit = np.minimum(state.dual, state.rest) * typical > state.above + state.below
                return Minimum(coefficients, on_the_fit, n_steps)
            step, state, length = self._step(coefficients, residuals, state, ratios, cholesky, gap)
            coefficients, imbalance, gap = coefficients + step, imbalance * (1 - length), self._gap(state)
            residuals = state.above - state.below
            if not gap < _DIVERGING * first_gap:
                break
        return None

    def _gap(self, state: _State) -> float:
        """The mean of the products that are 0 at the optimum."""
        return float(self.weight @ (state.dual * state.below + state.rest * state.above) / (2 * self.weight.sum()))

    def _factorised(self, ratios: Floats) -> Cholesky | None:
        gram = self.design.gram(ratios) + self.penalty
        return by_cholesky(gram, self.kept[gram.diagonal()[self.kept] > 0])

    def _step(
        self, coefficients: Floats, residuals: Floats, state: _State, ratios: Floats, cholesky: Cholesky, gap: float
    ) -> tuple[Floats, _State, float]:
        """The change in the coefficients, the next state, and the share of a whole step that was taken."""
        dual, rest, above, below = state
        shortfall, fixed = self.weight * (self.level - rest), self.pull - self.penalty @ coefficients

        def towards(for_below: Floats | float, for_above: Floats | float) -> tuple[Floats, _State, float]:
            """Newton's step to where dual·below and rest·above are `for_below`·dual and `for_above`·rest."""
            aim = residuals + (for_below - for_above)
            step = cholesky.solve(self.design.sums(ratios * aim + shortfall)[:, 0] + fixed)
            change = (aim - self.design.times(step)) * (ratios / self.weight)
            changes = _State(
                change, -change, for_above + above * (change / rest - 1), for_below - below * (change / dual + 1)
            )
            return step, changes, min(1.0, _TO_THE_BOUND * min(map(_reach, state, changes)))

        def moved(changes: _State, length: float) -> _State:
            return _State(*(own + length * change for own, change in zip(state, changes, strict=True)))

        _, trial, length = towards(0.0, 0.0)
        goal = gap * (self._gap(moved(trial, length)) / gap) ** 3
        step, changes, length = towards(
            (goal - trial.dual * trial.below) / dual, (goal - trial.rest * trial.above) / rest
        )
        return length * step, moved(changes, length), length
