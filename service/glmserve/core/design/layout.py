"""Where each term's values are stored in a block, and how stored columns map to the solver's functions."""

from collections.abc import Sequence
from functools import cached_property
from math import prod
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from glmserve.core.arrays import Array, Floats, Ints
from glmserve.core.bases.base import Basis, Form
from glmserve.core.bases.linear import Linear
from glmserve.core.design.term import Component, Term

# The order of storage. A direct term is one column of the data, read where it lies.
CONSTANT, DIRECT, DENSE, BANDED = range(4)


class Slot(NamedTuple):
    """One term's place. `nesting` lists its components from the fastest-varying stored index to the slowest."""

    storage: int
    nesting: list[Component]
    stored: slice
    functions: slice


class Recipe(NamedTuple):
    """How to build a block: bases read where they lie, bases to evaluate, and the places of each term's among those."""

    has_constant: int
    direct: list[int]
    shift: Floats
    scale: Floats
    needed: list[tuple[int, Form]]
    computed: list[tuple[Slot, list[int]]]


def stored_size(basis: Basis) -> int:
    return basis.size if basis.coding is None else len(basis.coding)


class Layout:
    def __init__(self, bases: Sequence[Basis], terms: Sequence[Term]) -> None:
        self.bases, self.terms = bases, terms
        ends = np.cumsum([prod(len(p.kept(bases[p.basis])) for p in term.components) for term in terms]).tolist()
        functions = [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]
        self.functions = dict(zip((term.name for term in terms), functions, strict=True))
        self.n_functions: int = ends[-1]
        self.slots: dict[str, Slot] = {}
        self.n_stored = self.n_dense = self.values_per_row = 0
        for term in sorted(terms, key=self._storage):
            storage, span = self._storage(term), self.functions[term.name]
            if span.start == span.stop:
                continue
            # The widest component varies fastest, so that its values stay one run.
            nesting = sorted(term.components, key=lambda part: -bases[part.basis].width)
            start, self.n_stored = self.n_stored, self.n_stored + prod(stored_size(bases[p.basis]) for p in nesting)
            self.slots[term.name] = Slot(storage, nesting, slice(start, self.n_stored), span)
            self.values_per_row += prod(bases[part.basis].width for part in nesting)
            if storage != BANDED:
                self.n_dense = self.n_stored

    def _storage(self, term: Term) -> int:
        used = [self.bases[part.basis] for part in term.components]
        if any(basis.banded for basis in used):
            return BANDED
        return CONSTANT if not used else DIRECT if len(used) == 1 and isinstance(used[0], Linear) else DENSE

    @cached_property
    def recipe(self) -> Recipe:
        return self._recipe(None)

    @cached_property
    def raw_recipe(self) -> Recipe:
        return self._recipe("raw")

    def _recipe(self, form: Form | None) -> Recipe:
        direct, computed, shift, scale = [], [], np.zeros(self.n_dense), np.ones(self.n_dense)
        needed: dict[tuple[int, Form], int] = {}
        for slot in self.slots.values():
            keys = [(part.basis, form or part.form) for part in slot.nesting]
            if slot.storage >= DENSE:
                computed.append((slot, [needed.setdefault(key, len(needed)) for key in keys]))
            elif keys and isinstance(basis := self.bases[keys[0][0]], Linear):
                direct.append(keys[0][0])
                shift[slot.stored.start], scale[slot.stored.start] = basis.shift_and_scale(keys[0][1])
        return Recipe(int(not self.terms[0].components), direct, shift, scale, list(needed), computed)

    @cached_property
    def selection(self) -> csr_array:
        """Stored columns by functions: the conditioned functions are the stored columns times this."""
        entries = [self._entries(term, self.slots[term.name]) for term in self.terms if term.name in self.slots]
        rows, columns, values = map(np.concatenate, zip(*entries, strict=True))
        return csr_array((values, (rows, columns)), shape=(self.n_stored, self.n_functions))

    @cached_property
    def _transposed(self) -> csr_array:
        return self.selection.T.tocsr()

    @cached_property
    def chosen(self) -> Ints | None:
        """The stored column that each function is, unless some are mixtures."""
        is_one = (np.diff(self._transposed.indptr) == 1).all() and (self._transposed.data == 1).all()
        return self._transposed.indices if is_one else None

    def to_stored(self, coefficients: Floats) -> Floats:
        result: Floats = self.selection @ coefficients
        return result

    def to_functions(self, sums: Floats) -> Floats:
        """Sums over stored columns (the first axis) as sums over the conditioned functions."""
        result: Floats = self._transposed @ sums
        return result

    def squares_to_functions(self, squares: Floats) -> Floats:
        """The same for sums of squares. It is exact for a function that is one stored column, and else a rough size."""
        return np.asarray(self._transposed.power(2) @ squares)

    def _entries(self, term: Term, slot: Slot) -> tuple[Ints, Ints, Floats]:
        rows: Array = np.array([slot.stored.start])
        columns, values, function_stride = np.array([slot.functions.start]), np.ones(1), 1
        if slot.storage <= DIRECT:
            return rows, columns, values
        for part in term.components:
            basis = self.bases[part.basis]
            kept = part.kept(basis)
            if basis.coding is None:
                stored, function, value = np.array(kept), np.arange(len(kept)), np.ones(len(kept))
            else:
                stored, function = np.nonzero(basis.coding[:, kept])
                value = basis.coding[:, kept][stored, function]
            stride = prod(stored_size(self.bases[inner.basis]) for inner in slot.nesting[: slot.nesting.index(part)])
            rows = np.add.outer(stored * stride, rows).ravel()
            columns = np.add.outer(function * function_stride, columns).ravel()
            values, function_stride = np.multiply.outer(value, values).ravel(), function_stride * len(kept)
        return rows, columns, values

    @cached_property
    def magnitudes(self) -> Floats:
        """The rounding that each conditioned function inherits from its inputs, in units of machine precision."""
        result = np.zeros(self.n_functions)
        for slot in self.slots.values():
            used = [(self.bases[part.basis], part.form) for part in slot.nesting]
            result[slot.functions] = sum(b.magnitude for b, form in used if form == "centred" or b.is_centred)
        return result
