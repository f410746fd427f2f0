"""A request's body and headers, in a form that can be handed to a worker process."""

import mmap
import tempfile
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path
from typing import IO, NamedTuple

from starlette.requests import Request

from glmserve.core.errors import RefusalError
from glmserve.core.limits import Limits

_MOST_IN_MEMORY = 2**17


class BodyTooLargeError(RefusalError):
    """The one `too_large` that has the status 413."""


class Payload(NamedTuple):
    content_type: str
    accept: str
    query: list[tuple[str, str]]
    body: bytes | Path

    def content(self) -> bytes | mmap.mmap:
        if isinstance(self.body, bytes):
            return self.body
        with self.body.open("rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _admit(size: int, limits: Limits) -> None:
    try:
        limits.check("max_body_size", size, "The request's body is {} or more")
    except RefusalError as error:
        raise BodyTooLargeError(error.code, error.detail) from None


@asynccontextmanager
async def received(request: Request, scratch: Path, limits: Limits) -> AsyncIterator[Payload]:
    """A large body is written to a file as it arrives, and the file is removed on leaving."""
    headers, body, size = request.headers, b"", 0
    _admit(int(headers.get("content-length", 0)), limits)
    with ExitStack() as stack:
        file: IO[bytes] | None = None
        async for chunk in request.stream():
            _admit(size := size + len(chunk), limits)
            if file is None and size > _MOST_IN_MEMORY:
                file = stack.enter_context(tempfile.NamedTemporaryFile(dir=scratch))
                file.write(body)
            if file is None:
                body += chunk
            else:
                file.write(chunk)
        if file is not None:
            file.flush()
        yield Payload(
            headers.get("content-type", ""),
            headers.get("accept", ""),
            request.query_params.multi_items() if request.scope["query_string"] else [],
            body if file is None else Path(file.name),
        )
