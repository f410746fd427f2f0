"""The application factory."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from functools import cache, partial

from fastapi import FastAPI
from prometheus_client import CollectorRegistry

from glmserve.api import openapi, problems
from glmserve.api.access import Access, api_key
from glmserve.api.model_cache import ModelCache
from glmserve.api.observing import Observing
from glmserve.api.pool import Pool
from glmserve.api.routes import VERSION, Service, router
from glmserve.core.parallel import cpu_count
from glmserve.settings import Settings
from glmserve.store.database import Database
from glmserve.workflows.context import Context


def create_app(settings: Settings) -> FastAPI:
    metrics = CollectorRegistry()

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, Service]]:
        limits, size = settings.limits, settings.workers or min(max(cpu_count(), 2), 4)
        with (
            closing(Database(settings.data_dir if settings.store == "sqlite" else None)) as store,
            closing(Pool(size, settings.max_queue, store, limits)) as pool,
        ):
            yield {"service": Service(store, pool, ModelCache(store), Context(store, limits), metrics)}

    summary = "Linear basis-function models and generalised linear models over HTTP."
    app = FastAPI(title="glmserve", version=VERSION, summary=summary, lifespan=lifespan, redoc_url=None)
    app.include_router(router)
    app.add_middleware(Access, key=api_key(settings))
    app.add_middleware(Observing, registry=metrics)
    problems.install(app)
    app.openapi = cache(partial(openapi.document, app))  # type: ignore[method-assign]
    return app
