"""A syntax tree to a column. A constant is a column of one row, which broadcasts."""

import unicodedata
from collections.abc import Callable, Container
from datetime import UTC, datetime

import numpy as np

from glmserve.core.arrays import Bools, Floats
from glmserve.core.columns import SECONDS_PER_DAY, Column
from glmserve.core.errors import quote, suggestion
from glmserve.core.expressions import functions
from glmserve.core.expressions.syntax import COMPARISONS, Call, Chain, Name, Node, Number, Prefix, Text

_ARGUMENT_COUNTS = {"I": (1,), "is_missing": (1,), "ifelse": (3,)} | {
    name: counts for name, (_, counts) in functions.NUMERIC.items()
}


def columns_in(tree: Node, known: Container[str]) -> list[str]:
    """The columns that an expression reads. A column named like a constant wins over the constant."""
    names = dict.fromkeys(node.value for node in tree.walk() if isinstance(node, Name))
    return [name for name in names if name in known or name not in functions.CONSTANTS | functions.TRUTH_VALUES]


def days_in(node: Text) -> float:
    try:
        moment = datetime.fromisoformat(node.value)
    except ValueError:
        raise node.mistake("write a date as '2024-12-31' or '2024-12-31T23:59'.") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / SECONDS_PER_DAY


def _truth(holds: Bools, unknown: Bools) -> Column:
    return Column("boolean", np.where(unknown, np.nan, holds))


class Evaluator:
    def __init__(self, columns: dict[str, Column], as_numbers: Callable[[str], Floats]) -> None:
        """`as_numbers` gives a named column's numbers, or explains why it has none."""
        self.columns, self.as_numbers = columns, as_numbers

    def value(self, node: Node) -> Column:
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
                operand = self.numbers(node.operand)
                return _truth(operand == 0, np.isnan(operand))
            case Prefix():
                return Column("number", self.numbers(node.operand) * (-1 if node.operator == "-" else 1))
            case Chain():
                return self.chain(node)
        assert isinstance(node, Call)
        return self.call(node)

    def numbers(self, node: Node, column: Column | None = None) -> Floats:
        column = self.value(node) if column is None else column
        if column.type != "text":
            return column.numbers
        if isinstance(node, Name):
            return self.as_numbers(node.value)
        raise node.mistake(f"{quote(node.text)} is text, where a number is needed.")

    def chain(self, node: Chain) -> Column:
        first, *rest = node.operands
        if node.operators[0] in COMPARISONS or "%in%" in node.operators:
            if len(rest) > 1:
                raise rest[1].mistake("comparisons cannot be chained. Join them with '&'.")
            if node.operators[0] == "%in%":
                return self.membership(first, rest[0])
            return self.compare(node.operators[0], first, self.value(first), rest[0])
        if node.operators[0] in "~:":
            raise rest[0].mistake(f"{quote(node.operators[0])} joins the terms of a formula, and is not arithmetic.")
        result = self.numbers(first)
        for operator, operand in zip(node.operators, map(self.numbers, rest), strict=True):
            if operator in functions.ARITHMETIC:
                result = functions.ARITHMETIC[operator](result, operand)
            else:
                # As in R, one operand can settle the result although the other is missing.
                decisive = float(operator == "|")
                settled = (np.abs(np.sign(result)) == decisive) | (np.abs(np.sign(operand)) == decisive)
                unknown = np.isnan(result) | np.isnan(operand)
                result = np.where(settled, decisive, np.where(unknown, np.nan, 1 - decisive))
        return Column("boolean" if node.operators[0] in "&|" else "number", result)

    def compare(self, operator: str, left_node: Node, left: Column, right_node: Node) -> Column:
        right = self.value(right_node)
        if left.type == right.type == "text":
            if operator not in ("==", "!=") and (left.doubt or right.doubt):
                self.numbers(*((left_node, left) if left.doubt else (right_node, right)))
            rank = {level: index for index, level in enumerate(sorted({*left.levels, *right.levels}))}
            a, b = (np.array([*map(rank.get, side.levels), np.nan])[side.values] for side in (left, right))
        else:
            a, b = self.comparable(left_node, left, right), self.comparable(right_node, right, left)
        return _truth(functions.COMPARE[operator](a, b), np.isnan(a) | np.isnan(b))

    def comparable(self, node: Node, column: Column, other: Column) -> Floats:
        if not (isinstance(node, Text) and other.type == "datetime"):
            return self.numbers(node, column)
        return np.array([days_in(node)])

    def membership(self, node: Node, choices: Node) -> Column:
        if not (isinstance(choices, Call) and choices.function == "c" and not choices.options):
            raise choices.mistake("expected a list, such as c('north', 'south').")
        column, found = self.value(node), np.zeros(1, bool)
        for choice in choices.arguments:
            found = found | (self.compare("==", node, column, choice).values == 1)
        return _truth(found, column.missing)

    def call(self, node: Call) -> Column:
        name = functions.SYNONYMS.get(node.function, node.function)
        if name not in _ARGUMENT_COUNTS:
            known = suggestion(name, sorted(_ARGUMENT_COUNTS))
            raise node.mistake(f"{quote(name)} is not one of the functions that an expression may use. {known}")
        if node.options or len(node.arguments) not in _ARGUMENT_COUNTS[name]:
            counts = " or ".join(map(str, _ARGUMENT_COUNTS[name]))
            raise node.mistake(f"{node.function}() takes {counts} argument(s), without names.")
        first = self.value(node.arguments[0])
        if name == "I":
            return first
        if name == "is_missing":
            return Column("boolean", first.missing.astype(np.float64))
        arguments = [self.numbers(node.arguments[0], first)]
        if name == "ifelse":
            return self.choose(arguments[0], *node.arguments[1:])
        if name in functions.CALENDAR and first.type != "datetime" and isinstance(node.arguments[0], Name):
            raise node.mistake(
                f"{name}() needs a date, and {quote(node.arguments[0].text)} holds numbers. If they are dates "
                "(days since 1970, or 20241231), declare the column as datetime in `types`."
            )
        arguments += map(self.numbers, node.arguments[1:])
        return Column("number", functions.NUMERIC[name][0](*arguments))

    def choose(self, condition: Floats, *branches: Node) -> Column:
        yes, no = map(self.value, branches)
        if not yes.type == no.type == "text":
            chosen = np.where(condition != 0, self.numbers(branches[0], yes), self.numbers(branches[1], no))
            return Column(no.type if no.type == yes.type else "number", np.where(np.isnan(condition), np.nan, chosen))
        levels = sorted({*yes.levels, *no.levels})
        rank = {level: index for index, level in enumerate(levels)}
        a, b = (np.array([*map(rank.get, side.levels), -1])[side.values] for side in (yes, no))
        return Column("text", np.where(np.isnan(condition), -1, np.where(condition != 0, a, b)), levels)
