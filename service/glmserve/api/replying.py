"""A reply as a response. Large ones that wait for slow readers share a bound on memory, and beyond it go to files."""

import asyncio
import secrets
from pathlib import Path

from starlette.background import BackgroundTask
from starlette.responses import FileResponse, Response
from starlette.types import Receive, Scope, Send

from glmserve.api.payload import Reply, discard

_PIECE, _MOST_HELD = 2**20, 2**26


def as_response(reply: Reply, *, keep: bool = False) -> Response:
    """A file is removed once it has been sent, unless it is to `keep`."""
    if not isinstance(reply.content, Path):
        return Response(*reply[:4])
    afterwards = None if keep else BackgroundTask(discard, reply.content)
    response = FileResponse(reply.content, *reply[1:4], background=afterwards)
    response.chunk_size = _PIECE
    return response


class Replies:
    def __init__(self, scratch: Path) -> None:
        self._scratch, self._n_held = scratch, 0

    async def response(self, reply: Reply) -> Response:
        if isinstance(reply.content, Path) or len(reply.content) <= _PIECE:
            return as_response(reply)
        if self._n_held + len(reply.content) > _MOST_HELD:
            path = self._scratch / secrets.token_hex(8)
            try:
                await asyncio.to_thread(path.write_bytes, reply.content)
            except BaseException:
                discard(path)
                raise
            return as_response(reply._replace(content=path))
        return _Held(reply, reply.content, self)

    def hold(self, size: int) -> None:
        self._n_held += size


class _Held(Response):
    """It is sent in pieces, so that the connection's own buffer stays small."""

    def __init__(self, reply: Reply, content: bytes, replies: Replies) -> None:
        super().__init__(*reply[:4])
        self._content, self._replies = content, replies

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._replies.hold(size := len(self._content))
        try:
            await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
            for start in range(0, size, _PIECE):
                piece = memoryview(self._content)[start : start + _PIECE]
                await send({"type": "http.response.body", "body": piece, "more_body": start + _PIECE < size})
        finally:
            self._replies.hold(-size)
