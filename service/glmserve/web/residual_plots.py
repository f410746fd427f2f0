"""What the model leaves unexplained, drawn from the residuals that the checks judge."""

from collections.abc import Iterator

import numpy as np
from scipy.special import ndtri

from glmserve.core.arrays import Floats
from glmserve.core.diagnostics.holdout import Holdout
from glmserve.core.diagnostics.influence import CAUTION_FROM
from glmserve.core.diagnostics.subject import Subject
from glmserve.web import charts
from glmserve.web.charts import BLUE, GREY, RED, Chart, finished, line, new_axes

_MOST_LAGS = 30


def residual_plots(subject: Subject) -> Iterator[Chart]:
    sample = subject.sample
    # Quantile residuals are costly for every family but this one.
    residuals = subject.residuals if subject.family.has_normal_errors else sample.residuals
    values, fitted = residuals.normalised, residuals.fitted
    if residuals.quantile is None:
        values = values / np.sqrt(subject.dispersion)
    kind = (
        "Pearson" if residuals.quantile is None else "standardised" if subject.family.has_normal_errors else "quantile"
    )
    label = f"{kind} residual"
    some = f" From {len(values):,} of the rows." if len(values) < subject.frame.n_rows else ""
    across, x = ("log of fitted value", np.log(fitted)) if subject.fit.link == "log" else ("fitted value", fitted)
    across, x = ("linear predictor", residuals.eta) if subject.family.has_classes else (across, x)

    axes = new_axes(across, label)
    charts.cloud(axes, x, values)
    axes.axhline(0, color=BLUE, lw=0.8)
    line(axes, *charts.binned_means(x, values), color=RED)
    yield finished(
        axes,
        "Residuals against fitted",
        f"The orange line of means should stay near 0. A curve means a missing term.{some}",
    )

    if residuals.quantile is not None:
        yield _normal_quantiles(values, label, some)

    if subject.family.score_covariance() is None:  # or else the model makes no claim about the spread
        yield _scale_and_location(across, x, values, label, some)
    yield _influence(subject)
    yield _autocorrelation(subject)


def _scale_and_location(across: str, x: Floats, values: Floats, label: str, some: str) -> Chart:
    axes, sizes = new_axes(across, f"√|{label}|"), np.sqrt(np.abs(values))
    charts.cloud(axes, x, sizes)
    line(axes, *charts.binned_means(x, sizes), color=RED)
    return finished(
        axes,
        "Scale and location",
        f"The orange line should be level. A slope means that the spread is not the family's.{some}",
    )


def _normal_quantiles(values: Floats, label: str, some: str) -> Chart:
    n = len(values)
    tail = np.unique(np.append(np.arange(min(n // 2 + 1, 60)), np.geomspace(1, n // 2 + 1, 120).astype(int) - 1))
    ranks = np.union1d(tail, n - 1 - tail)
    axes, expected = new_axes("normal quantile", label), ndtri((ranks + 0.5) / n)
    line(axes, expected[[0, -1]], expected[[0, -1]], color=BLUE, lw=0.8)
    charts.cloud(axes, expected, np.sort(values)[ranks])
    return finished(axes, "Q–Q", f"Under the right family the points follow the line, also at the ends.{some}")


def _influence(subject: Subject) -> Chart:
    leverage, distances = subject.leverage, np.nan_to_num(subject.cooks_distances(subject.dispersion))
    residuals = subject.residuals.outlying / np.sqrt(subject.dispersion * (1 - leverage))
    axes = new_axes("leverage", "standardised residual")
    charts.cloud(axes, leverage, residuals)
    heaviest = np.argpartition(distances, -3)[-3:]
    for row, number in zip(heaviest, subject.frame.row_numbers(heaviest), strict=True):
        axes.annotate(f" {number}", (leverage[row], residuals[row]), fontsize=8, color=RED, annotation_clip=False)
    line(axes, leverage[heaviest], residuals[heaviest], color=RED, marker="o", ms=3.5, ls="")
    axes.margins(x=0.12)
    axes.set_xlim(0, axes.get_xlim()[1])
    axes.set_ylim(axes.get_ylim())
    grid = np.linspace(0, min(axes.get_xlim()[1], 1), 60)[1:]
    for side in (-1, 1):
        line(axes, grid, side * np.sqrt(CAUTION_FROM * subject.edf * (1 - grid) / grid), color=RED, ls="--", lw=0.8)
    caption = (
        f"The three rows that move the fit most are numbered. The largest Cook's distance is {distances.max():.2g}; "
    )
    return finished(axes, "Influence", f"{caption}a dashed line, if in view, marks {CAUTION_FROM}.")


def _autocorrelation(subject: Subject) -> Chart:
    values = subject.residuals.outlying if subject.order is None else subject.residuals.outlying[subject.order]
    values, lags = values - values.mean(), np.arange(1, min(_MOST_LAGS, len(values) // 2) + 1)
    axes, bound = new_axes("lag, in rows", "correlation"), 1.96 / np.sqrt(len(values))
    axes.axhspan(-bound, bound, color=BLUE, alpha=0.12, lw=0)
    axes.axhline(0, color=GREY, lw=0.8)
    axes.vlines(lags, 0, [values[lag:] @ values[:-lag] / (values @ values) for lag in lags], color=BLUE)
    axes.set_ylim(min(axes.get_ylim()[0], -0.1), max(axes.get_ylim()[1], 0.1))
    order = "the order sent" if subject.order_by is None else f"order of {subject.order_by}"
    return finished(
        axes,
        "Autocorrelation",
        f"Of the residuals in {order}. With independent rows, 19 in 20 bars end in the shade.",
    )


def by_decile(measures: Holdout, where: str, *, is_classifier: bool) -> Chart:
    deciles = measures["actual_over_expected"]["by_decile"]
    n_rows, actual, expected = np.array([[d["n_rows"], d["actual"], d["expected"]] for d in deciles], float).T
    if is_classifier and (expected <= n_rows).all():
        axes, ends = new_axes("mean predicted probability", "share observed"), np.array([0, np.max(expected / n_rows)])
        line(axes, ends, ends, color=GREY, lw=0.8)
        line(axes, expected / n_rows, actual / n_rows, color=BLUE, marker="o", ms=4)
        auc = "" if measures.get("auc") is None else f" The AUC is {measures['auc']:.3f}."
        return finished(
            axes, "Calibration", f"{where}, in tenths by prediction. The points should follow the diagonal.{auc}"
        )
    axes, places = new_axes("tenth, from the lowest predicted rate", "total"), np.arange(1, len(deciles) + 1)
    line(axes, places, expected, "predicted", marker="o", ms=4)
    line(axes, places, actual, "observed", marker="o", ms=4, ls="")
    axes.set_xticks(places)
    gini = "" if measures["gini"] is None else f" The Gini is {measures['gini']:.3f}."
    return finished(axes, "Lift", f"{where}. A steep line tells rows apart well, and the dots should lie on it.{gini}")
