"""Indicators: one for each level of a column, or for each band of a number."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, FiniteFloat, StrictInt, model_validator

from glmserve.core import graph
from glmserve.core.arrays import Array, Floats, Ints, product
from glmserve.core.bases.base import Band, Basis, Form, Inputs, OneInput, Part, PerInput, require
from glmserve.core.bases.breaks import Side, band_of, quantile_breaks, short_breaks
from glmserve.core.columns import number_label
from glmserve.core.errors import RefusalError, quote
from glmserve.core.expressions.described_labels import position_among
from glmserve.core.expressions.labels import Bands
from glmserve.core.fills import MISSING_LEVEL
from glmserve.core.frame import Frame
from glmserve.core.graph import Described, Value
from glmserve.core.levels import UNSEEN, Level, LevelIndex, find_level, level_label

Size = Literal["exposure", "rows"]
OTHER = "other"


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
    def ordered_levels(self) -> list[int]:
        """Those that have a place in its order."""
        return [place for place, level in enumerate(self.levels) if level not in (MISSING_LEVEL, OTHER)]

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
    """Where labels were merged or pooled, `members` gives each one's level, and `pool` that of any other label."""

    kind: Literal["categorical"] = "categorical"
    members: dict[str, int] = Field(default={})
    pool: int | None = None

    @property
    def has_a_range(self) -> bool:
        return False

    @cached_property
    def _index(self) -> LevelIndex:
        return LevelIndex(list(self.members) or self.levels)

    def _places(self, of_unseen: int) -> Ints:
        return np.array([*self.members.values(), of_unseen if self.pool is None else self.pool], np.int32)

    def example_of(self, place: int) -> str:
        """A label that has this level."""
        return next((label for label, own in self.members.items() if own == place), self.levels[place])

    def read(self, frame: Frame) -> list[Array]:
        codes, labels = (column := frame[self.inputs[0]]).factor
        if self.members:
            return [self._places(UNSEEN)[self._index.positions(column)]]
        return [codes if labels == self.levels else self._index.positions(column)]

    def described_level(self, value: Value) -> graph.Node:
        if self.members:
            return graph.lookup(position_among(value, list(self.members)), self._places(self.size).astype(float))
        return position_among(value, self.levels)

    def checked_size(self) -> int:
        require(all(0 <= place < self.size for place in self._places(0)), "a factor's members name no level")
        return super().checked_size()

    def names(self, term: str) -> list[str]:
        return [f"{term}[{level}]" for level in self.levels]

    def learned(self) -> dict[str, Any]:
        members = {label: self.levels[place] for label, place in self.members.items() if label != self.levels[place]}
        return super().learned() | ({"members": members} if members else {})


def _largest(codes: Ints, size: Size, frame: Frame, frequency: Floats | None) -> int:
    if size == "rows":
        return int(np.bincount(codes, frequency).argmax())
    if frame.exposure is None:
        raise RefusalError("invalid_request", "`reference_by` 'exposure' needs an `exposure` or `weights`. Use 'rows'.")
    return int(np.bincount(codes, product(frame.numbers(frame.exposure), frequency)).argmax())


def _one_way_to_a_reference(reference: object, reference_by: Size | None) -> None:
    if reference is not None and reference_by is not None:
        raise ValueError("give only one of `reference` and `reference_by`.")


class CategoricalSpec(PerInput):
    """An indicator for each level of each input, less a reference level."""

    is_indicators: ClassVar[bool] = True
    type: Literal["categorical"]
    inputs: Inputs
    reference: Level | None = None
    """The level that the others are compared with. By default the first: as declared, by value or by code point."""
    reference_by: Size | None = None
    """Makes the level with the most of this the reference."""
    merge: dict[Annotated[str, Field(min_length=1)], list[Level]] | None = None
    """New levels, each with the labels that it takes the place of."""
    min_rows: int | None = Field(None, ge=1)
    """Levels with fewer rows are pooled as `other`, which then takes unseen levels too."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        _one_way_to_a_reference(self.reference, self.reference_by)
        return self

    def count_functions(self, frame: Frame) -> int:
        codes, labels = frame.levels(self.inputs[0])
        return len(labels) if self.min_rows is None else len({*self._levels(codes, labels, None)})

    def _levels(self, codes: Ints, labels: Sequence[str], frequency: Floats | None) -> list[str]:
        """The level of each label."""
        merged: dict[int, str] = {}
        for new, members in (self.merge or {}).items():
            for place in (find_level(member, labels, "merge", self.inputs[0]) for member in members):
                if merged.setdefault(place, level_label(new) or new) != (level_label(new) or new):
                    raise RefusalError("invalid_request", f"`merge` gives {quote(labels[place])} to two levels.")
        levels, sizes = [merged.get(place, label) for place, label in enumerate(labels)], defaultdict[str, float](float)
        if self.min_rows is None:
            return levels
        for level, size in zip(levels, np.bincount(codes, frequency, len(labels)).tolist(), strict=True):
            sizes[level] += size
        return [level if sizes[level] >= self.min_rows else OTHER for level in levels]

    def learn(self, frame: Frame, frequency: Floats | None) -> Categorical:
        codes, labels = frame.levels(self.inputs[0])
        levels, members, pool = list(labels), {}, None
        if self.merge or self.min_rows:
            of_labels = self._levels(codes, labels, frequency)
            levels = sorted(dict.fromkeys(of_labels), key=lambda level: level == OTHER and bool(self.min_rows))
            places = {level: place for place, level in enumerate(levels)}
            members = {label: places[level] for label, level in zip(labels, of_labels, strict=True)}
            codes, pool = np.array([*members.values()])[codes], places.get(OTHER) if self.min_rows else None
        reference = 0 if self.reference is None else find_level(self.reference, levels, "reference", self.inputs[0])
        reference = _largest(codes, self.reference_by, frame, frequency) if self.reference_by else reference
        return Categorical(inputs=self.inputs, levels=levels, reference=reference, members=members, pool=pool)


class Bins(Factor):
    """Its levels are the bands that held training rows."""

    kind: Literal["bins"] = "bins"
    breaks: list[float]
    closed: Side
    occupied: list[int]

    def read(self, frame: Frame) -> list[Array]:
        positions = np.full(len(self.breaks) + 1, UNSEEN, np.int32)
        positions[self.occupied] = np.arange(self.size)
        return [positions[band_of(frame.numbers(self.inputs[0]), self.breaks, self.closed)]]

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
    quantiles: int | None = Field(None, ge=2)
    """How many bands of about equally many rows."""
    closed: Side = "left"
    """The end of a band that includes its break."""
    reference: StrictInt | str | None = None
    """The band that the others are compared with: its number from 0, or its label. By default the first."""
    reference_by: Size | None = None
    """Makes the band with the most of this the reference."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        self.require_one_of("breaks", "count", "quantiles")
        _one_way_to_a_reference(self.reference, self.reference_by)
        return self

    def count_functions(self, frame: Frame) -> int:
        return self.count or self.quantiles or len(self.breaks or ()) + 1

    def learn(self, frame: Frame, frequency: Floats | None) -> Bins:
        x, column = frame.numbers(self.inputs[0]), frame[self.inputs[0]]
        breaks: list[float] = np.unique(self.breaks or []).tolist()
        if self.breaks is None:
            points = np.linspace(*column.extent[:2], self.count_functions(frame) + 1)[1:-1]
            if self.quantiles:
                points = quantile_breaks(x, self.quantiles, frequency, self.closed)
            breaks = short_breaks(np.unique(points), x, self.closed)
        occupied: list[int] = np.flatnonzero(np.bincount(band_of(x, breaks, self.closed))).tolist()
        show = column.label if column.type == "datetime" else number_label
        labels = Bands.usual_labels(["-inf", *map(show, breaks), "inf"], self.closed == "right", ", ")
        levels = [labels[band] for band in occupied]
        choices = levels if isinstance(self.reference, str) else [str(band) for band in occupied]
        reference = 0 if self.reference is None else find_level(self.reference, choices, "reference", self.usual_name)
        if self.reference_by:
            reference = occupied.index(_largest(band_of(x, breaks, self.closed), self.reference_by, frame, frequency))
        return Bins(
            inputs=self.inputs, levels=levels, reference=reference, breaks=breaks, closed=self.closed, occupied=occupied
        )
