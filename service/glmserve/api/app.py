"""The application factory."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from functools import cache, partial

from fastapi import FastAPI

from glmserve.api import openapi, problems
from glmserve.api.model_cache import ModelCache
from glmserve.api.pool import Pool
from glmserve.api.routes import VERSION, Service, router
from glmserve.core.parallel import cpu_count
from glmserve.settings import Settings
from glmserve.store.database import Database
from glmserve.workflows.context import Context


def create_app(settings: Settings) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, Service]]:
        limits, size = settings.limits, settings.workers or min(max(cpu_count(), 2), 4)
        with (
            closing(Database(settings.data_dir if settings.store == "sqlite" else None)) as store,
            closing(Pool(size, store, limits)) as pool,
        ):
            yield {"service": Service(store, pool, ModelCache(store), Context(store, limits))}

    summary = "Linear basis-function models and generalised linear models over HTTP."
    app = FastAPI(title="glmserve", version=VERSION, summary=summary, lifespan=lifespan, redoc_url=None)
    app.include_router(router)
    problems.install(app)
    app.openapi = cache(partial(openapi.document, app))  # type: ignore[method-assign]
    return app
