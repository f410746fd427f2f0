"""A graph as one SELECT. A value that is used twice, or nested deeply, gets a column in a step of its own."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from glmserve.core.errors import RefusalError, quote
from glmserve.core.graph import Node, in_order
from glmserve.exports.postgresql_guards import guarded_templates
from glmserve.exports.sql_names import POSTGRESQL_NAME_BYTES, as_compared, distinct_names
from glmserve.schemas.exports import Dialect

# SQLite's parser holds 100 open brackets and keywords, and PostgreSQL allows 1,664 columns.
_DEEPEST, _MOST_STAGED = 8, 1600
_OPERATORS = {"add": "+", "subtract": "-", "multiply": "*", "less": "<", "at_most": "<=", "equal": "="}
_OPERATORS |= {"and": "AND", "or": "OR"}
_STANDARD = {
    "boolean": "CASE WHEN LOWER(CAST({0} AS TEXT)) IN ('1', '1.0', 'true') THEN 1e0 "
    "WHEN LOWER(CAST({0} AS TEXT)) IN ('0', '0.0', 'false') THEN 0e0 END",
    "text": "COALESCE(TRIM(CAST({0} AS TEXT)), '')",
    "divide": "({0} / NULLIF({1}, 0))",
    "where": "CASE WHEN {0} THEN {1} ELSE {2} END",
    "log": "LN({0})",
    "power": "POWER({0}, {1})",
    "least": "LEAST({0}, {1})",
    "greatest": "GREATEST({0}, {1})",
    **{name: f"{name.upper()}({{0}})" for name in ("abs", "exp", "sqrt", "sin", "cos", "floor")},
}
_SQLITE_NUMBER = "CASE WHEN CAST({0} AS NUMERIC) = {0} THEN CAST({0} AS REAL) END"  # a bare cast reads '' as 0
# A "single" is a 32-bit float. Through text it becomes the decimal that it was written as: 0.1, not 0.10000000149.
_TEMPLATES: dict[Dialect, dict[str, str]] = {
    "sqlite": _STANDARD
    | {
        "number": _SQLITE_NUMBER,
        "single": _SQLITE_NUMBER,
        "datetime": "(ROUND((JULIANDAY({0}) - 2440587.5) * 86400000) / 86400000)",
        "least": "MIN({0}, {1})",
        "greatest": "MAX({0}, {1})",
        "remainder": "MOD({0}, {1})",
    },
    "duckdb": _STANDARD
    | {
        "number": "NULLIF(CAST({0} AS DOUBLE), CAST('NaN' AS DOUBLE))",  # here NaN is greater than every number
        "single": "NULLIF(CAST(CAST({0} AS TEXT) AS DOUBLE), CAST('NaN' AS DOUBLE))",
        "datetime": "(EPOCH({0}) / 86400)",
        "remainder": "({0} % NULLIF({1}, 0))",
    },
    "postgresql": _STANDARD
    | {
        "number": "NULLIF(CAST({0} AS DOUBLE PRECISION), 'NaN')",
        "single": "NULLIF(CAST(CAST({0} AS TEXT) AS DOUBLE PRECISION), 'NaN')",
        "datetime": "(CAST(EXTRACT(EPOCH FROM {0}) AS DOUBLE PRECISION) / 86400)",
        "remainder": "({0} - TRUNC({0} / NULLIF({1}, 0)) * {1})",
    },
}
# Or else the planner would paste each step into the next, and the query would double with every one.
_FENCES: dict[Dialect, str] = {"sqlite": " LIMIT -1 OFFSET 0", "postgresql": " OFFSET 0", "duckdb": ""}


class _Text(NamedTuple):
    sql: str
    depth: int = 0
    step: int = 0  # the last step whose columns it reads


def as_sql(results: Mapping[str, Node], table: str, dialect: Dialect, *, lower_case: bool) -> str:
    """The table's columns, and then the results."""
    _refuse_what_would_be_confused(in_order(results.values()), dialect, lower_case)
    source = ".".join(map(_identifier, table.split(".")))
    names = [_identifier(name) for name in distinct_names(results, dialect)]
    if dialect == "duckdb":  # it would answer a subquery in each row by a join, and lose the rows' order
        writer = _Writer(dialect, "", lower_case, results.values())
        shown = f"* EXCLUDE ({', '.join(writer.staged)})" if writer.staged else "*"
        origin = f"(\n{writer.steps(source, 'SELECT *')}\n) AS scored" if writer.staged else source
        columns = [f"{writer.texts[node].sql} AS {name}" for node, name in zip(results.values(), names, strict=True)]
        return f"SELECT {shown},\n" + ",\n".join(columns) + f"\nFROM {origin}\n"
    columns = []
    for node, name in zip(results.values(), names, strict=True):
        writer = _Writer(dialect, "source.", lower_case, [node])
        if len(writer.staged) > _MOST_STAGED:
            raise RefusalError(
                "too_large", f"The query needs more columns than {dialect} allows. Use `duckdb` or `onnx`."
            )
        columns.append(f"(\n{writer.steps(None, f'SELECT {writer.texts[node].sql}')}\n) AS {name}")
    return f"SELECT source.*, {', '.join(columns)}\nFROM {source} AS source\n"


def _refuse_what_would_be_confused(nodes: Collection[Node], dialect: Dialect, lower_case: bool) -> None:
    names = {node.data[0] for node in nodes if node.operation == "column"}
    if dialect != "postgresql" and len({name.lower() for name in names}) < len(names):
        raise RefusalError("invalid_request", f"Two columns differ only in case, which {dialect} ignores. Rename one.")
    if dialect == "postgresql" and len({as_compared(name, dialect) for name in names}) < len(set(names)):
        problem = f"Two columns differ only after {POSTGRESQL_NAME_BYTES} bytes, where postgresql cuts a name."
        raise RefusalError("invalid_request", f"{problem} Rename one.")
    letters = "".join(str(node.data) for node in nodes if node.operation in ("position", "text"))
    if dialect == "sqlite" and lower_case and any(letter.islower() and not letter.isascii() for letter in letters):
        problem = "SQLite changes the case of ASCII letters only, so it cannot follow `letter_case`."
        raise RefusalError("invalid_request", f"{problem} Fit to text that is already in lower case.")


def _checked(text: str) -> str:
    if "\0" in text:
        raise RefusalError("invalid_request", f"SQL cannot hold the null character in {quote(text)}.")
    return text


def _identifier(name: str) -> str:
    return '"' + _checked(name).replace('"', '""') + '"'


class _Writer:
    def __init__(self, dialect: Dialect, prefix: str, lower_case: bool, outputs: Iterable[Node]) -> None:
        self._dialect, self._prefix, self._lower_case = dialect, prefix, lower_case
        self._columns: dict[int, list[str]] = defaultdict(list)
        self.texts: dict[Node, _Text] = {}
        self.staged: list[str] = []
        self._uses = in_order(outputs)
        self._guards = guarded_templates(self._uses) if dialect == "postgresql" else {}
        for node, template in self._guards.items():  # a guard may name an argument several times
            for place, argument in enumerate(node.arguments):
                self._uses[argument] += template.count(f"{{{place}}}") - 1
        for node, n_uses in self._uses.items():
            parts = [self.texts[argument] for argument in node.arguments]
            depth, step = max((p.depth for p in parts), default=0) + 1, max((p.step for p in parts), default=0)
            self.texts[node] = _Text(self._written(node, [part.sql for part in parts]), depth, step)
            if node.operation not in ("number", "text") and (n_uses > 1 or depth > _DEEPEST):
                self.staged.append(name := f"glmserve_value_{len(self.staged) + 1}")
                self._columns[step + 1].append(f"{self.texts[node].sql} AS {name}")
                self.texts[node] = _Text(name, 0, step + 1)

    def steps(self, source: str | None, selection: str) -> str:
        lines = []
        for step in sorted(self._columns):
            columns = ",\n    ".join(["*"] * bool(source) + self._columns[step])
            origin = f"\n  FROM {source}" if source else ""
            lines.append(f"glmserve_step_{step} AS (\n  SELECT {columns}{origin}{_FENCES[self._dialect]})")
            source = f"glmserve_step_{step}"
        return "WITH " + ",\n".join(lines) + f"\n{selection} FROM {source}" if lines else selection

    def _literal(self, value: float | str) -> str:
        if isinstance(value, str):
            quoted = "'" + _checked(value).replace("'", "''") + "'"
            # Whether PostgreSQL reads a backslash as an escape depends on a setting, unless the literal says so.
            return "E" + quoted.replace("\\", "\\\\") if self._dialect == "postgresql" and "\\" in value else quoted
        digits = repr(min(max(float(value), -1e308), 1e308))
        digits = "NULL" if math.isnan(value) else digits if "e" in digits else f"{digits.removesuffix('.0')}e0"
        digits = f"({digits})" if digits[0] == "-" else digits
        return f"{digits}::float8" if self._dialect == "postgresql" else digits

    def _written(self, node: Node, parts: list[str]) -> str:
        if node in self._guards:
            return self._guards[node].format(*parts)
        match node.operation:
            case "number" | "text":
                return self._literal(node.data)
            case "column":
                name, kind = node.data
                read = _TEMPLATES[self._dialect][kind].format(self._prefix + _identifier(name))
                return f"LOWER({read})" if kind == "text" and self._lower_case else read
            case "position" | "n_below":
                return self._cases(
                    node, parts[0], range(len(node.data if node.operation == "position" else node.data[0]) + 1)
                )
            case "lookup":
                (index,) = node.arguments
                if index.operation in ("position", "n_below") and self._uses[index] == 1:
                    return self._cases(index, self.texts[index.arguments[0]].sql, node.data)
                return self._switch(parts[0], range(len(node.data) - 1), node.data)
            case operation if operation in _OPERATORS:
                between = "\n      " if sum(map(len, parts)) > 200 else " "
                return "(" + f"{between}{_OPERATORS[operation]} ".join(parts) + ")"
        return _TEMPLATES[self._dialect][node.operation].format(*parts)

    def _cases(self, index: Node, x: str, results: Iterable[float]) -> str:
        if index.operation == "position":
            return self._switch(x, index.data, results)
        (breaks, or_equal), literals = index.data, list(map(self._literal, results))
        *values, last = literals[: len(breaks) + 1]
        tests = (f"WHEN {x} {'<' if or_equal else '<='} {self._literal(point)}" for point in breaks)
        cases = " ".join(f"{test} THEN {value}" for test, value in zip(tests, values, strict=True))
        return f"CASE {cases} ELSE {last} END" if cases else last

    def _switch(self, x: str, keys: Iterable[float | str], results: Iterable[float]) -> str:
        *values, last = map(self._literal, results)
        cases = " ".join(f"WHEN {self._literal(key)} THEN {value}" for key, value in zip(keys, values, strict=True))
        return f"CASE {x} {cases} ELSE {last} END"
