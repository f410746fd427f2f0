"""What a task is given and what it gives back, in forms that can pass between processes."""

import mmap
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from glmserve.core.errors import ErrorCode, RefusalError

JSON = "application/json"


class HttpRefusalError(RefusalError):
    """A refusal for which HTTP has a status of its own."""

    def __init__(self, code: ErrorCode, detail: str, status: int) -> None:
        super().__init__(code, detail)
        self.status, self.args = status, (code, detail, status)


class Payload(NamedTuple):
    """`subject` is the ID in the route's path, and `key` the request's `Idempotency-Key`."""

    content_type: str
    accept: str
    query: list[tuple[str, str]]
    body: bytes | Path
    subject: str = ""
    key: str | None = None
    job_id: str | None = None
    is_gzipped: bool = False  # by its `Content-Encoding`
    may_only_score: bool = False  # by the scope of its key

    def content(self) -> bytes | mmap.mmap:
        if isinstance(self.body, bytes):
            return self.body
        with self.body.open("rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


class Reply(NamedTuple):
    """A `content` that is a path is a scratch file, which its receiver removes. Predictions count their rows."""

    content: bytes | Path
    status_code: int = 200
    headers: Mapping[str, str] | None = None
    media_type: str = JSON
    n_rows: int = 0
    n_unanswered: int = 0


def discard(content: bytes | Path) -> None:
    if isinstance(content, Path):
        content.unlink(missing_ok=True)
