"""Centring that keeps the model's span, and the map from conditioned coefficients back to the reported ones."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import combinations, product
from math import prod

import numpy as np
from scipy.sparse import csr_array

from glmserve.core.bases.base import Basis
from glmserve.core.design.term import Component, Term

# A product of raw functions, as (basis, function) pairs. The empty product is the constant 1.
Key = frozenset[tuple[int, int]]
Combination = dict[int, float]

# Each centred part of a product doubles the terms into which it expands.
_MOST_CENTRED = 4


class Conditioner:
    def __init__(self, bases: Sequence[Basis], terms: Sequence[Term]) -> None:
        self.bases, self.terms = bases, terms
        self.wholes = list({part.basis: None for term in terms for part in term.components if self._is_whole(part)})
        self._known: dict[Key, Combination | None] = {} if not terms or terms[0].components else {Key(): {0: 1.0}}

    @cached_property
    def position(self) -> dict[Key, int]:
        keys = [key for term in self.terms for key in self._keys(term.components)]
        return {key: place for place, key in reversed(list(enumerate(keys)))}

    def _is_whole(self, part: Component) -> bool:
        return self.bases[part.basis].redundant is not None and not part.reduced

    def _keys(self, parts: Sequence[Component]) -> Iterator[Key]:
        choices = [[(part.basis, index) for index in part.kept(self.bases[part.basis])] for part in reversed(parts)]
        return map(Key, product(*choices))

    def express(self, key: Key) -> Combination | None:
        """A product of raw functions as a combination of the model's functions, if it is one."""
        if key not in self._known:
            if key in self.position:
                return {self.position[key]: 1.0}
            self._known[key] = None  # a route that leads back here is a dead end
            self._known[key] = next(filter(None, map(self._sum, self._rewritings(key))), None)
        return self._known[key]

    def _rewritings(self, key: Key) -> Iterator[list[tuple[Key, float]]]:
        """Ways to use the fact that a factor's indicators sum to one."""
        for basis in self.wholes:
            every_level = [key | {(basis, index)} for index in range(self.bases[basis].size)]
            if all(level in self.position for level in every_level):
                yield [(level, 1.0) for level in every_level]
        for basis, function in key:
            if function == self.bases[basis].redundant:
                rest, others = key - {(basis, function)}, set(range(self.bases[basis].size)) - {function}
                yield [(rest, 1.0), *((rest | {(basis, other)}, -1.0) for other in others)]

    def _sum(self, addends: list[tuple[Key, float]]) -> Combination | None:
        result: Combination = defaultdict(float)
        for key, sign in addends:
            if (combination := self.express(key)) is None:
                return None
            for position, value in combination.items():
                result[position] += sign * value
        return result

    def centred_where_possible(self) -> list[Term]:
        """Centring x in x:g subtracts multiples of g's functions, so it is allowed only if the model holds those."""
        result = []
        for term in self.terms:
            centred: list[Component] = []
            for part in term.components:
                if (
                    self.bases[part.basis].centres
                    and len(centred) < _MOST_CENTRED
                    and self._holds_margins(term, part, centred)
                ):
                    centred.append(part)
            parts = [p.model_copy(update={"form": "centred"}) if p in centred else p for p in term.components]
            result.append(term.model_copy(update={"components": parts}))
        return result

    def _holds_margins(self, term: Term, part: Component, centred: list[Component]) -> bool:
        subsets = (subset for size in range(len(centred) + 1) for subset in combinations(centred, size))
        margins = ([p for p in term.components if p is not part and p not in subset] for subset in subsets)
        return all(self.express(key) is not None for margin in margins for key in self._keys(margin))

    def reporting(self) -> csr_array:
        entries: list[tuple[int, int, float]] = []
        column = 0
        for term in self.terms:
            if not any(self.bases[part.basis].centres for part in term.components):
                size = prod(len(part.kept(self.bases[part.basis])) for part in term.components)
                entries += [(place, place, 1.0) for place in range(column, column + size)]
                column += size
                continue
            own = {key: column + offset for offset, key in enumerate(self._keys(term.components))}
            for choice in product(*map(self._expansions, reversed(term.components))):
                for addend in product(*choice):
                    key, value = Key(pair for pair, _ in addend if pair), prod(factor for _, factor in addend)
                    combination = {own[key]: 1.0} if key in own else self.express(key) or {}
                    entries += [(row, column, value * share) for row, share in combination.items()]
                column += 1
        rows, columns, values = zip(*entries, strict=True)
        return csr_array((np.array(values), (np.array(rows), np.array(columns))), shape=(column, column))

    def _expansions(self, part: Component) -> list[list[tuple[tuple[int, int] | None, float]]]:
        """Each conditioned function of a component, as multiples of its raw functions and of the constant (None)."""
        basis = self.bases[part.basis]
        matrix = basis.conditioning(part.form)
        if matrix is None:
            return [[((part.basis, index), 1.0)] for index in part.kept(basis)]
        return [
            [((part.basis, row - 1) if row else None, value) for row, value in enumerate(column) if value]
            for column in matrix.T.tolist()
        ]
