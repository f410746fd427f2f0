"""The application factory."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache, partial

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from prometheus_client import CollectorRegistry, ProcessCollector

from glmserve.api import openapi, problems
from glmserve.api.access import ASSETS, Access, api_key
from glmserve.api.observing import Observing
from glmserve.api.routes import jobs, operations, pages, records, statistics
from glmserve.api.service import Service, running
from glmserve.settings import Settings
from glmserve.store.database import Database


def create_app(settings: Settings, store: Database | None = None) -> FastAPI:
    """It closes the `store` when it stops, and opens one if none is given."""
    metrics = CollectorRegistry()
    ProcessCollector(registry=metrics)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, Service]]:
        async with running(settings, store or Database(settings), metrics) as service:
            yield {"service": service}

    app = FastAPIOffline(
        title="glmserve",
        version=operations.VERSION,
        summary="Linear basis-function models and generalised linear models over HTTP.",
        lifespan=lifespan,
        redoc_url=None,
        # Its traces would carry queries and errors, which quote users' data.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        redirect_slashes=False,
        static_url=f"{ASSETS}docs",
        swagger_ui_parameters={"validatorUrl": None},
    )
    for routes in (statistics, operations, records, jobs, pages):
        app.include_router(routes.router)
    app.mount(f"{ASSETS}page", StaticFiles(packages=[("glmserve.web", "static")]))
    app.add_middleware(statistics.Shortcut)
    app.add_middleware(Access, key=api_key(settings))
    app.add_middleware(Observing, registry=metrics)
    problems.install(app)
    app.openapi = cache(partial(openapi.document, app))  # type: ignore[method-assign]
    return app
