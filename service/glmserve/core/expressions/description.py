"""A syntax tree to a graph that gives what `evaluation` gives. The tree has been evaluated before, so it is valid."""

import unicodedata
from collections.abc import Mapping

from glmserve.core import graph
from glmserve.core.columns import number_label
from glmserve.core.errors import RefusalError, quote
from glmserve.core.expressions import described_labels, functions
from glmserve.core.expressions.constants import Options, items_of, moment
from glmserve.core.expressions.described_labels import position_among
from glmserve.core.expressions.described_numbers import ARITHMETIC, COMPARE, NUMERIC
from glmserve.core.expressions.evaluation import columns_in, constant
from glmserve.core.expressions.signatures import bound, function_of
from glmserve.core.expressions.syntax import COMPARISONS, Call, Chain, Name, Number, Prefix, Text, Tree
from glmserve.core.graph import Value, provided, where


def _when_known(result: graph.Node, *values: Value) -> graph.Node:
    is_given = (value.node.operation in ("number", "text") and value.node.data == value.node.data for value in values)
    return provided((value.is_known for value, given in zip(values, is_given, strict=True) if not given), result)


def _is_gap(value: Value) -> bool:
    return value.node.operation == "number" and value.node.data != value.node.data


def _no_export(node: Tree, cause: str) -> RefusalError:
    return RefusalError("invalid_request", f"{quote(node.text)} has no export as SQL or ONNX. {cause}")


def _clock(value: Value, place: Tree) -> graph.Node:
    if value.has_local_times:
        raise _no_export(place, "It reads the clock of a time's own zone. Fit to local times that have no zone.")
    return value.node


class Describer:
    def __init__(self, columns: Mapping[str, Value]) -> None:
        self.columns = columns

    def value(self, node: Tree) -> Value:
        match node:
            case Number():
                return Value(graph.number(node.value))
            case Text():
                return Value(graph.text(unicodedata.normalize("NFC", node.value)), "text")
            case Name() if node.value in self.columns:
                return self.columns[node.value]
            case Name() if node.value in functions.TRUTH_VALUES:
                return Value(graph.number(functions.TRUTH_VALUES[node.value]), "boolean")
            case Name():
                return Value(graph.number(functions.CONSTANTS[node.value]))
            case Prefix(operator="!"):
                return Value(1 - self.value(node.operand).node, "boolean")
            case Prefix():
                operand = self.value(node.operand)
                return (
                    operand if node.operator == "(" else Value(-operand.node if node.operator == "-" else operand.node)
                )
            case Chain():
                return self.chain(node)
        assert isinstance(node, Call)
        return self.call(node)

    def chain(self, node: Chain) -> Value:
        first, *rest = node.operands
        if node.operators[0] in COMPARISONS:
            return self.compare(node.operators[0], self.value(first), self.value(rest[0]), node)
        if node.operators[0] == "%in%":
            return self.membership(self.value(first), rest[0], node)
        values = list(map(self.value, node.operands))
        if node.operators[0] == ":":
            return described_labels.cells(values, ":")
        result = values[0]
        for operator, operand in zip(node.operators, values[1:], strict=True):
            if operator in ARITHMETIC:
                a, b = self.dated(result, operand, node) if "text" in (result.type, operand.type) else (result, operand)
                dates = [side for side in (a, b) if side.type == "datetime"]
                is_date = len(dates) == 1 and (operator == "+" or (operator == "-" and a.type == "datetime"))
                result = (dates[0] if is_date else Value(graph.ONE))._replace(node=ARITHMETIC[operator](a.node, b.node))
            else:  # as in R, one operand can settle the result although the other is missing
                is_or = operator == "|"
                settles = result.node.equals(is_or) | operand.node.equals(is_or)
                result = Value(where(settles, is_or, _when_known(graph.number(not is_or), result, operand)), "boolean")
        return result

    def dated(self, left: Value, right: Value, place: Tree) -> tuple[Value, Value]:
        """Where one side is a date, a text on the other is one too."""

        def as_date(own: Value, other: Value) -> Value:
            if other.type != "datetime" or _is_gap(own):
                return own
            if own.type != "text":
                has_zone = own.has_local_times
            elif own.node.operation == "text":
                days, has_zone = moment(own.node.data, place)
                own = Value(graph.number(days), "datetime")
            else:
                raise _no_export(place, "Write the date as one text.")
            if not has_zone:
                _clock(other, place)
            return own

        return as_date(left, right), as_date(right, left)

    def compare(self, operator: str, left: Value, right: Value, place: Tree) -> Value:
        left, right = self.dated(left, right, place)
        keys = self.label_keys(operator, left, right, place) if "text" in (left.type, right.type) else None
        return Value(_when_known(COMPARE[operator](*keys or (left.node, right.node)), left, right), "boolean")

    def label_keys(self, operator: str, left: Value, right: Value, place: Tree) -> tuple[graph.Node, graph.Node]:
        if _is_gap(left) or _is_gap(right):
            return graph.ONE, graph.ONE
        if operator not in ("==", "!="):
            if (order := left.categories or right.categories) is None:
                raise _no_export(place, "Engines sort text differently. List the levels with %in%.")
            a, b = (position_among(side, order) for side in (left, right))
            return where(a < len(order), a), where(b < len(order), b)
        for own, other in ((left, right), (right, left)):
            if other.find is None and other.node.operation in ("text", "number"):
                label = other.node.data if other.type == "text" else number_label(other.node.data)
                return position_among(own, [label]), graph.number(0)
        if left.find or right.find:
            raise _no_export(place, "It compares labels that are computed. Compare them with a constant.")
        return left.node, right.node

    def membership(self, own: Value, choices: Tree, place: Tree) -> Value:
        matches = []
        for item in choices.arguments if isinstance(choices, Call) and choices.function == "c" else (choices,):
            if columns_in(item, self.columns):
                matches.append(self.compare("==", own, self.value(item), place).node)
                continue
            listed = constant(item)
            for choice in items_of(listed):
                other = Value(graph.text(choice) if isinstance(choice, str) else graph.number(choice or 0), listed.type)
                is_gap = where(own.is_known, 0, 1)
                matches.append(is_gap if choice is None else self.compare("==", own, other, place).node)
        return Value(where(graph.total(where(match > 0, 1, 0) for match in matches) > 0, 1, 0), "boolean")

    def call(self, node: Call) -> Value:
        name, given = function_of(node), bound(node)
        if name == "interaction":
            separator = Options(node, constant).single("sep", str, ".")
            return described_labels.cells(list(map(self.value, node.arguments)), separator)
        if name in ("factor", "ordered", "cut"):
            return self.labelled(name, self.value(given["x"]), Options(node, constant))
        first, *rest = map(self.value, given.values())
        if name == "I":
            return first
        if name == "is_missing":
            return Value(where(first.is_known, 0, 1), "boolean")
        if name == "ifelse":
            return self.choose(first.node, *self.dated(rest[0], rest[1], node), node)
        if name.startswith("as."):
            return self.converted(name, first, node)
        if name in ("pmin", "pmax") and "datetime" in (first.type, rest[0].type):
            is_first = self.compare("<" if name == "pmin" else ">", first, rest[0], node)
            return self.choose(is_first.node, *self.dated(first, rest[0], node), node)
        x = _clock(first, node) if name in functions.CALENDAR else first.node
        return Value(_when_known(NUMERIC[name](x, *(value.node for value in rest)), first, *rest))

    def labelled(self, function: str, x: Value, options: Options) -> Value:
        if function == "cut":
            bands = options.bands(of_dates=x.type == "datetime")
            band = described_labels.band_of(_clock(x, options.call), bands)
            if options.numbers_bands:
                return Value(where(band < len(bands.labels), band + 1))
            return described_labels.enumerated(band, bands.labels)
        if "levels" not in options.given:
            return described_labels.as_labels(x)
        relabelling = options.relabelling()
        return described_labels.enumerated(position_among(x, relabelling.levels), relabelling.labels)

    def converted(self, function: str, x: Value, place: Tree) -> Value:
        if function == "as.character":
            return described_labels.as_labels(x)._replace(categories=None)
        if function == "as.logical":
            return Value(_when_known(COMPARE["!="](x.node, 0), x), "boolean")
        if function == "as.Date":
            x = self.dated(x, Value(graph.ONE, "datetime"), place)[0]
            return Value(graph.floor(_clock(x, place)) if x.type == "datetime" else x.node, "datetime")
        if x.type != "text":
            return Value(NUMERIC["trunc"](x.node) if function == "as.integer" else x.node)
        if x.categories is None:
            raise _no_export(place, "Engines read numbers from text differently. Use `types` and `missing_values`.")
        found = position_among(x, x.categories)
        return Value(where(found < len(x.categories), found + 1))

    def choose(self, condition: graph.Node, yes: Value, no: Value, place: Tree) -> Value:
        if yes.find or no.find:
            raise _no_export(place, "It chooses between labels that are computed. Put the choice inside the call.")
        kinds = {side.type for side in (yes, no) if not _is_gap(side)}
        kind = kinds.pop() if len(kinds) == 1 else "number"
        gap = graph.text("") if kind == "text" else graph.MISSING
        a, b = (gap if _is_gap(side) else side.node for side in (yes, no))
        chosen = where(condition.equals(1), a, where(condition.equals(0), b, gap))
        return Value(chosen, kind, has_local_times=yes.has_local_times or no.has_local_times)
