"""A model leaving the service, and coming back."""

from importlib.util import find_spec

from glmserve.core.design.design import Need
from glmserve.core.errors import RefusalError
from glmserve.exports import portable
from glmserve.exports.model_graph import ModelGraph
from glmserve.exports.sql import as_sql
from glmserve.schemas.exports import ExportedModel, ExportRequest
from glmserve.store.interface import new_id, now
from glmserve.workflows.coefficient_table import coefficient_table
from glmserve.workflows.context import Context
from glmserve.workflows.fit import Fitted, keep_model


def export(model_id: str, request: ExportRequest, context: Context) -> bytes:
    model = context.model(model_id)
    if request.format == "json":
        n_numbers = sum(fit.root.size * (1 + (fit.robust_root is not None)) for fit in model.fits.values())
        context.reserve(Need(60 * n_numbers), "The export")
        return portable.as_json(model, context.store.model_reply(model.model_id))
    if request.format == "table":
        return coefficient_table(model, context)
    described = ModelGraph(model, context.limits)
    lower_case = "lower" in (model.spec.letter_case, *(own.letter_case for own in model.conventions.values()))
    if request.format == "sql":
        results = {name: node for own in described.means().values() for name, node in own.items()}
        return as_sql(results, request.table, request.dialect, lower_case=lower_case).encode()
    if lower_case and any(value.type == "text" for value in described.columns.values()):
        raise RefusalError(
            "invalid_request", "ONNX cannot follow `letter_case`. Fit to text that is already in lower case."
        )
    if find_spec("onnx") is None:
        raise RefusalError("invalid_request", "The `onnx` format needs glmserve to be installed with its extra `onnx`.")
    from glmserve.exports.onnx_file import as_onnx

    return as_onnx(described.columns, described.means())


def import_model(exported: ExportedModel, context: Context) -> Fitted:
    model, reply = portable.from_json(exported, context.limits)
    model = model.model_copy(update={"model_id": new_id("model"), "dataset_id": None})
    reply["model_id"], reply["dataset_id"], reply["created_at"] = model.model_id, None, now()
    return keep_model(model, reply, None, context)
