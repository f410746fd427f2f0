"""Classes in an order: P(Y ≤ j) = F(θⱼ - η).

The first threshold is fitted as minus η's intercept, and each later one as its distance from the first. So η's terms
are coded and centred as in any other model.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

import numpy as np

from glmserve.core import graph
from glmserve.core.arrays import Floats, mean
from glmserve.core.errors import listing
from glmserve.core.families.abilities import OF_A_CONVEX_LOSS
from glmserve.core.families.classes import OfClasses
from glmserve.core.families.likelihood import GAINS, Arguments, Derivatives, Margin, Value
from glmserve.core.families.links import Link, Mean
from glmserve.core.families.response import Response
from glmserve.core.families.traits import MEAN, THRESHOLD, Predictor, Variant
from glmserve.core.graph import Node
from glmserve.core.levels import Level, level_label


def _between(lower: Mean, upper: Mean) -> Floats:
    """From whichever tail is the smaller, so that nothing cancels."""
    return np.where(lower.value > 0.5, lower.complement - upper.complement, upper.value - lower.value)


class Ordinal(OfClasses):
    """The arguments are the cuts θⱼ - η."""

    abilities = OF_A_CONVEX_LOSS | {"likelihood", "classes", "distribution", "link", "shape"}
    links = ("logit", "probit", "cloglog", "cauchit")
    target = "ordered class"
    has_thresholds = True

    def __init__(self, link: Link, nuisance: float | None, variant: Variant, labels: tuple[Level, ...]) -> None:
        super().__init__(link, nuisance, variant, labels)
        self.thresholds = tuple(f"{low}|{high}" for low, high in pairwise(map(level_label, labels)))
        self.predictors = (Predictor(MEAN), *(Predictor(THRESHOLD, name) for name in self.thresholds[1:]))

    @property
    def is_concave(self) -> bool:
        return self.link.name != "cauchit"

    @property
    def pairs(self) -> list[tuple[int, int]]:
        later = range(1, len(self.predictors))
        return [(0, 0), *((0, k) for k in later), *((k, k) for k in later), *pairwise(later)]

    def obstacle(self, response: Response) -> str | None:
        empty = [self.labels[place] for place in np.flatnonzero(self.totals(response) == 0)]
        return f"has no rows of {listing(empty)}, so those thresholds cannot be placed." if empty else None

    def arguments(self, etas: Sequence[Value]) -> Sequence[Value]:
        return [-etas[0], *(distance - etas[0] for distance in etas[1:])]

    def _cuts(self, arguments: Arguments, n_rows: int) -> Floats:
        """With -∞ below the first class, and ∞ above the last."""
        cuts = np.empty((len(arguments) + 2, n_rows))
        cuts[0], cuts[-1] = -np.inf, np.inf
        for row, own in zip(cuts[1:], arguments, strict=False):
            row[:] = own
        return cuts

    def derivatives(self, y: Floats, arguments: Arguments, prior: Floats | None) -> Derivatives:
        link, cuts, places = self.link, self._cuts(arguments, len(y)).ravel(), y.astype(np.intp) * len(y)
        places += np.arange(len(y))
        assert link.safe is not None
        low, high = cuts[places].clip(*link.safe), cuts[places + len(y)].clip(*link.safe)
        lower, upper = link.to_mean(low), link.to_mean(high)
        chance = _between(lower, upper)
        rising, falling = upper.slope / chance, lower.slope / chance
        of_upper, of_lower = rising * (rising - link.bend(high, upper)), falling * (falling + link.bend(low, lower))
        of_both = -rising * falling
        # Threshold k is the upper cut of class k, and the lower cut of class k + 1.
        is_class = [y == place for place in range(len(self.labels))]

        def of_threshold(k: int, as_upper: Floats, as_lower: Floats) -> Floats:
            return np.asarray(is_class[k] * as_upper + is_class[k + 1] * as_lower)

        def curvature(k: int, m: int) -> Floats:
            if m == 0:
                return np.asarray(of_upper + of_lower + 2 * of_both)
            if k == 0:
                return -of_threshold(m, of_upper + of_both, of_lower + of_both)
            return of_threshold(k, of_upper, of_lower) if k == m else np.asarray(is_class[m] * of_both)

        scores = [falling - rising, *(of_threshold(k, rising, -falling) for k in range(1, len(self.predictors)))]
        return Derivatives(-2 * np.log(chance), scores, curvature).times(prior)

    def start(self, response: Response) -> list[float]:
        totals = self.totals(response)
        first, *later = self.link.to_eta(np.cumsum(totals)[:-1] / totals.sum()).tolist()
        offset = 0 if response.offset is None else mean(response.offset, response.weight)
        return [-first - offset, *(threshold - first for threshold in later)]

    def probabilities(self, arguments: Arguments) -> Floats:
        shares = [self.link.to_mean(cut) for cut in self._cuts(arguments, len(arguments[0]))]
        return np.array([_between(lower, upper) for lower, upper in pairwise(shares)])

    def gradients(self, arguments: Arguments) -> Sequence[Mapping[int, Floats]]:
        slopes = [self.link.safely(cut).slope for cut in self._cuts(arguments, len(arguments[0]))]
        return [
            {0: lower - upper} | {k: own for k, own in ((place, upper), (place - 1, -lower)) if 0 < k < len(arguments)}
            for place, (lower, upper) in enumerate(pairwise(slopes))
        ]

    def described(self, arguments: Sequence[Node]) -> list[Node]:
        shares = [graph.number(0), *map(self.link.described, arguments), graph.ONE]
        return [upper - lower for lower, upper in pairwise(shares)]

    def margins(self, y: Floats) -> Iterator[Margin]:
        """A row gains as either of its class's cuts moves away from the other."""
        for k in range(len(self.predictors)):
            cut = {0: -1, k: 1} if k else {0: -1}
            yield Margin(cut, y == k, up=GAINS)
            yield Margin(cut, y == k + 1, down=GAINS)
