"""One of several classes. Each class but the first has a linear predictor: its log odds against the first."""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from itertools import permutations
from typing import Any

import numpy as np

from glmserve.core import graph
from glmserve.core.arrays import Floats, mean
from glmserve.core.families.abilities import OF_A_CONVEX_LOSS
from glmserve.core.families.classes import OfClasses
from glmserve.core.families.likelihood import FAR, GAINS, Arguments, Derivatives, Margin, Value
from glmserve.core.families.links import Link
from glmserve.core.families.response import Response
from glmserve.core.families.traits import MEAN, Predictor, Variant
from glmserve.core.graph import Node
from glmserve.core.levels import Level


def _largest(nodes: Sequence[Node]) -> Node:
    return reduce(lambda a, b: graph.apply("greatest", a, b), nodes)


class Multinomial(OfClasses):
    """The arguments are the log odds of every class, the first's being 0."""

    abilities = OF_A_CONVEX_LOSS | {"likelihood", "classes", "start", "shape"}
    links = ("logit",)
    told_apart_by = "class"

    def __init__(self, link: Link, nuisance: float | None, variant: Variant, labels: tuple[Level, ...]) -> None:
        super().__init__(link, nuisance, variant, labels)
        self.predictors = tuple(Predictor(MEAN, label) for label in labels[1:])

    @property
    def is_concave(self) -> bool:
        return True

    def arguments(self, etas: Sequence[Value]) -> Sequence[Value]:
        first: Any = graph.number(0) if isinstance(etas[0], Node) else np.zeros(len(etas[0]))
        return [first, *etas]

    def probabilities(self, arguments: Arguments) -> Floats:
        odds = np.array(arguments)
        odds -= odds.max(axis=0)
        np.exp(odds, out=odds)
        odds /= odds.sum(axis=0)
        return odds

    def derivatives(self, y: Floats, arguments: Arguments, prior: Floats | None) -> Derivatives:
        chances = np.broadcast_to(self.probabilities(arguments), (len(arguments), len(y)))
        observed, scores = (y.astype(np.intp), np.arange(len(y))), -chances
        scores[observed] += 1

        def curvature(k: int, m: int) -> Floats:
            return np.asarray(chances[k + 1] * (1 - chances[k + 1]) if k == m else chances[k + 1] * -chances[m + 1])

        return Derivatives(-2 * np.log(chances[observed]), list(scores[1:]), curvature).times(prior)

    def start(self, response: Response) -> list[float]:
        totals = self.totals(response)
        logs = np.log(np.where(totals > 0, totals, 1e-3 * response.total_weight / len(response.y)))
        return list(logs[1:] - logs[0] - (0 if response.offset is None else mean(response.offset, response.weight)))

    def gradients(self, arguments: Arguments) -> Sequence[Mapping[int, Floats]]:
        chances = self.probabilities(arguments)
        own = np.eye(len(chances))[:, 1:, None]
        return [dict(enumerate(chance * (is_own - chances[1:]))) for chance, is_own in zip(chances, own, strict=True)]

    def described(self, arguments: Sequence[Node]) -> list[Node]:
        top = _largest(arguments)
        odds = [graph.exp(own - top) for own in arguments]
        share = 1 / graph.total(odds)
        return [own * share for own in odds]

    def at_limit(self, arguments: Arguments, speeds: Arguments) -> Arguments:
        """A class that falls behind another has probability 0."""
        odds = np.array(arguments)
        pace = np.where(odds == -np.inf, -np.inf, np.array(speeds))
        return list(np.where(pace < pace.max(axis=0) - 1, -np.inf, odds))

    def described_at_limit(self, arguments: Sequence[Node], speeds: Sequence[Node]) -> list[Node]:
        pace = [graph.where(own > -FAR, speed, -FAR) for own, speed in zip(arguments, speeds, strict=True)]
        lead = _largest(pace)
        return [graph.where(speed < lead - 1, -FAR, own) for own, speed in zip(arguments, pace, strict=True)]

    def margins(self, y: Floats) -> Iterator[Margin]:
        """A row gains as its own class draws ahead of any other."""
        for own, other in permutations(range(len(self.labels)), 2):
            yield Margin({place - 1: sign for place, sign in ((own, 1), (other, -1)) if place}, y == own, up=GAINS)
