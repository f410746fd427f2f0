"""The design over some rows. Everything that touches rows is a map and an ordered merge over its blocks."""

from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, Protocol, TypeVar

import numpy as np

from glmserve.core import progress, spill
from glmserve.core.arrays import Array, Floats, Ints
from glmserve.core.bases.base import Band
from glmserve.core.design import kernels
from glmserve.core.design.block import Block, Storage, multiply
from glmserve.core.design.layout import BANDED, Layout, Slot, stored_size
from glmserve.core.frame import Frame
from glmserve.core.parallel import cached, ordered_map

Result = TypeVar("Result")

# Blocks are kept between passes up to this size, or a fifth of the memory limit, and rebuilt beyond it.
CACHE_BYTES = 640 * 2**20
# A wider design is not given a Gram matrix unless the request insists.
MOST_FOR_GRAM = 6000
# Rows are written out in full about this many values at a time.
_DENSE_VALUES = 2**19
_FEW_ROWS = 256
_PARTITION_ROWS, _MOST_PARTITIONS = 600_000, 256


@dataclass(frozen=True)
class Need:
    """Bytes of working memory. Those for rows can be spilled to disk."""

    fixed: int = 0
    for_rows: int = 0

    def __add__(self, other: "Need") -> "Need":
        return Need(self.fixed + other.fixed, self.for_rows + other.for_rows)


class Remote(Protocol):
    """Other machines, which give each partition's sums, in order, for a design of `least_rows` or more."""

    least_rows: int

    def sums(
        self, design: "Design", function: Callable[[Block], Sequence[Any]], last: bool
    ) -> Iterator[Sequence[Any]]: ...


remote: ContextVar[Remote | None] = ContextVar("remote", default=None)


def _cache_bytes() -> int:
    return min(CACHE_BYTES, spill.limits().memory_limit // 5)


def memory_needed(n_rows: int, n_functions: int, n_targets: int) -> Need:
    """A fit's working memory: a few square matrices, a few vectors of rows, and the cached blocks."""
    squares, vectors = 7 + 2 * n_targets, 6 + 2 * n_targets
    return Need(
        8 * squares * n_functions**2, 8 * vectors * n_rows + min(_cache_bytes(), 8 * n_rows * min(n_functions, 32))
    )


def added_up(results: Iterator[Sequence[Any]]) -> list[Any]:
    totals = list(next(results))
    for result in results:
        for index, item in enumerate(result):
            totals[index] += item
    return totals


def block_rows(layout: Layout, n_rows: int) -> int:
    """Few enough rows to stay in the cache, yet enough to be worth a Gram matrix of their own."""
    for_cache = min(max(2**20 // max(layout.values_per_row, 1), 2048), 32_768)
    for_gram = min(layout.n_stored**2 // 4 if layout.n_stored > layout.n_dense else 0, 2**23 // layout.values_per_row)
    for_gram = for_gram if layout.n_functions <= MOST_FOR_GRAM else min(2 * layout.n_stored, for_gram)
    n_blocks = -(-n_rows // max(for_cache, for_gram))
    if n_rows >= 16_384:
        n_blocks += n_blocks % 2
    return max(1, -(-n_rows // max(n_blocks, 1)))


class Design:
    def __init__(self, layout: Layout, inputs: Sequence[Sequence[Array]], n_rows: int, *, raw: bool = False) -> None:
        """`inputs` holds what each basis read. A `raw` design gives the reported functions, not conditioned ones."""
        self.layout, self.inputs, self.n_rows, self.raw = layout, inputs, n_rows, raw
        size = block_rows(layout, n_rows)
        self.spans = [slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]
        self._recipe = layout.raw_recipe if raw else layout.recipe
        self._direct = [np.ascontiguousarray(inputs[basis][0]) for basis in self._recipe.direct]
        self._ones = np.ones((self._recipe.has_constant, size))
        self._cache: dict[int, Block] = {}
        n_computed = layout.values_per_row - len(self._direct) - len(self._ones)
        self._most_cached = _cache_bytes() // ((9 * n_computed + 1) * size)

    @classmethod
    def of(cls, layout: Layout, frame: Frame) -> "Design":
        inputs = ordered_map(lambda basis: basis.read(frame), layout.bases, frame.n_rows)
        return cls(layout, list(inputs), frame.n_rows)

    def take(self, rows: Ints) -> "Design":
        inputs = ordered_map(lambda columns: [column.take(rows) for column in columns], self.inputs, len(rows))
        return Design(self.layout, list(inputs), len(rows), raw=self.raw)

    def of_some(self, layout: Layout, places: Sequence[int]) -> "Design":
        """The design of another layout, whose bases are those at these places here."""
        return self if layout is self.layout else Design(layout, [self.inputs[place] for place in places], self.n_rows)

    def unconditioned(self) -> "Design":
        return Design(self.layout, self.inputs, self.n_rows, raw=True)

    def block(self, rows: slice, *, last: bool) -> Block:
        """`last` says that no further pass is expected, so that a new block need not be kept."""
        block = self._cache.get(rows.start) or self._build(rows)
        if len(self._cache) < self._most_cached and not (last and len(self.spans) > 1):
            self._cache[rows.start] = block
        return block

    def map(self, function: Callable[[Block], Result], *, last: bool = False) -> Iterator[Result]:
        return ordered_map(lambda rows: function(self.block(rows, last=last)), self.spans, self.n_rows)

    def sum(self, function: Callable[[Block], Sequence[Any]], *, last: bool = False) -> list[Any]:
        """Add up, item by item, the new numbers or arrays that `function` returns. It may run on another machine."""
        if (cluster := remote.get()) is not None and self.n_rows >= cluster.least_rows:
            return added_up(cluster.sums(self, function, last))
        return self.sum_here(function, last=last)

    def sum_here(self, function: Callable[[Block], Sequence[Any]], *, last: bool = False) -> list[Any]:
        """The same on this machine, for a function that also writes to arrays."""

        def heard() -> Iterator[Sequence[Any]]:
            for done, result in enumerate(self.map(function, last=last), 1):
                progress.reached(last * done / len(self.spans))
                yield result

        results = heard()
        return added_up(added_up(islice(results, blocks.stop - blocks.start)) for blocks in self.partitions)

    @cached
    def partitions(self) -> list[slice]:
        """Runs of blocks that are summed first, here as on a cluster, so that both round alike."""
        n_blocks = len(self.spans)
        count = min(n_blocks, _MOST_PARTITIONS, 2 * -(-self.n_rows // (2 * _PARTITION_ROWS)))
        return [slice(part * n_blocks // count, (part + 1) * n_blocks // count) for part in range(count)]

    def per_row(self, function: Callable[[Block], Floats], *, last: bool = False) -> Floats:
        result = np.empty(self.n_rows)

        def fill(block: Block) -> None:
            result[block.rows] = function(block)

        list(self.map(fill, last=last))
        return result

    def times(self, coefficients: Floats, offset: Floats | None = None, *, last: bool = False) -> Floats:
        stored = self.layout.to_stored(coefficients)
        return self.per_row(lambda block: block.times(stored, offset), last=last)

    def sums(self, *vectors: Floats) -> Floats:
        """Xᵀv for each vector, as functions by vectors."""
        stored = self.sum(lambda block: [block.sums(vector[block.rows]) for vector in vectors])
        return self.layout.to_functions(np.array(stored).T)

    def group_sums(self, vectors: Callable[[Block], Sequence[Floats]], groups: Ints, n_groups: int) -> Floats:
        """Xᵀv within each group, as vectors by groups by stored columns.

        There may be as many groups as rows, so the blocks add to two totals, and have none of their own.
        """

        def of_half(spans: list[slice]) -> Floats:
            totals: Any = np.empty(0)
            for block in (self.block(rows, last=False) for rows in spans):
                own = vectors(block)
                totals = totals if totals.size else np.zeros((len(own), n_groups, self.layout.n_stored))
                for vector, out in zip(own, totals, strict=True):
                    block.add_group_sums(vector, groups[block.rows], out)
            return np.asarray(totals)

        middle = len(self.spans) // 2
        halves = [half for half in (self.spans[:middle], self.spans[middle:]) if half]
        result: Floats = added_up([own] for own in ordered_map(of_half, halves, self.n_rows))[0]
        return result

    def gram(self, weight: Floats | None) -> Floats:
        (half,) = self.sum(lambda block: [block.half_gram(None if weight is None else weight[block.rows])])
        return self.whole_gram(half)

    def whole_gram(self, half: Floats) -> Floats:
        chosen = self.layout.chosen
        half = (
            self.layout.to_functions(self.layout.to_functions(half).T)
            if chosen is None
            else half.take(chosen, 0).take(chosen, 1)
        )
        result: Floats = half + half.T
        return result

    def written_out(self, block: Block) -> Iterator[tuple[slice, Floats]]:
        """A block as dense pieces of functions by rows, each with its place among the design's rows."""
        size = max(_DENSE_VALUES // self.layout.n_stored, min(2 * self.layout.n_functions, 4096))
        for first in range(0, block.n_rows, size):
            piece = self.layout.to_functions(block.dense(first, first + size))
            yield slice(block.rows.start + first, block.rows.start + first + piece.shape[1]), piece

    def pieces(self) -> Iterator[tuple[slice, Floats]]:
        """The whole design written out a piece at a time, for work that must take the rows in order."""
        for rows in self.spans:
            yield from self.written_out(self.block(rows, last=True))

    def dense(self) -> Floats:
        """The whole design, as functions by rows."""
        return np.hstack([np.empty((self.layout.n_functions, 0)), *(piece for _, piece in self.pieces())])

    def squared_norms(self, root: Floats, *, well_conditioned: bool) -> Callable[[Block], Floats]:
        """A function that gives ‖xᵀ·root‖² for each row of a block."""
        if not root.size:
            return lambda block: np.zeros(block.n_rows)
        if well_conditioned and self.n_rows > self.layout.n_stored:
            stored = self.layout.to_stored(root)
            matrix = stored @ stored.T
            return lambda block: np.maximum(block.quadratic_forms(matrix), 0)
        # Forming root·rootᵀ squares the condition number, and costs more than a few rows do.
        return lambda block: np.concatenate([((root.T @ x) ** 2).sum(axis=0) for _, x in self.written_out(block)])

    @cached_property
    def gram_cost(self) -> float:
        """Roughly how many gradient passes a Gram matrix and its factorisation are worth."""
        layout = self.layout
        n_sparse = layout.values_per_row - layout.n_dense
        nanoseconds = (
            layout.n_dense**2 / 80 + n_sparse * min(n_sparse / 3, 2 + n_sparse / 30) + n_sparse * layout.n_dense / 3
        )
        return (nanoseconds + layout.n_functions**3 / 30 / self.n_rows) / (10 + layout.values_per_row * 0.6)

    @cached
    def _whole_columns(self) -> Any:
        columns, _ = kernels.new_lists()
        for column in self._direct:
            kernels.append_rows(columns, column[None])
        return columns

    def _build(self, rows: slice) -> Block:
        recipe, bases, (columns, values) = self._recipe, self.layout.bases, kernels.new_lists()
        if self.n_rows <= _FEW_ROWS:  # copying them is quicker than handing over each column
            kernels.append_rows(columns, np.array([*self._ones, *self._direct]).reshape(-1, self.n_rows))
        else:
            kernels.append_rows(columns, self._ones)
            kernels.append_slices(columns, self._whole_columns, rows.start, rows.stop)
        evaluated = [
            bases[basis].evaluate([x[rows] for x in self.inputs[basis]], form) for basis, form in recipe.needed
        ]
        bands: list[tuple[int, Band]] = []
        for slot, places in recipe.computed:
            factors = [evaluated[place] for place in places]
            if slot.storage != BANDED:
                matrix, *others = map(np.asarray, factors)
                for other in others:
                    matrix = (other[:, None] * matrix).reshape(-1, matrix.shape[1])
                kernels.append_rows(columns, np.ascontiguousarray(matrix))
            elif len(factors) == 1 and isinstance(factors[0], Band):
                bands.append((slot.stored.start, factors[0]))
            else:
                bands += [(slot.stored.start, band) for band in self._bands(slot, factors)]
        bands.sort(key=lambda placed: placed[1].values is None)
        starts = np.empty((len(bands), rows.stop - rows.start), np.uint32)
        for index, (_, band) in enumerate(bands):
            starts[index] = band.start
        starts += np.array([offset for offset, _ in bands], np.uint32)[:, None]
        runs = [np.ascontiguousarray(band.values) for _, band in bands if band.values is not None]
        for run in runs:
            kernels.append_matrix(values, run)
        return Block(rows, self.layout.n_stored, Storage(columns, recipe.shift, recipe.scale, starts, values), runs)

    def _bands(self, slot: Slot, factors: list[Floats | Band]) -> list[Band]:
        first, *others = (f if isinstance(f, Band) else Band(np.zeros(1, np.uint32), f.T) for f in factors)
        bands, stride = [first], 1
        for inner, outer in zip(slot.nesting, others, strict=False):
            stride *= stored_size(self.layout.bases[inner.basis])
            bands = multiply(bands, outer, stride)
        return bands
