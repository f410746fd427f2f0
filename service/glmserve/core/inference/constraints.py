"""Constraints on a model's reported weights."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple, Self

import numpy as np
from pydantic import FiniteFloat, model_validator
from scipy import sparse

from glmserve.core.arrays import Bools, Floats
from glmserve.core.bases.factors import Factor
from glmserve.core.bases.linear import Linear
from glmserve.core.design.terms import Terms
from glmserve.core.errors import RefusalError, quote, suggestion
from glmserve.core.options import Options
from glmserve.core.solvers.held import Bounds
from glmserve.core.solvers.predictors import Predictors


class Constraint(Options):
    """A `weight` that `equals` a value or keeps within bounds, on the link scale, or a `term` with a `shape`."""

    weight: str | None = None
    equals: FiniteFloat | None = None
    lower: FiniteFloat | None = None
    upper: FiniteFloat | None = None
    term: str | None = None
    shape: Literal["increasing", "decreasing"] | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        self.require_one_of("weight", "term")
        is_bounded = self.lower is not None or self.upper is not None
        given = (self.equals is not None) + is_bounded + (self.shape is not None)
        if given != 1 or (self.term is None) != (self.shape is None):
            raise ValueError("a `weight` takes `equals`, or `lower` and `upper`, and a `term` takes a `shape`.")
        return self


class _Row(NamedTuple):
    """Σ multiples·weights ≥ value"""

    multiples: dict[int, float]
    value: float
    is_equality: bool = False


def _of_weight(constraint: Constraint, terms: Terms) -> Iterator[_Row]:
    names = [function.name for function in terms.functions]
    if constraint.weight not in names:
        hint = f"{suggestion(constraint.weight or '', names)} A reference level has no weight, being 0."
        raise RefusalError(
            "invalid_request", f"`constraints` name {quote(constraint.weight)}, which is no weight. {hint}"
        )
    place = names.index(constraint.weight)
    if constraint.equals is not None:
        yield _Row({place: 1}, constraint.equals, True)
    for sign, value in ((1, constraint.lower), (-1, constraint.upper)):
        if value is not None:
            yield _Row({place: sign}, sign * value)


def _of_term(constraint: Constraint, terms: Terms) -> Iterator[_Row]:
    by_name, sign = {term.name: term for term in terms.terms}, 1 if constraint.shape == "increasing" else -1
    if (term := by_name.get(constraint.term or "")) is None:
        hint = suggestion(constraint.term or "", [*by_name])
        raise RefusalError("invalid_request", f"`constraints` name {quote(constraint.term)}, which is no term. {hint}")
    basis, first = (
        terms.bases[term.components[0].basis] if len(term.components) == 1 else None,
        terms.layout.functions[term.name].start,
    )
    if isinstance(basis, Linear):
        yield _Row({first: sign}, 0)
        return
    if basis is None or basis.redundant is None:
        remedy = "It suits bands, a factor, a number and tents. For a curve, use a `smooth` with a `shape`."
        raise RefusalError("invalid_request", f"A `shape` in `constraints` cannot hold {quote(term.name)}. {remedy}")
    places = {function: first + place for place, function in enumerate(term.components[0].kept(basis))}
    ordered = basis.ordered_levels if isinstance(basis, Factor) else range(basis.size)
    for before, after in pairwise(ordered):
        yield _Row({places[own]: multiple for own, multiple in ((after, sign), (before, -sign)) if own in places}, 0)


class Constraints:
    def __init__(self, constraints: Sequence[Constraint], predictors: Predictors) -> None:
        terms = predictors.terms
        rows = [row for own in constraints for row in (_of_weight if own.term is None else _of_term)(own, terms)]
        self._reported = sparse.lil_array((len(rows), predictors.size))
        for place, row in enumerate(rows):
            self._reported[place, [*row.multiples]] = np.array([*row.multiples.values()])
        values, is_equality = (
            np.array([row.value for row in rows], float),
            np.array([row.is_equality for row in rows], bool),
        )
        self.bounds = Bounds(sparse.csr_array(self._reported.tocsr() @ predictors.reporting), values, is_equality)

    def binding(self, is_held: Bools) -> tuple[Floats, Floats]:
        """Those that bind, as rows of multiples of the reported weights, and their values."""
        return self._reported.tocsr()[is_held].toarray(), self.bounds.values[is_held]
