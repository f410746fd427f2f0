"""One shrunken intercept for each level of a factor."""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from glmserve.core.arrays import Array, Floats
from glmserve.core.bases.base import Band, Form, OneInput, Part
from glmserve.core.bases.factors import Categorical
from glmserve.core.frame import Frame
from glmserve.core.levels import UNSEEN


class RandomEffect(Categorical):
    """Every level is kept: the penalty, not a reference, ties them down. An unseen level scores 0."""

    unseen_weight: ClassVar[float] = 0.0
    kind: Literal["random_effect"] = "random_effect"  # type: ignore[assignment]

    @property
    def redundant(self) -> None:  # type: ignore[override]
        return None

    @property
    def penalties(self) -> list[Floats]:
        return [np.ones(self.size)]

    def evaluate(self, inputs: Sequence[Array], form: Form) -> Band:
        (codes,) = inputs
        if codes.min() > UNSEEN:
            return Band(codes, None)
        return Band(np.maximum(codes, 0), (codes > UNSEEN).astype(np.float64)[:, None])

    def learned(self) -> dict[str, Any]:
        return {"levels": self.levels}


class RandomEffectSpec(Part):
    """An intercept for each level, shrunk towards 0 by a variance that is estimated. The reply lists the levels."""

    is_penalised: ClassVar[bool] = True
    type: Literal["random_effect"]
    inputs: OneInput

    def count_functions(self, frame: Frame) -> int:
        return len(frame.groups(self.inputs[0])[1])

    def learn(self, frame: Frame, frequency: Floats | None) -> RandomEffect:
        return self.learn_levels(frame)

    def learn_levels(self, frame: Frame) -> RandomEffect:
        levels = list(frame.groups(self.inputs[0])[1])
        return RandomEffect.model_construct(inputs=self.inputs, levels=levels, reference=0)
