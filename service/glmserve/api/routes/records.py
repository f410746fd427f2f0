"""Datasets, models and aliases."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Path, Query, Request, Response

from glmserve.api import tasks
from glmserve.api.openapi import documented
from glmserve.api.payload import JSON, Reply
from glmserve.api.routes.queries import NO_QUERY, AgeAndTags, Listing, NamePaging
from glmserve.api.service import service_of
from glmserve.api.usage import usage_of
from glmserve.schemas.aliases import NAME_PATTERN, Alias, AliasPage, AliasRequest
from glmserve.schemas.data import Dataset, DatasetPage, DatasetRequest
from glmserve.schemas.exports import ExportedModel, ExportRequest, NewModelRequest
from glmserve.schemas.fit import Model, ModelPage
from glmserve.schemas.service import Pruned
from glmserve.store import pruning

router = APIRouter(tags=["Datasets, models and aliases"])
_EXPORTS = sorted({media_type for media_type, _ in tasks.EXPORT_TYPES.values()} - {JSON})


@router.post("/datasets", **documented("upload_dataset", Dataset, status=201, body=DatasetRequest, is_job=True))
async def upload_dataset(request: Request) -> Response:
    """Upload a table once, or have it read from Parquet files, to fit it many times."""
    return await service_of(request).answer(request, tasks.upload_dataset, may_defer=True)


@router.get("/datasets", **documented("list_datasets", DatasetPage))
def list_datasets(request: Request, wanted: Annotated[Listing, Query()]) -> DatasetPage:
    """List the uploaded datasets, newest first. Data that was sent with a fit is not listed."""
    items, cursor = service_of(request).store.list_datasets(*wanted.window, wanted.selection)
    return DatasetPage(items=items, next_cursor=cursor)


@router.delete("/datasets", **documented("prune_datasets", Pruned))
def prune_datasets(request: Request, wanted: Annotated[AgeAndTags, Query()]) -> Pruned:
    """Delete the datasets that the same query lists, but for those that have models."""
    return pruning.prune_datasets(service_of(request).store, wanted.selection_to_delete)


@router.get("/datasets/{dataset_id}", dependencies=NO_QUERY, **documented("get_dataset", Dataset))
def get_dataset(request: Request, dataset_id: str) -> Dataset:
    """Describe a dataset."""
    return service_of(request).store.dataset(dataset_id)


@router.delete("/datasets/{dataset_id}", dependencies=NO_QUERY, **documented("delete_dataset", None, status=204))
def delete_dataset(request: Request, dataset_id: str) -> None:
    """Delete a dataset that no model uses."""
    service_of(request).store.delete_dataset(dataset_id)


@router.get("/models", **documented("list_models", ModelPage))
def list_models(request: Request, wanted: Annotated[Listing, Query()]) -> ModelPage:
    """List the stored models, newest first."""
    items, cursor = service_of(request).store.list_models(*wanted.window, wanted.selection)
    return ModelPage(items=items, next_cursor=cursor)


@router.delete("/models", **documented("prune_models", Pruned))
async def prune_models(request: Request, wanted: Annotated[AgeAndTags, Query()]) -> Pruned:
    """Delete the models that the same query lists, but for those that have an alias."""
    service = service_of(request)
    pruned = await asyncio.to_thread(pruning.prune_models, service.store, wanted.selection_to_delete)
    for model_id in pruned["deleted"]:
        service.models.forget(model_id)
    return pruned


@router.get("/models/{model_id}", dependencies=NO_QUERY, **documented("get_model", Model))
async def get_model(request: Request, model_id: str) -> Response:
    """Read a model: the body that `/fit` returned."""
    service = service_of(request)
    return await service.replies.response(Reply(await asyncio.to_thread(service.store.model_reply, model_id)))


@router.delete("/models/{model_id}", dependencies=NO_QUERY, **documented("delete_model", None, status=204))
async def delete_model(request: Request, model_id: str) -> None:
    """Delete a model, and any data that was sent with it and has no other model."""
    service = service_of(request)
    await asyncio.to_thread(service.store.delete_model, model_id)
    service.models.forget(model_id)


@router.get(
    "/models/{model_id}/export", **documented("export_model", ExportedModel, query=ExportRequest, files=_EXPORTS)
)
async def export_model(request: Request, model_id: str) -> Response:
    """The whole model as JSON, its weights, covariance or tariff as a table, or its predictions as SQL or ONNX."""
    return await service_of(request).answer(request, tasks.export_model)


@router.post("/models", dependencies=NO_QUERY, **documented("import_model", Model, status=201, body=NewModelRequest))
async def import_model(request: Request) -> Response:
    """Store a model from its JSON export, or as the product of others. It gets a new ID, and has no training rows."""
    return await service_of(request).answer(request, tasks.import_model)


@router.get("/aliases", **documented("list_aliases", AliasPage))
def list_aliases(request: Request, paging: Annotated[NamePaging, Query()]) -> AliasPage:
    """List the aliases, by name."""
    items, cursor = service_of(request).store.list_aliases(paging.limit, paging.cursor)
    return AliasPage(items=items, next_cursor=cursor)


@router.put("/aliases/{name}", dependencies=NO_QUERY, **documented("set_alias", Alias, body=AliasRequest))
async def set_alias(request: Request, name: Annotated[str, Path(pattern=NAME_PATTERN)]) -> Alias:
    """Give a model a name that serves wherever its ID does, or switch the name to another model."""
    service = service_of(request)
    asked = await service.fields(request, AliasRequest)
    model_id = await asyncio.to_thread(service.store.set_alias, name, asked.model_id)
    service.models.forget(name)
    usage_of(request.scope).name_model(name, model_id)
    return Alias(name=name, model_id=model_id)


@router.get("/aliases/{name}", dependencies=NO_QUERY, **documented("get_alias", Alias))
def get_alias(request: Request, name: str) -> Alias:
    """Say which model an alias names."""
    return Alias(name=name, model_id=service_of(request).store.alias(name))


@router.delete("/aliases/{name}", dependencies=NO_QUERY, **documented("delete_alias", None, status=204))
async def delete_alias(request: Request, name: str) -> None:
    """Delete an alias. Its model stays."""
    service = service_of(request)
    await asyncio.to_thread(service.store.delete_alias, name)
    service.models.forget(name)
