"""A chart as SVG, and the marks that several charts share."""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from cycler import cycler
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, LogNorm
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from glmserve.core.arrays import Array, Floats

# Okabe and Ito's colours, which people who are colour-blind can tell apart.
BLUE, RED, GREY = "#0072b2", "#d55e00", "#6b7280"
_COLOURS = [BLUE, RED, "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"]
_STYLE: Any = {
    "axes.prop_cycle": cycler(color=_COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.formatter.limits": (-3, 5),
    "font.size": 9,
    "legend.fontsize": 8,
    "legend.edgecolor": "none",
    "lines.linewidth": 1.6,
    "svg.fonttype": "none",
    "svg.hashsalt": "glmserve",
    "text.parse_math": False,  # a $ in a column's name is a dollar
}
MOST_POINTS = 3000
_CELLS = 90, 60
_DENSITY = LinearSegmentedColormap.from_list("density", ["#c3c9d2", "#1f2937"])
_BOILERPLATE = re.compile(r'(?s)^.*?(?=<svg)| xmlns(?::xlink)?="[^"]*"(?=[^<]*>)| id="(?:[\w.]+_\d+)"(?=>)')


class Chart(NamedTuple):
    title: str
    caption: str
    svg: Markup


@contextmanager
def styled() -> Iterator[None]:
    """Its warnings would quote users' text in the log."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):
        yield


def short(text: str, length: int = 40) -> str:
    text = " ".join(text.split())
    return text if len(text) <= length else f"{text[: length - 1]}…"


def new_axes(across: str, up: str, *, left: float = 0.15, dates: bool = False) -> Axes:
    """Margins are fixed, since finding them would draw each chart twice."""
    axes = Figure(figsize=(4.6, 3.1)).add_axes((left, 0.15, 0.97 - left, 0.8))
    axes.set(xlabel=short(across, 60), ylabel=short(up))
    axes.locator_params(nbins=6)
    if dates:  # matplotlib too counts days since 1970
        axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=7))  # type: ignore[no-untyped-call]
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    return axes


def finished(axes: Axes, title: str, caption: str) -> Chart:
    if len(labelled := [line for line in axes.lines if line.get_gid()]) > 1:
        axes.legend(labelled, [short(str(line.get_gid()), 28) for line in labelled], loc="best")
    for line in labelled:
        line.set_gid("")
    file, figure = io.StringIO(), axes.figure
    assert isinstance(figure, Figure)
    figure.savefig(
        file, format="svg", dpi=144, transparent=True, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
    )
    return Chart(title, caption, Markup(_BOILERPLATE.sub("", file.getvalue())))


def line(axes: Axes, x: Array, y: Array, label: str = "", **style: Any) -> Any:
    """The label travels as the ID, since a legend would skip one that begins with an underscore. Returns the colour."""
    return axes.plot(x, y, gid=label, **style)[0].get_color()


def cloud(axes: Axes, x: Array, y: Floats) -> None:
    """Points, or for many of them a grid shaded by their number, in which a lone point still shows."""
    if not (known := np.isfinite(x + y)).all():
        x, y = x[known], y[known]
    if len(x) <= MOST_POINTS:
        is_few = len(x) < 300
        axes.plot(
            x,
            y,
            "o",
            color=GREY,
            ms=3.5 if is_few else 2.2,
            mew=0,
            alpha=0.7 if is_few else 0.45,
            rasterized=not is_few,
        )
        return
    (left, right, across), (bottom, top, up) = _cells(x, _CELLS[0]), _cells(y, _CELLS[1])
    counts = np.bincount(up * _CELLS[0] + across, minlength=_CELLS[0] * _CELLS[1]).reshape(_CELLS[::-1])
    shading: dict[str, Any] = {"cmap": _DENSITY, "norm": LogNorm(1, max(counts.max(), 2)), "interpolation": "none"}
    image = axes.imshow(
        np.where(counts, counts, np.nan), extent=(left, right, bottom, top), origin="lower", aspect="auto", **shading
    )
    image.sticky_edges.x[:] = image.sticky_edges.y[:] = []
    axes.autoscale()


def binned_means(x: Array, y: Floats, weight: Floats | None = None) -> tuple[Floats, Floats]:
    """In bins of equal counts."""
    known = np.isfinite(x + y)
    x, y, weight = x[known], y[known], np.ones(known.sum()) if weight is None else weight[known]
    n_bins = int(np.clip(len(x) ** 0.4, 2, 30)) if len(x) else 0
    edges = np.quantile(x[:: max(1, len(x) // 20_000)], np.arange(1, n_bins) / n_bins) if len(x) else x
    bins = np.searchsorted(edges, x)
    totals, xs, ys = (np.bincount(bins, values) for values in (weight, weight * x, weight * y))
    return xs[totals > 0] / totals[totals > 0], ys[totals > 0] / totals[totals > 0]


def _cells(values: Array, count: int) -> tuple[float, float, Array]:
    low, high = float(values.min()), float(values.max())
    low, high = (low, high) if high > low else (low - 0.5, low + max(0.5, abs(low)))
    return low, high, np.minimum(((values - low) * (count / (high - low))).astype(np.intp), count - 1)
