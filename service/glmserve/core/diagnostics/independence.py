"""Whether one row's error says something about the next row's."""

import numpy as np

from glmserve.core.diagnostics.check import Finding, Test, chi_squared, judge
from glmserve.core.diagnostics.subject import Subject
from glmserve.core.errors import quote

# A correlation of 0.1 between neighbours can make standard errors a tenth too small.
PRACTICAL = 0.1


def independence(subject: Subject, tests: dict[str, Test]) -> Finding:
    if subject.response.frequency is not None:
        return Finding("not_applicable", "Rows with a `frequency` have no order in time.", None, tests)
    sample = subject.sample
    residuals = sample.residuals.normalised - sample.residuals.normalised.mean()
    later, n_pairs = np.flatnonzero(sample.follows), int(sample.follows.sum())
    rho = float(residuals[later] @ residuals[later - 1] / n_pairs / np.mean(residuals**2))
    # Fitting a level for each run of rows, as a factor sorted by its levels does, makes neighbours disagree a little.
    expected = -subject.rank / subject.response.n_rows
    excess = rho if rho > 0 else min(rho - expected, 0)
    tests = tests or {"lag_one": chi_squared(n_pairs * excess**2, 1)}
    verdict = judge(tests.get("breusch_godfrey", tests.get("lag_one"))["p_value"], abs(excess), PRACTICAL)  # type: ignore[index]
    order = "in the order sent" if subject.order_by is None else f"in order of {quote(subject.order_by)}"
    if verdict == "ok":
        return Finding("ok", f"Neighbouring rows, {order}, have errors that are as good as unrelated.", rho, tests)
    message = f"Neighbouring rows, {order}, have errors with a correlation of {rho:.2f}."
    if _is_sorted_by_target(subject):
        message += f" But the rows are sorted by the target, {quote(subject.name)}, and that alone would cause it."
        remedy = "If the rows have an order in time, name it in `order_by`. If they have none, ignore this."
        return Finding("caution", message, rho, tests, remedy)
    covariance = subject.method.covariance.type
    if covariance in ("HAC", "cluster"):
        within = "That is, if related rows share a cluster." if covariance == "cluster" else ""
        return Finding(verdict, message, rho, tests).allowed_for(covariance, within)
    n_rows = subject.response.n_rows
    # Andrews' bandwidth for Bartlett's weights and errors that are AR(1).
    lags = 1.1447 * (4 * rho**2 * n_rows / max(1 - rho**2, 1e-3) ** 2) ** (1 / 3)
    hac = {
        "type": "HAC",
        "lags": int(np.clip(np.ceil(lags), 1, min(n_rows // 4 + 1, 1000))),
        "order_by": subject.order_by,
    }
    return Finding(
        verdict,
        f"{message} The rows hold {'less' if rho > 0 else 'more'} information than their number suggests, so the "
        "standard errors are wrong.",
        rho,
        tests,
        "Use a HAC covariance, or a cluster covariance if the rows come in groups. A missing trend or season can "
        "also cause this.",
        {"covariance": hac},
    )


def _is_sorted_by_target(subject: Subject) -> bool:
    """Wholly, or within groups: nearly every change goes the same way, or the target hardly ever changes."""
    y = subject.response.y if subject.order is None else subject.response.y[subject.order]
    steps = np.diff(y)
    up, down = int((steps > 0).sum()), int((steps < 0).sum())
    if subject.order_by not in (None, subject.name):
        return False
    return min(up, down) <= 0.1 * (up + down) or up + down < min(20, 0.05 * np.count_nonzero(y != np.median(y)))
