"""Tents, B-splines and natural splines: all are B-splines underneath."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, FiniteFloat, model_validator

from glmserve.core.arrays import Array, Floats, quantiles
from glmserve.core.bases.base import Band, Basis, Form, OneInput, Part, require
from glmserve.core.bases.piecewise import Pieces
from glmserve.core.frame import Frame
from glmserve.core.graph import Described, Value


class Spline(Basis):
    """A natural spline stores the Householder `reflections` that straighten its ends, since rounding can flip them."""

    banded: ClassVar[bool] = True
    kind: Literal["spline"] = "spline"
    space: Literal["hat", "bspline", "natural_spline"]
    degree: int
    knots: list[float]
    ends: tuple[float, float]
    reflections: list[list[float]]

    @classmethod
    def of(cls, **fields: Any) -> "Spline":
        """Works out the reflections from the other fields."""
        return cls(**fields, reflections=[]).with_reflections()

    def with_reflections(self) -> "Spline":
        """Adds the vectors u of the factors I - uuᵀ of Q, in the QR factorisation of the curvatures at both ends."""
        if self.space != "natural_spline":
            return self
        table, curvature = self.pieces.table, np.zeros((len(self.knots) + self.width, 2))
        curvature[:4, 0], curvature[-4:, 1] = table[1, 2], table[-2, 2] + 3 * table[-2, 3]
        packed, factors = np.linalg.qr(curvature[1:], mode="raw")
        vectors = (np.triu(packed, 1) + np.eye(*packed.shape)) * np.sqrt(factors)[:, None]
        return Spline(**dict(self.model_dump(), reflections=vectors.tolist()))

    @property
    def size(self) -> int:
        return len(self.knots) + {"hat": 2, "bspline": self.degree, "natural_spline": 1}[self.space]

    @property
    def width(self) -> int:
        return self.degree + 1

    @cached_property
    def pieces(self) -> Pieces:
        low, high = self.ends
        return Pieces.of(np.array([low] * self.width + self.knots + [high] * self.width), self.degree)

    def evaluate(self, inputs: Sequence[Array], form: Form) -> Band:
        return self.pieces.band(inputs[0])

    def describe(self, inputs: Sequence[Value], form: Form) -> list[Described]:
        return [self.pieces.described(inputs[0].node)]

    def check_knots(self) -> None:
        degrees = {"hat": [1], "bspline": range(1, 11), "natural_spline": [3]}[self.space]
        require(self.degree in degrees, "a spline's degree is out of range")
        points, repeats = np.unique(self.knots, return_counts=True)
        in_order = self.knots == sorted(self.knots) and (np.diff([self.ends[0], *points, self.ends[1]]) > 0).all()
        require(in_order and repeats.max(initial=0) <= self.width, "a spline's knots are out of order")
        require(self.space == "hat" or len(self.knots) < 20_000, "a spline has too many knots")

    def checked_size(self) -> int:
        self.check_knots()
        lengths = [len(self.knots) + self.degree] * 2 if self.space == "natural_spline" else []
        require(list(map(len, self.reflections)) == lengths, "a spline's reflections do not suit its knots")
        return super().checked_size()

    @cached_property
    def coding(self) -> Floats | None:
        if self.space == "hat":
            return None
        # Like R's bs and ns, leave out the one B-spline that is not zero at the lower end.
        # The first two columns of Q bend at the ends, so a natural spline leaves those out too.
        result = np.eye(len(self.knots) + self.width, self.size, -1 - len(self.reflections))
        for vector in map(np.array, reversed(self.reflections)):
            result[1:] -= np.outer(vector, vector @ result[1:])
        return result

    @property
    def redundant(self) -> int | None:
        return 0 if self.space == "hat" else None

    def learned(self) -> dict[str, Any]:
        if self.space == "hat":
            return {"knots": [self.ends[0], *self.knots, self.ends[1]]}
        return {"knots": self.knots, "boundary_knots": list(self.ends)}


def span(frame: Frame, variable: str) -> tuple[float, float]:
    """The input's range, widened if it is a single point."""
    frame.numbers(variable)
    low, high, _ = frame[variable].extent
    return low, high if high > low else low + max(1.0, abs(low))


class HatSpec(Part):
    """Finite-element tents: each is 1 at its own knot and 0 at the next. They continue linearly beyond the ends."""

    type: Literal["hat"]
    inputs: OneInput
    knots: list[FiniteFloat] | None = None
    """The knots, ends included."""
    count: int | None = Field(None, ge=2)
    """How many knots to spread evenly over the input's range."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        self.require_one_of("knots", "count")
        if self.knots is not None and len(set(self.knots)) < 2:
            raise ValueError("`knots` needs at least two different numbers.")
        return self

    def count_functions(self, frame: Frame) -> int:
        return self.count or len(self.knots or ())

    def learn(self, frame: Frame, frequency: Floats | None) -> Spline:
        knots = self.knots or np.linspace(*span(frame, self.inputs[0]), self.count_functions(frame))
        low, *interior, high = np.unique(knots).tolist()
        return Spline.of(inputs=self.inputs, space="hat", degree=1, knots=interior, ends=(low, high))


class _SplineSpec(Part):
    type: Literal["bspline", "natural_spline"]
    inputs: OneInput
    df: int | None = Field(None, ge=1)
    """The number of functions. The knots go at quantiles of the input."""
    knots: list[FiniteFloat] | None = None
    """The interior knots. Any that are not inside the input's range are left out."""

    @property
    def _degree_and_least_df(self) -> tuple[int, int]:
        return 3, 1

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        self.require_one_of("df", "knots")
        if self.df is not None and self.df < self._degree_and_least_df[1]:
            raise ValueError(f"`df` must be at least the degree, {self._degree_and_least_df[1]}.")
        return self

    def count_functions(self, frame: Frame) -> int:
        # Every B-spline is evaluated, also those that the coding leaves out. In a product they multiply.
        degree, least_df = self._degree_and_least_df
        return (self.df - least_df if self.df else len(self.knots or ())) + degree + 1

    def learn(self, frame: Frame, frequency: Floats | None) -> Spline:
        (low, high), (degree, least_df) = span(frame, self.inputs[0]), self._degree_and_least_df
        if self.df is None:
            knots = np.array(self.knots)
        else:
            probabilities = np.linspace(0, 1, self.df - least_df + 2)[1:-1]
            knots = quantiles(frame.numbers(self.inputs[0]), probabilities, frequency)
        # A knot on an end, or repeated more than degree + 1 times, adds a function that is zero everywhere.
        distinct, repeats = np.unique(knots[(low < knots) & (knots < high)], return_counts=True)
        interior = np.repeat(distinct, np.minimum(repeats, degree + 1)).tolist()
        return Spline.of(inputs=self.inputs, space=self.type, degree=degree, knots=interior, ends=(low, high))


class BsplineSpec(_SplineSpec):
    """The functions of R's `bs`, continued linearly beyond the ends."""

    type: Literal["bspline"]
    degree: int = Field(3, ge=1, le=10)

    @property
    def _degree_and_least_df(self) -> tuple[int, int]:
        return self.degree, self.degree


class NaturalSplineSpec(_SplineSpec):
    """The functions of R's `ns`: cubic splines that are linear beyond the ends."""

    type: Literal["natural_spline"]
