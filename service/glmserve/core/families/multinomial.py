"""One of several classes. Each class but the first has a linear predictor: its log odds against the first."""

from dataclasses import dataclass

import numpy as np

from glmserve.core.arrays import Bools, Floats
from glmserve.core.families.base import Family
from glmserve.core.families.links import LinkName, Mean
from glmserve.core.families.response import Response


@dataclass(frozen=True)
class Multinomial(Family):
    """The target holds each row's class, as a number from 0."""

    default_link = "logit"
    estimates_dispersion = False
    is_discrete = True
    means = (0.0, 1.0)
    links = ("logit",)

    @property
    def canonical_link(self) -> LinkName:
        return "logit"

    def outside_range(self, y: Floats) -> Bools:
        return np.zeros(1, bool)

    def variance(self, mean: Mean) -> Floats:
        """Of one class's indicator."""
        return mean.value * mean.complement

    def log_likelihood(self, response: Response, deviance: float, dispersion: float | None) -> float:
        return -deviance / 2


def class_totals(response: Response, size: int) -> Floats:
    return np.bincount(response.y.astype(np.intp), response.weight, size).astype(np.float64)


def softmax(etas: Floats) -> Floats:
    """Probabilities from linear predictors, both as classes by rows."""
    odds = np.exp(etas - etas.max(axis=0))
    odds /= odds.sum(axis=0)
    return np.asarray(odds)
