"""Draws the plots of choosing-a-basis.md through a running server: `python docs/plots/draw.py [URL]`."""

import sys
from collections.abc import Callable
from io import BytesIO
from pathlib import Path
from typing import Any

import httpx
import numpy as np
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray
from PIL import Image

Json = dict[str, Any]
Columns = dict[str, NDArray[Any]]

FOLDER = Path(__file__).parent
FIT, POINTS = "#c2410c", "#b4b9c2"
GRID = np.linspace(0, 10, 401)

CURVES: dict[str, Json] = {
    "linear": {},
    "polynomial": {"degree": 7},
    "gaussian": {"count": 9},
    "sigmoid": {"count": 9, "width": 0.4},
    "hat": {"count": 9},
    "mexican_hat": {"count": 9},
    "bspline": {"df": 8},
    "natural_spline": {"df": 8},
    "fourier": {"period": 10, "harmonics": 3},
    "bins": {"count": 9},
    "expression": {"expression": "sin(x)"},
    "smooth": {"size": 20},
}


def truth(x: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.sin(x) + 0.15 * x + 1.2 * np.exp(-((x - 5) ** 2) / 0.8)


def spec(kind: str, *inputs: str, **fields: Any) -> Json:
    return {"type": kind, **({} if kind == "expression" else {"inputs": inputs}), **fields}


class Service(httpx.Client):
    def fitted(self, basis: list[Json], data: Columns, new: Columns) -> tuple[NDArray[np.float64], Columns]:
        """The fit to `data` and the basis functions, both at the rows of `new`."""
        model_id = self._call("/fit", data, target="y", basis=basis)["model_id"]
        scored = self._call("/predict", new, model_id=model_id, include=["basis"])["predictions"]["y"]
        self.delete(f"/models/{model_id}").raise_for_status()
        functions = {name: np.array(values) for name, values in scored["basis"].items() if name != "intercept"}
        return np.array(scored["mean"]), functions

    def _call(self, route: str, data: Columns, **fields: Any) -> Json:
        response = self.post(route, json={"data": {name: values.tolist() for name, values in data.items()}, **fields})
        if response.is_error:
            sys.exit(f"{route} answered {response.status_code}: {response.text}")
        return response.json()


def panels(rows: int, columns: int) -> tuple[Figure, list[tuple[Axes, Axes]]]:
    """For each basis, a plot of its functions above a plot of its fit."""
    figure = Figure((2.3 * columns, 2.5 * rows), layout="constrained")
    cells = figure.subfigures(rows, columns, squeeze=False, hspace=0.04).flat
    pairs = [tuple(cell.subplots(2, height_ratios=(2, 3))) for cell in cells]
    for axes in figure.axes:
        axes.set(xticks=[], yticks=[])
    return figure, pairs


def caption(kind: str, fields: Json) -> str:
    return f"{kind}\n{', '.join(f'{name}: {value}' for name, value in fields.items())}"


def gentle(functions: Columns) -> list[NDArray[np.float64]]:
    """The functions that turn only a few times, each scaled to a height of 1. All of a smooth's would be a blur."""
    turns = {name: np.count_nonzero(np.diff(np.diff(values) > 0)) for name, values in functions.items()}
    return [values / np.abs(values).max() for name, values in functions.items() if turns[name] <= 6]


def one_input(service: Service, rng: np.random.Generator) -> Figure:
    x = np.linspace(0, 10, 150)
    data = {"x": x, "y": rng.normal(truth(x), 0.25)}
    figure, pairs = panels(3, 4)
    for (kind, fields), (above, below) in zip(CURVES.items(), pairs, strict=True):
        mean, functions = service.fitted([spec(kind, "x", **fields)], data, {"x": GRID})
        for values in gentle(functions):
            above.plot(GRID, values, linewidth=0.9)
        above.set_title(caption(kind, fields))
        below.scatter(x, data["y"], 5, POINTS)
        below.plot(GRID, truth(GRID), "k:", linewidth=0.9)
        below.plot(GRID, mean, FIT)
    return figure


def levels(service: Service, rng: np.random.Generator) -> Figure:
    figure, pairs = panels(1, 4)
    sizes = np.array([30, 20, 12, 8, 4, 3, 2, 2, 1, 1, 1, 1])
    every = np.arange(len(sizes))
    g = np.repeat(every, sizes)
    data = {"g": g, "y": rng.normal(rng.normal(0, 0.6, len(sizes))[g], 1)}
    for kind, (above, below) in zip(("categorical", "random_effect"), pairs, strict=False):
        mean, functions = service.fitted([spec(kind, "g")], data, {"g": every})
        for values in functions.values():
            above.bar(every, values, 0.7)
        above.set_title(f"{kind}\n12 levels, of 30 rows down to 1")
        below.scatter(g, data["y"], 5, POINTS)
        below.scatter(every, mean, 70, FIT, marker="_")
        above.set_xlim(below.get_xlim())

    x, g = np.tile(np.linspace(0, 10, 60), 2), np.repeat(["a", "b"], 60)
    data = {"x": x, "g": g, "y": rng.normal(np.where(g == "a", 0.4 * x, 2.5 - 0.2 * x + np.sin(x)), 0.3)}
    line, factor = spec("linear", "x"), spec("categorical", "g")
    models = {
        "interaction\nx + g + x:g": [line, factor, {"type": "interaction", "of": [line, factor]}],
        "smooth\nby: g": [factor, spec("smooth", "x", by="g")],
    }
    for (title, basis), (above, below) in zip(models.items(), pairs[2:], strict=True):
        mean, functions = service.fitted(basis, data, {"x": x, "g": g})
        # The upper plot shows the two levels side by side.
        for values in gentle(functions):
            above.plot(np.insert(values, 60, [np.nan] * 4), linewidth=0.9)
        above.set(title=title, xticks=[30, 94], xticklabels=["level a", "level b"])
        below.scatter(x, data["y"], 5, POINTS)
        for level in "ab":
            below.plot(x[g == level], mean[g == level], FIT)
    return figure


def two_inputs(service: Service, rng: np.random.Generator) -> Figure:
    figure, pairs = panels(1, 4)
    along = rng.uniform(size=300)
    a, b = rng.normal([np.cos(5.2 * along), np.sin(5.2 * along)], 0.04)
    data = {"a": a, "b": b, "y": rng.normal(along, 0.05)}
    for kind, (above, below) in zip(("pca", "autoencoder"), pairs, strict=False):
        mean, functions = service.fitted([spec(kind, "a", "b", components=1)], data, data)
        (code,) = functions.values()
        above.scatter(a, b, 5, code)
        above.set_title(caption(kind, {"components": 1}))
        below.scatter(code, data["y"], 5, POINTS)
        below.plot(np.sort(code), mean[np.argsort(code)], FIT)

    a, b = rng.uniform(size=(2, 600))
    data = {"a": a, "b": b, "y": rng.normal(np.sin(6 * a) * np.cos(4 * b), 0.25)}
    mesh = np.meshgrid(*[np.linspace(0.01, 0.99, 60)] * 2)
    surfaces: dict[str, Json] = {"gaussian": {"count": 25}, "smooth": {"size": 6}}
    for (kind, fields), (above, below) in zip(surfaces.items(), pairs[2:], strict=True):
        new = {"a": mesh[0].ravel(), "b": mesh[1].ravel()}
        mean, functions = service.fitted([spec(kind, "a", "b", **fields)], data, new)
        one = list(functions.values())[14].reshape(mesh[0].shape)
        above.contourf(*mesh, one / np.abs(one).max(), np.linspace(-1.1, 1.1, 12), cmap="RdBu_r")
        above.set_title(caption(kind, fields))
        below.contourf(*mesh, mean.reshape(mesh[0].shape), np.linspace(-1.1, 1.1, 12), cmap="RdBu_r", extend="both")
    return figure


PLOTS: dict[str, Callable[[Service, np.random.Generator], Figure]] = {
    "one-input": one_input,
    "levels": levels,
    "two-inputs": two_inputs,
}


def main() -> None:
    rcParams.update({"axes.titlesize": 9, "xtick.labelsize": 8, "axes.edgecolor": POINTS})
    url = sys.argv[1] if len(sys.argv) > 1 else "http://127.0.0.1:8000"
    with Service(base_url=url, timeout=60, trust_env=False) as service:
        for name, draw in PLOTS.items():
            picture = BytesIO()
            draw(service, np.random.default_rng(0)).savefig(picture, format="png", dpi=100)
            # A palette makes the file a third of the size.
            Image.open(picture).convert("RGB").quantize(dither=Image.Dither.NONE).save(FOLDER / f"{name}.png")


if __name__ == "__main__":
    main()
