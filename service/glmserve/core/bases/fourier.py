"""Sines and cosines of a known period."""

from collections.abc import Sequence
from math import factorial
from typing import Literal

import numpy as np
from pydantic import Field

from glmserve.core import graph
from glmserve.core.arrays import EPSILON, Array, Floats
from glmserve.core.bases.base import Basis, Form, OneInput, Part, require
from glmserve.core.compiled import kernel
from glmserve.core.frame import Frame
from glmserve.core.graph import Described, Value
from glmserve.core.options import Positive

_SINE, _COSINE = (np.array([(-1) ** k / factorial(2 * k + odd) for k in range(8, -1, -1)]) for odd in (1, 0))


@kernel("f8[:], f8, out f8[:,:]")
def _waves(x: Floats, period: float, out: Floats) -> None:
    """Short series give a quarter of the angle, which is doubled twice. Each harmonic turns by it once more."""
    head = period * (2**27 + 1) - (period * (2**27 + 1) - period)
    sine, cosine, rounding = np.empty(len(x)), np.empty(len(x)), np.empty(len(x))
    for i in range(len(x)):
        # The period is taken off in two halves of its digits, so that a timestamp keeps its phase.
        turns = np.rint(x[i] / period)
        angle = min(max(((x[i] - turns * head) - turns * (period - head)) / period, -1.0), 1.0) * (np.pi / 2)
        s = c = 0.0
        for k in range(len(_SINE)):
            s, c = s * angle * angle + _SINE[k], c * angle * angle + _COSINE[k]
        s, c = 2 * s * angle * c, 1 - 2 * (s * angle) ** 2
        sine[i], cosine[i], rounding[i] = 2 * s * c, (c - s) * (c + s), 8 * EPSILON * (abs(turns) + 2)
    out[0], out[1] = sine, cosine
    for j in range(2, len(out), 2):
        for i in range(len(x)):
            s, c = out[j - 2, i], out[j - 1, i]
            out[j, i], out[j + 1, i] = s * cosine[i] + c * sine[i], c * cosine[i] - s * sine[i]
    for j in range(len(out)):  # sin(π·3) must be exactly 0, or a column of rounding would be fitted as a signal
        for i in range(len(x)):
            out[j, i] = 0.0 if abs(out[j, i]) <= (j // 2 + 1) * rounding[i] else out[j, i]


class Fourier(Basis):
    kind: Literal["fourier"] = "fourier"
    period: float
    harmonics: int

    @property
    def size(self) -> int:
        return 2 * self.harmonics

    @property
    def has_a_range(self) -> bool:
        return False

    def evaluate(self, inputs: Sequence[Array], form: Form) -> Floats:
        result = np.empty((self.size, len(inputs[0])))
        _waves(np.ascontiguousarray(inputs[0]), self.period, result)
        return result

    def describe(self, inputs: Sequence[Value], form: Form) -> list[Described]:
        angle = graph.apply("remainder", inputs[0].node, self.period) * (2 * np.pi / self.period)
        angles = [angle * harmonic for harmonic in range(1, self.harmonics + 1)]
        return [Described(self.size, [graph.apply(wave, own) for own in angles for wave in ("sin", "cos")])]

    def checked_size(self) -> int:
        require(self.period > 0 and self.harmonics > 0, "a period and its harmonics must be above 0")
        return super().checked_size()


class FourierSpec(Part):
    """sin and cos of 2πjx/period, in that order, for j = 1 to `harmonics`."""

    type: Literal["fourier"]
    inputs: OneInput
    period: Positive
    """In the input's units; days for a date."""
    harmonics: int = Field(1, ge=1)

    def count_functions(self, frame: Frame) -> int:
        return 2 * self.harmonics

    def learn(self, frame: Frame, frequency: Floats | None) -> Fourier:
        return Fourier(inputs=self.inputs, period=self.period, harmonics=self.harmonics)
