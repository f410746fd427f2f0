"""Functions of the distance from a centre: Gaussian bumps, Mexican hats and sigmoids."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, FiniteFloat, model_validator

from glmserve.core import graph
from glmserve.core.arrays import Array, Floats
from glmserve.core.bases import centers as placement
from glmserve.core.bases.base import Basis, Form, Inputs, OneInput, Part, require
from glmserve.core.compiled import kernel
from glmserve.core.frame import Frame
from glmserve.core.graph import Described, Value
from glmserve.core.options import Positive

Shape = Literal["gaussian", "mexican_hat", "sigmoid"]


@kernel("f8[:,:], f8[:,:], f8[:], out f8[:,:]")
def _exponents(inputs: Floats, centers: Floats, rates: Floats, out: Floats) -> None:
    """-u²/2 for each centre and row. It stops at -700, since exp is slow where it underflows."""
    for j in range(len(out)):
        row = out[j]
        row[:] = 0
        for axis in range(len(inputs)):
            x, center, rate = inputs[axis], centers[axis, j], rates[axis]
            for i in range(len(row)):
                row[i] = max(row[i] - ((x[i] - center) * rate) ** 2, -700.0)


class Bumps(Basis):
    kind: Literal["bumps"] = "bumps"
    shape: Shape
    centers: list[list[float]]
    radius: float
    scales: list[float]

    @property
    def size(self) -> int:
        return len(self.centers)

    @cached_property
    def _by_input(self) -> Floats:
        return np.ascontiguousarray(np.array(self.centers).T)[:, :, None]

    def evaluate(self, inputs: Sequence[Array], form: Form) -> Floats:
        if self.shape == "sigmoid":
            odds_against: Floats = np.exp(((self._by_input[0] - inputs[0]) / self.radius).clip(-700, 700))
            odds_against += 1
            return np.reciprocal(odds_against, out=odds_against)
        exponent = np.empty((self.size, len(inputs[0])))
        _exponents(
            np.array(inputs), self._by_input[:, :, 0], np.sqrt(0.5) / self.radius / np.array(self.scales), exponent
        )
        if self.shape == "gaussian":
            return np.exp(exponent, out=exponent)
        return np.asarray((1 + 2 * exponent) * np.exp(exponent))

    def describe(self, inputs: Sequence[Value], form: Form) -> list[Described]:
        def at(center: list[float]) -> graph.Node:
            gaps = [
                (x.node - c) / (self.radius * scale) for x, c, scale in zip(inputs, center, self.scales, strict=True)
            ]
            if self.shape == "sigmoid":
                return graph.logistic(gaps[0])
            square = graph.total(graph.power(gap, graph.number(2)) for gap in gaps)
            return graph.exp(square * -0.5) * (1 if self.shape == "gaussian" else 1 - square)

        return [Described(self.size, list(map(at, self.centers)))]

    def checked_size(self) -> int:
        lengths = {len(self.scales), *map(len, self.centers)}
        require(self.centers and lengths == {len(self.inputs)}, "each centre needs a number for each input")
        require(self.radius and all(self.scales), "a width is 0")
        return self.size

    def learned(self) -> dict[str, Any]:
        scales = {"scales": self.scales} if set(self.scales) != {1.0} else {}
        return {"centers": self.centers, "width": self.radius, **scales}


class _BumpsSpec(Part):
    type: Shape
    inputs: Inputs
    centers: list[list[FiniteFloat]] | list[FiniteFloat] | None = None
    """One list for each centre (bare numbers for one input), in the inputs' own units."""
    count: int | None = Field(None, ge=1)
    """How many centres to place: evenly for one input, following the scaled data for several."""
    width: Positive | None = None
    """By default the spacing of the centres."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        self.require_one_of("centers", "count")
        if self.centers is not None and {np.size(center) for center in self.centers} != {len(self.inputs)}:
            raise ValueError(f"`centers` needs at least one centre, each a list of {len(self.inputs)} number(s).")
        if self.width == 0:
            raise ValueError("`width` cannot be 0.")
        return self

    def count_functions(self, frame: Frame) -> int:
        return self.count or len(self.centers or ())

    def learn(self, frame: Frame, frequency: Floats | None) -> Bumps:
        columns, scales = [frame.numbers(name) for name in self.inputs], np.ones(len(self.inputs))
        lows, highs = np.array([frame[name].extent[:2] for name in self.inputs]).T
        if self.count is None:
            centers = np.array(self.centers, np.float64).reshape(-1, len(self.inputs))
        elif len(self.inputs) == 1:
            centers = placement.evenly(lows[0], highs[0], self.count)[:, None]
        else:
            centred, means, scales = placement.standardized(np.array(columns), frequency)
            centers = means + scales * placement.following_the_data(centred / scales[:, None], frequency, self.count)
        radius = self.width or placement.spacing(centers / scales) or float(((highs - lows) / scales).max()) or 1.0
        return Bumps(
            inputs=self.inputs, shape=self.type, centers=centers.tolist(), radius=radius, scales=scales.tolist()
        )


class GaussianSpec(_BumpsSpec):
    """exp(-‖x-μ‖²/(2·width²)) for each centre μ."""

    type: Literal["gaussian"]


class MexicanHatSpec(_BumpsSpec):
    """(1-u²)·exp(-u²/2), with u = ‖x-μ‖/width, for each centre μ."""

    type: Literal["mexican_hat"]


class SigmoidSpec(_BumpsSpec):
    """1/(1+exp(-(x-μ)/width)) for each centre μ."""

    type: Literal["sigmoid"]
    inputs: OneInput
    width: FiniteFloat | None = None
    """By default the spacing of the centres. A negative width gives the falling form."""
