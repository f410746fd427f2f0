"""What the families of several classes share. The target holds each row's class, as a number from 0."""

from collections.abc import Mapping, Sequence

import numpy as np

from glmserve.core.arrays import Bools, Floats
from glmserve.core.families.distributions import Categorical, Distribution
from glmserve.core.families.likelihood import Arguments, Likelihood, Output
from glmserve.core.families.links import LINKS
from glmserve.core.families.response import Response
from glmserve.core.families.traits import TargetKind
from glmserve.core.levels import level_label


class OfClasses(Likelihood):
    default_link = "logit"
    target: TargetKind = "class"
    is_discrete = True
    means = (0.0, 1.0)

    def probabilities(self, arguments: Arguments) -> Floats:
        """Classes by rows."""
        raise NotImplementedError

    def outside_range(self, y: Floats) -> Bools:
        return np.zeros(1, bool)

    def totals(self, response: Response) -> Floats:
        return np.bincount(response.y.astype(np.intp), response.weight, len(self.labels)).astype(np.float64)

    @property
    def outputs(self) -> list[Output]:
        return [Output("probabilities", level_label(label), LINKS["logit"]) for label in self.labels]

    def values(self, arguments: Arguments) -> Sequence[Floats]:
        return list(self.probabilities(arguments))

    def distribution(self, arguments: Arguments, prior: Floats | None) -> Distribution:
        return Categorical(self.probabilities(arguments))

    def figures(self, constants: Mapping[str, float]) -> dict[str, float]:
        return {"dispersion": 1.0}
