"""How well predictions match rows that the fit did not see."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NotRequired

import numpy as np
from typing_extensions import TypedDict

from glmserve.core.arrays import Floats, Ints, mean, total
from glmserve.core.families.base import Family
from glmserve.core.families.multinomial import Multinomial
from glmserve.core.families.response import Response
from glmserve.core.inference.statistics import finite


class Balance(TypedDict):
    """Totals of the target and of its predictions in some rows, with their weights."""

    n_rows: int
    actual: float | None
    expected: float | None
    ratio: float | None


class ActualOverExpected(TypedDict):
    overall: Balance
    by_decile: list[Balance]
    by_level: NotRequired[dict[str, Balance]]


class Measures(TypedDict):
    deviance: float | None
    null_deviance: float | None
    rmse: float | None
    mae: float | None
    gini: float | None
    lift: float | None
    log_loss: NotRequired[float | None]
    auc: NotRequired[float | None]
    accuracy: NotRequired[float | None]


class Holdout(Measures):
    n_rows: int
    actual_over_expected: NotRequired[ActualOverExpected]


@dataclass(frozen=True)
class Scored:
    """Rows with their predicted η, and the η of the training rows' null model.

    For several classes these are the logs of the probabilities given to each row's own class, and `hits` is 1
    where that class was the likeliest.
    """

    response: Response
    eta: Floats
    null_eta: Floats
    hits: Floats
    exposure: Floats | None = None
    groups: tuple[Ints, Sequence[str]] | None = None

    def take(self, rows: Ints) -> "Scored":
        exposure = None if self.exposure is None else self.exposure[rows]
        groups = self.groups and (self.groups[0][rows], self.groups[1])
        return Scored(self.response.take(rows), self.eta[rows], self.null_eta[rows], self.hits[rows], exposure, groups)


def _midranks(values: Floats, weight: Floats) -> Floats:
    """The share of the weight that lies below each value, with half of its ties."""
    order = np.argsort(values)
    group = np.cumsum(np.diff(values[order], prepend=values[order[0]]) > 0)
    sizes, ranks = np.bincount(group, weight[order]), np.empty(len(values))
    ranks[order] = ((np.cumsum(sizes) - sizes / 2) / sizes.sum())[group]
    return ranks


def holdout(scored: Scored, family: Family, *, is_classifier: bool) -> Holdout:
    response, y = scored.response, scored.response.y
    weight = np.ones(len(y)) if response.weight is None else response.weight
    if isinstance(family, Multinomial):
        own, null = (-2 * total(logs, weight) for logs in (scored.eta, scored.null_eta))
        return Holdout(
            n_rows=round(response.n_rows),
            deviance=finite(own),
            null_deviance=finite(null),
            rmse=None,
            mae=None,
            gini=None,
            lift=None,
            log_loss=finite(own / (2 * weight.sum())),
            accuracy=mean(scored.hits, weight),
        )
    frequency = np.ones(len(y)) if response.frequency is None else response.frequency
    mu = family.link.to_mean(scored.eta).value

    def deviance(eta: Floats) -> float:
        if (np.isinf(eta) & (family.link.to_mean(eta).value != y)).any():  # what the model called impossible happened
            return np.inf
        means = family.link.safely(eta)
        return total(family.unit_deviance(y, means, family.residual(y, means)), weight)

    def balances(groups: Ints, n_groups: int) -> list[Balance]:
        sums = (np.bincount(groups, values, n_groups) for values in (frequency, weight * y, weight * mu))
        return [
            Balance(n_rows=round(n), actual=finite(actual), expected=finite(expected), ratio=finite(actual / expected))
            for n, actual, expected in zip(*sums, strict=True)
        ]

    # Rows are ranked by their rate, or else a long exposure would pass for a high risk.
    exposure = 1.0 if scored.exposure is None else scored.exposure
    size, rate = weight * exposure, y / exposure
    ranks, excess = (
        _midranks((mu / exposure).astype(np.float32).astype(np.float64), size),
        size * (rate - mean(rate, size)),
    )
    gini = excess @ (ranks - 0.5) / (excess @ (_midranks(rate, size) - 0.5)) if np.ptp(rate) else np.nan
    deciles = (ranks * 10).astype(np.intp)
    top = deciles == deciles.max()
    result = Holdout(
        n_rows=round(response.n_rows),
        deviance=finite(deviance(scored.eta)),
        null_deviance=finite(deviance(scored.null_eta)),
        rmse=finite(np.sqrt(mean((y - mu) ** 2, weight))),
        mae=finite(mean(np.abs(y - mu), weight)),
        gini=finite(gini),
        lift=finite(np.divide(mean(rate[top], size[top]), mean(rate, size))) if y.min() >= 0 else None,
        actual_over_expected=ActualOverExpected(
            overall=balances(np.zeros(len(y), np.intp), 1)[0],
            by_decile=[balance for balance in balances(deciles, 10) if balance["n_rows"]],
        ),
    )
    if scored.groups is not None:
        codes, labels = scored.groups
        levels = zip(["(missing)", *labels], balances(codes + np.intp(1), len(labels) + 1), strict=True)
        result["actual_over_expected"]["by_level"] = {label: balance for label, balance in levels if balance["n_rows"]}
    if is_classifier:
        result["log_loss"] = finite(deviance(scored.eta) / (2 * weight.sum()))
        result["auc"] = finite((1 + gini) / 2)
        result["accuracy"] = mean(((mu >= 0.5) == y).astype(np.float64), weight)
    return result
