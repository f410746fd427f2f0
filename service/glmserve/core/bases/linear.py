"""A column or an expression, as it is."""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from glmserve.core.arrays import Array, Floats, thinned
from glmserve.core.bases.base import Basis, Form, Inputs, Part, PerInput
from glmserve.core.frame import Frame
from glmserve.core.graph import Described, Value
from glmserve.core.options import Variable


class Linear(Basis):
    centres: ClassVar[bool] = True
    kind: Literal["linear"] = "linear"
    center: float
    spread: float

    @classmethod
    def of(cls, variable: str, frame: Frame) -> "Linear":
        values, (low, high, _) = frame.numbers(variable), frame[variable].extent
        sample = np.sort(thinned(values, 128))
        center = float(sample[len(sample) // 2])
        spread = float(sample[-1] - sample[0]) / 4 or high - low or abs(center) or 1.0
        return cls(inputs=[variable], center=center, spread=min(max(spread, 1e-300), 1e300))

    @property
    def size(self) -> int:
        return 1

    def shift_and_scale(self, form: Form) -> tuple[float, float]:
        if form == "centred":
            return self.center, 1 / self.spread
        return 0.0, 1.0 if form == "raw" else 1 / max(self.spread, abs(self.center))

    def evaluate(self, inputs: Sequence[Array], form: Form) -> Floats:
        shift, scale = self.shift_and_scale(form)
        result: Floats = (inputs[0][None] - shift) * scale
        return result

    def describe(self, inputs: Sequence[Value], form: Form) -> list[Described]:
        shift, scale = self.shift_and_scale(form)
        return [Described(1, [(inputs[0].node - shift) * scale])]

    def conditioning(self, form: Form) -> Floats:
        shift, scale = self.shift_and_scale(form)
        return np.array([[-shift * scale], [scale]])

    def names(self, term: str) -> list[str]:
        return [term]

    def learned(self) -> dict[str, Any]:
        return {}

    @property
    def magnitude(self) -> float:
        return 1 + abs(self.center) / self.spread


class _OneFunction(Part):
    def count_functions(self, frame: Frame) -> int:
        return 1

    def learn(self, frame: Frame, frequency: Floats | None) -> Linear:
        return Linear.of(self.variables[0], frame)


class LinearSpec(PerInput, _OneFunction):
    """Each input as it is."""

    type: Literal["linear"]
    inputs: Inputs


class ExpressionSpec(_OneFunction):
    """One function, from arithmetic, comparisons and a fixed list of functions, such as `exp(-x^2/0.5)`."""

    type: Literal["expression"]
    expression: Variable

    @property
    def variables(self) -> list[str]:
        return [self.expression]

    @property
    def usual_name(self) -> str:
        return self.expression
