"""Two sets of predictions for the same held-out rows, set against each other."""

from typing import Literal

import numpy as np
from scipy import special
from typing_extensions import TypedDict

from glmserve.core.arrays import mean
from glmserve.core.diagnostics.holdout import Scored, midranks
from glmserve.core.inference.statistics import finite

Measure = Literal["deviance", "squared_error"]


class DoubleLift(TypedDict):
    """Totals in a tenth of the exposure, ranked by the second's prediction over the first's."""

    n_rows: int
    exposure: float
    actual: float
    first: float
    second: float


class Difference(TypedDict):
    """The second's mean loss less the first's, so that below 0 the second is better."""

    model_ids: list[str]
    measure: Measure
    estimate: float | None
    std_error: float | None
    p_value: float | None
    double_lift: list[DoubleLift]


def difference(names: list[str], first: Scored, second: Scored, measure: Measure) -> Difference:
    """The rows are taken as independent."""
    response = first.response
    gaps = second.deviances - first.deviances
    if measure == "squared_error":
        gaps = (response.y - second.means) ** 2 - (response.y - first.means) ** 2
        gaps = gaps if response.precision is None else gaps * response.precision
    gaps = gaps * response.n_rows / response.total_weight
    estimate = mean(gaps, response.frequency)
    error = np.sqrt(np.divide(mean((gaps - estimate) ** 2, response.frequency), response.n_rows - 1))
    return Difference(
        model_ids=names,
        measure=measure,
        estimate=finite(estimate),
        std_error=finite(error),
        p_value=finite(2 * special.ndtr(-abs(estimate / error))),
        double_lift=[] if np.isnan(first.means + second.means).any() else _double_lift(first, second),
    )


def _double_lift(first: Scored, second: Scored) -> list[DoubleLift]:
    """Where a prediction is not above 0, the rows are ranked by the difference."""
    response, ones = first.response, np.ones(len(first.means))
    weight, counts = (ones if own is None else own for own in (response.weight, response.frequency))
    size = weight if first.exposure is None else weight * first.exposure
    is_positive = min(first.means.min(), second.means.min()) > 0
    gaps = second.means / first.means if is_positive else second.means - first.means
    tenths = (midranks(gaps.astype(np.float32).astype(np.float64), size) * 10).astype(np.intp)
    columns = (counts, size, weight * response.y, weight * first.means, weight * second.means)
    return [
        DoubleLift(n_rows=round(n), exposure=exposure, actual=actual, first=one, second=other)
        for n, exposure, actual, one, other in zip(*(np.bincount(tenths, own).tolist() for own in columns), strict=True)
        if n
    ]
