"""What each route with a body does, from payload to reply bytes. These run in worker processes."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import orjson
import pyarrow as pa

from glmserve.api.decoding import decode, decode_json, decode_query
from glmserve.api.idempotency import created, idempotent
from glmserve.api.payload import JSON, Payload, Reply
from glmserve.core import spill
from glmserve.schemas.data import DatasetRequest
from glmserve.schemas.diagnostics import CompareRequest, DiagnosticsRequest
from glmserve.schemas.exports import ExportedModel, ExportRequest, ReportRequest
from glmserve.schemas.fit import FitRequest
from glmserve.schemas.predict import Predictions, PredictRequest
from glmserve.tables.writing import FileFormat, json_pieces, to_json, write_columns
from glmserve.workflows import compare, datasets, diagnose, exporting, fit, predict
from glmserve.workflows.context import Context

FILE_TYPES: dict[str, FileFormat] = {
    "text/csv": "csv",
    "application/vnd.apache.arrow.file": "arrow_file",
    "application/vnd.apache.arrow.stream": "arrow_stream",
    "application/vnd.apache.parquet": "parquet",
}
EXPORT_TYPES = {
    "json": (JSON, "json"),
    "table": ("text/csv", "csv"),
    "sql": ("application/sql", "sql"),
    "onnx": ("application/octet-stream", "onnx"),
}
WARNINGS_HEADER = "Glmserve-Warnings"


@idempotent
def upload_dataset(payload: Payload, context: Context) -> Reply:
    dataset = datasets.upload(*decode(payload, DatasetRequest, context.limits), context)
    return created(dataset["dataset_id"], to_json(dataset))


@idempotent
def fit_model(payload: Payload, context: Context) -> Reply:
    return created(*fit.fit(*decode(payload, FitRequest, context.limits), context))


def score_rows(payload: Payload, context: Context) -> Reply:
    request, sent = decode(payload, PredictRequest, context.limits)
    model = context.model(request.model_id)
    return as_accepted(predict.predict(request, context.table(request, sent), model, context), payload.accept, context)


def diagnose_model(payload: Payload, context: Context) -> Reply:
    return _as_json(diagnose.diagnose(*decode(payload, DiagnosticsRequest, context.limits), context), context)


def compare_models(payload: Payload, context: Context) -> Reply:
    return Reply(to_json(compare.compare(decode_json(payload, CompareRequest, context.limits), context)))


def report_model(payload: Payload, context: Context) -> Reply:
    from glmserve.web.report import POLICY, report  # the plotting library is slow to load

    page = report(payload.subject, decode_query(payload, ReportRequest, context.limits), context)
    return Reply(page, 200, {"Content-Security-Policy": POLICY}, "text/html")


def export_model(payload: Payload, context: Context) -> Reply:
    request = decode_query(payload, ExportRequest, context.limits)
    media_type, suffix = EXPORT_TYPES[request.format]
    headers = {"Content-Disposition": f'attachment; filename="model.{suffix}"'}
    return Reply(exporting.export(payload.subject, request, context), 200, headers, media_type)


@idempotent
def import_model(payload: Payload, context: Context) -> Reply:
    return created(*exporting.import_model(decode_json(payload, ExportedModel, context.limits), context))


def as_accepted(predictions: Predictions, accept: str, context: Context) -> Reply:
    media_type = _preferred(accept)
    if media_type == JSON:
        return _as_json(predictions, context)
    warnings, columns = predictions["warnings"], predict.as_columns(predictions)
    about = {"model_id": predictions["model_id"], "targets": [*predictions["predictions"]], "warnings": warnings}
    metadata = {key: orjson.dumps(value) for key, value in about.items()}
    content = _written(partial(write_columns, columns, FILE_TYPES[media_type], metadata), context)
    # Only codes and counts go in the header, so that users' text stays out of it.
    counts = ", ".join(f"{item['code']};count={item.get('count', 1)}" for item in warnings[:50])
    return Reply(content, 200, {WARNINGS_HEADER: counts} if counts else None, media_type)


def _as_json(reply: object, context: Context) -> Reply:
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
