"""Estimates with their errors, the ways to combine them, and their tests."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import scipy
from typing_extensions import TypedDict

from glmserve.core.arrays import Floats
from glmserve.core.inference.fit import Fit
from glmserve.core.inference.statistics import finite

Adjustment = Literal["none", "holm", "tukey"]


class Inference(TypedDict):
    """`note` says why a number is null."""

    estimate: float | None
    std_error: float | None
    statistic: float | None
    p_value: float | None
    lower: float | None
    upper: float | None
    note: str | None


@dataclass(frozen=True)
class Quantity:
    """Its error is errors·ε, for independent standard normal ε that all quantities of one fit share.

    One that `is_log` is reported as its exponential, and tested against 1.
    """

    value: float
    errors: Floats
    note: str | None = None
    is_log: bool = False

    def __sub__(self, other: "Quantity") -> "Quantity":
        return Quantity(self.value - other.value, self.errors - other.errors, self.note or other.note, self.is_log)

    def log(self) -> "Quantity":
        if self.value <= 0:
            return Quantity(np.nan, self.errors * np.nan, "A ratio needs averages above 0.", True)
        return Quantity(float(np.log(self.value)), self.errors / self.value, self.note, True)

    def per(self, level: "Quantity") -> "Quantity":
        """A slope over the average that it is the slope of: the log of the ratio for each unit."""
        base = level.log()
        value = self.value / level.value if np.isfinite(base.value) else np.nan
        return replace(
            base, value=value, errors=self.errors / level.value - value * base.errors, note=self.note or base.note
        )


def inferences(
    quantities: Sequence[Quantity], fit: Fit, level: float, adjust: Adjustment = "none", n_means: int = 2
) -> list[Inference]:
    """The quantities are one family of tests. Tukey's is of all the pairs among `n_means`."""
    values, errors = np.array(
        [[own.value, np.linalg.norm(own.errors) if own.errors.size else np.nan] for own in quantities]
    ).T
    df = None if fit.df_slopes is None else fit.degrees(np.array([own.errors for own in quantities]))
    statistics = np.where(errors > 0, values / errors, np.nan)
    p_values, n_tests = fit.p_values(statistics, df), max(int(np.isfinite(statistics).sum()), 1)
    critical = fit.critical_value(1 - (1 - level) / (n_tests if adjust == "holm" else 1), df)
    if adjust == "holm":  # its intervals are Bonferroni's
        order = np.argsort(p_values)
        p_values[order] = np.minimum(np.maximum.accumulate(p_values[order] * (n_tests - np.arange(len(order)))), 1)
    elif adjust == "tukey" and n_means > 2:
        law, degrees = scipy.stats.studentized_range, np.maximum((fit.df or np.inf) if df is None else df, 2)
        p_values = np.maximum(law.sf(np.abs(statistics) * np.sqrt(2), n_means, degrees), p_values)
        critical = np.asarray(law.ppf(level, n_means, np.nanmin(degrees)) / np.sqrt(2))
    results = []
    for own, error, statistic, p_value, reach in zip(
        quantities, errors, statistics, p_values, critical * errors, strict=True
    ):
        estimate, lower, upper = (np.exp if own.is_log else np.asarray)(own.value + np.array([0, -reach, reach]))
        results.append(
            Inference(
                estimate=finite(estimate),
                std_error=finite(error * (estimate if own.is_log else 1) + 0 * own.value),
                statistic=finite(statistic),
                p_value=finite(p_value),
                lower=finite(lower),
                upper=finite(upper),
                note=own.note,
            )
        )
    return results
