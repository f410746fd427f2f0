"""Sines and cosines of a known period."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import Field

from glmserve.core import graph
from glmserve.core.arrays import EPSILON, Array, Floats
from glmserve.core.bases.base import Basis, Form, OneInput, Part, require
from glmserve.core.frame import Frame
from glmserve.core.graph import Described, Value
from glmserve.core.options import Positive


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
        # The remainder is exact, so a timestamp keeps its phase.
        angle = 2 * np.pi * (np.fmod(inputs[0], self.period) / self.period)
        turn = np.cos(angle) + 1j * np.sin(angle)
        rounding = 8 * EPSILON * (np.abs(inputs[0] / self.period) + 2)
        result, wave = np.empty((self.size, len(angle))), turn
        for harmonic, pair in enumerate(result.reshape(self.harmonics, 2, -1), start=1):
            pair[0], pair[1] = wave.imag, wave.real
            # sin(π·3) must be exactly 0, or a column of rounding would be fitted as a signal.
            pair *= np.abs(pair) > harmonic * rounding
            wave = wave * turn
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
