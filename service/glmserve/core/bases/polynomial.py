"""Polynomials: evaluated as products of orthogonal polynomials, reported as raw powers."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import accumulate, combinations_with_replacement, product
from math import comb, prod
from operator import mul
from typing import Any, ClassVar, Literal, TypeVar

import numpy as np
from pydantic import BaseModel, Field

from glmserve.core import graph
from glmserve.core.arrays import Array, Floats, row_blocks, thinned
from glmserve.core.bases.base import Basis, Form, Inputs, Part, require
from glmserve.core.frame import Frame
from glmserve.core.graph import Described, Value

Series = TypeVar("Series", Floats, graph.Node)
Monomial = tuple[tuple[int, int], ...]  # (input, power) pairs


class Recurrence(BaseModel, frozen=True, allow_inf_nan=False):
    """P[j+1] = ((t - shifts[j])·P[j] - norms[j-1]·P[j-1]) / norms[j], on t = (x - center) / spread."""

    center: float
    spread: float
    shifts: list[float]
    norms: list[float]

    @classmethod
    def of(cls, values: Floats, low: float, high: float, degree: int) -> "Recurrence":
        # Any coefficients give the same span, so a sample is enough to make the polynomials nearly orthogonal.
        sample = np.sort(np.append(thinned(values), (low, high)))
        center = float(sample[len(sample) // 2])
        spread = max(high - center, center - low) or abs(center) or 1.0
        t, before, current = (sample - center) / spread, np.zeros(len(sample)), np.ones(len(sample))
        shifts: list[float] = []
        norms: list[float] = []
        for _ in range(degree):
            shifts.append(float((t * current) @ current) / len(t))
            following = (t - shifts[-1]) * current - (norms[-1] if norms else 0) * before
            norm = float(np.sqrt(following @ following / len(t)))
            # Past the number of distinct values the polynomial is zero on the data; do not magnify its rounding.
            norms.append(norm if norm > 1e-10 else 1.0)
            before, current = current * (norm > 1e-10), following / norms[-1]
        return cls(center=center, spread=spread, shifts=shifts, norms=norms)

    def run(self, first: Series, times_t: Callable[[Series], Series]) -> list[Series]:
        """P[0]·first … P[degree]·first, where `times_t` multiplies by t."""
        result = [first]
        for j, (shift, norm) in enumerate(zip(self.shifts, self.norms, strict=True)):
            following = times_t(result[j]) - shift * result[j]
            result.append((following - self.norms[j - 1] * result[j - 1] if j else following) / norm)
        return result

    def values(self, x: Floats) -> list[Floats]:
        return self.run(np.ones(len(x)), ((x - self.center) / self.spread).__mul__)

    def coefficients(self) -> list[Floats]:
        """Each polynomial's coefficients on 1, x, x², …"""
        one = np.eye(1, len(self.shifts) + 1)[0]
        return self.run(one, lambda p: (np.roll(p, 1) - self.center * p) / self.spread)

    @property
    def reach(self) -> float:
        return abs(self.center) + self.spread


def _n_monomials(n_inputs: int, degree: int, interactions: bool) -> int:
    return comb(n_inputs + degree, n_inputs) - 1 if interactions else n_inputs * degree


def _powers(x: Floats, degree: int) -> list[Floats]:
    return [x**power for power in range(degree + 1)]


class Polynomial(Basis):
    centres: ClassVar[bool] = True
    kind: Literal["polynomial"] = "polynomial"
    degree: int
    interactions: bool
    recurrences: list[Recurrence]

    @cached_property
    def monomials(self) -> list[Monomial]:
        inputs, degrees = range(len(self.inputs)), range(1, self.degree + 1)
        if not self.interactions:
            return [((index, degree),) for degree in degrees for index in inputs]
        return [tuple(Counter(c).items()) for degree in degrees for c in combinations_with_replacement(inputs, degree)]

    @property
    def size(self) -> int:
        return len(self.monomials)

    def evaluate(self, inputs: Sequence[Array], form: Form) -> Floats:
        if form == "raw":
            tables = [self._reported(index, _powers(x, self.degree)) for index, x in enumerate(inputs)]
        else:
            pairs = enumerate(zip(self.recurrences, inputs, strict=True))
            tables = [self._adjusted(index, recurrence.values(x)) for index, (recurrence, x) in pairs]
        result = np.empty((self.size, len(inputs[0])))
        for row, ((lead, power), *others) in zip(result, self.monomials, strict=True):
            if self._passes_through_0(form):
                # Without a constant the span is x·(polynomials of one degree less).
                np.multiply(tables[lead][power - 1], inputs[lead] / self.recurrences[lead].reach, out=row)
            else:
                row[:] = tables[lead][power]
            for index, other_power in others:
                row *= tables[index][other_power]
        return result

    def describe(self, inputs: Sequence[Value], form: Form) -> list[Described]:
        tables = [
            self._reported(index, list(accumulate([x.node] * self.degree, mul, initial=graph.ONE)))
            if form == "raw"
            else self._adjusted(index, own.run(graph.ONE, ((x.node - own.center) / own.spread).__mul__))
            for index, (own, x) in enumerate(zip(self.recurrences, inputs, strict=True))
        ]
        values = []
        for (lead, power), *others in self.monomials:
            value = tables[lead][power]
            if self._passes_through_0(form):
                value = tables[lead][power - 1] * (inputs[lead].node / self.recurrences[lead].reach)
            values.append(prod((tables[index][other_power] for index, other_power in others), start=value))
        return [Described(self.size, values)]

    def _passes_through_0(self, form: Form) -> bool:
        return form == "scaled" and not self.is_centred

    def _reported(self, index: int, powers: list[Series]) -> list[Series]:
        """The reported functions of one input, from its powers, which begin at 0."""
        return powers

    def _adjusted(self, index: int, orthogonal: list[Series]) -> list[Series]:
        """The conditioned functions of one input, from its orthogonal polynomials."""
        return orthogonal

    def _coefficients(self, index: int) -> list[Floats]:
        """Each conditioned function of one input, as multiples of the reported ones."""
        return self.recurrences[index].coefficients()

    def checked_size(self) -> int:
        lengths = {len(part) for own in self.recurrences for part in (own.shifts, own.norms)}
        require(lengths == {self.degree} and self.degree <= 100, "a polynomial's recurrences are not of its degree")
        require(len(self.recurrences) == len(self.inputs), "a polynomial needs a recurrence for each input")
        return _n_monomials(len(self.inputs), self.degree, self.interactions)

    def conditioning(self, form: Form) -> Floats | None:
        if form == "raw":
            return None
        tables = [self._coefficients(index) for index in range(len(self.inputs))]
        position = {monomial: row for row, monomial in enumerate([(), *self.monomials])}
        result = np.zeros((self.size + 1, self.size))
        for column, monomial in enumerate(self.monomials):
            factors = [tables[index][power] for index, power in monomial]
            if self._passes_through_0(form):
                lead, power = monomial[0]
                factors[0] = np.roll(tables[lead][power - 1], 1) / self.recurrences[lead].reach
            for powers in product(*(range(power + 1) for _, power in monomial)):
                lower = tuple((index, power) for (index, _), power in zip(monomial, powers, strict=True) if power)
                result[position[lower], column] = prod(f[power] for f, power in zip(factors, powers, strict=True))
        return result

    def names(self, term: str) -> list[str]:
        def power_of(variable: str, power: int) -> str:
            if power == 1:
                return variable
            return f"({variable})^{power}" if re.fullmatch(r"[^(]*[-+*/^].*", variable) else f"{variable}^{power}"

        return [":".join(power_of(self.inputs[i], power) for i, power in monomial) for monomial in self.monomials]

    def learned(self) -> dict[str, Any]:
        return {}

    @property
    def magnitude(self) -> float:
        return max(recurrence.reach / recurrence.spread for recurrence in self.recurrences)


class CentredPolynomial(Polynomial):
    """Products of powers less their `means` in the training rows, which span what R's `poly` does.

    `offsets` are the means of the orthogonal polynomials. Both have a list for each input, from degree 1.
    """

    is_centred: ClassVar[bool] = True
    kind: Literal["centred_polynomial"] = "centred_polynomial"  # type: ignore[assignment]
    means: list[list[float]]
    offsets: list[list[float]]

    @classmethod
    def of(cls, plain: Polynomial, frame: Frame, frequency: Floats | None) -> "CentredPolynomial":
        weight = np.ones(frame.n_rows) if frequency is None else frequency
        sums = np.zeros((2, len(plain.inputs), plain.degree + 1))
        for index, (recurrence, x) in enumerate(zip(plain.recurrences, plain.read(frame), strict=True)):
            for rows in row_blocks(frame.n_rows):
                sums[:, index] += np.array([_powers(x[rows], plain.degree), recurrence.values(x[rows])]) @ weight[rows]
        means, offsets = (sums[:, :, 1:] / weight.sum()).tolist()
        return cls(**plain.model_dump(exclude={"kind"}), means=means, offsets=offsets)

    def _reported(self, index: int, powers: list[Series]) -> list[Series]:
        return _less(powers, self.means[index])

    def _adjusted(self, index: int, orthogonal: list[Series]) -> list[Series]:
        return _less(orthogonal, self.offsets[index])

    def _coefficients(self, index: int) -> list[Floats]:
        """Σ cⱼ·xʲ less its mean is Σ cⱼ·(xʲ - meanⱼ), in which the constant has no part."""
        one, *others = super()._coefficients(index)
        return [one, *(np.append(0.0, own[1:]) for own in others)]

    def checked_size(self) -> int:
        lengths = [self.degree] * len(self.inputs)
        require(
            list(map(len, self.means)) == list(map(len, self.offsets)) == lengths,
            "a polynomial needs a mean for each power",
        )
        return super().checked_size()

    def learned(self) -> dict[str, Any]:
        return {"means": self.means[0] if len(self.means) == 1 else self.means}


def _less(by_degree: list[Series], means: list[float]) -> list[Series]:
    return [by_degree[degree] - mean for degree, mean in enumerate([0.0, *means])]


class PolynomialSpec(Part):
    """Every monomial of total degree 1 to `degree`. Weights are reported for these raw powers."""

    type: Literal["polynomial"]
    inputs: Inputs
    degree: int = Field(ge=0, le=100)
    """The highest total degree. Degree 0 makes no function."""
    interactions: bool = True
    """Whether to include products of different inputs."""
    centered: bool = False
    """Takes each power less its mean, as R's `poly` does. This matters only in a term whose margin the model lacks."""

    def count_functions(self, frame: Frame) -> int:
        return _n_monomials(len(self.inputs), self.degree, self.interactions)

    def learn(self, frame: Frame, frequency: Floats | None) -> Polynomial:
        recurrences = [Recurrence.of(frame.numbers(name), *frame[name].extent[:2], self.degree) for name in self.inputs]
        return Polynomial(
            inputs=self.inputs, degree=self.degree, interactions=self.interactions, recurrences=recurrences
        )

    def without_margin(self, basis: Basis, frame: Frame, frequency: Floats | None) -> Basis:
        assert isinstance(basis, Polynomial)
        return CentredPolynomial.of(basis, frame, frequency) if self.centered else basis
