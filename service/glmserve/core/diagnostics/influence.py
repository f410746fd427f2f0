"""Single rows: each one's residuals and leverage, and whether any of them steers the fit."""

import numpy as np
from scipy import special

from glmserve.core.arrays import Floats, total
from glmserve.core.diagnostics.check import Finding, test
from glmserve.core.diagnostics.subject import Subject
from glmserve.core.errors import counted
from glmserve.core.expressions.syntax import as_name
from glmserve.core.families.gaussian import is_least_squares

# At a Cook's distance of 1, leaving the row out moves the weights to the edge of their 50% confidence region.
CAUTION_FROM, VIOLATED_FROM = 0.5, 1.0


def _cooks_distances(subject: Subject, dispersion: float) -> Floats:
    """NaN where the leverage is 1."""
    leverage = subject.leverage
    distances = subject.residuals.pearson / (1 - leverage)
    distances *= distances
    distances *= leverage
    distances *= np.divide(1, dispersion * subject.rank)
    distances[leverage == 1] = np.nan
    return distances


def row_measures(subject: Subject) -> dict[str, Floats]:
    residuals, leverage, scale = subject.residuals, subject.leverage, subject.fit.scale
    return {
        "fitted": residuals.mean.value,
        "residual": residuals.raw,
        "pearson": residuals.pearson,
        "deviance": residuals.deviance,
        "standardized": np.where(leverage < 1, residuals.deviance / np.sqrt(scale * (1 - leverage)), np.nan),
        "quantile": np.full(len(leverage), np.nan) if residuals.quantile is None else residuals.quantile,
        "leverage": leverage,
        "cooks_distance": _cooks_distances(subject, scale),
    }


def influence(subject: Subject) -> Finding:
    # An outlier inflates Pearson's dispersion, so only as much overdispersion counts as the deviance also shows.
    by_deviance = (subject.statistics["deviance"] or 0) / subject.df_residual
    dispersion = (
        subject.fit.scale if subject.family.estimates_dispersion else max(1, min(subject.dispersion, by_deviance))
    )
    distances = _cooks_distances(subject, dispersion)
    n_alone = int(np.isnan(distances).sum())
    row = int(np.argmax(np.nan_to_num(distances) if n_alone else distances))
    distance, number = float(np.nan_to_num(distances[row])), subject.frame.row_numbers(np.array([row]))[0]
    if distance < CAUTION_FROM:
        if n_alone:
            message = (
                f"{counted(n_alone, 'row')} fix a weight alone, as the only row of a level does. No error in them "
                "could show."
            )
            return Finding("caution", message, distance, remedy="Merge rare levels, or add rows.")
        return Finding("ok", "No single row moves the fit much.", distance)

    deviate = _deleted_residual(subject, row, dispersion)
    tail = (
        special.stdtr(subject.df_residual - 1, -deviate) if is_least_squares(subject.family) else special.ndtr(-deviate)
    )
    # Bonferroni's bound, over the rows with leverage enough to have been singled out instead.
    rivals = total((subject.leverage >= subject.leverage[row] / 3).astype(np.float64), subject.response.frequency)
    p_value = min(2 * tail * rivals, 1.0)
    is_outlier, others = p_value < 0.01, int((distances >= CAUTION_FROM).sum()) - 1
    message = f"Row {number} moves the fit a long way (Cook's distance {distance:.3g}), and "
    message += (
        "lies too far from the rest to be chance."
        if is_outlier
        else "its inputs are unusual, though its target is plausible."
    )
    return Finding(
        "violated" if distance >= VIOLATED_FROM and is_outlier else "caution",
        message + (f" {counted(others, 'other row')} also weigh heavily." if others else ""),
        distance,
        {"outlier": test(deviate, [], p_value)},
        f"Check row {number} for a mistake. The refit shows the model without it.",
        {"where": _all_but(subject, row)},
    )


def _deleted_residual(subject: Subject, row: int, dispersion: float) -> float:
    """How many standard deviations the row lies from a fit to the others."""
    one, room, df = subject.residuals.take(np.array([row])), 1 - subject.leverage[row], subject.df_residual
    if is_least_squares(subject.family):
        square = one.pearson[0] ** 2 / room / subject.pearson_dispersion
        return float(np.sqrt(square * (df - 1) / max(df - square, 1e-12)))
    if one.quantile is not None and dispersion == subject.fit.scale:
        return float(abs(one.quantile[0]) / np.sqrt(room))
    return float(abs(one.deviance[0]) / np.sqrt(room * dispersion))


def _all_but(subject: Subject, row: int) -> str:
    """A condition that only this row, and any copy of it, fails."""
    tests = []
    for name, column in list(subject.frame.columns.items())[:8]:
        if not column.missing[row]:
            value = column.values[row].item()
            text = (
                '"' + column.label(value).replace("\\", "\\\\").replace('"', '\\"') + '"'
                if column.type == "text"
                else repr(value)
            )
            tests.append(f"{as_name(name)} == {text}")
    return f"!({' & '.join(tests)})"
