"""A result as the bytes that the caller accepts. One too large for memory goes to a file."""

import re
from collections.abc import Callable
from functools import lru_cache, partial, reduce
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import pyarrow as pa

from glmserve.api.payload import JSON, HttpRefusalError, Reply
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
# Under the least weight that HTTP can state, so JSON answers a caller who names no format that there is.
_UNASKED_JSON = 0.0001


def as_accepted(predictions: Predictions, accept: str, context: Context) -> Reply:
    media_type = _preferred(accept)
    reply = as_json(predictions, context) if media_type == JSON else _as_file(predictions, media_type, context)
    return Reply(*reply[:4], *_counted(predictions))


def _counted(predictions: Predictions) -> tuple[int, int]:
    """The rows, and those that got no answer for some target."""
    results = predictions["predictions"].values()
    firsts: list[Any] = [next(iter(own.values())) for own in results]  # the mean, or all classes or quantiles
    means = [next(iter(own.values())) if isinstance(own, dict) else own for own in firsts]
    return len(means[0]), int(np.count_nonzero(reduce(np.logical_or, map(np.isnan, means))))


def _as_file(predictions: Predictions, media_type: str, context: Context) -> Reply:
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


@lru_cache(256)
def _preferred(accept: str) -> str:
    """Each format has the weight of the most exact range that covers it. Of equals the first named wins, else JSON."""
    ranges: dict[str, tuple[float, int]] = {}
    for place, offer in enumerate(
        accept.lower().replace(" ", "").replace("x-parquet", "vnd.apache.parquet").split(",")
    ):
        weight = re.search(r";q=([01]?\.[0-9]+|[01])", offer)
        ranges.setdefault(offer.partition(";")[0], (float(weight[1]) if weight else 1.0, -place))

    def rank(media_type: str) -> tuple[float, int, int]:
        for exactness, pattern in ((2, media_type), (1, f"{media_type.partition('/')[0]}/*"), (0, "*/*")):
            if pattern in ranges:
                return ranges[pattern][0], exactness, ranges[pattern][1]
        return _UNASKED_JSON if media_type == JSON else 0, 0, 0

    if rank(best := max([JSON, *FILE_TYPES], key=rank))[0] == 0:
        raise HttpRefusalError("invalid_request", f"`Accept` rules out {JSON}, and {', '.join(FILE_TYPES)}.", 406)
    return best
