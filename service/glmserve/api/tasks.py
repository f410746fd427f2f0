"""What each route with a body does, from payload to reply bytes. These run in worker processes."""

from glmserve.api.decoding import decode, decode_json, decode_query
from glmserve.api.encoding import as_accepted, as_json
from glmserve.api.idempotency import created, idempotent
from glmserve.api.payload import JSON, Payload, Reply
from glmserve.core.errors import RefusalError
from glmserve.core.options import Options
from glmserve.schemas.data import DatasetRequest
from glmserve.schemas.diagnostics import CompareRequest, DiagnosticsRequest
from glmserve.schemas.effects import EffectsRequest, HypothesesRequest
from glmserve.schemas.exports import ExportedModel, ExportRequest, ProductRequest, ReportRequest
from glmserve.schemas.fit import FitRequest
from glmserve.schemas.predict import PredictRequest
from glmserve.tables.writing import to_json
from glmserve.workflows import compare, datasets, diagnose, effects, exporting, fit, hypotheses, predict
from glmserve.workflows.context import Context

EXPORT_TYPES = {
    "json": (JSON, "json"),
    "table": ("text/csv", "csv"),
    "covariance": ("text/csv", "csv"),
    "tariff": ("text/csv", "csv"),
    "xlsx": ("application/vnd.openxmlformats-officedocument.spreadsheetml.sheet", "xlsx"),
    "sql": ("application/sql", "sql"),
    "onnx": ("application/octet-stream", "onnx"),
}


@idempotent
def upload_dataset(payload: Payload, context: Context) -> Reply:
    dataset = datasets.upload(*decode(payload, DatasetRequest, context.limits), context)
    return created(dataset["dataset_id"], to_json(dataset))


@idempotent
def fit_model(payload: Payload, context: Context) -> Reply:
    return created(*fit.fit(*decode(payload, FitRequest, context.limits), context))


def score_rows(payload: Payload, context: Context) -> Reply:
    request, sent = decode(payload, PredictRequest, context.limits)
    shows_inputs = request.keep or request.where or {"basis", "contributions"} & {*request.include}
    if payload.may_only_score and request.dataset_id is not None and shows_inputs:
        problem = "`keep`, `where`, `basis` and `contributions` would show a stored dataset's own values"
        raise RefusalError("forbidden", f"{problem}, which a key of the scope `predict` may not read.")
    model = context.model_or_product(request.model_id)
    return as_accepted(predict.predict(request, context.table(request, sent), model, context), payload.accept, context)


def diagnose_model(payload: Payload, context: Context) -> Reply:
    return as_json(diagnose.diagnose(*decode(payload, DiagnosticsRequest, context.limits), context), context)


def compare_models(payload: Payload, context: Context) -> Reply:
    return Reply(to_json(compare.compare(*decode(payload, CompareRequest, context.limits), context)))


def average_effects(payload: Payload, context: Context) -> Reply:
    return Reply(to_json(effects.effects(*decode(payload, EffectsRequest, context.limits), context)))


def judge_hypotheses(payload: Payload, context: Context) -> Reply:
    return Reply(to_json(hypotheses.hypotheses(decode_json(payload, HypothesesRequest, context.limits), context)))


def report_model(payload: Payload, context: Context) -> Reply:
    from glmserve.web.report import POLICY, report  # the plotting library is slow to load

    page = report(payload.subject, decode_query(payload, ReportRequest, context.limits), context)
    return Reply(page, 200, {"Content-Security-Policy": POLICY}, "text/html")


def export_model(payload: Payload, context: Context) -> Reply:
    request = decode_query(payload, ExportRequest, context.limits)
    if request.format == "tariff" and request.file is None and EXPORT_TYPES["xlsx"][0] in payload.accept:
        request = request.model_copy(update={"file": "xlsx"})
    media_type, suffix = EXPORT_TYPES["xlsx" if request.file == "xlsx" else request.format]
    headers = {"Content-Disposition": f'attachment; filename="model.{suffix}"'}
    return Reply(exporting.export(payload.subject, request, context), 200, headers, media_type)


@idempotent
def import_model(payload: Payload, context: Context) -> Reply:
    request: Options = decode_json(payload, ExportedModel, context.limits, product=ProductRequest)
    if isinstance(request, ProductRequest):
        return created(*exporting.store_product(request, context))
    assert isinstance(request, ExportedModel)
    return created(*exporting.import_model(request, context))
