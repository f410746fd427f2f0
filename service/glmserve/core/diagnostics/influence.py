"""Single rows: each one's residuals and leverage, and whether any of them steers the fit."""

import numpy as np
from scipy import special

from glmserve.core.arrays import Floats, total
from glmserve.core.diagnostics.check import CAUTION_BELOW, Finding, Test, Verdict, p_of, test
from glmserve.core.diagnostics.subject import Subject
from glmserve.core.errors import counted
from glmserve.core.expressions.syntax import as_name, as_text
from glmserve.core.families.gaussian import is_least_squares

# At a Cook's distance of 1, leaving the row out moves the coefficients to the edge of their 50% confidence region.
CAUTION_FROM, VIOLATED_FROM = 0.5, 1.0
_MOST_OF_THE_NOISE = 0.3


def row_measures(subject: Subject) -> dict[str, Floats]:
    residuals, leverage, scale = subject.residuals, subject.leverage, subject.fit.scale
    is_hidden = not subject.has_leverage
    standard = residuals.normalised if np.isnan(residuals.deviance).all() else residuals.deviance
    return {
        "fitted": residuals.fitted,
        "residual": residuals.raw,
        "pearson": residuals.pearson,
        "deviance": residuals.deviance,
        "standardized": np.where(leverage < 1, standard / np.sqrt(scale * (1 - leverage)), np.nan),
        "quantile": np.full(len(leverage), np.nan) if residuals.quantile is None else residuals.quantile,
        "leverage": np.where(is_hidden, np.nan, leverage),
        "cooks_distance": np.where(is_hidden, np.nan, subject.cooks_distances(scale)),
    }


def influence(subject: Subject) -> Finding:
    if not subject.has_leverage:
        return Finding(
            "not_applicable", "With instruments, or several absorbed factors of many levels, rows have no leverage."
        )
    # An outlier inflates Pearson's dispersion, so only as much overdispersion counts as the deviance also shows.
    by_deviance = (subject.statistics["deviance"] or 0) / subject.df_residual
    dispersion = (
        subject.fit.scale if subject.family.estimates_dispersion else max(1, min(subject.dispersion, by_deviance))
    )
    distances = subject.cooks_distances(dispersion)
    n_alone = int(np.isnan(distances).sum())
    distances = np.nan_to_num(distances) if n_alone else distances
    row, pearson = int(distances.argmax()), subject.residuals.outlying
    distance, extreme = (
        float(distances[row]),
        max(int(pearson.argmax()), int(pearson.argmin()), key=lambda i: abs(pearson[i])),
    )
    # A wild target in the middle of the inputs hardly moves the coefficients, but it swamps every standard error.
    share = pearson[extreme] ** 2 / total(pearson * pearson, subject.response.frequency)
    if share > _MOST_OF_THE_NOISE and distance < VIOLATED_FROM and subject.fit.labels is None:
        outlier = _outlier_test(subject, extreme, dispersion, subject.response.n_rows)
        if p_of(outlier) < 1e-4:
            return _naming(
                subject,
                extreme,
                "violated",
                f"holds {share:.0%} of all the squared error, too much to be chance.",
                distance,
                outlier,
            )
    if distance < CAUTION_FROM:
        if n_alone:
            message = f"In {counted(n_alone, 'row')} a weight rests on that row alone, so no mistake in it could show."
            return Finding("caution", message, distance, remedy="Merge rare levels, or add rows.")
        return Finding("ok", "No single row moves the fit much.", distance)

    # Only rows with leverage enough could have been singled out instead.
    rivals = total((subject.leverage >= subject.leverage[row] / 3).astype(np.float64), subject.response.frequency)
    outlier, n_heavy = _outlier_test(subject, row, dispersion, rivals), int((distances >= CAUTION_FROM).sum())
    is_outlier = p_of(outlier) < CAUTION_BELOW
    what = f"moves the fit a long way (Cook's distance {distance:.3g}), and "
    what += (
        "lies too far from the rest to be chance." if is_outlier else "has unusual inputs, though a plausible target."
    )
    what += f" In all, {n_heavy} rows weigh heavily." if n_heavy > 1 else ""
    return _naming(
        subject, row, "violated" if distance >= VIOLATED_FROM and is_outlier else "caution", what, distance, outlier
    )


def _naming(subject: Subject, row: int, verdict: Verdict, what: str, distance: float, outlier: Test) -> Finding:
    number, where = subject.frame.row_numbers(np.array([row]))[0], _all_but(subject, row)
    remedy = f"Check row {number} for a mistake." + (" The refit shows the model without it." if where else "")
    return Finding(
        verdict, f"Row {number} {what}", distance, {"outlier": outlier}, remedy, {"where": where} if where else None
    )


def _outlier_test(subject: Subject, row: int, dispersion: float, n_candidates: float) -> Test:
    """With Bonferroni's bound."""
    deviate = _deleted_residual(subject, row, dispersion)
    tail = (
        special.stdtr(subject.df_residual - 1, -deviate) if is_least_squares(subject.family) else special.ndtr(-deviate)
    )
    return test(deviate, [], min(2 * float(tail) * n_candidates, 1.0))


def _deleted_residual(subject: Subject, row: int, dispersion: float) -> float:
    """How many standard deviations the row lies from a fit to the others."""
    one, room, df = subject.residuals.take(np.array([row])), 1 - subject.leverage[row], subject.df_residual
    if is_least_squares(subject.family):
        square = one.pearson[0] ** 2 / room / subject.pearson_dispersion
        return float(np.sqrt(square * (df - 1) / max(df - square, 1e-12)))
    if np.isnan(one.deviance[0]):
        return float(abs(subject.residuals.normalised[row]) / np.sqrt(room * dispersion))
    if one.quantile is not None and dispersion == subject.fit.scale:
        return float(abs(one.quantile[0]) / np.sqrt(room))
    return float(abs(one.deviance[0]) / np.sqrt(room * dispersion))


def _all_but(subject: Subject, row: int) -> str | None:
    """A condition that this row alone fails, if a short one exists."""
    tests, alike = [], np.ones(subject.frame.n_rows, bool)
    for name, column in subject.frame.columns.items():
        same = column.values == column.values[row]
        if column.missing[row] or not (alike & ~same).any():
            continue
        value, alike = column.values[row].item(), alike & same
        own = f"as.numeric({as_name(name)})" if column.type == "datetime" else as_name(name)
        tests.append(f"{own} == {as_text(column.label(value)) if column.type == 'text' else repr(value)}")
    return f"!({' & '.join(tests)})" if alike.sum() == 1 and len(tests) <= 30 else None
