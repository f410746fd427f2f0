"""Design matrices for peers. Changing a table's layout is free; building splines and scaling are timed."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import sparse
from scipy.interpolate import BSpline

from benchmarks.data import Floats
from benchmarks.workloads import BUMPS, HARMONICS, PERIOD, SPLINE_DF, TARGET, Workload
from benchmarks.workloads import DEGREE as POLYNOMIAL_DEGREE

DEGREE = 3


def target(frame: pl.DataFrame) -> Floats:
    return frame[TARGET].to_numpy().astype(np.float64)


def targets(workload: Workload, frame: pl.DataFrame) -> list[Floats]:
    """The one whose deviance is compared comes last."""
    return [frame[name].to_numpy().astype(np.float64) for name in reversed(workload.targets)]


def codes(column: pl.Series) -> NDArray[np.int32]:
    return (column.rank("dense") - 1).to_numpy().astype(np.int32)


def knots(x: Floats) -> Floats:
    """The knots of R's `bs`, ends included."""
    return np.quantile(x, np.linspace(0, 1, SPLINE_DF - DEGREE + 2))


def dense(
    workload: Workload, frame: pl.DataFrame, order: Literal["C", "F"], intercept: bool = False
) -> Callable[[], Floats]:
    if workload.basis in ("bspline", "hat"):
        columns = [frame[name].to_numpy() for name in workload.numbers]
        return lambda: _splines(columns, _spline if workload.basis == "bspline" else _hats, order, intercept)
    if workload.curved:
        columns = [frame[name].to_numpy() for name in workload.numbers]
        return lambda: _stacked(columns, _DENSE_BASES[workload.basis], intercept)
    table = frame.select(workload.numbers + workload.factors)
    if workload.factors:
        table = table.to_dummies(workload.factors)
        table = table.drop(f"{name}_{frame[name].min()}" for name in workload.factors)
    if workload.crossed:
        levels = [name for name in table.columns if name.startswith(f"{workload.factors[0]}_")]
        table = table.with_columns(
            (pl.col(x) * pl.col(level)).alias(f"{x}:{level}") for x in workload.numbers for level in levels
        )
    if intercept:
        table = table.with_columns(intercept=1.0)
    matrix = np.require(table.to_numpy(), np.float64, [order, "W"])
    return lambda: matrix


def scaled_sparse(workload: Workload, frame: pl.DataFrame) -> Callable[[], sparse.csr_array]:
    """Every level is kept and every column scaled, which L-BFGS needs in order to converge in a dozen steps."""
    numbers = frame.select(workload.numbers).to_numpy(order="c")
    rows, width = numbers.shape
    levels = [codes(frame[name]) for name in workload.factors]
    starts = np.cumsum([width, *(level.max() + 1 for level in levels)])
    indicators = [level + start for level, start in zip(levels, starts, strict=False)]
    indices = np.column_stack([np.tile(np.arange(width), (rows, 1)), *indicators]).astype(np.int32)
    pointers = np.arange(0, indices.size + 1, indices.shape[1], dtype=np.int32)

    def build() -> sparse.csr_array:
        counts = np.concatenate([np.full(width, rows), *map(np.bincount, levels)])
        values = np.sqrt(rows / counts)[indices]
        values[:, :width] = standardized(numbers.copy())
        return sparse.csr_array((values.ravel(), indices.ravel(), pointers), shape=(rows, starts[-1]))

    return build


def standardized(matrix: NDArray[np.floating]) -> NDArray[np.floating]:
    """Centres and scales in place."""
    matrix -= np.ones(len(matrix), matrix.dtype) @ matrix / len(matrix)
    matrix /= np.sqrt(np.einsum("ij,ij->j", matrix, matrix) / len(matrix))
    return matrix


def _splines(
    columns: list[Floats], basis: Callable[[Floats], sparse.csr_array], order: Literal["C", "F"], intercept: bool
) -> Floats:
    with ThreadPoolExecutor() as pool:
        blocks = list(pool.map(basis, columns))
    if intercept:
        blocks.append(sparse.csr_array(np.ones((len(columns[0]), 1))))
    return sparse.hstack(blocks, format="csr").toarray(order=order)


def _spline(x: Floats) -> sparse.csr_array:
    # Extrapolation changes nothing here, but skips a slow bounds check.
    return BSpline.design_matrix(x, np.pad(knots(x), DEGREE, mode="edge"), DEGREE, extrapolate=True)[:, 1:]


def _hats(x: Floats) -> sparse.csr_array:
    ends = np.pad(np.linspace(x.min(), x.max(), SPLINE_DF), 1, mode="edge")
    return BSpline.design_matrix(x, ends, 1, extrapolate=True)[:, 1:]


def _powers(x: Floats) -> list[Floats]:
    powers = [(x - x.mean()) / x.std()]
    while len(powers) < POLYNOMIAL_DEGREE:
        powers.append(powers[-1] * powers[0])
    return powers


def _waves(x: Floats) -> list[Floats]:
    return [wave(x * (2 * np.pi * j / PERIOD)) for j in range(1, HARMONICS + 1) for wave in (np.sin, np.cos)]


def _bumps(x: Floats) -> list[Floats]:
    u = (x - x.min()) * ((BUMPS - 1) / np.ptp(x))
    return [np.exp(-0.5 * (u - center) ** 2) for center in range(BUMPS)]


_DENSE_BASES = {"polynomial": _powers, "fourier": _waves, "gaussian": _bumps}


def _stacked(columns: list[Floats], basis: Callable[[Floats], list[Floats]], intercept: bool) -> Floats:
    with ThreadPoolExecutor() as pool:
        functions = [function for own in pool.map(basis, columns) for function in own]
    return np.array(functions + [np.ones(len(columns[0]))] * intercept).T
