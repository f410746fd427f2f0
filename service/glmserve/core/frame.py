"""Named columns of equal length, and the variables (columns or expressions) read from them."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from copy import copy
from math import prod
from types import MappingProxyType
from typing import Any

import numpy as np

from glmserve.core import spill
from glmserve.core.arrays import Bools, Floats, Ints
from glmserve.core.columns import Column
from glmserve.core.errors import RefusalError, listing, quote, suggestion
from glmserve.core.expressions.evaluation import Evaluator, columns_in, refuse_inexact_levels
from glmserve.core.expressions.summaries import Learner, learns
from glmserve.core.expressions.syntax import Call, Chain, Name, Tree, parse, unbracketed
from glmserve.core.fills import Fill
from glmserve.core.limits import Limits
from glmserve.core.parallel import ordered_map


def unknown_column(name: str, known: Collection[str], hint: str = "") -> RefusalError:
    return RefusalError("unknown_column", f"The data has no column {quote(name)}. {suggestion(name, [*known])}{hint}")


def columns_behind(variables: Iterable[str], known: Collection[str], limits: Limits) -> list[str]:
    """The columns that the variables read. An exact column name wins over its reading as an expression."""
    found: dict[str, None] = {}
    for variable in variables:
        if variable in known:
            found[variable] = None
            continue
        try:
            names = columns_in(parse(variable, limits), known)
        except RefusalError as error:
            if error.code == "too_large":
                raise
            raise unknown_column(variable, known, f" Nor is it an expression. {error.detail}") from None
        found |= dict.fromkeys(_known(names, known))
    return list(found)


def without(columns: Iterable[str], taken: Collection[str]) -> list[str]:
    """The columns that are not taken, under their own spelling or in another letter case that stands for it."""
    listed = dict.fromkeys(columns)
    others = {name.casefold() for name in taken if name not in listed}
    return [name for name in listed if name not in taken and name.casefold() not in others]


def _known(names: list[str], known: Collection[str]) -> list[str]:
    for name in names:
        if name not in known:
            raise unknown_column(name, known)
    return names


class Frame:
    fills: Mapping[str, Fill] = MappingProxyType({})  # what stands for a gap, by variable
    exposure: str | None = None  # the variable that says how much each row counts when levels are compared in size

    def __init__(
        self,
        columns: dict[str, Column],
        n_rows: int,
        limits: Limits,
        origin: Ints | None = None,
        definitions: Mapping[str, str] | None = None,
    ) -> None:
        """`origin` gives each row's number in the data as it was sent, once some have been left out.

        `definitions` gives the text that is evaluated in place of a variable's own. A variable that needs one and
        has none learns it from these rows.
        """
        self.columns, self.n_rows, self.limits, self.origin = columns, n_rows, limits, origin
        self.definitions = definitions or {}
        self._computed: dict[str, Column] = {}
        self._unfilled: Frame | None = None

    def row_numbers(self, rows: Bools | Ints) -> Ints:
        positions = np.flatnonzero(rows) if rows.dtype == bool else np.asarray(rows, np.intp)
        return positions if self.origin is None else self.origin[positions]

    def take(self, rows: Ints) -> "Frame":
        spill.make_room(16 * len(rows) * len(self.columns), f"A copy of {len(rows):,} rows")
        taken = ordered_map(lambda column: column.take(rows), list(self.columns.values()), len(rows))
        columns = dict(zip(self.columns, taken, strict=True))
        return self.changed(columns=columns, n_rows=len(rows), origin=self.row_numbers(rows))

    def changed(self, **attributes: Any) -> "Frame":
        """It keeps nothing that was worked out from the old attributes."""
        result = copy(self)
        vars(result).update(attributes, _computed={}, _unfilled=None)
        return result

    def defined(self, definitions: Mapping[str, str]) -> "Frame":
        return self.changed(definitions=definitions)

    def with_column(self, name: str, column: Column) -> "Frame":
        return self.changed(columns={**self.columns, name: column})

    def of_grid(self, columns: Mapping[str, Column]) -> "Frame":
        """A row for each combination of these columns' values."""
        shape = [len(own) for own in columns.values()]
        places = np.unravel_index(np.arange(prod(shape)), shape) if shape else ()
        spread = {name: own.take(rows) for (name, own), rows in zip(columns.items(), places, strict=True)}
        return self.changed(columns=spread, n_rows=prod(shape), origin=None)

    @property
    def unfilled(self) -> "Frame":
        if self.fills and self._unfilled is None:
            self._unfilled = self.changed(fills={})
        return self._unfilled or self

    def learned(self, tree: Tree, frequency: Floats | None) -> str:
        """An expression's definition, with what it learns from these rows written in."""
        own = Frame(self.columns, self.n_rows, self.limits.for_definitions, self.origin)

        def as_numbers(definition: str) -> Floats:
            own.refuse_infinite([definition := f"({definition})"])
            return own.numbers(definition)

        return Learner(lambda definition: own[f"({definition})"], as_numbers, frequency).definition(tree)

    def __getitem__(self, variable: str) -> Column:
        if variable in self.columns and variable not in self.fills:
            return self.columns[variable]
        if variable not in self._computed:
            column = self.unfilled[variable] if self.fills else self._evaluate(variable)
            self._computed[variable] = self.fills[variable].into(column) if variable in self.fills else column
        return self._computed[variable]

    def numbers(self, variable: str) -> Floats:
        column = self[variable]
        if column.type != "text":
            return column.numbers
        self.refuse_doubt(variable)
        kind = "text" if column.convention.categories is None else "a category"
        remedy = "Use it as `categorical`, or set its type in `types`."
        self.refuse_rows(variable, ~column.missing, f"is {kind}, where numbers are needed. {remedy}")
        return np.full(self.n_rows, np.nan)

    def levels(self, variable: str) -> tuple[Ints, Sequence[str]]:
        """Each row's level, or -1 for a gap, and the levels' labels."""
        refuse_inexact_levels(self[variable], variable)
        return self[variable].factor

    def groups(self, variable: str) -> tuple[Ints, Sequence[str]]:
        """The same for a grouping. Arithmetic on IDs would make groups that mean nothing."""
        self.refuse_arithmetic(variable)
        return self.levels(variable)

    def refuse_arithmetic(self, grouping: str) -> None:
        if grouping in self.columns:
            return
        tree = unbracketed(self._tree(grouping))
        is_cells = isinstance(tree, Chain) and tree.operators[0] == ":"
        parts = tree.children() if is_cells else (tree,)
        if self[grouping].type != "boolean" and not all(isinstance(unbracketed(p), Name | Call) for p in parts):
            raise RefusalError(
                "invalid_request",
                f"The grouping {quote(grouping)} is arithmetic. A grouping is one column, a call, or the cells of two "
                "columns, written a:b. Nested random effects are (1 | a/b). If you do "
                "mean the arithmetic, put it inside I().",
            )

    def order(self, variable: str) -> Ints:
        """The rows from the earliest to the latest."""
        column = self[variable]
        self.refuse_doubt(variable)
        self.refuse_rows(variable, column.missing, "leaves the row with no place in the order. Fill it in.")
        if column.type == "text" and not column.convention.is_ordered:
            self.refuse_rows(
                variable,
                ~column.missing,
                "is text, whose order need not be that of time. Give a number, a date (`types` and `date_format` "
                "read one), an ordered category, or factor() with its `levels` in order.",
            )
        return np.argsort(column.values, kind="stable")

    def missing(self, variables: Iterable[str]) -> Bools:
        result = np.zeros(self.n_rows, bool)
        for variable in self.incomplete(variables):
            result |= self[variable].missing
        return result

    def incomplete(self, variables: Iterable[str]) -> list[str]:
        return [variable for variable in variables if self[variable].extent.has_missing]

    def refuse_rows(self, variable: str, bad: Bools, problem: str) -> None:
        """Refuse the data if any row is `bad`, naming the first with its value."""
        if not bad.any():
            return
        row, column = int(bad.argmax()), self[variable]
        value = "missing" if column.missing[row] else quote(column.label(column.values[row].item()))
        others = int(bad.sum()) - 1
        place = f"row {self.row_numbers(bad)[0]}" + (f" (and {others:,} more)" if others else "")
        raise RefusalError("invalid_data", f"{quote(variable)} is {value} in {place}, which {problem}")

    def refuse_doubt(self, variable: str) -> None:
        column = self[variable]
        if column.doubt is not None and column.doubt.value in column.levels:
            self.refuse_rows(variable, column.values == column.levels.index(column.doubt.value), column.doubt.reason)

    def refuse_infinite(self, variables: Iterable[str]) -> None:
        for variable in variables:
            low, high, _ = self[variable].extent
            if low != -np.inf and high != np.inf:
                continue
            infinite = np.isinf(self[variable].numbers)
            if variable in self.columns:
                self.refuse_rows(variable, infinite, "is not finite. Correct the value, or leave the cell empty.")
            row = int(infinite.argmax())
            names = columns_behind([variable], self.columns, self.limits)
            inputs = [f"{name} = {self[name].label(self[name].values[row].item())}" for name in names]
            raise RefusalError(
                "invalid_data",
                f"The expression {quote(variable)} is not finite in row {self.row_numbers(infinite)[0]}"
                f"{f', where {listing(inputs)}' if inputs else ''}. Change it, or leave such rows out with `where`.",
            )

    def _tree(self, variable: str) -> Tree:
        if variable not in self.definitions:
            if not learns(tree := parse(variable, self.limits)):
                return tree
            if (definition := self.learned(tree, None)) == tree.text:
                return tree
        return parse(self.definitions.get(variable) or definition, self.limits.for_definitions)

    def _evaluate(self, variable: str) -> Column:
        spill.make_room(8 * self.n_rows * (len(self._computed) + 8), f"The expression {quote(variable)}")
        tree = self._tree(variable)
        inputs = {name: self.columns[name] for name in _known(columns_in(tree, self.columns), self.columns)}
        for name, column in inputs.items():
            if column.doubt is not None and column.doubt.of_spelling:
                self.refuse_doubt(name)
        evaluator = Evaluator(inputs, self.numbers)
        result = evaluator.value(tree)
        if len(result) != self.n_rows or result.type == "text":
            result = result.take(np.arange(self.n_rows) % max(len(result), 1))
        if result.type != "text" and result.extent.has_missing:
            # log(-1) is a fault and not a gap, so mark it as infinite unless an input was missing.
            undefined = result.missing & ~self.missing(inputs) & ~evaluator.asked_gaps
            if undefined.any():
                result = Column("number", np.where(undefined, np.inf, result.values))
        return result
