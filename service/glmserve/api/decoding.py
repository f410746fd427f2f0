"""The three ways in (JSON, multipart, a raw file) as one request and, if data came with it, a table."""

import mmap
from typing import Any, TypeVar, cast

import orjson
from pydantic import ValidationError
from python_multipart.multipart import parse_options_header

from glmserve.api.multipart import split_parts
from glmserve.api.payload import Payload
from glmserve.core.errors import RefusalError, quote
from glmserve.core.limits import Limits
from glmserve.core.options import Options, describe
from glmserve.schemas.data import Upload
from glmserve.tables.date_spellings import from_pattern
from glmserve.tables.files import as_utf8, looks_like_json, read_file, refuse_layout, unzipped
from glmserve.tables.json_data import from_json, parse_json
from glmserve.tables.table import Table

Request = TypeVar("Request", bound=Upload)
Fields = TypeVar("Fields", bound=Options)

# Pydantic keeps a record of every value that is wrong, which all may be.
_BYTES_PER_FAULT = 500
# Parsed JSON takes a quarter as long to free as to make, so a worker empties this once it has replied.
spent: list[object] = []


def body_of(payload: Payload, limits: Limits) -> bytes | mmap.mmap:
    """With its `Content-Encoding` undone."""
    if not payload.is_gzipped:
        return payload.content()
    packed = memoryview(payload.content())
    if (unpacked := unzipped(packed, limits)) is packed:
        raise RefusalError("invalid_request", "The `Content-Encoding` is gzip, but the body is not.")
    return cast(bytes | mmap.mmap, unpacked.obj)


def decode(payload: Payload, kind: type[Request], limits: Limits) -> tuple[Request, Table | None]:
    media, options = parse_options_header(payload.content_type)
    texts, given, file = list(payload.query), {}, None
    content_type, data = payload.content_type, None
    if media == b"multipart/form-data":
        for part in split_parts(body_of(payload, limits), options.get(b"boundary", b"")):
            if part.name != "data":
                texts.append((part.name, _text_of(part.name, part.content)))
            elif file is not None:
                raise RefusalError("invalid_request", "The form has two `data` parts. Send one file.")
            else:
                file, content_type = part.content, part.content_type
    elif body := unzipped(memoryview(body_of(payload, limits)), limits):
        if looks_like_json(body) or (media == b"application/json" and not texts):
            encoding = dict(texts).get("encoding") or _charset(content_type)
            data = parse_json(as_utf8(body, encoding), limits)
            if _is_request(data, kind, has_query=bool(texts)):
                given, data = data, data.pop("data", None)
            if 2**20 < len(body) < 2**26:
                spent.append(data)
        else:
            file = body
    request = _validated(kind, _merged(given, texts), limits)
    if request.date_format is not None:
        from_pattern(request.date_format)  # so that a mistake in it is refused although no column holds dates
    if file is not None:
        return request, read_file(file, request, request.encoding or _charset(content_type), limits)
    refuse_layout(request)
    return request, None if data is None else from_json(data, limits)


def decode_json(payload: Payload, kind: type[Fields], limits: Limits, **by_field: type[Fields]) -> Fields:
    """For a request that carries no table. One that has a field in `by_field` is of that kind instead."""
    fields = parse_json(memoryview(body_of(payload, limits)), limits)
    if not isinstance(fields, dict):
        raise RefusalError("invalid_request", "The body must be a JSON object.")
    return _validated(next((own for field, own in by_field.items() if field in fields), kind), fields, limits)


def decode_query(payload: Payload, kind: type[Fields], limits: Limits) -> Fields:
    return _validated(kind, _merged({}, payload.query), limits)


def _charset(content_type: str) -> str | None:
    return parse_options_header(content_type)[1].get(b"charset", b"").decode("latin-1") or None


def _is_request(body: object, kind: type[Upload], *, has_query: bool) -> bool:
    """Whether a JSON body holds the request's fields, rather than being a bare table."""
    if not isinstance(body, dict):
        return False
    if "data" in body:
        data = body["data"]
        return not (isinstance(data, list) and data and not isinstance(data[0], dict | list) and has_query)
    is_bare_upload = "dataset_id" not in kind.model_fields
    if is_bare_upload and isinstance(body.get("source"), str):
        return True
    return not (is_bare_upload or (has_query and "dataset_id" not in body))


def _text_of(name: str, content: memoryview) -> str:
    try:
        return str(content, "utf-8")
    except UnicodeDecodeError:
        raise RefusalError(
            "invalid_request", f"The form field {quote(name)} is not UTF-8 text. A file goes in `data`."
        ) from None


def _merged(given: dict[str, Any], texts: list[tuple[str, str]]) -> dict[str, Any]:
    """Add form fields and query parameters: text as it is, objects and lists as JSON, a repeated name as a list."""
    values: dict[str, list[Any]] = {}
    for name, text in texts:
        if name in given or name == "data":
            raise RefusalError(
                "invalid_request", f"{quote(name)} belongs in the body, and cannot also be in the query."
            )
        try:
            values.setdefault(name, []).append(orjson.loads(text) if text.lstrip()[:1] in ("[", "{") else text or None)
        except orjson.JSONDecodeError as error:
            if "".join(text.split())[:2] in ("[{", '["', '{"', "[[") or text.lstrip()[0] == "{":
                raise RefusalError("invalid_request", f"The field {quote(name)} is not valid JSON: {error}.") from None
            values[name].append(text)
    return given | {name: items[0] if len(items) == 1 else items for name, items in values.items()}


def _validated(kind: type[Fields], fields: dict[str, Any], limits: Limits) -> Fields:
    level: list[Any] = [fields]
    n_values = 0
    for _ in range(limits.max_nesting):
        # The arrays of an exported model are checked whole, and not a value at a time.
        level = [node for node in level if not (isinstance(node, dict) and node.keys() == {"shape", "values"})]
        n_values += sum(map(len, level))
        limits.check("memory_limit", _BYTES_PER_FAULT * n_values, "Checking the request's fields needs {} or more")
        children = (item for node in level for item in (node.values() if isinstance(node, dict) else node))
        if not (level := [child for child in children if isinstance(child, (dict, list))]):
            break
    else:
        limits.check("max_nesting", limits.max_nesting + 1, "The request nests {} or more levels deep")
    if isinstance(basis := fields.get("basis"), list):
        limits.check("max_terms", len(basis), "`basis` has {} specs")
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        raise RefusalError("invalid_request", describe(error, fields)) from None
