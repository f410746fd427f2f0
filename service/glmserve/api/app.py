"""The application factory."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache, partial

from fastapi import FastAPI
from fastapi.middleware.cors import CORSMiddleware
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline

from glmserve.api import openapi, problems
from glmserve.api.access import ASSETS, Access, api_key
from glmserve.api.encoding import WARNINGS_HEADER
from glmserve.api.observing import ID_HEADER, Observing
from glmserve.api.prefix import Prefix
from glmserve.api.routes import jobs, keys, operations, pages, records, statistics
from glmserve.api.service import Service, running
from glmserve.api.usage import Metrics
from glmserve.core.errors import RefusalError
from glmserve.settings import Settings
from glmserve.store.database import Database

_EXPOSED = ["Location", "Retry-After", "Preference-Applied", "Content-Disposition", ID_HEADER, WARNINGS_HEADER]


def create_app(settings: Settings, store: Database | None = None) -> FastAPI:
    """It closes the `store` when it stops, and opens one if none is given."""
    metrics, key = Metrics(), api_key(settings)
    if key is None and "*" in settings.origins:
        raise RefusalError(
            "invalid_request", "With no API key, `allowed_origins` cannot be *: any web page could call."
        )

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
    for routes in (statistics, operations, records, jobs, keys, pages):
        app.include_router(routes.router)
    app.mount(f"{ASSETS}page", StaticFiles(packages=[("glmserve.web", "static")]))
    # A request meets these from the last to the first.
    app.add_middleware(statistics.Shortcut)
    app.add_middleware(Access, key=key, origins=settings.origins)
    app.add_middleware(Observing, metrics=metrics)
    if settings.root_path:
        app.add_middleware(Prefix, prefix=settings.root_path)
    if settings.origins:
        anything = {"allow_methods": ["*"], "allow_headers": ["*"]}
        app.add_middleware(CORSMiddleware, allow_origins=settings.origins, expose_headers=_EXPOSED, **anything)  # type: ignore[arg-type]
    problems.install(app)
    app.openapi = cache(partial(openapi.document, app))  # type: ignore[method-assign]
    return app
