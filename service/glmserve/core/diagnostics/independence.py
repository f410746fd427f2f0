"""Whether one row's error says something about the next row's."""

from typing import Any

import numpy as np

from glmserve.core.arrays import Floats
from glmserve.core.diagnostics.changes import clustered
from glmserve.core.diagnostics.check import Finding, Test, chi_squared, judge
from glmserve.core.diagnostics.subject import Subject
from glmserve.core.errors import quote
from glmserve.core.inference.covariance import ClusterCovariance, HacCovariance

# A correlation of 0.1 between neighbours can make standard errors a tenth too small.
PRACTICAL = 0.1


def independence(subject: Subject, tests: dict[str, Test]) -> Finding:
    if subject.response.frequency is not None:
        return Finding("not_applicable", "Rows with a `frequency` have no order in time.", None, tests)
    sample = subject.sample
    residuals = sample.residuals.normalised if subject.groups is None else sample.residuals.pearson
    residuals = residuals - residuals.mean()
    later, n_pairs = np.flatnonzero(sample.follows), int(sample.follows.sum())
    rho = float(residuals[later] @ residuals[later - 1] / n_pairs / np.mean(residuals**2))
    # Fitting a level for each run of rows, as a factor sorted by its levels does, makes neighbours disagree a little.
    expected = -subject.edf / subject.response.n_rows
    if subject.groups is not None:  # rows that share an effect are sure to disagree, by their entry in the hat matrix
        roots, expected = np.sqrt(sample.residuals.working.information), -subject.rank / subject.response.n_rows
        hats = subject.groups.covariances(sample.rows[later], sample.rows[later - 1]) * roots[later] * roots[later - 1]
        rho += float(hats.mean() / (1 - subject.leverage[sample.rows].mean()))
    excess = rho if rho > 0 else min(rho - expected, 0)
    tests = tests or {"lag_one": chi_squared(n_pairs * excess**2, 1)}
    verdict = judge((tests.get("breusch_godfrey") or tests["lag_one"])["p_value"], abs(excess), PRACTICAL)
    order = "in the order sent" if subject.order_by is None else f"in order of {quote(subject.order_by)}"
    if verdict == "ok":
        return Finding("ok", f"Neighbouring rows, {order}, have errors that are as good as unrelated.", rho, tests)
    message = f"Neighbouring rows, {order}, have errors with a correlation of {rho:.2f}."
    if _is_sorted_by_target(subject):
        message += f" But the rows are sorted by the target, {quote(subject.name)}, and that alone would cause it."
        remedy = "If the rows have an order in time, name it in `order_by`. If they have none, ignore this."
        return Finding("caution", message, rho, tests, remedy)
    n_rows, covariance = subject.response.n_rows, subject.method.covariance
    # Andrews' bandwidth for Bartlett's weights and errors that are AR(1).
    bandwidth = 1.1447 * (4 * rho**2 * n_rows / max(1 - rho**2, 1e-3) ** 2) ** (1 / 3)
    lags = int(np.clip(np.ceil(bandwidth), 1, min(n_rows // 4 + 1, 1000)))
    if isinstance(covariance, HacCovariance) and covariance.order_by == subject.order_by:
        if covariance.lags >= lags / 2:
            return Finding(verdict, message, rho, tests).allowed_for("HAC")
        message += f" The HAC covariance's {covariance.lags} lags are too few for that."
    if isinstance(covariance, ClusterCovariance):
        ways = [subject.frame[way].factor[0][sample.rows] for way in covariance.ways]
        across = later[np.all([clusters[later] != clusters[later - 1] for clusters in ways], axis=0)]
        between = residuals[across] @ residuals[across - 1] / np.mean(residuals**2)
        if abs(between) < max(PRACTICAL / 2 * n_pairs, 3 * np.sqrt(len(across))):
            return Finding(verdict, message, rho, tests).allowed_for("cluster")
        message += " That holds across clusters too."
    hac = {"type": "HAC", "lags": lags, "order_by": subject.order_by}
    change: dict[str, Any] | None = {"covariance": hac}
    remedy = "Use a HAC covariance, or a cluster covariance if the rows come in groups."
    if subject.terms.is_mixed or (subject.terms.absorbs and covariance.type != "cluster"):
        change = clustered(subject) if covariance.type != "cluster" else None
        remedy = "Cluster by the grouping, or" if change else "With these groupings no covariance can allow for it, so"
        remedy += " give each group a slope in time."
    message += f" The rows hold {'less' if rho > 0 else 'more'} information than their number suggests, so the standard"
    remedy += " A missing trend or season can also cause this."
    return Finding(verdict, f"{message} errors are wrong.", rho, tests, remedy, change)


def _is_sorted_by_target(subject: Subject) -> bool:
    """Wholly, or within groups. If an input runs in order too, the rows are a series with a trend."""
    if subject.order_by is not None:
        return subject.order_by == subject.name
    y = subject.response.y
    rarely_changes = np.count_nonzero(np.diff(y)) < min(20, 0.05 * np.count_nonzero(y != np.median(y)))
    inputs = (
        columns[0]
        for basis, columns in zip(subject.terms.bases, subject.design.inputs, strict=True)
        if basis.has_a_range
    )
    return (_runs_in_order(y, 0.1) or bool(rarely_changes)) and not any(
        _runs_in_order(x, 0.01) and np.count_nonzero(np.diff(x)) > 10 for x in inputs
    )


def _runs_in_order(values: Floats, exceptions: float) -> bool:
    steps = np.diff(values)
    up, down = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    return bool(min(up, down) <= exceptions * (up + down))
