"""How well predictions match rows that the fit did not see."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NotRequired

import numpy as np
from typing_extensions import TypedDict

from glmserve.core.arrays import Floats, Ints, mean, total
from glmserve.core.families.response import Response
from glmserve.core.families.traits import MEAN, Traits
from glmserve.core.inference.prediction import Prediction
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
    by_column: NotRequired[dict[str, dict[str, Balance]]]


class Measures(TypedDict):
    deviance: float | None
    null_deviance: float | None
    rmse: float | None
    mae: float | None
    gini: float | None
    lift: float | None
    loss: NotRequired[float | None]
    log_loss: NotRequired[float | None]
    auc: NotRequired[float | None]
    accuracy: NotRequired[float | None]


class Holdout(Measures):
    n_rows: int
    actual_over_expected: NotRequired[ActualOverExpected]


@dataclass(frozen=True)
class Scored:
    """Rows with the deviance of one copy of each, under the fit and under the training rows' null model.

    `means` are NaN where the model has none, and `hits` are 1 where a classifier's likeliest label was right.
    """

    response: Response
    deviances: Floats
    null_deviances: Floats
    means: Floats
    hits: Floats
    exposure: Floats | None = None
    groups: Mapping[str, tuple[Ints, Sequence[str]]] = field(default_factory=dict)

    def take(self, rows: Ints) -> "Scored":
        exposure = None if self.exposure is None else self.exposure[rows]
        groups = {name: (codes[rows], labels) for name, (codes, labels) in self.groups.items()}
        arrays = self.deviances[rows], self.null_deviances[rows], self.means[rows], self.hits[rows]
        return Scored(self.response.take(rows), *arrays, exposure, groups)


def judged(prediction: Prediction, response: Response) -> tuple[Floats, Floats, Floats]:
    """The `deviances`, `means` and `hits` of `Scored`."""
    nothing = np.full(len(response.y), np.nan)
    hits = nothing if prediction.fit.labels is None else (prediction.choice == response.y).astype(np.float64)
    return prediction.deviances(response), prediction.values[0] if prediction.outputs[0].name == MEAN else nothing, hits


def midranks(values: Floats, weight: Floats) -> Floats:
    """The share of the weight that lies below each value, with half of its ties."""
    order = np.argsort(values)
    group = np.cumsum(np.diff(values[order], prepend=values[order[0]]) > 0)
    sizes, ranks = np.bincount(group, weight[order]), np.empty(len(values))
    ranks[order] = ((np.cumsum(sizes) - sizes / 2) / sizes.sum())[group]
    return ranks


def holdout(scored: Scored, family: Traits, *, is_classifier: bool) -> Holdout:
    response = scored.response
    deviance, null = (total(own, response.frequency) for own in (scored.deviances, scored.null_deviances))
    result = Holdout(
        n_rows=round(response.n_rows),
        deviance=finite(deviance),
        null_deviance=finite(null),
        rmse=None,
        mae=None,
        gini=None,
        lift=None,
    )
    if "mean" in family.abilities:
        _add_measures_of_means(result, scored)
    elif not is_classifier:
        result["loss"] = finite(deviance / (2 * response.total_weight))
    if is_classifier:
        result["log_loss"] = finite(deviance / (2 * response.total_weight))
        if "mean" in family.abilities:
            result["auc"] = None if result["gini"] is None else (1 + result["gini"]) / 2
        result["accuracy"] = mean(scored.hits, response.weight)
    return result


def _add_measures_of_means(result: Holdout, scored: Scored) -> None:
    response, y, mu = scored.response, scored.response.y, scored.means
    weight = np.ones(len(y)) if response.weight is None else response.weight
    frequency = np.ones(len(y)) if response.frequency is None else response.frequency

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
        midranks((mu / exposure).astype(np.float32).astype(np.float64), size),
        size * (rate - mean(rate, size)),
    )
    gini = excess @ (ranks - 0.5) / (excess @ (midranks(rate, size) - 0.5)) if np.ptp(rate) else np.nan
    deciles = (ranks * 10).astype(np.intp)
    top = deciles == deciles.max()
    result["rmse"], result["mae"] = finite(np.sqrt(mean((y - mu) ** 2, weight))), finite(mean(np.abs(y - mu), weight))
    result["gini"] = finite(gini)
    result["lift"] = finite(np.divide(mean(rate[top], size[top]), mean(rate, size))) if y.min() >= 0 else None
    result["actual_over_expected"] = ActualOverExpected(
        overall=balances(np.zeros(len(y), np.intp), 1)[0],
        by_decile=[balance for balance in balances(deciles, 10) if balance["n_rows"]],
    )
    for name, (codes, labels) in scored.groups.items():
        levels = zip(["(missing)", *labels], balances(codes + np.intp(1), len(labels) + 1), strict=True)
        own = {label: balance for label, balance in levels if balance["n_rows"]}
        result["actual_over_expected"].setdefault("by_level", own)
        result["actual_over_expected"].setdefault("by_column", {})[name] = own
