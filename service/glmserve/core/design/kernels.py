"""The loops over a block's rows.

A block is a list of dense `columns`, each to be shifted and scaled, and bands: `starts` (bands by rows) holds
the stored column at which each run begins. The first bands have their values in `values`; the rest are single ones.
"""

from typing import Any

import numpy as np
from numba.typed import List

from glmserve.core.arrays import Floats, Ints
from glmserve.core.compiled import COLUMN, MATRIX, add_four, kernel

_BLOCK = "list of f8[:], f8[:], f8[:], u4[:,:], list of f8[:,:]"
_TILE = 256  # rows whose dense values stay in the first-level cache


@kernel("")
def new_lists() -> tuple[Any, Any]:
    return List.empty_list(COLUMN), List.empty_list(MATRIX)


@kernel("list of f8[:], f8[:,:]")
def append_rows(columns: Any, matrix: Floats) -> None:
    for index in range(len(matrix)):
        columns.append(matrix[index])


@kernel("list of f8[:], list of f8[:], i8, i8")
def append_slices(columns: Any, whole: Any, start: int, stop: int) -> None:
    for column in whole:
        columns.append(column[start:stop])


@kernel("list of f8[:,:], f8[:,:]")
def append_matrix(values: Any, matrix: Floats) -> None:
    values.append(matrix)


@kernel(f"{_BLOCK}, f8[:], out f8[:]")
def add_product(columns: Any, shift: Floats, scale: Floats, starts: Ints, values: Any, w: Floats, out: Floats) -> None:
    """out += Xw"""
    n, n_dense = len(out), len(columns)
    for j in range(0, n_dense - 3, 4):  # four streams at once keep the memory bus busy
        a, b, c, d = columns[j], columns[j + 1], columns[j + 2], columns[j + 3]
        (sa, sb, sc, sd), (wa, wb, wc, wd) = shift[j : j + 4], w[j : j + 4] * scale[j : j + 4]
        for i in range(n if wa or wb or wc or wd else 0):  # a lasso's coefficients are mostly 0
            out[i] += (a[i] - sa) * wa + (b[i] - sb) * wb + (c[i] - sc) * wc + (d[i] - sd) * wd
    for j in range(n_dense - n_dense % 4, n_dense):
        a, sa, wa = columns[j], shift[j], w[j] * scale[j]
        for i in range(n):
            out[i] += (a[i] - sa) * wa
    for band in range(len(values)):
        start, run = starts[band], values[band]
        if run.shape[1] == 4:
            for i in range(n):
                s = start[i]
                out[i] += (run[i, 0] * w[s] + run[i, 1] * w[s + 1]) + (run[i, 2] * w[s + 2] + run[i, 3] * w[s + 3])
            continue
        for i in range(n):
            for m in range(run.shape[1]):
                out[i] += run[i, m] * w[start[i] + m]
    for band in range(len(values), len(starts)):
        start = starts[band]
        for i in range(n):
            out[i] += w[start[i]]


@kernel(f"{_BLOCK}, f8[:], out f8[:]", reorder=True)
def add_sums(columns: Any, shift: Floats, scale: Floats, starts: Ints, values: Any, v: Floats, out: Floats) -> None:
    """out += Xᵀv"""
    n_dense = len(columns)
    for j in range(0, n_dense - 3, 4):
        a, b, c, d = columns[j], columns[j + 1], columns[j + 2], columns[j + 3]
        (sa, sb, sc, sd), (ta, tb, tc, td) = shift[j : j + 4], (0.0, 0.0, 0.0, 0.0)
        for i in range(len(v)):
            ta, tb = ta + (a[i] - sa) * v[i], tb + (b[i] - sb) * v[i]
            tc, td = tc + (c[i] - sc) * v[i], td + (d[i] - sd) * v[i]
        for m, total in enumerate((ta, tb, tc, td)):
            out[j + m] += total * scale[j + m]
    for j in range(n_dense - n_dense % 4, n_dense):
        x, center, total = columns[j], shift[j], 0.0
        for i in range(len(v)):
            total += (x[i] - center) * v[i]
        out[j] += total * scale[j]
    for band in range(len(values)):
        start, run = starts[band], values[band]
        if run.shape[1] == 4:
            # Runs that overlap in memory stall the processor, so each start gets a run of its own.
            apart = np.zeros((len(out), 4))
            for i in range(len(v)):
                add_four(apart, 4 * start[i], v[i], run, 4 * i)
            for m in range(4):
                out[m:] += apart[: len(out) - m, m]
            continue
        for i in range(len(v)):
            for m in range(run.shape[1]):
                out[start[i] + m] += run[i, m] * v[i]
    for i in range(len(v) if len(starts) > len(values) else 0):
        for band in range(len(values), len(starts)):
            out[starts[band, i]] += v[i]


@kernel(f"{_BLOCK}, f8[:], out f8[:]", reorder=True)
def add_squares(columns: Any, shift: Floats, scale: Floats, starts: Ints, values: Any, v: Floats, out: Floats) -> None:
    """out += the diagonal of XᵀVX"""
    for j in range(len(columns)):
        x, center, rate, total = columns[j], shift[j], scale[j], 0.0
        for i in range(len(v)):
            total += ((x[i] - center) * rate) ** 2 * v[i]
        out[j] += total
    ones = np.ones((len(v), 1))
    for band in range(len(starts)):
        start, run = starts[band], values[band] if band < len(values) else ones
        for m in range(run.shape[1]):
            for i in range(len(v)):
                out[start[i] + m] += run[i, m] ** 2 * v[i]


@kernel("list of f8[:], f8[:], f8[:], f8[:], i8, out f8[:,:]")
def fill_dense(columns: Any, shift: Floats, scale: Floats, factor: Floats, first: int, out: Floats) -> None:
    """The dense columns from row `first` on, each row times `factor`, as the leading rows of `out`."""
    for j in range(len(columns)):
        x, center, rate, row = columns[j][first:], shift[j], scale[j], out[j]
        for i in range(len(factor)):
            row[i] = (x[i] - center) * rate * factor[i]


@kernel("f8[:,:], f8[:,:], i8, out f8[:,:]", reorder=True)
def _add_tile_gram(tile: Floats, other: Floats, n: int, out: Floats) -> None:
    """The lower triangle of tile·otherᵀ, sixteen sums at a time. On tall, thin blocks this outruns BLAS."""
    for a in range(0, len(tile), 4):
        a0, a1, a2, a3 = tile[a], tile[a + 1], tile[a + 2], tile[a + 3]
        for b in range(0, a + 1, 4):
            b0, b1, b2, b3 = other[b], other[b + 1], other[b + 2], other[b + 3]
            p0 = p1 = p2 = p3 = q0 = q1 = q2 = q3 = r0 = r1 = r2 = r3 = s0 = s1 = s2 = s3 = 0.0
            for i in range(n):
                p0, p1, p2, p3 = p0 + a0[i] * b0[i], p1 + a0[i] * b1[i], p2 + a0[i] * b2[i], p3 + a0[i] * b3[i]
                q0, q1, q2, q3 = q0 + a1[i] * b0[i], q1 + a1[i] * b1[i], q2 + a1[i] * b2[i], q3 + a1[i] * b3[i]
                r0, r1, r2, r3 = r0 + a2[i] * b0[i], r1 + a2[i] * b1[i], r2 + a2[i] * b2[i], r3 + a2[i] * b3[i]
                s0, s1, s2, s3 = s0 + a3[i] * b0[i], s1 + a3[i] * b1[i], s2 + a3[i] * b2[i], s3 + a3[i] * b3[i]
            for m, total in enumerate((p0, p1, p2, p3, q0, q1, q2, q3, r0, r1, r2, r3, s0, s1, s2, s3)):
                out[a + m // 4, b + m % 4] += total


@kernel("f8[:,:], f8[:], i8, u4[:,:], list of f8[:,:], out f8[:,:]")
def _add_tile_bands(tile: Floats, root: Floats, first: int, starts: Ints, values: Any, out: Floats) -> None:
    """Bands against the dense columns, which `tile` holds times `root`, four columns at a time."""
    n, stride, rows = len(root), len(tile), np.empty((len(root), 4))
    for j in range(0, stride, 4):
        for i in range(n):
            for m in range(4):
                rows[i, m] = tile[j + m, i] * root[i]
        for band in range(len(values)):
            start, run = starts[band, first:], values[band][first:]
            for m in range(run.shape[1]):
                for i in range(n):
                    add_four(out, (start[i] + m) * stride + j, run[i, m], rows, 4 * i)
        for band in range(len(values), len(starts)):
            start = starts[band, first:]
            for i in range(n):
                add_four(out, start[i] * stride + j, 1.0, rows, 4 * i)


@kernel(f"{_BLOCK}, f8[:], out f8[:,:]")
def add_dense_gram(
    columns: Any, shift: Floats, scale: Floats, starts: Ints, values: Any, weight: Floats, out: Floats
) -> None:
    """The dense columns of XᵀWX's lower triangle."""
    n_dense = len(columns)
    padded = (n_dense + 3) // 4 * 4
    tile = np.zeros((padded, _TILE + 8))  # rows a power of two apart would fight over the same cache lines
    square, sides = np.zeros((padded, padded)), np.zeros((len(out) if len(starts) else 0, padded))
    n_negative = n_positive = 0
    for i in range(len(weight)):
        n_negative, n_positive = n_negative + (weight[i] < 0), n_positive + (weight[i] > 0)
    # Weights of one sign are shared between the two sides as square roots, so that one tile serves for both.
    is_mixed = n_negative > 0 and n_positive > 0
    other, sign = np.zeros(tile.shape) if is_mixed else tile, -1.0 if n_negative and not is_mixed else 1.0
    for first in range(0, len(weight), _TILE):
        own = weight[first : first + _TILE]
        root = np.ones(len(own)) if is_mixed else np.sqrt(np.abs(own))
        fill_dense(columns, shift, scale, root, first, other)
        if is_mixed:
            fill_dense(columns, shift, scale, own, first, tile)
        _add_tile_gram(tile, other, len(root), square)
        if len(starts):
            _add_tile_bands(tile, root, first, starts, values, sides)
    square *= sign
    sides *= sign
    for j in range(n_dense):
        out[j, :j] += square[j, :j]
        out[j, j] += square[j, j] / 2
    for j in range(n_dense, len(sides)):
        out[j, :n_dense] += sides[j, :n_dense]


@kernel("u4[:]")
def _reach(start: Ints) -> tuple[int, int]:
    least = most = start[0]
    for i in range(len(start)):
        least, most = min(least, start[i]), max(most, start[i])
    return np.int64(least), np.int64(most) - np.int64(least) + 1  # type: ignore[return-value]


@kernel("u4[:], f8[:,:], u4[:], f8[:,:], f8[:], f8, out f8[:,:]")
def _add_band_pair(
    down: Ints, left: Floats, across: Ints, right: Floats, weight: Floats, share: float, out: Floats
) -> None:
    stride, width = len(out), right.shape[1]
    if left.shape[1] == width == 4:  # two cubic splines, summed apart as in `add_sums`
        (top, n_down), (side, n_across) = _reach(down), _reach(across)
        if 16 * n_down * n_across < len(weight):
            apart = np.zeros((n_down, n_across, 4, 4))
            for i in range(len(weight)):
                corner = 16 * ((down[i] - top) * n_across + across[i] - side)
                for m in range(4):
                    add_four(apart, corner + 4 * m, left[i, m] * weight[i], right, 4 * i)
            for s, t, m, k in np.ndindex(apart.shape):
                out[top + s + m, side + t + k] += apart[s, t, m, k] * share
            return
    for m in range(left.shape[1]):
        for k in range(0, width - 3, 4):
            for i in range(len(weight)):
                add_four(
                    out, (down[i] + m) * stride + across[i] + k, left[i, m] * weight[i] * share, right, i * width + k
                )
        for k in range(width - width % 4, width):
            for i in range(len(weight)):
                out[down[i] + m, across[i] + k] += left[i, m] * right[i, k] * weight[i] * share


@kernel("u4[:,:], list of f8[:,:], f8[:], out f8[:,:]")
def add_band_gram(starts: Ints, values: Any, weight: Floats, out: Floats) -> None:
    """Bands against bands. Like `add_dense_gram` it adds half of XᵀWX: the whole is out + outᵀ."""
    n_runs, ones = len(values), np.ones((len(weight) if len(values) else 0, 1))
    for a in range(n_runs):
        for b in range(a + 1):
            _add_band_pair(starts[a], values[a], starts[b], values[b], weight, 0.5 if a == b else 1.0, out)
        for b in range(n_runs, len(starts)):
            _add_band_pair(starts[b], ones, starts[a], values[a], weight, 1.0, out)
    for a in range(n_runs, len(starts)):
        down, counts = starts[a], np.zeros(len(out))
        for i in range(len(weight)):
            counts[down[i]] += weight[i]
        for j in range(len(out)):
            out[j, j] += counts[j] / 2
        for b in range(n_runs, a):
            across = starts[b]
            for i in range(len(weight)):
                out[across[i], down[i]] += weight[i]


@kernel(f"{_BLOCK}, f8[:], u4[:], out f8[:,:]")
def add_group_sums(
    columns: Any, shift: Floats, scale: Floats, starts: Ints, values: Any, v: Floats, group: Ints, out: Floats
) -> None:
    """out[g] += Xᵀv over the rows of group g."""
    n_dense, stride = len(columns), out.shape[1]
    tile, rows = np.zeros((n_dense, _TILE + 8)), np.empty((_TILE, n_dense))
    for first in range(0, len(v), _TILE):
        factor = v[first : first + _TILE]
        fill_dense(columns, shift, scale, factor, first, tile)
        for j in range(n_dense):
            for i in range(len(factor)):
                rows[i, j] = tile[j, i]
        for i in range(len(factor)):
            g = group[first + i]
            for j in range(0, n_dense - 3, 4):
                add_four(out, g * stride + j, 1.0, rows, i * n_dense + j)
            for j in range(n_dense - n_dense % 4, n_dense):
                out[g, j] += rows[i, j]
    ones = np.ones((len(v), 1))
    for band in range(len(starts)):
        start, run = starts[band], values[band] if band < len(values) else ones
        for m in range(run.shape[1]):
            for i in range(len(v)):
                out[group[i], start[i] + m] += run[i, m] * v[i]


@kernel("f8[:,:], f8[:,:], out f8[:]")
def _add_tile_forms(tile: Floats, lower: Floats, out: Floats) -> None:
    """xᵀLx for each of the tile's rows, sixteen entries of the triangular L at a time."""
    for a in range(0, len(tile), 4):
        a0, a1, a2, a3 = tile[a], tile[a + 1], tile[a + 2], tile[a + 3]
        for b in range(0, a + 1, 4):
            b0, b1, b2, b3 = tile[b], tile[b + 1], tile[b + 2], tile[b + 3]
            (p0, p1, p2, p3), (q0, q1, q2, q3) = lower[a, b : b + 4], lower[a + 1, b : b + 4]
            (r0, r1, r2, r3), (s0, s1, s2, s3) = lower[a + 2, b : b + 4], lower[a + 3, b : b + 4]
            for i in range(len(out)):
                p = a0[i] * (p0 * b0[i] + p1 * b1[i] + p2 * b2[i] + p3 * b3[i]) + out[i]
                q = a1[i] * (q0 * b0[i] + q1 * b1[i] + q2 * b2[i] + q3 * b3[i]) + p
                r = a2[i] * (r0 * b0[i] + r1 * b1[i] + r2 * b2[i] + r3 * b3[i]) + q
                out[i] = a3[i] * (s0 * b0[i] + s1 * b1[i] + s2 * b2[i] + s3 * b3[i]) + r


@kernel("f8[:,:], i8, u4[:,:], list of f8[:,:], f8[:,:], out f8[:]")
def _add_band_forms(dense: Floats, first: int, starts: Ints, values: Any, matrix: Floats, out: Floats) -> None:
    """The part of xᵀAx that involves the bands."""
    n, stride, ones = len(out), len(matrix), np.ones((len(out), 1))
    for a in range(len(starts)):
        down, left = starts[a, first:], values[a][first:] if a < len(values) else ones
        width = left.shape[1]
        crossed = np.zeros((n, width))  # A·x, at this band's columns
        for j in range(len(dense)):
            for m in range(width):
                for i in range(n):
                    crossed[i, m] += matrix[j, down[i] + m] * dense[j, i]
        for b in range(a, len(starts)):
            across, right = starts[b, first:], values[b][first:] if b < len(values) else ones
            share = 0.5 if a == b else 1.0
            for k in range(right.shape[1]):
                for m in range(0, width - 3, 4):
                    for i in range(n):
                        add_four(
                            crossed, i * width + m, right[i, k] * share, matrix, (across[i] + k) * stride + down[i] + m
                        )
                for m in range(width - width % 4, width):
                    for i in range(n):
                        crossed[i, m] += matrix[down[i] + m, across[i] + k] * right[i, k] * share
        for m in range(width):
            for i in range(n):
                out[i] += 2 * left[i, m] * crossed[i, m]


@kernel(f"{_BLOCK}, f8[:,:], out f8[:]")
def add_forms(columns: Any, shift: Floats, scale: Floats, starts: Ints, values: Any, a: Floats, out: Floats) -> None:
    """out += xᵀAx for each row, for a symmetric A."""
    n_dense = len(columns)
    padded = (n_dense + 3) // 4 * 4
    tile, lower, ones = np.zeros((padded, _TILE + 8)), np.zeros((padded, padded)), np.ones(_TILE)
    for j in range(n_dense):
        lower[j, :j], lower[j, j] = 2 * a[j, :j], a[j, j]
    for first in range(0, len(out), _TILE):
        part = out[first : first + _TILE]
        fill_dense(columns, shift, scale, ones[: len(part)], first, tile)
        _add_tile_forms(tile, lower, part)
        _add_band_forms(tile[:n_dense], first, starts, values, a, part)
