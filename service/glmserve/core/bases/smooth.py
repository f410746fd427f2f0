"""Penalised cubic splines, written in the eigenfunctions of their roughness so that each penalty is diagonal."""

from collections.abc import Sequence
from functools import cached_property
from math import prod
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
import scipy
from pydantic import BaseModel, Discriminator, Field, Tag, model_validator

from glmserve.core import graph
from glmserve.core.arrays import Array, Floats, kron, row_blocks
from glmserve.core.bases.base import Band, Basis, Form, Part, require
from glmserve.core.bases.factors import CategoricalSpec
from glmserve.core.bases.piecewise import Pieces
from glmserve.core.bases.splines import span
from glmserve.core.errors import RefusalError, quote
from glmserve.core.frame import Frame
from glmserve.core.graph import Described, Value
from glmserve.core.options import Positive, Variable

Shape = Literal["increasing", "decreasing"]
_Size = Annotated[int, Field(ge=3, le=500)]
# The discriminator keeps a fault in a list from being reported as a fault in a number too.
_Sizes = Annotated[
    Annotated[_Size, Tag("one")] | Annotated[list[_Size], Tag("each")],
    Discriminator(lambda size: "each" if isinstance(size, list) else "one"),
]

# With `shrink` the straight line gets this share of the least roughness. mgcv's "cs" gives 0.1 and 0.01 to whichever
# two mixtures of the line and the constant its eigenvectors happen to be, and this is their geometric mean.
_SHRINKAGE = 0.1**1.5


def shrunk(roughness: Floats, share: float) -> Floats:
    """The same with a share of the least roughness in place of each 0, so that every function can shrink."""
    is_rough = roughness > 0
    return np.where(is_rough, roughness, share * roughness[is_rough].min() if is_rough.any() else 1.0)


class Margin(BaseModel, frozen=True, allow_inf_nan=False):
    """Splines in one input, as the `weights` (B-splines by functions) of the cubic B-splines on a knot `sequence`.

    The first function is constant, and `roughness` is each one's integral of f''². The functions are stored because
    those of a periodic curve come in pairs of equal roughness, which rounding mixes differently on each processor.
    """

    sequence: list[float]
    weights: list[list[float]]
    roughness: list[float]

    @classmethod
    def of(cls, knots: Floats, periodic: bool, shrink: bool = False) -> "Margin":
        n = len(knots) - periodic
        values = np.eye(n)[np.arange(len(knots)) % n]
        unit = (knots - knots[0]) / (knots[-1] - knots[0])
        cardinal = scipy.interpolate.make_interp_spline(
            unit, values, k=3, bc_type="periodic" if periodic else "natural"
        )
        # f'' is linear between knots, so two Gauss points in each gap integrate its square exactly.
        gaps = np.diff(unit)
        points = (unit[:-1] + gaps / 2 + np.outer([-1, 1], gaps) / np.sqrt(12)).ravel()
        _, sizes, rough = np.linalg.svd(cardinal(points, nu=2) * np.sqrt(np.tile(gaps, 2) / 2)[:, None], False)
        flat = [np.ones(n)] if periodic else [np.ones(n), (unit - unit.mean()) / unit.std()]
        rough = rough[: n - len(flat)][::-1]
        leading = rough[np.arange(len(rough)), np.argmax(np.abs(rough) > 1e-3, axis=1)]
        functions = np.vstack([*flat, rough * np.sign(leading)[:, None] * np.sqrt(n)]).T
        roughness = np.append(np.zeros(len(flat)), n * sizes[: len(rough)][::-1] ** 2)
        if shrink:
            roughness[1:] = shrunk(roughness[1:], _SHRINKAGE)
        return cls(
            sequence=(knots[0] + cardinal.t * (knots[-1] - knots[0])).tolist(),
            weights=(cardinal.c @ functions).tolist(),
            roughness=roughness.tolist(),
        )

    @cached_property
    def pieces(self) -> Pieces:
        return Pieces.of(np.array(self.sequence), 3)

    def check(self, n_knots: int, periodic: bool) -> None:
        sequence = self.sequence
        require(
            len(sequence) == n_knots + 6 and sequence == sorted(sequence) and sequence[3] < sequence[-4],
            "a smooth's B-splines do not suit its knots",
        )
        lengths = {len(self.roughness), *map(len, self.weights)}
        require(
            len(self.weights) == n_knots + 2 and lengths == {n_knots - periodic},
            "a smooth needs a function for each knot",
        )
        require(min(self.roughness) >= 0, "a roughness is negative")


class Smooth(Basis):
    """Each function but the constant, less its mean in the training rows. Two inputs give all products."""

    banded: ClassVar[bool] = True
    kind: Literal["smooth"] = "smooth"
    knots: list[list[float]]
    period: float | None
    shape: Shape | None
    means: list[float]
    margins: list[Margin]

    @property
    def size(self) -> int:
        return len(self.means)

    @property
    def width(self) -> int:
        return 4 if len(self.inputs) == 1 else 3 * len(self.margins[1].weights) + 4

    def evaluate(self, inputs: Sequence[Array], form: Form) -> Band:
        if self.period is not None:
            inputs = [self.knots[0][0] + np.mod(inputs[0] - self.knots[0][0], self.period)]
        first, *rest = (margin.pieces.band(x) for margin, x in zip(self.margins, inputs, strict=True))
        if not rest:
            return first
        # The sixteen products lie in four rows of the grid, which one run spans with zeros between.
        stride, (across, right) = len(self.margins[1].weights), rest[0]
        assert first.values is not None and right is not None
        values = np.zeros((len(across), self.width))
        for row in range(4):
            values[:, row * stride : row * stride + 4] = first.values[:, row, None] * right
        return Band(first.start * np.uint32(stride) + across, values)

    def describe(self, inputs: Sequence[Value], form: Form) -> list[Described]:
        xs, start = [x.node for x in inputs], self.knots[0][0]
        if self.period is not None:
            xs = [start + graph.modulo(xs[0] - start, self.period)]
        return [margin.pieces.described(x) for margin, x in zip(self.margins, xs, strict=True)]

    def check_knots(self) -> None:
        require(
            0 < len(self.knots) == len(self.inputs) <= (2 if self.period is None else 1),
            "a smooth needs knots for each input",
        )
        require(
            all(1 < len(own) <= 501 and np.diff(own).min() > 0 for own in self.knots),
            "a smooth's knots are out of order",
        )
        require(self.period is None or self.period > 0, "a period must be above 0")
        n_functions = prod(len(own) - (self.period is not None) for own in self.knots) - 1
        require(self.size == n_functions < 20_000, "a smooth needs a mean for each function")

    def checked_size(self) -> int:
        self.check_knots()
        require(len(self.margins) == len(self.knots), "a smooth needs functions for each input")
        for margin, knots in zip(self.margins, self.knots, strict=True):
            margin.check(len(knots), self.period is not None)
        return self.size

    @cached_property
    def uncentred(self) -> Floats:
        return kron(np.array(margin.weights) for margin in self.margins)[:, 1:]

    @cached_property
    def coding(self) -> Floats:
        return np.asarray(self.uncentred - np.array(self.means))  # B-splines sum to one

    @cached_property
    def penalties(self) -> list[Floats]:
        grids = np.meshgrid(*(margin.roughness for margin in self.margins), indexing="ij")
        return [grid.ravel()[1:] for grid in grids if grid.any()]

    @property
    def constraints(self) -> Floats | None:
        """A spline whose B-spline weights rise is itself rising."""
        return None if self.shape is None else np.diff(self.coding, axis=0) * (1 if self.shape == "increasing" else -1)

    @property
    def has_a_range(self) -> bool:
        return self.period is None

    def learned(self) -> dict[str, Any]:
        period = {} if self.period is None else {"period": self.period}
        return {"knots": self.knots[0] if len(self.knots) == 1 else self.knots, **period}


class _BySpec(CategoricalSpec):
    def count_functions(self, frame: Frame) -> int:
        name = self.inputs[0]
        n_levels = len(frame.groups(name)[1])
        if frame[name].type in ("number", "datetime"):  # anywhere else it has become a product by now
            raise RefusalError(
                "invalid_request",
                f"Inside an interaction `by` must be a factor, and {quote(name)} holds numbers. Write factor() round "
                "it, or multiply by it.",
            )
        if n_levels > max(frame.n_rows / 3, 2):
            raise RefusalError(
                "invalid_request",
                f"`by` gives each level a curve, and {quote(name)} has {n_levels:,} levels in {frame.n_rows:,} rows. "
                "Merge some levels, or give them a `random_effect`.",
            )
        return n_levels


class PenalisedSpec(Part):
    """A curve or surface with a penalty on its roughness."""

    is_penalised: ClassVar[bool] = True
    type: Literal["smooth", "radial"]
    inputs: list[Variable]
    by: Variable | None = None
    """A number multiplies the curve. A factor gives each level a curve of its own, and needs its own term too."""
    shrink: bool = False
    """Penalises the straight line a little too, so that the whole term can shrink to nothing."""

    def products(self) -> list[list[Part]]:
        if self.by is None:
            return [[self]]
        return [[self.model_copy(update={"by": None, "name": None}), _BySpec(type="categorical", inputs=[self.by])]]


class SmoothSpec(PenalisedSpec):
    """A curve in one input, or a surface in two, whose smoothness is chosen by REML."""

    type: Literal["smooth"]
    inputs: list[Variable] = Field(min_length=1, max_length=2)
    size: _Sizes = 10
    """The number of knots for each input, or a list with one for each. It bounds how much the curve can bend."""
    period: Positive | None = None
    """Makes the curve repeat."""
    cyclic: bool = False
    """Makes the curve repeat without a `period`: the two ends of the input's range meet."""
    shape: Shape | None = None
    """Holds the curve to rise, or to fall, everywhere."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(self.inputs) > 1 and (self._repeats or self.shape):
            raise ValueError("`period`, `cyclic` and `shape` apply to a smooth of one input.")
        if self._repeats and self.shape:
            raise ValueError("a curve that repeats cannot have a `shape`.")
        if len(self._sizes) != len(self.inputs):
            raise ValueError(
                f"`size` must be a number, or a list with one for each of the {len(self.inputs)} input(s)."
            )
        return self

    @property
    def _repeats(self) -> bool:
        return self.cyclic or self.period is not None

    @property
    def _sizes(self) -> list[int]:
        return self.size if isinstance(self.size, list) else [self.size] * len(self.inputs)

    def count_functions(self, frame: Frame) -> int:
        return prod(size + 2 for size in self._sizes)

    def learn(self, frame: Frame, frequency: Floats | None) -> Smooth:
        knots = [self._knots(frame, name, size).tolist() for name, size in zip(self.inputs, self._sizes, strict=True)]
        if not all(0 < np.diff(own).min() < np.inf and own[-1] - own[0] < np.inf for own in knots):
            raise OverflowError
        period = self.period or (knots[0][-1] - knots[0][0] if self.cyclic else None)
        margins = [Margin.of(np.array(own), self._repeats, self.shrink) for own in knots]
        draft = Smooth(inputs=self.inputs, knots=knots, period=period, shape=self.shape, means=[], margins=margins)
        columns, sums = draft.read(frame), np.zeros(len(draft.uncentred))
        for rows in row_blocks(frame.n_rows):
            _add_sums(
                draft.evaluate([x[rows] for x in columns], "raw"), None if frequency is None else frequency[rows], sums
            )
        return Smooth(
            **dict(
                draft.model_dump(exclude={"margins"}),
                margins=margins,
                means=(sums @ draft.uncentred / sums.sum()).tolist(),
            )
        )

    def _knots(self, frame: Frame, name: str, size: int) -> Floats:
        """Evenly through the distinct values, as mgcv places them, or evenly round the period."""
        low, high = span(frame, name)
        if self.period is not None:
            return low + np.linspace(0, self.period, size + 1)
        distinct = np.unique(frame.numbers(name))
        knots = np.interp(
            np.linspace(0, len(distinct) - 1, min(size, len(distinct))), np.arange(len(distinct)), distinct
        )
        apart = np.diff(knots) > 1e-7 * (high - low)  # closer knots would leave the roughness to rounding
        if 2 * apart.sum() < len(apart):
            raise RefusalError(
                "invalid_data",
                f"{quote(name)} runs from {low:g} to {high:g}, but most values crowd into under a millionth of that, "
                "which a smooth cannot resolve. Leave out a code for missing values with `where`, or take logarithms.",
            )
        return np.concatenate([[low], knots[1:][apart][:-1], [high]])


def _add_sums(band: Band, weight: Floats | None, sums: Floats) -> None:
    assert band.values is not None
    start = band.start.astype(np.intp)
    for step, values in enumerate(band.values.T):
        sums[step:] += np.bincount(start, values if weight is None else values * weight, len(sums) - step)
