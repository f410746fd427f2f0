"""Leading principal components of several inputs."""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from glmserve.core import spill
from glmserve.core.arrays import Array, Floats
from glmserve.core.bases.base import Basis, Form, Inputs, Part, require
from glmserve.core.bases.centers import standardized
from glmserve.core.frame import Frame
from glmserve.core.graph import Described, Value


class Components(Basis):
    kind: Literal["components"] = "components"
    means: list[float]
    scales: list[float]
    loadings: list[list[float]]

    @property
    def size(self) -> int:
        return len(self.loadings)

    @cached_property
    def _projection(self) -> Floats:
        result: Floats = np.array(self.loadings) / self.scales
        return result

    def evaluate(self, inputs: Sequence[Array], form: Form) -> Floats:
        result: Floats = self._projection @ (np.array(inputs) - np.array(self.means)[:, None])
        return result

    def describe(self, inputs: Sequence[Value], form: Form) -> list[Described]:
        centred = [x.node - mean for x, mean in zip(inputs, self.means, strict=True)]
        return [Described(self.size, centred, by_piece=lambda weights: (self._projection.T @ weights)[None])]

    def checked_size(self) -> int:
        require(len(self.means) == len(self.scales) == len(self.inputs), "components need a scale for each input")
        return self.size


class ReductionSpec(Part):
    """Many inputs reduced to a few components."""

    inputs: Inputs
    components: int = Field(ge=1)

    @model_validator(mode="after")
    def _enough_inputs(self) -> Self:
        if self.components > len(self.inputs):
            raise ValueError(f"`components` cannot exceed the number of inputs, {len(self.inputs)}.")
        return self

    def count_functions(self, frame: Frame) -> int:
        return self.components

    def admit(self, frame: Frame, fixed: int) -> None:
        what = f"The term '{self.usual_name[:80]}'"
        frame.limits.check("memory_limit", fixed, f"{what} needs {{}} of memory")
        spill.make_room(fixed + 24 * len(self.inputs) * frame.n_rows, what)


class PcaSpec(ReductionSpec):
    """The leading principal components of the inputs, each signed so that its largest loading is positive."""

    type: Literal["pca"]
    standardize: bool = True
    """Whether to scale each input by its standard deviation first."""

    def learn(self, frame: Frame, frequency: Floats | None) -> Components:
        self.admit(frame, 32 * len(self.inputs) ** 2)
        centred, means, spreads = standardized(np.array([frame.numbers(name) for name in self.inputs]), frequency)
        scales = spreads if self.standardize else np.ones(len(spreads))
        centred /= scales[:, None]
        if frequency is not None:
            centred *= np.sqrt(frequency)
        scatter = np.nan_to_num(centred @ centred.T)
        variances, vectors = np.linalg.eigh(scatter)
        variances, loadings = variances[::-1][: self.components], vectors.T[::-1][: self.components]
        sizes = np.abs(loadings)
        largest = np.argmax(sizes > sizes.max(axis=1, keepdims=True) - 1e-9, axis=1)
        signs = np.sign(loadings[np.arange(self.components), largest])
        # A component beyond the inputs' rank is rounding alone: zero it, so that it is reported as aliased.
        real = variances > 1e-13 * (loadings**2 @ scatter.diagonal())
        loadings = loadings * (signs * real)[:, None]
        return Components(inputs=self.inputs, means=means.tolist(), scales=scales.tolist(), loadings=loadings.tolist())
