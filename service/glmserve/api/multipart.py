"""A multipart body as its parts, each a view of the body."""

import mmap
from typing import Any, NamedTuple

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from glmserve.core.errors import RefusalError

_MOST_PARTS = 1000
_CHUNK = 2**20


class FormPart(NamedTuple):
    name: str
    content_type: str
    content: memoryview


def split_parts(body: bytes | mmap.mmap, boundary: bytes) -> list[FormPart]:
    parts: list[FormPart] = []
    header, headers = [b"", b""], {}
    start = size = 0
    ended = False

    def on_header_end() -> None:
        headers[header[0].lower()] = header[1]
        header[:] = b"", b""

    def on_headers_finished() -> None:
        nonlocal start, size
        start, size = body.find(b"\r\n\r\n", body.find(b"--" + boundary, start + size)) + 4, 0

    def on_part_data(data: bytes, first: int, end: int) -> None:
        nonlocal size
        size += end - first

    def on_part_end() -> None:
        name = parse_options_header(headers.get(b"content-disposition", b""))[1].get(b"name", b"")
        content = memoryview(body)[start : start + size]
        parts.append(
            FormPart(name.decode(errors="replace"), headers.get(b"content-type", b"").decode("latin-1"), content)
        )
        headers.clear()
        if len(parts) > _MOST_PARTS:
            raise RefusalError("too_large", f"The form has over {_MOST_PARTS:,} fields. Give a list as one JSON field.")

    def on_end() -> None:
        nonlocal ended
        ended = True

    def appender(index: int) -> Any:
        return lambda data, first, end: header.__setitem__(index, header[index] + data[first:end])

    callbacks: Any = {
        "on_header_field": appender(0),
        "on_header_value": appender(1),
        "on_header_end": on_header_end,
        "on_headers_finished": on_headers_finished,
        "on_part_data": on_part_data,
        "on_part_end": on_part_end,
        "on_end": on_end,
    }
    try:
        parser = MultipartParser(boundary, callbacks)
        for position in range(0, len(body), _CHUNK):
            parser.write(body[position : position + _CHUNK])
    except FormParserError as error:
        raise RefusalError("invalid_request", f"The multipart body is malformed: {error}") from None
    if not ended:
        raise RefusalError("invalid_request", "The multipart body is cut short: its closing boundary is missing.")
    return parts
