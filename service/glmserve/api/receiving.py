"""A request as a payload. A large body is written to a file as it arrives."""

import asyncio
import errno
import secrets
import shutil
from contextlib import suppress
from pathlib import Path

from starlette.requests import Request

from glmserve.api.payload import JSON, HttpRefusalError, Payload
from glmserve.api.usage import usage_of
from glmserve.core.errors import RefusalError, quote
from glmserve.core.limits import Limits
from glmserve.tables.files import looks_like_json

_MOST_IN_MEMORY = 2**17
_LONGEST_KEY = 255


def _admit(size: int, start: bytes, limits: Limits) -> None:
    """`start` is as much of the body as has come."""
    if size <= min(limits.max_body_size, limits.max_file_size):
        return
    setting = "max_body_size" if looks_like_json(memoryview(start)) else "max_file_size"
    try:
        if start or size > limits.max_body_size:
            limits.check(setting, size, "The request's body is {} or more")
    except RefusalError as error:
        raise HttpRefusalError(error.code, error.detail, 413) from None


async def receive(request: Request, scratch: Path, limits: Limits) -> Payload:
    """The caller discards the payload's body."""
    headers, body, chunks = dict(request.headers.items()), b"", request.stream()
    stated = int(headers.get("content-length", 0))
    _admit(stated, b"{}" if headers.get("content-type") == JSON else b"", limits)
    if not 0 < len(headers.get("idempotency-key", "-")) <= _LONGEST_KEY:
        raise RefusalError("invalid_request", f"An `Idempotency-Key` has from 1 to {_LONGEST_KEY} characters.")
    if (coding := headers.get("content-encoding", "").strip().lower()) not in ("", "identity", "gzip", "x-gzip"):
        raise HttpRefusalError("invalid_request", f"The `Content-Encoding` may be gzip, not {quote(coding)}.", 415)
    key, caller = headers.get("idempotency-key"), usage_of(request.scope).key
    payload = Payload(
        headers.get("content-type", ""),
        headers.get("accept", ""),
        request.query_params.multi_items() if request.scope["query_string"] else [],
        body,
        next(iter(request.path_params.values()), ""),
        f"{caller['name']}\n{key}" if key and caller else key,  # two callers may well choose the same one
        is_gzipped="gzip" in coding,
        may_only_score=caller is not None and caller["scope"] == "predict",
    )
    async for chunk in chunks:
        body += chunk
        _admit(max(stated, len(body)), body, limits)
        if len(body) > _MOST_IN_MEMORY:
            break
    else:
        return payload._replace(body=body)

    path = scratch / secrets.token_hex(8)
    try:
        if stated > shutil.disk_usage(scratch).free:
            raise OSError(errno.ENOSPC, "")
        with path.open("wb") as file:
            file.write(body)
            async for chunk in chunks:
                _admit(file.tell() + len(chunk), body, limits)
                file.write(chunk)
    except BaseException as error:
        path.unlink(missing_ok=True)
        if isinstance(error, OSError):  # many clients read no answer until they have sent everything
            with suppress(TimeoutError):
                async with asyncio.timeout(10):
                    async for _ in chunks:
                        pass
        raise
    return payload._replace(body=path)
