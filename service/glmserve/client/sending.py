"""Data and fields as the arguments of a request. Files go as they are, and frames as Arrow."""

import io
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import orjson
import pyarrow as pa

from glmserve.client.results import Dataset

ARROW = "application/vnd.apache.arrow.stream"
_CHUNK, _LONGEST_QUERY, _FEW_CELLS = 2**20, 2000, 500
_UNCONVERTIBLE = (pa.ArrowException, TypeError, OverflowError)


class Frame(Protocol):
    """A table of pandas, polars, pyarrow or DuckDB."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


Data: TypeAlias = Frame | Mapping[str, Any] | Sequence[Mapping[str, Any]] | str | os.PathLike[str] | bytes | Dataset


class Body:
    """A file, or some buffers. Unlike a generator it can be sent again."""

    def __init__(self, source: Path | list[Any]) -> None:
        self.source, self.size = source, source.stat().st_size if isinstance(source, Path) else sum(map(len, source))

    def __iter__(self) -> Iterator[bytes]:
        if isinstance(self.source, Path):
            with self.source.open("rb") as file:
                yield from iter(partial(file.read, _CHUNK), b"")
        elif self.size <= _CHUNK:
            yield b"".join(self.source)
        else:
            for view in (memoryview(buffer) for buffer in self.source):
                yield from (bytes(view[start : start + _CHUNK]) for start in range(0, len(view), _CHUNK))


class _Buffers(list[Any]):
    """A file that keeps what Arrow writes to it, which is the columns' own memory and not a copy."""

    closed, write = False, list[Any].append


def as_text(fields: Mapping[str, Any]) -> dict[str, str]:
    return {name: v if isinstance(v, str) else _as_json(v).decode() for name, v in fields.items() if v is not None}


def encoded(data: Data | None, fields: Mapping[str, Any], *, repeatable: bool = False) -> dict[str, Any]:
    """If `repeatable`, equal rows give equal bytes in any run, at the cost of a copy."""
    if isinstance(data, Dataset):
        return encoded(None, {**fields, "dataset_id": data.id})
    return _encoded(_as_columns(data), fields, repeatable)


def _encoded(data: Any, fields: Mapping[str, Any], repeatable: bool) -> dict[str, Any]:
    if data is None or (few := _few_rows(data)):
        body = _as_json(fields if data is None else {**fields, "data": orjson.Fragment(few or "")})
        return {"content": body, "headers": {"Content-Type": "application/json"}}
    is_file = isinstance(data, str | os.PathLike)
    file = Body(Path(data) if is_file else [data] if isinstance(data, bytes) else _as_arrow(data, repeatable))
    if is_file and not file.size:  # a pipe has no size until it has been read
        file = Body(list(file))
    if sum(map(len, (texts := as_text(fields)).values())) > _LONGEST_QUERY:
        return {"data": texts, "files": {"data": io.BytesIO(b"".join(file))}, "headers": {}}
    return {"params": texts, "content": file, "headers": {"Content-Length": str(file.size)}}


def _as_json(value: object) -> bytes:
    return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY)


def _few_rows(data: Data) -> str | None:
    """A few plain values go as JSON, which the server scores without a hop to a worker."""
    if isinstance(data, dict | list) and len(data) <= _FEW_CELLS:
        parts = data.values() if isinstance(data, dict) else data
        if sum(len(part) if isinstance(part, list | dict) else 1 for part in parts) <= _FEW_CELLS:
            with suppress(TypeError, ValueError):
                return json.dumps(data, allow_nan=False)
    return None


def _as_columns(data: Any) -> Any:
    """The other shapes in which pandas and polars give a table."""
    if hasattr(data, "collect"):
        return data.collect()
    if getattr(data, "ndim", None) == 1 and hasattr(data, "to_dict"):
        data = data.to_dict()
    if isinstance(data, Mapping) and data and all(isinstance(values, Mapping) for values in data.values()):
        labels = dict.fromkeys(label for values in data.values() for label in values)
        return {name: [values.get(label) for label in labels] for name, values in data.items()}
    if isinstance(data, Mapping) and all(isinstance(v, str) or not hasattr(v, "__len__") for v in data.values()):
        return {name: [value] for name, value in data.items()}
    return data


def _as_arrow(data: Any, repeatable: bool) -> list[Any]:
    if isinstance(data, Sequence):
        data = {name: [row.get(name) for row in data] for name in dict.fromkeys(name for row in data for name in row)}
    try:
        table = None if isinstance(data, Mapping) else pa.table(data)
    except _UNCONVERTIBLE:
        table = None
    if table is None or any(map(_is_labels, table.schema.types)):
        data = data.reset_index() if any(getattr(getattr(data, "index", None), "names", ())) else data
        names = data if isinstance(data, Mapping) else data.columns
        table = pa.table({str(name): _column(data[name]) for name in names})
    if repeatable:  # a slice is otherwise padded with the rows that follow it
        table = pa.table(
            [pa.concat_arrays([*c.chunks, pa.array([], c.type)]) for c in table.columns], table.column_names
        )
    sink = _Buffers()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink


def _is_labels(kind: pa.DataType) -> bool:
    """Categories that are objects, such as the intervals of `pandas.cut`."""
    return pa.types.is_dictionary(kind) and isinstance(kind.value_type, pa.BaseExtensionType)


def _column(values: Any) -> pa.Array:
    """What Arrow cannot hold goes as text, for the server to judge as it would a CSV file's."""
    if isinstance(values, str | Mapping):
        raise TypeError("Each column must be a list or an array of values.")
    with suppress(*_UNCONVERTIBLE):
        if not _is_labels((column := pa.array(values, from_pandas=True)).type):
            return column
    return pa.array([None if str(value) in ("None", "nan", "<NA>", "NaT") else str(value) for value in values])
