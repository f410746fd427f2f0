"""A family with several linear predictors. It works on one row's numbers at a time, and knows nothing of matrices."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from glmserve.core import graph
from glmserve.core.arrays import Array, Bools, Floats, Ints, mean, total
from glmserve.core.families.abilities import OF_A_NUMBER
from glmserve.core.families.distributions import Distribution
from glmserve.core.families.links import Link
from glmserve.core.families.response import Response
from glmserve.core.families.traits import DISPERSION, MEAN, Predictor, Traits, Variant
from glmserve.core.graph import Node
from glmserve.core.levels import Level

# A row's arguments are its linear predictors, or what `Likelihood.arguments` makes of them. An argument that is the
# same in every row may be a single value, and one that has reached a limit is infinite.
Arguments = Sequence[Floats]
Value = TypeVar("Value", bound=Any)  # an array, or a node of a graph

# What happens to a row's likelihood as a margin goes to infinity one way: it falls to 0, it levels off, it only ever
# rises, or it rises to 1, after which nothing else matters in that row.
RUINS, LEVELS_OFF, GAINS, SETTLES = range(4)
# An export's stand-in for infinity, whose square is still a number.
FAR = 1e100


class Derivatives(NamedTuple):
    """For each row: -2·log-likelihood, and the log-likelihood's slope in each predictor.

    `curvature(k, m)`, for k ≤ m, is minus its second derivative in two predictors.
    """

    deviance: Floats
    scores: Sequence[Floats]
    curvature: Callable[[int, int], Floats]

    @classmethod
    def of(cls, deviance: Floats, scores: Sequence[Floats], table: Mapping[tuple[int, int], Floats]) -> "Derivatives":
        return cls(deviance, scores, lambda k, m: table[k, m])

    def times(self, weight: Floats | None) -> "Derivatives":
        if weight is None:
            return self
        scores = [score * weight for score in self.scores]
        return Derivatives(self.deviance * weight, scores, lambda k, m: self.curvature(k, m) * weight)


class Margin(NamedTuple):
    """A combination of predictors on which the likelihood of some `rows` depends, and the fate of each either way."""

    combination: Mapping[int, float]
    rows: Bools | bool = True
    up: Array | int = RUINS
    down: Array | int = RUINS


class Output(NamedTuple):
    """A result in `/predict`, such as `mean`, or `probabilities` with a `key`. Intervals are made under `link`."""

    name: str
    key: str | None
    link: Link


class Likelihood(Traits):
    """The defaults describe a mean, which is the link of the first predictor, and a dispersion φ, as its log."""

    abilities = OF_A_NUMBER | {"dispersion_model"}
    predictors: tuple[Predictor, ...] = (Predictor(MEAN), Predictor(DISPERSION))
    estimates_dispersion = False

    def __init__(self, link: Link, nuisance: float | None, variant: Variant, labels: tuple[Level, ...]) -> None:
        """`nuisance` is a θ, ν or power that was given, and `labels` are the target's classes."""
        self.link, self._nuisance, self.variant, self.labels = link, nuisance, variant, labels

    @property
    def nuisance(self) -> float | None:
        return self._nuisance

    def derivatives(self, y: Floats, arguments: Arguments, prior: Floats | None) -> Derivatives:
        """With the prior weights applied. A deviance that is not finite marks arguments that are not allowed."""
        raise NotImplementedError

    def start(self, response: Response) -> list[float]:
        """A value for each predictor, beside its offset, that suits all the rows."""
        raise NotImplementedError

    def distribution(self, arguments: Arguments, prior: Floats | None) -> Distribution:
        raise NotImplementedError

    def variance(self, arguments: Arguments, prior: Floats | None) -> Floats:
        raise NotImplementedError

    def units(self, response: Response) -> list[float]:
        """A large change in each predictor. Only a mean on the target's own scale needs another than 1."""
        units = [1.0] * len(self.predictors)
        if not self.link.is_unit_free:
            slope = self.link.to_mean(self.link.to_eta(np.array([response.mean]))).slope[0]
            spread = np.sqrt(mean((response.y - response.mean) ** 2, response.weight))
            units[0] = float(abs(spread / slope)) or 1.0
        return units

    @property
    def outputs(self) -> list[Output]:
        return [Output(MEAN, None, self.link)]

    def values(self, arguments: Arguments) -> Sequence[Floats]:
        """One for each of the `outputs`."""
        return [self.link.to_mean(arguments[0]).value]

    def gradients(self, arguments: Arguments) -> Sequence[Mapping[int, Floats]]:
        """For each output, its slope in the predictors that it depends on."""
        return [{0: self.link.to_mean(arguments[0]).slope}]

    def described(self, arguments: Sequence[Node]) -> list[Node]:
        """The `values` as a graph, for exports."""
        return [self.link.described(arguments[0])]

    def described_if_estimable(self, arguments: Sequence[Node], conditions: Sequence[list[Node]]) -> list[Node]:
        """The same, but missing unless the `conditions` hold for each predictor that the outputs depend on."""
        used = {k for slopes in self.gradients(self.arguments([np.ones(1)] * len(conditions))) for k in slopes}
        return [
            graph.provided([own for k in sorted(used) for own in conditions[k]], node)
            for node in self.described(arguments)
        ]

    def arguments(self, etas: Sequence[Value]) -> Sequence[Value]:
        """A linear map, which also serves for the speeds at which the arguments move along a direction."""
        return etas

    def at_limit(self, arguments: Arguments, speeds: Arguments) -> Arguments:
        """The arguments infinitely far along a direction. A speed within ±1 is rounding."""
        return [
            np.where((np.abs(speed) > 1) & np.isfinite(own), np.copysign(np.inf, speed), own)
            for own, speed in zip(arguments, speeds, strict=True)
        ]

    def described_at_limit(self, arguments: Sequence[Node], speeds: Sequence[Node]) -> list[Node]:
        return [
            graph.where((abs(speed) > 1) & (abs(own) < FAR), graph.where(speed > 0, FAR, -FAR), own)
            for own, speed in zip(arguments, speeds, strict=True)
        ]

    def margins(self, y: Floats) -> Iterable[Margin]:
        """Everything that each row's likelihood depends on. From these, infinite coefficients are found."""
        return [Margin({index: 1}) for index in range(len(self.predictors))]

    def informative_rows(self, y: Floats, part: str) -> Bools | None:
        """The rows that say anything about a part, unless all do."""
        return None

    def explain_limit(self, part: str, rises: bool) -> str | None:
        """What it means that a part runs to infinity, as a sentence about the target. None for plain separation."""
        return None

    def explain_failure(self, y: Floats, arguments: Arguments, converged: bool) -> tuple[str, Bools] | None:
        """Why the likelihood has no maximum, with the rows that cause it, given where the search has ended."""
        return None

    def cautions(self, response: Response, arguments: Callable[[], Arguments], edf: float) -> list[tuple[str, str]]:
        """Warnings about a finished fit: each a code, and the rest of a sentence about the target."""
        return []

    def figures(self, constants: Mapping[str, float]) -> dict[str, float]:
        """Statistics such as `dispersion` and `theta`, from the predictors of the parts that have only an intercept."""
        return {"dispersion": float(np.exp(constants.get(DISPERSION, np.nan)))}

    def level_of_mean(self, response: Response) -> tuple[float, Floats]:
        """The first predictor's start, and the means that it gives."""
        low, high = self.mean_range
        typical = response.mean if low < response.mean < high else float(np.abs(response.y).mean()) or 1.0
        level = self.link.to_eta(np.array([typical]))
        if (offset := response.offset) is None:
            return float(level[0]), np.array([typical])
        if self.link.name == "log":
            level -= offset.max() + np.log(
                total(np.exp(offset - offset.max()), response.weight) / response.total_weight
            )
        else:
            level -= mean(offset, response.weight)
        return float(level[0]), self.link.safely(level + offset).value


def in_rows(arguments: Arguments, rows: Ints | slice) -> list[Floats]:
    return [own if len(own) == 1 else own[rows] for own in arguments]


def log_scale(log_dispersion: Floats, prior: Floats | None) -> Floats:
    """log(φ/k): a prior weight k divides the dispersion."""
    return log_dispersion if prior is None else log_dispersion - np.log(prior)


def vanishing_spread(y: Floats, fitted: Floats, variance: Floats, converged: bool) -> tuple[str, Bools] | None:
    """A row that is fitted exactly has an infinite density once its variance is 0.

    A search ends there when the residuals are rounding, or earlier, when the Hessian has become singular.
    """
    variance = np.broadcast_to(variance, y.shape)
    rows = variance <= (1e-14 * (np.fmin(np.abs(y), np.abs(fitted)) + np.median(np.abs(y)))) ** 2
    if not (converged or rows.any()):
        rows = variance < 1e-7 * min(np.median(variance), y.var()) if np.ptp(variance) else variance < 1e-14 * y.var()
    cause = (
        "some rows can be fitted exactly, so their variance runs to 0 and the likelihood has no maximum. "
        "Use fewer or smaller terms for the mean or the dispersion, or merge any rare levels"
    )
    return (cause, rows) if rows.any() else None
