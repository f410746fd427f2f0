"""Refusals and warnings: each has a stable code and a sentence that names the cause."""

import errno
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from typing import Annotated, Any, Literal, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from glmserve.core.arrays import Ints

ErrorCode = Literal[
    "invalid_request",
    "invalid_data",
    "unknown_column",
    "unseen_level",
    "separation",
    "not_converged",
    "too_large",
    "not_found",
    "in_use",
    "data_unavailable",
    "forbidden",
    "busy",
    "timed_out",
    "worker_failed",
    "interrupted",
    "cluster_unavailable",
    "store_full",
    "store_unavailable",
]

MAX_NAMED_ROWS = 100


class RefusalError(Exception):
    """A request that cannot be answered. `detail` gives the cause and the remedy."""

    def __init__(self, code: ErrorCode, detail: str, extras: dict[str, Any] | None = None) -> None:
        """`extras` are further members of the error's body."""
        super().__init__(code, detail, extras)
        self.extras = extras or {}
        self.code: ErrorCode = code
        self.detail = detail

    def __str__(self) -> str:
        return self.detail


class CancelledError(Exception):
    """Nobody wants the result any longer."""


class ClusterError(Exception):
    """The Dask cluster failed. This is not a `RefusalError`, since workflows skip a fold that raises one of those."""


def disk_full() -> RefusalError:
    return RefusalError("store_full", "The server's disk is full. Nothing was stored. Delete models, datasets or jobs.")


def damaged(kind: str, identifier: str) -> RefusalError:
    remedy = "Restore it from a backup, or delete it and make it again."
    return RefusalError("data_unavailable", f"The stored {kind} {quote(identifier)} is damaged or missing. {remedy}")


def as_refusal(error: BaseException) -> RefusalError | None:
    """None for a fault of the service's own."""
    if isinstance(error, ClusterError):
        return RefusalError("cluster_unavailable", str(error))
    if isinstance(error, MemoryError):
        return RefusalError("too_large", "The machine ran out of memory or scratch space. Use fewer rows or terms.")
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return disk_full()
    return error if isinstance(error, RefusalError) else None


class Notice(TypedDict):
    """A warning: the reply stands, but part of it needs care."""

    code: str
    message: str
    columns: NotRequired[list[str]]
    rows: NotRequired[Annotated[list[int], Field(description="The first 100 rows concerned, numbered from 0.")]]
    count: NotRequired[int]


def notice(code: str, message: str, *, columns: Iterable[str] = (), rows: Ints | None = None) -> Notice:
    result = Notice(code=code, message=message)
    if names := list(columns):
        result["columns"] = names
    if rows is not None:
        result["rows"] = rows[:MAX_NAMED_ROWS].tolist()
        result["count"] = len(rows)
    return result


def quote(text: object) -> str:
    """Users' text as it appears in a message: in quotes, and cut if long."""
    shown = str(text)
    return f"'{shown}'" if len(shown) <= 80 else f"'{shown[:77]}...'"


def listing(names: Sequence[object], most: int = 8) -> str:
    shown = ", ".join(map(quote, names[:most]))
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def suggestion(wrong: str, known: Sequence[str], most: int = 24) -> str:
    """A sentence that offers a known name that is close to `wrong`, or else lists the choices."""
    by_folded = {name[:100].casefold(): name for name in known[:2000]}
    folded = wrong[:100].casefold()
    # Two swapped letters are a large share of a short name, so the same letters in another order count as close.
    shuffled = [name for name in by_folded if sorted(name) == sorted(folded)]
    if nearest := get_close_matches(folded, by_folded, n=1, cutoff=0.7) or shuffled:
        return f"Did you mean {quote(by_folded[nearest[0]])}?"
    return f"The choices are {listing(known, most)}." if known else "There are none."
