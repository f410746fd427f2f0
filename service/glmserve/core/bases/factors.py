"""Indicators: one for each level of a column, or for each band of a number."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, FiniteFloat, StrictInt, model_validator

from glmserve.core import graph
from glmserve.core.arrays import Array, Floats, Ints
from glmserve.core.bases.base import Band, Basis, Form, Inputs, OneInput, Part, PerInput, require
from glmserve.core.columns import number_label
from glmserve.core.expressions.described_labels import position_among
from glmserve.core.expressions.labels import Bands
from glmserve.core.frame import Frame
from glmserve.core.graph import Described, Value
from glmserve.core.levels import UNSEEN, Level, LevelIndex, find_level

Side = Literal["left", "right"]


class Factor(Basis):
    """Reads as the position of each row's level, or UNSEEN."""

    banded: ClassVar[bool] = True
    has_levels: ClassVar[bool] = True
    unseen_weight: ClassVar[float] = np.nan
    levels: list[str]
    reference: int

    @property
    def size(self) -> int:
        return len(self.levels)

    @property
    def width(self) -> int:
        return 1

    @property
    def redundant(self) -> int:
        return self.reference

    def evaluate(self, inputs: Sequence[Array], form: Form) -> Band:
        return Band(inputs[0], None)

    def describe(self, inputs: Sequence[Value], form: Form) -> list[Described]:
        def by_level(weights: Floats) -> Floats:
            return np.vstack([weights, np.full(weights.shape[1], self.unseen_weight)])[:, None]

        return [Described(self.size, [graph.ONE], self.described_level(inputs[0]), self.size + 1, by_level)]

    def described_level(self, value: Value) -> graph.Node:
        """Its position, or `size` for an unseen one."""
        raise NotImplementedError

    def checked_size(self) -> int:
        require(
            0 <= self.reference < len(self.levels) == len({*self.levels} - {""}), "a factor's levels are not distinct"
        )
        return super().checked_size()

    def learned(self) -> dict[str, Any]:
        return {"levels": self.levels, "reference": self.levels[self.reference]}


class Categorical(Factor):
    kind: Literal["categorical"] = "categorical"

    @property
    def has_a_range(self) -> bool:
        return False

    @cached_property
    def _index(self) -> LevelIndex:
        return LevelIndex(self.levels)

    def read(self, frame: Frame) -> list[Array]:
        codes, labels = (column := frame[self.inputs[0]]).factor
        return [codes if labels == self.levels else self._index.positions(column)]

    def described_level(self, value: Value) -> graph.Node:
        return position_among(value, self.levels)

    def names(self, term: str) -> list[str]:
        return [f"{term}[{level}]" for level in self.levels]


class CategoricalSpec(PerInput):
    """An indicator for each level of each input, less a reference level."""

    is_indicators: ClassVar[bool] = True
    type: Literal["categorical"]
    inputs: Inputs
    reference: Level | None = None
    """The level that the others are compared with. By default the first: as declared, by value or by code point."""

    def count_functions(self, frame: Frame) -> int:
        return len(frame.levels(self.inputs[0])[1])

    def learn(self, frame: Frame, frequency: Floats | None) -> Categorical:
        labels = list(frame.levels(self.inputs[0])[1])
        reference = 0 if self.reference is None else find_level(self.reference, labels, "reference", self.inputs[0])
        return Categorical(inputs=self.inputs, levels=labels, reference=reference)


def _bands(x: Floats, breaks: list[float], closed: Side) -> Ints:
    return np.searchsorted(breaks, x, side="right" if closed == "left" else "left")


class Bins(Factor):
    """Its levels are the bands that held training rows."""

    kind: Literal["bins"] = "bins"
    breaks: list[float]
    closed: Side
    occupied: list[int]

    def read(self, frame: Frame) -> list[Array]:
        positions = np.full(len(self.breaks) + 1, UNSEEN, np.int32)
        positions[self.occupied] = np.arange(self.size)
        return [positions[_bands(frame.numbers(self.inputs[0]), self.breaks, self.closed)]]

    def described_level(self, value: Value) -> graph.Node:
        band = graph.n_below(value.node, self.breaks, or_equal=self.closed == "left")
        return band if self.size > len(self.breaks) else graph.position(band, list(map(float, self.occupied)))

    def checked_size(self) -> int:
        bands = sorted({*self.occupied} & {*range(len(self.breaks) + 1)})
        require(
            bands == self.occupied and len(bands) == self.size and self.breaks == sorted(self.breaks),
            "bands are out of order",
        )
        return super().checked_size()

    def names(self, term: str) -> list[str]:
        return [f"{term}[{band}]" for band in self.occupied]

    def learned(self) -> dict[str, Any]:
        return {"breaks": self.breaks, **super().learned()}


class BinsSpec(Part):
    """A factor of bands of a number, open-ended at both extremes."""

    type: Literal["bins"]
    inputs: OneInput
    breaks: list[FiniteFloat] | None = Field(None, min_length=1)
    """The points at which one band ends and the next begins."""
    count: int | None = Field(None, ge=2)
    """How many bands of equal width to spread over the input's range."""
    closed: Side = "left"
    """The end of a band that includes its break."""
    reference: StrictInt | str | None = None
    """The band that the others are compared with: its number from 0, or its label. By default the first."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        self.require_one_of("breaks", "count")
        return self

    def count_functions(self, frame: Frame) -> int:
        return self.count or len(self.breaks or ()) + 1

    def learn(self, frame: Frame, frequency: Floats | None) -> Bins:
        x, column = frame.numbers(self.inputs[0]), frame[self.inputs[0]]
        points = self.breaks or np.linspace(*column.extent[:2], self.count_functions(frame) + 1)[1:-1]
        breaks: list[float] = np.unique(points).tolist()
        occupied: list[int] = np.flatnonzero(np.bincount(_bands(x, breaks, self.closed))).tolist()
        show = column.label if column.type == "datetime" else number_label
        labels = Bands.usual_labels(["-inf", *map(show, breaks), "inf"], self.closed == "right", ", ")
        levels = [labels[band] for band in occupied]
        choices = levels if isinstance(self.reference, str) else [str(band) for band in occupied]
        reference = 0 if self.reference is None else find_level(self.reference, choices, "reference", self.usual_name)
        return Bins(
            inputs=self.inputs, levels=levels, reference=reference, breaks=breaks, closed=self.closed, occupied=occupied
        )
