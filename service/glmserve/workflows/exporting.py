"""A model leaving the service, and coming back."""

from importlib.util import find_spec

import orjson

from glmserve.core.design.design import Need
from glmserve.core.errors import RefusalError, quote
from glmserve.exports import portable
from glmserve.exports.model_graph import described_product
from glmserve.exports.sql import as_sql
from glmserve.schemas.exports import MOST_MULTIPLIED, ExportedModel, ExportRequest, ProductRequest
from glmserve.schemas.fit import Model
from glmserve.store.interface import new_id, now
from glmserve.tables.writing import as_csv, as_workbook
from glmserve.workflows.coefficient_table import coefficient_table
from glmserve.workflows.context import Context
from glmserve.workflows.fit import Fitted, keep_model
from glmserve.workflows.hypotheses import covariance_table
from glmserve.workflows.tariff import tariff


def export(model_id: str, request: ExportRequest, context: Context) -> bytes:
    if request.format == "covariance":
        return covariance_table(context.model(model_id), context)
    model = context.model_or_product(model_id)
    if request.format == "json":
        fits = [fit for own in model.multiplied for fit in own.fits.values()]
        n_numbers = sum(fit.root.size * (1 + (fit.robust_root is not None)) for fit in fits)
        context.reserve(Need(60 * n_numbers), "The export")
        return portable.as_json(model, context.store.model_reply(model.model_id))
    if request.format == "table":
        return coefficient_table(model, context)
    if request.format == "tariff":
        return (as_workbook if request.file == "xlsx" else as_csv)(tariff(model, context))
    columns, means = described_product(model, context.limits)
    cases = {
        "lower" in (own.spec.letter_case, *(column.letter_case for column in own.conventions.values()))
        for own in model.multiplied
    }
    if len(cases) > 1:
        raise RefusalError("invalid_request", "These models differ in `letter_case`, which one export cannot follow.")
    lower_case = cases.pop()
    if request.format == "sql":
        results = {name: node for own in means.values() for name, node in own.items()}
        return as_sql(results, request.table, request.dialect, lower_case=lower_case).encode()
    if lower_case and any(value.type == "text" for value in columns.values()):
        raise RefusalError(
            "invalid_request", "ONNX cannot follow `letter_case`. Fit to text that is already in lower case."
        )
    if find_spec("onnx") is None:
        raise RefusalError("invalid_request", "The `onnx` format needs glmserve to be installed with its extra `onnx`.")
    from glmserve.exports.onnx_file import as_onnx

    return as_onnx(columns, means)


def import_model(exported: ExportedModel, context: Context) -> Fitted:
    model, reply = portable.from_json(exported, context.limits)
    model = model.model_copy(update={"model_id": new_id("model"), "dataset_id": None})
    model = model.model_copy(update={"times": [own.model_copy(update={"dataset_id": None}) for own in model.times]})
    reply["model_id"], reply["dataset_id"], reply["created_at"] = model.model_id, None, now()
    return keep_model(model, reply, None, context)


def store_product(request: ProductRequest, context: Context) -> Fitted:
    """The copies still name their datasets, which a `tariff` reads for as long as they are there."""
    models, replies = [], list[Model]()
    for model in map(context.model_or_product, request.product):
        reply = orjson.loads(context.store.model_reply(model.model_id))
        models += model.multiplied
        replies += [reply, *reply.pop("times", ())]
    for model in models:
        if problem := model.why_not_multiplied():
            raise RefusalError("invalid_request", f"{quote(model.model_id)} cannot be multiplied: it {problem}.")
    if len(models) > MOST_MULTIPLIED:
        raise RefusalError("invalid_request", f"A product is of at most {MOST_MULTIPLIED} models.")
    exposures = [own.spec.exposure_among(own.columns, context.limits) for own in models]
    if repeated := next((name for name in exposures if name and exposures.count(name) > 1), None):
        raise RefusalError(
            "invalid_request", f"Two of the models have the exposure {quote(repeated)}, which would count twice."
        )
    spec = models[0].spec.model_copy(update={"tags": request.tags})
    model = models[0].model_copy(update={"model_id": new_id("model"), "spec": spec, "times": models[1:]})
    whole: Model = {
        **replies[0],
        "model_id": model.model_id,
        "dataset_id": None,
        "created_at": now(),
        "times": replies[1:],
    }
    return keep_model(model, whole, None, context)
