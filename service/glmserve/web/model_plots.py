"""What the model says: its curves, its functions and its weights, and how they vary between bootstrap samples."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from glmserve.core.arrays import Array, Floats
from glmserve.core.diagnostics.subject import Subject
from glmserve.core.inference.coefficients import Coefficient
from glmserve.core.levels import level_label
from glmserve.schemas.diagnostics import BiasVariance
from glmserve.web import charts
from glmserve.web.charts import BLUE, GREY, RED, Chart, finished, line, new_axes, short
from glmserve.web.effects import Effect, has_dates

_MOST_WEIGHTS = 20


def _mean_label(subject: Subject) -> str:
    fit = subject.fit
    if fit.labels is not None:
        return "probability" if fit.family.has_classes else f"P({subject.name} = {level_label(fit.labels[1])})"
    return (
        subject.name
        if subject.response.offset is None
        else f"{subject.name} at offset 0"
        if fit.link != "log"
        else f"{subject.name} per unit of exposure"
    )


def _by_label(labels: list[str], across: str) -> Axes:
    labels = [short(label, 22) for label in labels]
    axes = new_axes(across, "", left=0.05 + 0.0145 * max(4, *map(len, labels)))
    axes.set_yticks(range(len(labels)), labels, fontsize=8 if len(labels) <= 16 else 6.5)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    return axes


def effect(subject: Subject, shown: Effect, *, is_alone: bool) -> Chart:
    caption = f"Term{'s' * (len(shown.terms) > 1)}: {', '.join(short(term, 60) for term in shown.terms[:6])}."
    if shown.labels is not None:
        axes = _by_label(shown.labels, _mean_label(subject))
        for rank, curve in enumerate(shown.curves):
            places = np.arange(len(shown.labels)) + 0.7 * ((rank + 0.5) / len(shown.curves) - 0.5)
            colour = line(axes, curve.mean, places, curve.label, marker="o", ms=4, ls="")
            if curve.band is not None:
                axes.hlines(places, *curve.band, color=colour, lw=1.2)
        return finished(axes, shown.name, caption)
    axes = new_axes(shown.name, _mean_label(subject), dates=shown.is_date)
    if is_alone:
        caption += _with_data(axes, subject, subject.frame.numbers(shown.name))
    for curve in shown.curves:
        colour = line(axes, shown.values, curve.mean, curve.label)
        if curve.band is not None:
            axes.fill_between(shown.values, *curve.band, color=colour, alpha=0.2, lw=0, zorder=2)
    return finished(axes, shown.name, caption)


def _with_data(axes: Axes, subject: Subject, x: Floats) -> str:
    response, fit = subject.response, subject.fit
    if fit.family.has_classes or (response.offset is not None and fit.link != "log"):
        return ""
    exposure = np.ones(len(x)) if response.offset is None else np.exp(response.offset)
    charts.cloud(axes, x, response.y / exposure)
    if not fit.family.is_discrete or len(x) < 50:
        return " The training rows are grey."
    weight = exposure if response.weight is None else exposure * response.weight
    line(axes, *charts.binned_means(x, response.y / exposure, weight), color=RED, marker="o", ms=3.5, ls="", zorder=3)
    return " The training rows are grey, and the orange dots are their means in bins."


def functions(shown: Effect) -> Chart:
    sizes = np.array([np.abs(values).max() for values in shown.functions.values()])
    is_scaled = sizes.max() > 20 * sizes[sizes > 0].min(initial=np.inf)
    axes = new_axes(shown.name, "φ over its largest size" if is_scaled else "φ", dates=shown.is_date)
    for (name, values), size in zip(shown.functions.items(), sizes, strict=True):
        line(axes, shown.values, values / size if is_scaled else values, name if len(sizes) <= 6 else "", lw=1.2)
    return finished(axes, shown.name, f"The model adds up a weighted sum of these {len(sizes)} functions.")


def weights(coefficients: list[Coefficient], level: float) -> Iterator[Chart]:
    rows = [row for row in coefficients if row["term"] != "intercept" and row["statistic"] is not None]
    if len(rows) < 2:
        return
    kept = sorted(np.argsort([abs(row["statistic"] or 0) for row in rows])[-_MOST_WEIGHTS:])
    shown = [rows[index] for index in kept]
    labels = [row.get("class", row.get("quantile")) for row in shown]
    names = [row["name"] if own is None else f"{row['name']} ({own})" for row, own in zip(shown, labels, strict=True)]
    estimate, lower, upper = np.array([[row["estimate"], row["lower"], row["upper"]] for row in shown], float).T
    axes = _by_label(names, "weight")
    axes.axvline(0, color=GREY, lw=0.8)
    axes.hlines(np.arange(len(shown)), lower, upper, color=BLUE, lw=1.2)
    line(axes, estimate, np.arange(len(shown)), marker="o", ms=4, ls="")
    which = "The weights" if len(shown) == len(rows) else f"The {len(shown)} weights with the largest test statistics"
    yield finished(axes, "Weights", f"{which}, with {level:.0%} intervals. Each is in its own function's units.")


def bias_against_variance(result: BiasVariance, parameter: str) -> Chart:
    points = sorted(result["curve"], key=lambda point: point["value"])
    axes, values = new_axes(parameter, "mean squared error"), np.array([point["value"] for point in points])
    names = {
        "error": "error",
        "bias_squared": "bias² and noise",
        "variance": "variance",
        "training_error": "training error",
    }
    table = np.array([[point.get(key) for point in points] for key in names], float)
    for name, errors in zip(names.values(), table, strict=True):
        line(axes, values, errors, name, marker="o", ms=3, ls="--" if name == "training error" else "-")
    if np.isfinite(table[0]).any():
        axes.set_ylim(0, 1.1 * min(np.nanmax(table[0]), 4 * np.nanmin(table[0])))
    if values[0] > 0 and values[-1] > 100 * values[0]:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
    elif (values % 1 == 0).all():
        axes.locator_params("x", integer=True)
    best = "" if result["best"] is None else f" The error is least at {result['best']:g}."
    return finished(axes, "Bias against variance", f"More flexibility lowers the bias and raises the variance.{best}")


def bootstrap_fits(subject: Subject, result: BiasVariance, inputs: list[str]) -> Chart:
    curves, frame = result["curves"], subject.frame
    x: Array = curves["mean"]
    is_alone = len(inputs) == 1 and frame[inputs[0]].type != "text" and len(x) == frame.n_rows
    is_alone &= subject.response.offset is None and result["evaluated_on"] != "held_out"
    x = frame.numbers(inputs[0]) if is_alone else x
    order = np.argsort(x)[np.linspace(0, np.isfinite(x).sum() - 1, 200).astype(int)]
    axes = new_axes(
        inputs[0] if is_alone else "mean prediction",
        subject.name,
        dates=is_alone and has_dates(frame[inputs[0]]),
    )
    if is_alone:
        charts.cloud(axes, x, subject.response.y)
    style: dict[str, Any] = {} if is_alone else {"marker": "o", "ms": 1.5, "ls": "", "rasterized": True}
    for replicate in curves["replicates"]:
        line(axes, x[order], replicate[order], color=BLUE, lw=0.6, alpha=0.35, **style)
    line(axes, x[order], curves["mean"][order], color=RED)
    caption = (
        f"{len(curves['replicates'])} refits to bootstrap samples in blue, and the mean of all "
        f"{result['replicates']} in orange."
    )
    return finished(axes, "Bootstrap fits", caption)
