"""Likelihoods of models with random effects that can be set against each other."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from glmserve.core.design.design import Design
from glmserve.core.design.terms import Terms
from glmserve.core.frame import Frame
from glmserve.core.inference.method import AUTO_SOLVER, Method, Target
from glmserve.core.inference.solving import solve
from glmserve.core.inference.statistics import Statistics, statistics


def comparable(
    terms: Terms, design: Design, frame: Frame, target: Target, method: Method, rivals: Iterable[Terms]
) -> Statistics:
    """By maximum likelihood, since REML's depends on the fixed terms. If a rival needs Laplace's approximation, this
    fit uses it too, so that the error of that is not taken for a difference between them."""
    is_rough = any(sum(len(own.functions) for own in rival.groupings if own.is_random) > 1 for rival in rivals)
    method = replace(method, likelihood="laplace" if is_rough else "full", solver=AUTO_SOLVER)
    return statistics(solve(terms, design, frame, [target], method)[0], target, method, terms)


def likelihood_ratio(small: Statistics, large: Statistics) -> tuple[float, int]:
    """The statistic, and the difference in the number of parameters."""
    gain = np.diff(np.array([small["log_likelihood"], large["log_likelihood"]], np.float64))[0]
    rise = np.diff(np.array([small["aic"], large["aic"]], np.float64))[0]
    return float(np.maximum(2 * gain, 0)), round(np.nan_to_num(rise / 2 + gain))
