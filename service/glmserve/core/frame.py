"""Named columns of equal length, and the variables (columns or expressions) read from them."""

from collections.abc import Collection, Iterable

import numpy as np

from glmserve.core import spill
from glmserve.core.arrays import Bools, Floats, Ints
from glmserve.core.columns import Column
from glmserve.core.errors import RefusalError, listing, quote, suggestion
from glmserve.core.expressions.evaluation import Evaluator, columns_in
from glmserve.core.expressions.syntax import Name, parse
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
        for name in names:
            if name not in known:
                raise unknown_column(name, known)
            found[name] = None
    return list(found)


class Frame:
    def __init__(self, columns: dict[str, Column], n_rows: int, limits: Limits, origin: Ints | None = None) -> None:
        """`origin` gives each row's number in the data as it was sent, once some have been left out."""
        self.columns, self.n_rows, self.limits, self.origin = columns, n_rows, limits, origin
        self._computed: dict[str, Column] = {}

    def row_numbers(self, rows: Bools | Ints) -> Ints:
        positions = np.flatnonzero(rows) if rows.dtype == bool else np.asarray(rows, np.intp)
        return positions if self.origin is None else self.origin[positions]

    def take(self, rows: Ints) -> "Frame":
        spill.expect(16 * len(rows) * len(self.columns), f"A copy of {len(rows):,} rows")
        taken = ordered_map(lambda column: column.take(rows), list(self.columns.values()), len(rows))
        return Frame(dict(zip(self.columns, taken, strict=True)), len(rows), self.limits, self.row_numbers(rows))

    def __getitem__(self, variable: str) -> Column:
        if variable in self.columns:
            return self.columns[variable]
        if variable not in self._computed:
            self._computed[variable] = self._evaluate(variable)
        return self._computed[variable]

    def numbers(self, variable: str) -> Floats:
        column = self[variable]
        if column.type != "text":
            return column.numbers
        self.refuse_doubt(variable)
        present = ~column.missing
        self.refuse_rows(
            variable, present, "is text, where numbers are needed. Use it as `categorical`, or set its type in `types`."
        )
        return np.full(self.n_rows, np.nan)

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

    def _evaluate(self, variable: str) -> Column:
        spill.expect(8 * self.n_rows * (len(self._computed) + 8), f"The expression {quote(variable)}")
        tree = parse(variable, self.limits)
        inputs = {name: self.columns[name] for name in columns_behind([variable], self.columns, self.limits)}
        for name, column in inputs.items():
            if column.doubt is not None and column.doubt.of_spelling:
                self.refuse_doubt(name)
        result = Evaluator(inputs, self.numbers).value(tree)
        if len(result) != self.n_rows or result.type == "text":
            result = result.take(np.arange(self.n_rows) % len(result))
        if result.type != "text" and result.extent.has_missing:
            # log(-1) is a fault and not a gap, so mark it as infinite unless an input was missing.
            undefined = result.missing & ~self.missing(inputs)
            if "NA" not in inputs and any(isinstance(node, Name) and node.value == "NA" for node in tree.walk()):
                stand_in = {**inputs, "NA": Column("number", np.ones(1))}  # gaps that were asked for then vanish
                undefined &= Evaluator(stand_in, self.numbers).value(tree).missing
            if undefined.any():
                result = Column("number", np.where(undefined, np.inf, result.values))
        return result
