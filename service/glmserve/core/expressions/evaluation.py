"""A syntax tree to a column. Each operator and function checks the types of what it is given.

A constant is a column of one row, which broadcasts.
"""

import re
import unicodedata
from collections.abc import Callable, Container, Mapping
from dataclasses import replace

import numpy as np

from glmserve.core import progress
from glmserve.core.arrays import Bools, Floats
from glmserve.core.columns import Column
from glmserve.core.errors import RefusalError, quote
from glmserve.core.expressions import functions, labels
from glmserve.core.expressions.comparison import Side, are_labels, as_dates, compared, label_keys, truth
from glmserve.core.expressions.constants import Options, joined, moment, sequence
from glmserve.core.expressions.signatures import LISTS, SUMMARIES, bound, function_of, is_call
from glmserve.core.expressions.syntax import COMPARISONS, Call, Chain, Name, Number, Prefix, Text, Tree, unbracketed

_NAMED_CONSTANTS = functions.CONSTANTS.keys() | functions.TRUTH_VALUES.keys()
_BARE_DATE = re.compile(r"(?:19|20)\d\d([-/])[01]?\d\1[0-3]?\d|[0-3]?\d([-/])[0-3]?\d\2(?:19|20)\d\d")


def columns_in(tree: Tree, known: Container[str]) -> list[str]:
    """The columns that an expression reads. A column named like a constant wins over the constant."""
    names = dict.fromkeys(node.value for node in tree.walk() if isinstance(node, Name))
    return [name for name in names if name in known or name not in _NAMED_CONSTANTS]


def constant(node: Tree) -> Column:
    """A value or a list of values, which reads no column."""
    if names := columns_in(node, ()):
        raise node.mistake(f"expected a constant, but found the name {quote(names[0])}. Put text in quotes.")
    return Evaluator({}, lambda name: np.empty(0), takes_lists=True).value(node)


class Evaluator:
    def __init__(
        self, columns: Mapping[str, Column], as_numbers: Callable[[str], Floats], *, takes_lists: bool = False
    ) -> None:
        """`as_numbers` gives a named column's numbers, or explains why it has none."""
        self.columns, self.as_numbers, self.takes_lists = columns, as_numbers, takes_lists
        # The rows in which the expression itself asks for a gap, as NA and `cut` do.
        self.asked_gaps: Bools = np.zeros(1, bool)

    def value(self, node: Tree) -> Column:
        match node:
            case Number():
                return Column("number", np.array([node.value]))
            case Text():
                return Column("text", np.zeros(1, np.int32), [unicodedata.normalize("NFC", node.value)])
            case Name() if node.value in self.columns:
                return self.columns[node.value]
            case Name() if node.value in functions.TRUTH_VALUES:
                return Column("boolean", np.array([float(functions.TRUTH_VALUES[node.value])]))
            case Name():
                return Column("number", np.array([functions.CONSTANTS[node.value]]))
            case Prefix(operator="("):
                return self.value(node.operand)
            case Prefix(operator="!"):
                return Column("boolean", 1 - self.truths(node.operand))
            case Prefix():
                return Column("number", self.numbers(self.side(node.operand)) * (-1 if node.operator == "-" else 1))
            case Chain():
                return self.chain(node)
        assert isinstance(node, Call)
        return self.call(node)

    def side(self, node: Tree) -> Side:
        column = self.value(node)
        return Side(node, column, (len(column) == 1 or self.takes_lists) and not columns_in(node, self.columns))

    def numbers(self, side: Side) -> Floats:
        """A truth value counts as 0 or 1, and a date as days since 1970."""
        if side.column.type != "text":
            return side.column.numbers
        if isinstance(name := unbracketed(side.node), Name):
            return self.as_numbers(name.value)
        raise side.node.mistake(f"{quote(side.node.text)} is text, where a number is needed.")

    def truths(self, node: Tree) -> Floats:
        """A column that holds only 0 and 1 is taken for one of truth values."""
        side = self.side(node)
        if side.column.type == "boolean" or side.is_gap:
            return side.column.numbers
        values = self.numbers(side)
        if side.is_constant or side.column.type == "datetime" or (np.abs(values - 0.5) != 0.5)[values == values].any():
            raise node.mistake(
                f"logic takes truth values, and {quote(node.text)} is not one. Write a comparison, such as x != 0. "
                "For an effect of each group, write random_effect(group)."
            )
        return values

    def chain(self, node: Chain) -> Column:
        progress.reached(0)  # a request that has been cancelled hears of it here
        first, *rest = node.operands
        if node.operators[0] in COMPARISONS or "%in%" in node.operators:
            if len(rest) > 1:
                raise rest[1].mistake("comparisons cannot be chained. Join them with '&'.")
            if node.operators[0] == "%in%":
                return self.membership(self.side(first), rest[0])
            return compared(node.operators[0], *self.keys(node.operators[0], self.side(first), self.side(rest[0])))
        if node.operators[0] == "~":
            raise rest[0].mistake("'~' parts the sides of a formula, and is not arithmetic.")
        if node.operators[0] == ":":
            return self.range(node) if not columns_in(node, self.columns) else self.cells(node, node.operands, ":")
        return self.logic(node) if node.operators[0] in "&|" else self.arithmetic(node)

    def logic(self, node: Chain) -> Column:
        """As in R, one operand can settle the result although the other is missing."""
        rest = map(self.truths, node.operands)  # one at a time, since each has a value for every row
        result = next(rest)
        decisive = float(node.operators[0] == "|")
        for operand in rest:
            result = np.where((result == decisive) | (operand == decisive), decisive, result * operand)
        return Column("boolean", result)

    def arithmetic(self, node: Chain) -> Column:
        """A date plus or minus a number of days is a date. Anything else is a number."""
        _refuse_bare_date(node)
        rest = map(self.side, node.operands)
        left = next(rest)
        for operator, right in zip(node.operators, rest, strict=True):
            work, kinds = functions.ARITHMETIC[operator], (left.column.type, right.column.type)
            if len({len(left.column), len(right.column)} - {1}) > 1:
                raise right.node.mistake("these two lists differ in length.")
            if operator == "-" and "datetime" in kinds and {*kinds} <= {"datetime", "text"}:
                result = Column("number", work(*(dates.numbers for dates in as_dates(left, right))))
            elif kinds.count("datetime") == 1 and (operator == "+" or (operator == "-" and kinds[0] == "datetime")):
                dates, days = (left, right) if kinds[0] == "datetime" else (right, left)
                own, shift = dates.column, self.numbers(days)
                local = None if own.local is None else work(own.local, shift)
                result = Column("datetime", work(own.numbers, shift), convention=own.convention, local=local)
            else:
                result = Column("number", work(self.numbers(left), self.numbers(right)))
            left = Side(node, result, left.is_constant and right.is_constant)
        return left.column

    def keys(self, operator: str, left: Side, right: Side) -> tuple[Floats, Floats]:
        """Numbers that compare as the two sides do."""
        if are_labels(left, right):
            for side in (left, right) if operator not in ("==", "!=") else ():
                if side.column.doubt is not None:  # it says why these are not numbers or dates
                    self.numbers(side)
            return label_keys(operator, left, right)
        if "datetime" in (left.column.type, right.column.type):
            for side in (left, right):
                if side.column.type == "text" and side.column.doubt is not None:
                    self.numbers(side)
            a, b = as_dates(left, right)
            return a.numbers, b.numbers
        return self.numbers(left), self.numbers(right)

    def membership(self, own: Side, choices: Tree) -> Column:
        """As in R it is never missing: a gap is among the choices only if NA is."""
        items = choices.arguments if isinstance(choices, Call) and choices.function == "c" else (choices,)
        if items == (choices,) and columns_in(choices, self.columns):
            raise choices.mistake("expected a list, such as c('north', 'south').")
        found = np.zeros(len(own.column), bool)
        for item in items:
            if columns_in(item, self.columns):
                found = found | np.equal(*self.keys("==", own, self.side(item)))
                continue
            values, listed = self.keys("==", own, Side(item, constant(item), True))
            found = found | np.isin(values, listed) | (own.column.missing & np.isnan(listed).any())
        return truth(found, np.zeros(1, bool))

    def range(self, node: Chain) -> Column:
        self.admit_list(node)
        ends = [self.numbers(self.side(operand)) for operand in node.operands]
        if [len(end) for end in ends] != [1, 1]:
            raise node.mistake("a range has two ends, as in 1:5.")
        return Column("number", sequence(ends[0][0], ends[1][0], None, None, node))

    def admit_list(self, node: Tree) -> None:
        if not self.takes_lists:
            raise node.mistake(f"{quote(node.text)} is a list, where each row needs one value.")

    def cells(self, node: Tree, parts: tuple[Tree, ...], separator: str) -> Column:
        if not parts or any(not columns_in(part, self.columns) for part in parts):
            raise node.mistake("cells are made of columns, as in school:room.")
        column = labels.cells([self.levels(part) for part in parts], separator)
        if len({*column.levels}) < len(column.levels):
            raise node.mistake("two cells would have one label. Write interaction() with another `sep`.")
        return column

    def levels(self, node: Tree) -> Column:
        refuse_inexact_levels(column := self.value(node), node.text)
        return column

    def call(self, node: Call) -> Column:
        progress.reached(0)
        name, given = function_of(node), bound(node)
        if name in SUMMARIES:
            raise node.mistake(f"{name}() is learned from the training rows, and cannot stand here.")
        if name in LISTS:
            return self.listed(node)
        if name == "interaction":
            return self.cells(node, node.arguments, Options(node, constant).single("sep", str, "."))
        if name == "ifelse":
            return self.choose(self.truths(given["test"]), self.side(given["yes"]), self.side(given["no"]))
        if name in ("factor", "ordered", "cut"):
            return self.cut(node) if name == "cut" else self.factor(node)
        first, *rest = map(self.side, given.values())
        if name == "I":
            return first.column
        if name == "is_missing":
            return Column("boolean", first.column.missing.astype(np.float64))
        if name.startswith("as."):
            return self.converted(name, first)
        if name in functions.CALENDAR:
            return Column("number", functions.NUMERIC[name](self.dates(name, first).clock))
        if len({len(side.column) for side in (first, *rest)} - {1}) > 1:
            raise node.mistake("these two lists differ in length.")
        if name in ("pmin", "pmax") and _are_dates(first, rest[0]):
            is_first = compared("<" if name == "pmin" else ">", *self.keys("<", first, rest[0]))
            return self.choose(is_first.numbers, first, rest[0])
        return Column("number", functions.NUMERIC[name](*map(self.numbers, (first, *rest))))

    def listed(self, node: Call) -> Column:
        self.admit_list(node)
        if node.function == "c":
            return joined(map(self.value, node.arguments), node)
        options = Options(node, constant)
        start, end, step, length = (options.single(name, float) for name in ("from", "to", "by", "length.out"))
        if end is None and length is not None:
            end, step = start + (1.0 if step is None else step) * (np.ceil(length) - 1), None
        start, end = (1.0, start) if end is None else (start, end)
        return Column("number", sequence(start, end, step, length, node))

    def dates(self, function: str, side: Side) -> Column:
        if side.column.type != "datetime":
            self.numbers(side)
            raise side.node.mistake(
                f"{function}() needs a date, and {quote(side.node.text)} holds numbers. Declare a column of dates such "
                "as 20241231 as datetime in `types`, or turn days since 1970 into dates with as.Date()."
            )
        return side.column

    def converted(self, function: str, side: Side) -> Column:
        column = side.column
        if function == "as.character":
            return labels.as_text(self.levels(side.node))
        if function == "as.logical":
            return truth(self.numbers(side) != 0, column.missing)
        if function == "as.Date" and side.is_constant and column.type == "text":
            days = [np.floor(moment(text, side.node)[0]) for text in column.levels]
            return Column("datetime", np.array([*days, np.nan])[column.values])
        if function == "as.Date":
            return Column("datetime", np.floor(column.clock) if column.type == "datetime" else self.numbers(side))
        if is_call(inner := unbracketed(side.node), "interaction") or (
            isinstance(inner, Chain) and ":" in inner.operators and column.type == "text"
        ):
            raise side.node.mistake("cells have no numbers. Use them as a factor, or as a grouping.")
        values = labels.numbers_in(column) if column.type == "text" else column.numbers
        self.asked_gaps = self.asked_gaps | (np.isnan(values) & (column.type == "text"))
        return Column("number", np.trunc(values) if function == "as.integer" else values)

    def factor(self, node: Call) -> Column:
        options = Options(node, constant)
        column = self.levels(options.given["x"])
        is_ordered = is_call(node, "ordered") or options.single("ordered", bool, column.convention.is_ordered)
        if "levels" not in options.given:
            return labels.as_labels(column, is_ordered=is_ordered)
        relabelling = options.relabelling()
        are_numbers = relabelling.levels_are_numbers and "labels" not in options.given
        positions = relabelling.positions(column)
        self.asked_gaps = self.asked_gaps | (positions < 0)
        # Levels that are listed have been put in order by whoever listed them.
        return labels.labelled(positions, relabelling.labels, is_ordered=True, are_numbers=are_numbers)

    def cut(self, node: Call) -> Column:
        options = Options(node, constant)
        side = self.side(options.given["x"])
        bands = options.bands(of_dates=side.column.type == "datetime")
        x = side.column.clock if side.column.type == "datetime" else self.numbers(side)
        positions = bands.positions(x)
        self.asked_gaps = self.asked_gaps | ((positions < 0) & ~np.isnan(x))
        if options.numbers_bands:
            return Column("number", np.where(positions < 0, np.nan, positions + 1.0))
        return labels.labelled(positions, bands.labels, is_ordered=True)

    def choose(self, condition: Floats, yes: Side, no: Side) -> Column:
        for side, picks in ((yes, condition == 1), (no, condition == 0)):
            self.asked_gaps = self.asked_gaps | (picks & side.is_gap)
        if len({len(condition), len(yes.column), len(no.column)} - {1}) > 1:
            raise yes.node.mistake("these lists differ in length.")

        def chosen(a: Floats, b: Floats) -> Floats:
            return np.where(condition == 1, a, np.where(condition == 0, b, np.nan))

        kinds = {side.column.type for side in (yes, no) if not side.is_gap}
        if kinds == {"text"}:
            levels = sorted({*yes.column.levels, *no.column.levels})
            texts = (Side(s.node, Column("text", *s.column.factor), s.is_constant) for s in (yes, no))
            return Column("text", np.nan_to_num(chosen(*label_keys("==", *texts)), nan=-1).astype(np.int32), levels)
        if _are_dates(yes, no):
            a, b = as_dates(yes, no)
            dates = Column("datetime", chosen(a.numbers, b.numbers), convention=a.convention)
            return dates if a.local is None and b.local is None else replace(dates, local=chosen(a.clock, b.clock))
        return Column("boolean" if kinds == {"boolean"} else "number", chosen(self.numbers(yes), self.numbers(no)))


def _refuse_bare_date(node: Chain) -> None:
    for first, last in zip(node.operands, node.operands[2:], strict=False):
        if _BARE_DATE.fullmatch(text := node.source[first.start : last.end]):
            raise first.mistake(f"{text} would be arithmetic. Write a date in quotes, year first: '2024-12-31'.")


def _are_dates(*sides: Side) -> bool:
    """Whether the sides are dates, of which a constant may be written as text."""
    kinds = {
        side.column.type for side in sides if not (side.is_gap or (side.is_constant and side.column.type == "text"))
    }
    return kinds == {"datetime"}


def refuse_inexact_levels(column: Column, variable: str) -> None:
    """Floats from 2⁵³ on have lost their last digits, so two long IDs may have become one."""
    low, high, _ = column.extent
    if column.type == "number" and column.values.dtype == np.float64 and 2**53 <= max(-low, high) < np.inf:
        raise RefusalError(
            "invalid_data",
            f"{quote(variable)} holds numbers too long to be told apart as levels, such as {max(-low, high):.0f}. "
            "Send such IDs as text: in JSON, in quotes.",
        )
