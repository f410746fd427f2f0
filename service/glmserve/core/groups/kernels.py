"""The loops over rows in groups. Where the rows are sorted by the widest grouping, its level l begins at `starts[l]`.

`multipliers` are rows by functions, or one row that stands for all.
"""

import numpy as np

from glmserve.core.arrays import Floats, Ints
from glmserve.core.compiled import add_four, kernel


@kernel("u4[:], out i8[:]")
def count_starts(codes: Ints, starts: Ints) -> bool:
    """Also tells whether the rows are in order already."""
    is_sorted, last = True, np.uint32(0)
    for code in codes:
        starts[code + 1] += 1
        is_sorted, last = is_sorted and code >= last, code
    for level in range(len(starts) - 1):
        starts[level + 1] += starts[level]
    return is_sorted


@kernel("u4[:], i8[:], out i8[:]")
def sort_by_level(codes: Ints, starts: Ints, order: Ints) -> None:
    places = starts.copy()
    for i in range(len(codes)):
        order[places[codes[i]]] = i
        places[codes[i]] += 1


@kernel("u4[:], f8[:,:], f8[:,:], out f8[:]")
def add_effects(codes: Ints, multipliers: Floats, effects: Floats, out: Floats) -> None:
    """out += Zb"""
    pace = int(len(multipliers) > 1)
    for j in range(multipliers.shape[1]):
        for i in range(len(codes)):
            out[i] += multipliers[np.uint64(i * pace), j] * effects[codes[i], j]


@kernel("u4[:], f8[:,:], f8[:], out f8[:,:]")
def add_level_sums(codes: Ints, multipliers: Floats, v: Floats, out: Floats) -> None:
    """out += Zᵀv"""
    pace = int(len(multipliers) > 1)
    for j in range(multipliers.shape[1]):
        for i in range(len(codes)):
            out[codes[i], j] += multipliers[np.uint64(i * pace), j] * v[i]


@kernel("u4[:], f8[:,:], i8, out f8[:,:]")
def subtract_levels(codes: Ints, table: Floats, first: int, out: Floats) -> None:
    """From functions by rows, beginning at the row `first`, take the values of each row's level."""
    for i in range(len(codes)):
        for j in range(table.shape[1]):
            out[j, first + i] -= table[codes[i], j]


@kernel("i8[:], u4[:,:], f8[:], f8[:], f8[:,:], out f8[:,:], out f8[:,:]")
def add_centred_product(
    starts: Ints, columns: Ints, weight: Floats, inverses: Floats, v: Floats, means: Floats, out: Floats
) -> None:
    """out += Z₂ᵀW(Z₂v - means), four right sides at a time. `means` come out as those of Z₂v in each level, plus
    what they held. `inverses` are one over each level's weight."""
    row, mean = np.zeros((1, 4)), np.zeros((1, 4))
    for level in range(len(starts) - 1):
        mean[0, 0] = mean[0, 1] = mean[0, 2] = mean[0, 3] = 0.0
        for i in range(starts[level], starts[level + 1]):
            for j in range(columns.shape[1]):
                add_four(mean, 0, weight[i], v, 4 * columns[i, j])
        add_four(means, 4 * level, inverses[level], mean, 0)
        for i in range(starts[level], starts[level + 1]):
            row[0, 0] = row[0, 1] = row[0, 2] = row[0, 3] = 0.0
            add_four(row, 0, -1.0, means, 4 * level)
            for j in range(columns.shape[1]):
                add_four(row, 0, 1.0, v, 4 * columns[i, j])
            for j in range(columns.shape[1]):
                add_four(out, 4 * columns[i, j], weight[i], row, 0)


@kernel("i8[:], u4[:,:], f8[:], f8[:], out f8[:]")
def add_centred_squares(starts: Ints, columns: Ints, weight: Floats, inverses: Floats, out: Floats) -> None:
    """The diagonal of the same matrix."""
    cells = np.zeros(len(out))
    for level in range(len(starts) - 1):
        for i in range(starts[level], starts[level + 1]):
            for j in range(columns.shape[1]):
                cells[columns[i, j]] += weight[i]
        for i in range(starts[level], starts[level + 1]):
            for j in range(columns.shape[1]):
                cell, cells[columns[i, j]] = cells[columns[i, j]], 0.0
                out[columns[i, j]] += cell * (1 - cell * inverses[level])


@kernel("out i8[:], i8")
def _root(parents: Ints, node: int) -> int:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@kernel("u4[:], i8, u4[:], i8")
def count_connected_sets(wide: Ints, n_wide: int, narrow: Ints, n_narrow: int) -> int:
    """Two levels of `narrow` are joined when they share one of `wide`. A level with no rows counts as a set."""
    met, parents, n_sets = np.full(n_wide, -1), np.arange(n_narrow), n_narrow
    for i in range(len(wide)):
        if met[wide[i]] < 0:
            met[wide[i]] = narrow[i]
        a, b = _root(parents, met[wide[i]]), _root(parents, np.int64(narrow[i]))  # type: ignore[arg-type]
        if a != b:
            parents[max(a, b)], n_sets = min(a, b), n_sets - 1
            if n_sets == 1:
                break
    return n_sets


@kernel("u4[:], f8[:,:], f8[:], out f8[:,:,:]")
def invert_levels(codes: Ints, multipliers: Floats, weight: Floats, roots: Floats) -> None:
    """For each level, the upper triangular R with RRᵀ = (ZᵀWZ + I)⁻¹. It holds NaN unless that is positive."""
    k, pace = multipliers.shape[1], int(len(multipliers) > 1)
    upper = np.zeros((k, k))
    for a in range(k):
        for b in range(a, k):
            for i in range(len(codes)):
                row = np.uint64(i * pace)
                roots[codes[i], a, b] += multipliers[row, a] * multipliers[row, b] * weight[i]
    for level in range(len(roots)):
        for a in range(k):
            for b in range(a, k):
                entry = roots[level, a, b] + (1.0 if a == b else 0.0)
                for m in range(a):
                    entry -= upper[m, a] * upper[m, b]
                upper[a, b] = np.sqrt(entry) if a == b else entry / upper[a, a]
        for b in range(k):
            for a in range(b, -1, -1):
                entry = 1.0 if a == b else 0.0
                for m in range(a + 1, b + 1):
                    entry -= upper[a, m] * roots[level, m, b]
                roots[level, a, b] = entry / upper[a, a]


@kernel("i8[:], i8[:], i8, i8")
def _find(pointers: Ints, indices: Ints, row: int, column: int) -> int:
    """The place of an entry of a square, compressed matrix, or -1. A full row needs no `indices`."""
    low, high = pointers[row], pointers[row + 1]
    if high - low == len(pointers) - 1:
        return low + column  # type: ignore[no-any-return]
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if indices[middle] < column else (low, middle)
    return low if low < pointers[row + 1] and indices[low] == column else -1


@kernel("i8[:], i8[:], f8[:], f8[:], out f8[:]")
def invert_on_pattern(pointers: Ints, indices: Ints, lower: Floats, pivots: Floats, out: Floats) -> None:
    """Takahashi's recurrence: (LDLᵀ)⁻¹ where L has entries. L is held by columns, each with its 1 first."""
    for j in range(len(pivots) - 1, -1, -1):
        first, stop = pointers[j], pointers[j + 1]
        for a in range(first + 1, stop):
            for b in range(first + 1, stop):
                place = _find(pointers, indices, indices[min(a, b)], indices[max(a, b)])
                out[a] -= out[place] * lower[b] if place >= 0 else 0.0
        out[first] = 1 / pivots[j]
        for a in range(first + 1, stop):
            out[first] -= lower[a] * out[a]


@kernel("i8[:], i8[:], f8[:,:], i8[:], i8[:], f8[:], out f8[:,:]")
def multiply_on_pattern(
    cell_starts: Ints, cell_columns: Ints, cells: Floats, pointers: Ints, indices: Ints, inverse: Floats, out: Floats
) -> None:
    """E·inverse where E has entries. Each of E's `cells` joins one level's effects to one column."""
    for level in range(len(cell_starts) - 1):
        for a in range(cell_starts[level], cell_starts[level + 1]):
            row = cell_columns[a]
            is_full = pointers[row + 1] - pointers[row] == len(pointers) - 1
            for m in range(cells.shape[1]):
                entry = 0.0
                for b in range(cell_starts[level], cell_starts[level + 1]):
                    place = (
                        pointers[row] + cell_columns[b] if is_full else _find(pointers, indices, row, cell_columns[b])
                    )
                    entry += inverse[place] * cells[b, m] if place >= 0 else 0.0
                out[a, m] = entry


@kernel("i8[:], i8[:], f8[:], out f8[:,:]")
def subtract_level_products(cell_starts: Ints, cell_columns: Ints, cells: Floats, out: Floats) -> None:
    """out -= EᵀE, in the upper triangle."""
    for level in range(len(cell_starts) - 1):
        for a in range(cell_starts[level], cell_starts[level + 1]):
            for b in range(a, cell_starts[level + 1]):
                out[cell_columns[a], cell_columns[b]] -= cells[a] * cells[b]


@kernel("u4[:], u4[:], i8[:], i8[:], f8[:], out f8[:]")
def look_up(rows: Ints, columns: Ints, pointers: Ints, indices: Ints, values: Floats, out: Floats) -> None:
    for i in range(len(out)):
        place = _find(pointers, indices, np.int64(rows[i]), np.int64(columns[i]))  # type: ignore[arg-type]
        out[i] = values[place] if place >= 0 else 0.0
