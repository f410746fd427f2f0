"""Which column names an engine takes for the same, and names for results that it can tell apart."""

from collections import Counter
from collections.abc import Collection

from glmserve.schemas.exports import Dialect

POSTGRESQL_NAME_BYTES = 63


def as_compared(name: str, dialect: Dialect) -> str:
    """PostgreSQL cuts a long name. SQLite and DuckDB ignore the case of ASCII letters, even within quotes."""
    return _cut(name, POSTGRESQL_NAME_BYTES) if dialect == "postgresql" else name.encode().lower().decode()


def distinct_names(names: Collection[str], dialect: Dialect) -> list[str]:
    """Each name that would be taken for another ends in `#` and its place among the names, counted from 1."""
    counts, result = Counter(as_compared(name, dialect) for name in names), []
    for place, name in enumerate(names, 1):
        if counts[as_compared(name, dialect)] == 1:
            result.append(name)
            continue
        suffix = f"#{place}"
        while as_compared(_with_suffix(name, suffix, dialect), dialect) in counts:
            suffix = f"#{suffix}"
        result.append(_with_suffix(name, suffix, dialect))
    return result


def _with_suffix(name: str, suffix: str, dialect: Dialect) -> str:
    return (_cut(name, POSTGRESQL_NAME_BYTES - len(suffix)) if dialect == "postgresql" else name) + suffix


def _cut(name: str, n_bytes: int) -> str:
    """As in PostgreSQL, a character that would be split is dropped."""
    return name.encode()[:n_bytes].decode(errors="ignore")
