"""More or fewer zeros than a family gives. The last predictor is the logit of a chance π of 0."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from glmserve.core import graph
from glmserve.core.arrays import Bools, Floats, mean, total
from glmserve.core.families.counts import Counts
from glmserve.core.families.distributions import Distribution, WithZeros
from glmserve.core.families.likelihood import (
    FAR,
    GAINS,
    LEVELS_OFF,
    RUINS,
    SETTLES,
    Arguments,
    Derivatives,
    Likelihood,
    Margin,
    in_rows,
)
from glmserve.core.families.links import LINKS
from glmserve.core.families.response import Response
from glmserve.core.families.traits import ZERO, Predictor
from glmserve.core.graph import Node

_LOGIT = LINKS["logit"]
# With fewer extra zeros than this, the zero part has as good as vanished.
_LEAST_EXTRA_ZEROS = 5


class _WithZeroPart(Likelihood):
    """`rest` is the likelihood of what is not decided by the zero part."""

    links = ("log",)
    _least_log_mean = -np.inf

    def __init__(self, rest: Likelihood) -> None:
        super().__init__(rest.link, rest.nuisance, rest.variant, ())
        self.rest, self.last, self.is_discrete = rest, len(rest.predictors), rest.is_discrete
        self.predictors, self.abilities = (*rest.predictors, Predictor(ZERO)), rest.abilities | {"zero_probability"}
        self.weights_divide_dispersion = rest.weights_divide_dispersion
        self.target_range = rest.target_range if rest.is_discrete else "0 or above"

    def outside_range(self, y: Floats) -> Bools:
        return np.asarray(self.rest.outside_range(y) & (y != 0))

    def obstacle(self, response: Response) -> str | None:
        zeros = mean((response.y == 0).astype(np.float64), response.frequency)
        if zeros == 0:
            return "is never 0, so its `zero_model` has nothing to fit. Leave that out."
        return "is 0 in every row, so it has no finite fit." if zeros == 1 else None

    def _share(self, arguments: Arguments) -> Floats:
        """How many times as likely each positive value is as under `rest`."""
        raise NotImplementedError

    def _for_rest(self, arguments: Arguments) -> Arguments:
        return arguments[:-1]

    def _unless_always_zero(self, arguments: Arguments, values: Floats) -> Floats:
        """Where π is 1, it does not matter that the other parts could not be estimated."""
        return np.where(arguments[-1] == np.inf, 0.0, values)

    def values(self, arguments: Arguments) -> Sequence[Floats]:
        return [self._unless_always_zero(arguments, self._share(arguments) * np.exp(self._for_rest(arguments)[0]))]

    def described_if_estimable(self, arguments: Sequence[Node], conditions: Sequence[list[Node]]) -> list[Node]:
        (whole,) = super().described_if_estimable(arguments, conditions)
        return [graph.where(arguments[-1] >= FAR, graph.provided(conditions[-1], graph.number(0)), whole)]

    def variance(self, arguments: Arguments, prior: Floats | None) -> Floats:
        share, own = self._share(arguments), self._for_rest(arguments)
        variance = share * (self.rest.variance(own, prior) + (1 - share) * np.exp(2 * own[0]))
        return self._unless_always_zero(arguments, np.maximum(variance, 0))

    def distribution(self, arguments: Arguments, prior: Floats | None) -> Distribution:
        known = [*(np.where(np.isnan(own), 0, own) for own in arguments[:-1]), arguments[-1]]
        if self.is_discrete:
            known[0] = np.maximum(known[0], self._least_log_mean)
        return WithZeros(self.rest.distribution(known[:-1], prior), self._share(known))

    def explain_limit(self, part: str, rises: bool) -> str | None:
        return self.rest.explain_limit(part, rises) if part != ZERO else None

    def figures(self, constants: Mapping[str, float]) -> dict[str, float]:
        return self.rest.figures(constants)


class Inflated(_WithZeroPart):
    """With chance π the target is 0, and otherwise it is a count, which may be 0 too."""

    def derivatives(self, y: Floats, arguments: Arguments, prior: Floats | None) -> Derivatives:
        count, logit, is_zero = self.rest.derivatives(y, arguments[:-1], None), arguments[-1].clip(-700, 700), y == 0
        chance, log_count = _LOGIT.to_mean(logit), count.deviance / -2
        # Given the row, how likely it is to be an extra zero, and its complement: how likely to be a count.
        extra = _LOGIT.to_mean(np.where(is_zero, logit - log_count, -np.inf))
        counted, doubt = extra.complement, extra.slope

        def curvature(k: int, m: int) -> Floats:
            if k == self.last:
                return chance.slope - doubt
            if m == self.last:
                return doubt * count.scores[k]
            return counted * count.curvature(k, m) - doubt * count.scores[k] * count.scores[m]

        log_density = np.where(is_zero, np.logaddexp(logit, log_count), log_count) + np.log(chance.complement)
        own = np.where(logit > 0, chance.complement - counted, extra.value - chance.value)
        return Derivatives(-2 * log_density, [*(counted * s for s in count.scores), own], curvature).times(prior)

    def start(self, response: Response) -> list[float]:
        level, *others = self.rest.start(response)
        chance = mean((response.y == 0).astype(np.float64), response.weight) / 2
        return [level - float(np.log1p(-chance)), *others, float(special.logit(chance))]

    def _share(self, arguments: Arguments) -> Floats:
        return _LOGIT.to_mean(arguments[-1]).complement

    def gradients(self, arguments: Arguments) -> Sequence[Mapping[int, Floats]]:
        (whole,) = self.values(arguments)
        return [{0: whole, self.last: -special.expit(arguments[-1]) * whole}]

    def described(self, arguments: Sequence[Node]) -> list[Node]:
        return [graph.exp(arguments[0] - _described_softplus(arguments[-1]))]

    def margins(self, y: Floats) -> Iterable[Margin]:
        own = Margin({self.last: 1}, up=np.where(y == 0, SETTLES, RUINS), down=np.where(y == 0, LEVELS_OFF, GAINS))
        return [*self.rest.margins(y), own]

    def explain_limit(self, part: str, rises: bool) -> str | None:
        if part == ZERO and not rises:
            return (
                "has no more zeros than its counts explain in the rows named, so there the zero part vanishes. "
                "Use fewer terms in the `zero_model`, or leave it out."
            )
        return super().explain_limit(part, rises)

    def cautions(self, response: Response, arguments: Callable[[], Arguments], edf: float) -> list[tuple[str, str]]:
        if not 0 < total(special.expit(arguments()[-1]), response.frequency) < _LEAST_EXTRA_ZEROS:
            return []
        return [
            ("boundary", "has so few extra zeros that the weights of its `zero_model` mean little. Try without it.")
        ]

    def explain_failure(self, y: Floats, arguments: Arguments, converged: bool) -> tuple[str, Bools] | None:
        return self.rest.explain_failure(y, arguments[:-1], converged)


class Hurdle(_WithZeroPart):
    """With chance π the target is 0, and otherwise it follows `rest`, given that that is above 0."""

    # Below this, a count that is known to be positive is as good as certain to be 1.
    _least_log_mean = -14

    @property
    def pairs(self) -> list[tuple[int, int]]:
        return [*self.rest.pairs, (self.last, self.last)]

    def _truncation(self, arguments: Arguments) -> Derivatives:
        """Of -log(1 - p₀), where p₀ is the chance of 0 under `rest`."""
        zero = self.rest.derivatives(np.zeros(len(arguments[0])), arguments, None)
        odds = 1 / np.expm1(zero.deviance / 2)
        scores = [odds * score for score in zero.scores]
        return Derivatives(
            -2 * np.log1p(odds),
            scores,
            lambda k, m: odds * zero.curvature(k, m) - scores[k] * (scores[m] + zero.scores[m]),
        )

    def _positive(self, y: Floats, arguments: Arguments, prior: Floats | None) -> Derivatives:
        own = self.rest.derivatives(y, arguments, prior)
        if not self.is_discrete:
            return own
        cut = self._truncation(np.broadcast_arrays(y, arguments[0])[1:] + tuple(arguments[1:])).times(prior)
        scores = [a + b for a, b in zip(own.scores, cut.scores, strict=True)]
        return Derivatives(own.deviance + cut.deviance, scores, lambda k, m: own.curvature(k, m) + cut.curvature(k, m))

    def derivatives(self, y: Floats, arguments: Arguments, prior: Floats | None) -> Derivatives:
        rows, chance, weight = np.flatnonzero(y), _LOGIT.safely(arguments[-1]), 1.0 if prior is None else prior
        positive = self._positive(y[rows], in_rows(arguments[:-1], rows), None if prior is None else prior[rows])

        def placed(values: Floats) -> Floats:
            result = np.zeros(len(y))
            result[rows] = values
            return result

        deviance = -2 * weight * np.log(np.where(y == 0, chance.value, chance.complement))
        own = weight * np.where(y == 0, chance.complement, -chance.value)
        return Derivatives(
            deviance + placed(positive.deviance),
            [*map(placed, positive.scores), own],
            lambda k, m: weight * chance.slope if k == self.last else placed(positive.curvature(k, m)),
        )

    def start(self, response: Response) -> list[float]:
        positive = response.repeated(response.y > 0)
        chance = 1 - positive.total_weight / response.total_weight
        harmless = replace(positive, y=np.where(response.y > 0, response.y, positive.mean))
        return [*self.rest.start(harmless), float(special.logit(chance))]

    def _for_rest(self, arguments: Arguments) -> Arguments:
        return [np.maximum(arguments[0], -200), *arguments[1:-1]] if self.is_discrete else arguments[:-1]

    def _share(self, arguments: Arguments) -> Floats:
        above = _LOGIT.to_mean(arguments[-1]).complement
        return above * np.exp(self._truncation(arguments[:-1]).deviance / -2) if self.is_discrete else above

    def gradients(self, arguments: Arguments) -> Sequence[Mapping[int, Floats]]:
        (whole,) = self.values(arguments)
        scores = self._truncation(arguments[:-1]).scores if self.is_discrete else []
        slopes = {k: whole * score for k, score in enumerate(scores)}
        return [slopes | {0: whole + slopes.get(0, 0.0), self.last: -special.expit(arguments[-1]) * whole}]

    def described(self, arguments: Sequence[Node]) -> list[Node]:
        above = _described_softplus(arguments[-1])
        if not isinstance(self.rest, Counts):
            return [graph.exp(arguments[0] - above)]
        eta = graph.apply("greatest", arguments[0], -200)
        surprise = self.rest.described_surprise_at_zero([eta, *arguments[1:-1]])
        return [graph.exp(eta - above - graph.log(-graph.expm1(-surprise)))]

    def informative_rows(self, y: Floats, part: str) -> Bools | None:
        return None if part == ZERO else y > 0

    def margins(self, y: Floats) -> Iterable[Margin]:
        """A count that is known to be positive becomes certain to be 1 as its mean falls."""
        first, *others = (margin._replace(rows=y > 0) for margin in self.rest.margins(y))
        if self.is_discrete:
            first = first._replace(down=np.where(y == 1, GAINS, RUINS))
        own = Margin({self.last: 1}, up=np.where(y == 0, GAINS, RUINS), down=np.where(y == 0, RUINS, GAINS))
        return [first, *others, own]

    def explain_failure(self, y: Floats, arguments: Arguments, converged: bool) -> tuple[str, Bools] | None:
        rows, named = np.flatnonzero(y), np.zeros(len(y), bool)
        if (found := self.rest.explain_failure(y[rows], in_rows(arguments[:-1], rows), converged)) is None:
            return None
        named[rows] = found[1]
        return found[0], named


def _described_softplus(logit: Node) -> Node:
    """-log(1 - π)"""
    return graph.apply("greatest", logit, 0) + graph.log1p(graph.exp(-abs(logit)))
