"""One deviance formula for every peer, so that each is held to the same answer as the service."""

import numpy as np
from scipy.special import xlogy
from sklearn.metrics import log_loss, mean_tweedie_deviance

from benchmarks import report
from benchmarks.data import Floats
from benchmarks.workloads import THETA, TWEEDIE_POWER, Family

TOLERANCE = 1e-6


def of_means(family: Family, y: Floats, means: Floats) -> float:
    means = means.astype(float)
    if family == "binomial":
        return 2 * float(log_loss(y, means, normalize=False))
    if family == "negative_binomial":
        return 2 * float((xlogy(y, y / means) - (y + THETA) * np.log((y + THETA) / (means + THETA))).sum())
    power = {"gaussian": 0, "poisson": 1, "gamma": 2, "inverse_gaussian": 3, "tweedie": TWEEDIE_POWER}[family]
    return len(y) * float(mean_tweedie_deviance(y, means, power=power))


def excess(theirs: float | None, ours: float) -> float | None:
    return None if theirs is None else theirs / ours - 1


def agreement(theirs: list[float | None], ours: float) -> str:
    """A cell with the largest relative gap."""
    gap = max((abs(excess(value, ours)) for value in theirs if value is not None), default=None)
    return report.judged(report.difference(gap), gap is None or gap <= TOLERANCE)
