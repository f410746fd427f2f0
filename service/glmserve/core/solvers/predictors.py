"""A model's linear predictors over one design. Their coefficients stand one predictor after another."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from scipy import sparse

from glmserve.core.arrays import Floats, Ints, row_blocks
from glmserve.core.design.block import Block
from glmserve.core.design.design import Design
from glmserve.core.design.terms import Function, Terms
from glmserve.core.families.likelihood import Arguments, Likelihood
from glmserve.core.families.traits import MEAN, THRESHOLD, Traits
from glmserve.core.levels import Level

Pairs = Sequence[tuple[int, int]]
# The covariances among the predictors are held for about this many numbers at a time.
_COVARIANCES_AT_ONCE = 2**20


class Member(NamedTuple):
    """One predictor. `span` is its place among the coefficients, and `columns` that of its functions in the design."""

    part: str
    label: Level | None
    terms: Terms
    span: slice
    columns: Ints | slice
    is_constant: bool


class Predictors:
    def __init__(self, terms: Terms, family: Traits) -> None:
        self.terms, self.layout, self._thresholds, self.size = terms, terms.joint.layout, family.thresholds, 0
        self.members: list[Member] = []
        for part, label in family.predictors:
            own = terms.of(part)
            span = slice(self.size, self.size + own.layout.n_functions)
            is_constant = own.has_intercept and len(own.terms) == 1
            self.members.append(Member(part, label, own, span, terms.columns(part), is_constant))
            self.size = span.stop

    def of_part(self, part: str) -> list[Member]:
        return [member for member in self.members if member.part == part]

    def design_of(self, member: Member, design: Design) -> Design:
        return design.of_some(member.terms.layout, self.terms.basis_places(member.part))

    def repeated(self, values: Sequence[float]) -> Floats:
        """A value for each predictor, as one for each coefficient."""
        return np.repeat(np.asarray(values, np.float64), [m.span.stop - m.span.start for m in self.members])

    @cached_property
    def reporting(self) -> sparse.csr_array:
        """The matrix that turns conditioned coefficients into reported ones."""
        if len(self.members) == 1 and not self._thresholds:
            return self.terms.reporting
        result = sparse.csr_array(sparse.block_diag([member.terms.reporting for member in self.members]))
        if self._thresholds:  # θ₁ is minus the intercept, and each later threshold was fitted as its distance from θ₁
            places = self.tables[THRESHOLD]
            less = sparse.csr_array((1.0 + (places == 0), (places, 0 * places)), shape=result.shape)
            result = sparse.csr_array(result - less @ result)
        return result

    @cached_property
    def functions(self) -> list[Function]:
        result = [function for member in self.members for function in member.terms.functions]
        for place, name in zip(self.tables.get(THRESHOLD, ()), self._thresholds, strict=True):
            result[place] = Function(name, THRESHOLD, None)
        return result

    @cached_property
    def titles(self) -> list[str]:
        """For messages: each function's name, with its part unless that is the mean."""
        parts = (member.part for member in self.members for _ in member.terms.functions)
        named = zip(self.functions, parts, strict=True)
        return [own.name if part in (MEAN, THRESHOLD) else f"{own.name} ({part})" for own, part in named]

    @cached_property
    def tables(self) -> dict[str, Ints]:
        """For each part, the coefficients that are reported under it."""
        parts = np.repeat([m.part for m in self.members], [m.span.stop - m.span.start for m in self.members])
        result: dict[str, Ints] = {
            part: np.flatnonzero(parts == part) for part in dict.fromkeys(m.part for m in self.members)
        }
        if self._thresholds:
            result[MEAN], result[THRESHOLD] = result[MEAN][1:], np.append(0, np.flatnonzero(parts == THRESHOLD))
        if self.terms.absorbs:
            result[MEAN] = result[MEAN][1:]
        return result

    @property
    def magnitudes(self) -> Floats:
        return np.concatenate([member.terms.layout.magnitudes for member in self.members])

    def _placed(self, member: Member, values: Floats) -> Floats:
        """Rows for a predictor's functions, as rows for the stored columns."""
        if isinstance(member.columns, slice):
            return self.layout.to_stored(values)
        result = np.zeros((self.layout.n_functions, *values.shape[1:]))
        result[member.columns] = values
        return self.layout.to_stored(result)

    def stored(self, coefficients: Floats) -> list[Floats]:
        """What a block is multiplied by to give each predictor."""
        return [self._placed(member, coefficients[member.span]) for member in self.members]

    def etas(self, block: Block, stored: Sequence[Floats], offsets: Mapping[str, Floats]) -> list[Floats]:
        """A predictor that has only an intercept is one value. The constant is the first stored column."""
        return [
            own[:1] if member.is_constant and member.part not in offsets else block.times(own, offsets.get(member.part))
            for member, own in zip(self.members, stored, strict=True)
        ]

    def arguments(
        self, likelihood: Likelihood, coefficients: Floats, directions: Floats | None, offsets: Mapping[str, Floats]
    ) -> Callable[[Block], Arguments]:
        """A function that gives the likelihood's arguments in a block, at their limits along each direction in turn."""
        here, paces = self.stored(coefficients), [] if directions is None else list(map(self.stored, directions.T))

        def of_block(block: Block) -> Arguments:
            result = likelihood.arguments(self.etas(block, here, offsets))
            for pace in paces:
                result = likelihood.at_limit(result, likelihood.arguments(self.etas(block, pace, {})))
            return result

        return of_block

    def sums(self, block: Block, scores: Sequence[Floats]) -> list[Floats]:
        """Each predictor's Xᵀv in a block, for `gathered`."""
        return [
            np.array([score.sum()]) if member.is_constant else block.sums(score)
            for member, score in zip(self.members, scores, strict=True)
        ]

    def _to_functions(self, member: Member, sums: Floats) -> Floats:
        return sums[:1] if member.is_constant else self.layout.to_functions(sums)[member.columns]

    def gathered(self, sums: Sequence[Floats]) -> Floats:
        """Each predictor's sums over stored columns (the first axis), as sums over all the model's functions."""
        return np.concatenate(list(map(self._to_functions, self.members, sums)))

    @property
    def all_pairs(self) -> Pairs:
        return list(combinations_with_replacement(range(len(self.members)), 2))

    def gram_sums(self, block: Block, pairs: Pairs, weight: Callable[[int, int], Floats]) -> list[Floats]:
        """For each pair of predictors, XₖᵀWXₘ in a block, for `assembled`. An intercept's is a mere sum."""
        results = []
        for k, m in pairs:
            own, n_constant = weight(k, m), self.members[k].is_constant + self.members[m].is_constant
            own = own if len(own) == block.n_rows else np.repeat(own, block.n_rows)
            results.append(
                np.array([own.sum()]) if n_constant == 2 else block.sums(own) if n_constant else block.half_gram(own)
            )
        return results

    def assembled(self, design: Design, pairs: Pairs, sums: Sequence[Floats]) -> Floats:
        result = np.zeros((self.size, self.size))
        for (k, m), own in zip(pairs, sums, strict=True):
            first, second = sorted((self.members[k], self.members[m]), key=lambda member: member.is_constant)
            if second.is_constant:
                piece = self._to_functions(first, own)[:, None]
            else:
                piece = design.whole_gram(own)[first.columns][:, second.columns]
            result[first.span, second.span], result[second.span, first.span] = piece, piece.T
        return result

    def written_out(self, piece: Floats, scores: Floats) -> Floats:
        """From a dense piece of the design and each predictor's scores in its rows, every function times its score."""
        pieces = [piece[member.columns] * own for member, own in zip(self.members, scores, strict=True)]
        return pieces[0] if len(pieces) == 1 else np.vstack(pieces)

    def covariances(self, design: Design, root: Floats) -> Iterator[tuple[slice, Floats]]:
        """For a few rows at a time, the covariances of their predictors (predictors by predictors by rows).

        That of the coefficients is root·rootᵀ.
        """
        roots, n = [self._placed(member, root[member.span]) for member in self.members], len(self.members)
        is_long = design.n_rows > self.layout.n_stored
        matrices = {(k, m): (own := roots[k] @ roots[m].T) / 2 + own.T / 2 for k, m in self.all_pairs if is_long}

        def of_block(block: Block) -> Floats:
            if not is_long:  # the matrices would cost more than the rows do
                spread = np.array([own.T @ block.dense(0, block.n_rows) for own in roots])
                return np.asarray(np.einsum("kjn,mjn->kmn", spread, spread, optimize=True))
            result = np.empty((n, n, block.n_rows))
            for (k, m), matrix in matrices.items():
                result[k, m] = result[m, k] = block.quadratic_forms(matrix)
            return result

        for rows in row_blocks(design.n_rows, max(_COVARIANCES_AT_ONCE // n**2, 64)):
            some = design.take(np.arange(*rows.indices(design.n_rows)))
            yield rows, np.concatenate(list(some.map(of_block, last=True)), axis=2)


def in_every_row(design: Design, function: Callable[[Block], Sequence[Floats]]) -> list[Floats]:
    """The arrays that a function gives for each block, joined."""
    results: list[Floats] = []
    for rows, arrays in zip(design.spans, design.map(function), strict=True):
        results = results or [np.empty(design.n_rows) for _ in arrays]
        for result, own in zip(results, arrays, strict=True):
            result[rows] = own
    return results
