"""Finding infinite coefficients in a model with several linear predictors.

As with one predictor, the evidence is a direction that moves some of the rows' margins the way that they may go for
ever, and leaves every other margin alone. The likelihood says what the margins are.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from glmserve.core.arrays import Array, Bools, Floats, Ints
from glmserve.core.design.block import Block
from glmserve.core.design.design import Design
from glmserve.core.families.likelihood import LEVELS_OFF, RUINS, SETTLES, Likelihood, Margin
from glmserve.core.families.response import Response
from glmserve.core.solvers.predictors import Predictors
from glmserve.core.solvers.rank import NullSpace, null_space_of_gram
from glmserve.core.solvers.solution import Separation

# A margin may be escaping if it moves this many times as far as any that must not move that way.
_CLEAR_LEAD = 30
# A move below this share of the largest is rounding.
_ROUNDING = 1e-6
_MOST_ROUNDS = 20

# Directions, as each predictor's stored coefficients. A margin passes if it moves by more than 1 along every one.
_Tests = Sequence[Sequence[Floats]]


def _move(margin: Margin, etas: Sequence[Floats]) -> tuple[Floats, Array]:
    """How far a margin goes, and what that leads to."""
    move = np.asarray(sum(factor * etas[k] for k, factor in margin.combination.items()))
    return np.abs(move), np.where(move > 0, margin.up, margin.down)


@dataclass(frozen=True, eq=False)
class LimitSearch:
    """`earlier` holds the directions that have been found already."""

    design: Design
    response: Response
    likelihood: Likelihood
    predictors: Predictors
    earlier: Floats | None

    @cached_property
    def _earlier(self) -> list[list[Floats]]:
        return [] if self.earlier is None else list(map(self.predictors.stored, self.earlier.T))

    def find(self, step: Floats, free: Ints, *, is_settled: bool) -> Separation | None:
        """Near a Newton step, among the `free` coefficients. An unproved limit is sought only if `is_settled`."""
        against, largest = np.max(list(self.design.map(lambda block: self._extremes(block, step))), axis=0)
        if not largest > _CLEAR_LEAD * against:
            return None
        tests = [self.predictors.stored(step / max(_CLEAR_LEAD * against, _ROUNDING * largest))]
        rows, n_escaping, is_proved = self._escaping(tests)
        for _ in range(_MOST_ROUNDS):
            if not n_escaping or not (is_proved or is_settled):
                return None
            null = self._relations(tests, free)
            if not len(null.aliased):
                return None
            direction = null.vectors @ np.linalg.lstsq(null.vectors, step)[0] / (_ROUNDING * np.abs(step).max())
            tests, n_before = [*tests, self.predictors.stored(direction)], n_escaping
            rows, n_escaping, is_proved = self._escaping(tests)
            if n_escaping == n_before:
                return Separation(rows, direction[:, None], null, is_proved)
        return None

    def _states(self, block: Block, tests: _Tests) -> Iterator[tuple[Margin, Bools, Array]]:
        """Each margin, the rows in which it still counts, and its fate in those where it passes all the tests."""
        y, present = self.response.y[block.rows], self.response.present
        before, along = ([self.predictors.etas(block, own, {}) for own in group] for group in (self._earlier, tests))

        def fate(margin: Margin, directions: Sequence[Sequence[Floats]]) -> Array:
            result: Array = np.full(len(y), SETTLES if directions else RUINS)
            for etas in directions:
                size, own = _move(margin, etas)
                result = np.minimum(result, own * (size > 1))
            return np.asarray(result * margin.rows)

        def earlier_fate(margin: Margin) -> Array:
            return np.asarray(np.max([np.zeros(len(y), int), *(fate(margin, [etas]) for etas in before)], axis=0))

        is_open = np.ones(len(y), bool) if present is None else present[block.rows].copy()
        is_settling = np.zeros(len(y), bool)
        for margin in self.likelihood.margins(y):
            if np.any(margin.up == SETTLES) or np.any(margin.down == SETTLES):
                is_open &= earlier_fate(margin) != SETTLES
                is_settling |= fate(margin, along) == SETTLES
        for margin in self.likelihood.margins(y):
            rows = is_open & margin.rows & (earlier_fate(margin) == RUINS)
            own = fate(margin, along) * rows
            yield margin, rows & ~is_settling, np.where(is_settling & (own != SETTLES), RUINS, own)

    def _extremes(self, block: Block, step: Floats) -> tuple[float, float]:
        """The largest move that would ruin a row, and the largest that would not."""
        stored = self.predictors.stored(step)
        etas, y = self.predictors.etas(block, stored, {}), self.response.y[block.rows]
        against, largest, settling = np.zeros((3, len(y)))
        for margin, rows, _ in self._states(block, []):
            size, fate = _move(margin, etas)
            against, largest = (
                np.maximum(against, size * (rows & (fate == RUINS))),
                np.maximum(largest, size * (rows & (fate != RUINS))),
            )
            settling = np.maximum(settling, size * (rows & (fate == SETTLES)))
        # In a row that is being settled, the other margins drift as they like.
        return float((against * (settling < against / _CLEAR_LEAD + 0.1)).max()), float(largest.max())

    def _escaping(self, tests: _Tests) -> tuple[Bools, int, bool]:
        """The rows with a margin that passes the tests, the number of such margins, and whether they all gain."""

        def of_block(block: Block) -> tuple[Bools, int, bool]:
            rows, count, all_gain = np.zeros(block.n_rows, bool), 0, True
            for _, _, fate in self._states(block, tests):
                rows |= fate != RUINS
                count, all_gain = count + int(np.count_nonzero(fate)), all_gain and not (fate == LEVELS_OFF).any()
            return rows, count, all_gain

        rows, counts, all_gain = zip(*self.design.map(of_block), strict=True)
        return np.concatenate(rows), sum(counts), all(all_gain)

    def _relations(self, tests: _Tests, free: Ints) -> NullSpace:
        """The directions that move none of the other margins."""
        pairs = self.predictors.all_pairs

        def of_block(block: Block) -> list[Any]:
            sums: dict[tuple[int, int], Any] = dict.fromkeys(pairs, 0.0)
            for margin, rows, fate in self._states(block, tests):
                held = (rows & (fate == RUINS)).astype(np.float64)
                factors = list(combinations_with_replacement(sorted(margin.combination.items()), 2))
                own = [(k, m) for (k, _), (m, _) in factors]
                grams = self.predictors.gram_sums(block, own, lambda k, m: held)  # noqa: B023
                for pair, gram, ((_, first), (_, second)) in zip(own, grams, factors, strict=True):
                    sums[pair] += gram * (first * second)
            return list(sums.values())

        found = [(pair, own) for pair, own in zip(pairs, self.design.sum(of_block), strict=True) if np.ndim(own)]
        gram = self.predictors.assembled(self.design, [pair for pair, _ in found], [own for _, own in found])
        return null_space_of_gram(gram, self.design.n_rows, free)
