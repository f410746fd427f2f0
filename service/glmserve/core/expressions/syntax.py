"""Text to a syntax tree, with R's precedence. Expressions and formulas share this grammar."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from glmserve.core.errors import RefusalError, quote
from glmserve.core.limits import Limits


@dataclass(frozen=True)
class Tree:
    source: str
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.source[self.start : self.end]

    def mistake(self, problem: str) -> RefusalError:
        return mistake_at(self.source, self.start, problem)

    def children(self) -> tuple["Tree", ...]:
        return ()

    def walk(self) -> Iterator["Tree"]:
        yield self
        for child in self.children():
            yield from child.walk()


@dataclass(frozen=True)
class Number(Tree):
    value: float


@dataclass(frozen=True)
class Text(Tree):
    value: str


@dataclass(frozen=True)
class Name(Tree):
    value: str


@dataclass(frozen=True)
class Prefix(Tree):
    """An operator before one operand. Brackets count as the operator "("."""

    operator: str
    operand: Tree

    def children(self) -> tuple[Tree, ...]:
        return (self.operand,)


@dataclass(frozen=True)
class Chain(Tree):
    """Operands joined by operators of one precedence. It is flat, so a long sum needs no deep recursion."""

    operands: tuple[Tree, ...]
    operators: tuple[str, ...]

    def children(self) -> tuple[Tree, ...]:
        return self.operands


@dataclass(frozen=True)
class Call(Tree):
    """A function call. A list in square brackets is a call of `c`."""

    function: str
    arguments: tuple[Tree, ...]
    options: tuple[tuple[str, Tree], ...]

    def children(self) -> tuple[Tree, ...]:
        return (*self.arguments, *(value for _, value in self.options))


COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_LEVELS = (("~",), ("|",), ("&",), COMPARISONS, ("+", "-"), ("*", "/"), ("%%", "%/%", "%in%"), (":",), ("^",))
_PRECEDENCE = {operator: level for level, operators in enumerate(_LEVELS) for operator in operators}
_PREFIX_BINDS_FROM = {"!": _PRECEDENCE["=="], "-": _PRECEDENCE["^"], "+": _PRECEDENCE["^"]}
_SPELLINGS = {"**": "^", "&&": "&", "||": "|", "and": "&", "or": "|", "not": "!", "in": "%in%", "%": "%%", "−": "-"}

_TOKEN = re.compile(
    r"""(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?L?)
      | (?P<package>(?:base|stats|splines|mgcv)::)
      | (?P<operator>(?:and|or|not|in)(?![\w.])|%in%|%/%|%%|\*\*|&&|\|\||[=!<>]=|[-−+*/^:~<>!&|%=(),\[\]])
      | (?P<name>(?:[^\W\d]|\.)[\w.]*|`(?:[^`\\]|\\.)+`)
      | (?P<text>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')
      | (?P<stray>\S)""",
    re.VERBOSE | re.DOTALL,
)


class _Token(NamedTuple):
    kind: str
    value: str
    start: int
    end: int


def mistake_at(source: str, position: int, problem: str) -> RefusalError:
    excerpt = source[max(0, position - 30) : position] + "▶" + source[position : position + 30]
    return RefusalError("invalid_request", f"At position {position} of {quote(excerpt)}: {problem}")


def as_name(column: str) -> str:
    """A column's name as an expression refers to it."""
    return "`" + re.sub(r"([`\\])", r"\\\1", column) + "`"


def as_text(label: str) -> str:
    """A label as an expression writes it."""
    return '"' + re.sub(r'(["\\])', r"\\\1", label) + '"'


def unbracketed(node: Tree) -> Tree:
    while isinstance(node, Prefix) and node.operator == "(":
        node = node.operand
    return node


def rewritten(node: Tree, rule: Callable[[Tree], str | None]) -> str:
    """A tree's text, with each outermost node for which the rule gives a text replaced by that."""
    return replacement if (replacement := rule(node)) is not None else with_children_rewritten(node, rule)


def with_children_rewritten(node: Tree, rule: Callable[[Tree], str | None]) -> str:
    pieces, position = [], node.start
    for child in sorted(node.children(), key=lambda child: child.start):
        pieces += [node.source[position : child.start], rewritten(child, rule)]
        position = child.end
    return "".join(pieces) + node.source[position : node.end]


def parse(source: str, limits: Limits) -> Tree:
    limits.check("max_expression_length", len(source), f"The text {quote(source)} has {{}} characters")
    parser = _Parser(source, limits)
    node = parser.chain(0, 0)
    if parser.next.kind != "end":
        raise parser.unexpected("an operator or the end")
    return node


def _tokens(source: str) -> Iterator[_Token]:
    for match in _TOKEN.finditer(source):
        kind, value = str(match.lastgroup), match.group()
        if kind == "stray":
            problem = "this quote is never closed." if value in "`'\"" else f"{quote(value)} is not in the grammar."
            raise mistake_at(source, match.start(), f"{problem} Put an unusual column name in `backticks`.")
        if kind == "package":
            continue
        if kind == "operator":
            value = _SPELLINGS.get(value, value)
        elif value[0] in "`'\"":
            value = re.sub(r"\\(.)", r"\1", value[1:-1], flags=re.DOTALL)
        yield _Token(kind, value, match.start(), match.end())
    yield _Token("end", "", len(source), len(source))


class _Parser:
    def __init__(self, source: str, limits: Limits) -> None:
        self.source, self.limits = source, limits
        self.pending = list(_tokens(source))[::-1]

    @property
    def next(self) -> _Token:
        return self.pending[-1]

    @property
    def operator(self) -> str:
        return self.next.value if self.next.kind == "operator" else ""

    def unexpected(self, wanted: str) -> RefusalError:
        found = "the text ends" if self.next.kind == "end" else f"found {quote(self.next.value)}"
        hint = " To compare, write '=='." if self.operator == "=" else ""
        if self.next.kind == "name":
            hint = " Put a column name that holds spaces in `backticks`."
        return mistake_at(self.source, self.next.start, f"expected {wanted}, but {found}.{hint}")

    def close(self, bracket: str) -> int:
        if self.operator != bracket:
            raise self.unexpected(quote(bracket))
        return self.pending.pop().end

    def chain(self, lowest: int, depth: int) -> Tree:
        """Parse operands joined by operators of precedence `lowest` or above."""
        if depth > self.limits.max_nesting:
            self.limits.check("max_nesting", depth, f"The text {quote(self.source)} nests {{}} or more levels deep")
        node = self.operand(depth)
        while (level := _PRECEDENCE.get(self.operator, -1)) >= lowest:
            operands, operators = [node], []
            while _PRECEDENCE.get(self.operator) == level:
                operators.append(self.pending.pop().value)
                # A power groups to the right; every other operator groups to the left.
                operands.append(self.chain(level if operators[-1] == "^" else level + 1, depth + 1))
            node = Chain(self.source, node.start, operands[-1].end, tuple(operands), tuple(operators))
        return node

    def operand(self, depth: int) -> Tree:
        if self.next.kind == "end" or self.operator not in ("", "(", "[", *_PREFIX_BINDS_FROM):
            raise self.unexpected("a column, a number or '('")
        kind, value, start, end = self.pending.pop()
        if kind == "number":
            return Number(self.source, start, end, float(value.removesuffix("L")))
        if kind == "text":
            return Text(self.source, start, end, value)
        if kind == "name":
            if self.operator != "(":
                return Name(self.source, start, end, value)
            self.pending.pop()
            return self.call(value, start, ")", depth)
        if value == "[":
            return self.call("c", start, "]", depth)
        inner = self.chain(1 if value == "(" else _PREFIX_BINDS_FROM[value], depth + 1)
        return Prefix(self.source, start, self.close(")") if value == "(" else inner.end, value, inner)

    def call(self, function: str, start: int, closing: str, depth: int) -> Call:
        arguments: list[Tree] = []
        options: dict[str, Tree] = {}
        while self.operator != closing:
            if arguments or options:
                if self.operator != ",":
                    raise self.unexpected(f"',' or {quote(closing)}")
                self.pending.pop()
            if self.next.kind == "name" and self.pending[-2][:2] == ("operator", "="):
                name, _ = self.pending.pop(), self.pending.pop()
                if name.value in options:
                    raise mistake_at(self.source, name.start, f"{quote(name.value)} is given twice.")
                options[name.value] = self.chain(1, depth + 1)
            else:
                arguments.append(self.chain(1, depth + 1))
        return Call(self.source, start, self.close(closing), function, tuple(arguments), tuple(options.items()))


def sides_of_equation(source: str, limits: Limits) -> tuple[str, str]:
    """The texts to the left and the right of = or ==. With neither, the right side is 0."""
    limits.check("max_expression_length", len(source), f"The text {quote(source)} has {{}} characters")
    depth = 0
    for token in _tokens(source):
        if token.kind == "operator":
            depth += (token.value in "([") - (token.value in ")]")
            if not depth and token.value in ("=", "=="):
                return source[: token.start], source[token.end :]
    return source, "0"


def addends(node: Tree) -> Iterator[Tree]:
    node = unbracketed(node)
    if isinstance(node, Chain) and {*node.operators} == {"+"}:
        yield from (addend for operand in node.operands for addend in addends(operand))
    else:
        yield node


def logged_addends(node: Tree) -> Iterator[str]:
    """The names whose logs a sum adds."""
    for addend in addends(node):
        if isinstance(addend, Call) and addend.function in ("log", "ln") and len(addend.children()) == 1:
            yield from (own.value for own in map(unbracketed, addend.arguments) if isinstance(own, Name))
