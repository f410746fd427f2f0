"""A result as the bytes that the caller accepts. One too large for memory goes to a file."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import orjson
import pyarrow as pa

from glmserve.api.payload import JSON, Reply
from glmserve.core import spill
from glmserve.schemas.predict import Predictions
from glmserve.tables.writing import FileFormat, json_pieces, to_json, write_columns
from glmserve.workflows import predict
from glmserve.workflows.context import Context

FILE_TYPES: dict[str, FileFormat] = {
    "text/csv": "csv",
    "application/vnd.apache.arrow.file": "arrow_file",
    "application/vnd.apache.arrow.stream": "arrow_stream",
    "application/vnd.apache.parquet": "parquet",
}
WARNINGS_HEADER = "Glmserve-Warnings"


def as_accepted(predictions: Predictions, accept: str, context: Context) -> Reply:
    media_type = _preferred(accept)
    if media_type == JSON:
        return as_json(predictions, context)
    warnings, columns = predictions["warnings"], predict.as_columns(predictions)
    about = {"model_id": predictions["model_id"], "targets": [*predictions["predictions"]], "warnings": warnings}
    metadata = {key: orjson.dumps(value) for key, value in about.items()}
    content = _written(partial(write_columns, columns, FILE_TYPES[media_type], metadata), context)
    # Only codes and counts go in the header, so that users' text stays out of it.
    counts = ", ".join(f"{item['code']};count={item.get('count', 1)}" for item in warnings[:50])
    return Reply(content, 200, {WARNINGS_HEADER: counts} if counts else None, media_type)


def as_json(reply: object, context: Context) -> Reply:
    is_small = spill.memory() is None
    return Reply(to_json(reply) if is_small else _written(lambda sink: sink.writelines(json_pieces(reply)), context))


def _written(write: Callable[[pa.NativeFile], None], context: Context) -> bytes | Path:
    if spill.memory() is None:
        write(sink := pa.BufferOutputStream())
        return bytes(sink.getvalue())
    path = context.new_draft()
    try:
        with pa.OSFile(str(path), "wb") as file:
            write(file)
    except BaseException:
        path.unlink(missing_ok=True)
        raise
    return path


def _preferred(accept: str) -> str:
    best, best_quality = JSON, 0.0
    for offer in (
        accept.lower().replace(" ", "").replace("application/x-parquet", "application/vnd.apache.parquet").split(",")
    ):
        media_type, _, weight = offer.partition(";")
        weight = weight.partition("q=")[2][:5]
        quality = float(weight) if weight.isascii() and weight.replace(".", "", 1).isdigit() else 1.0
        if quality > best_quality and (media_type == JSON or media_type in FILE_TYPES):
            best, best_quality = media_type, quality
    return best
