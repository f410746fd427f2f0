"""Running the server until it is told to stop."""

import logging
import ssl
from importlib import import_module
from typing import Any, cast

import uvicorn

from glmserve.api.access import needs_key_file
from glmserve.api.app import create_app
from glmserve.api.connections import KEEP_ALIVE_SECONDS, Connections
from glmserve.core.errors import RefusalError
from glmserve.settings import Settings
from glmserve.store.database import Database
from glmserve.store.folder import KEY_FILE

_log = logging.getLogger("glmserve")


def serve(settings: Settings) -> None:
    import_module("scipy.interpolate")  # or the first prediction with a spline would stall the event loop
    connections = Connections(settings, _tls(settings))
    app = create_app(settings, Database(settings))
    if needs_key_file(settings):
        _log.info("Callers must send the API key in %s.", (settings.data_dir / KEY_FILE).resolve())
    if connections.most < settings.max_connections:
        _log.info("The limit on open files leaves room for %d connections.", connections.most)
    if connections.tls is not None:
        _log.info("The address below takes only HTTPS.")
    uvicorn.run(
        app,
        host=settings.host,
        port=settings.port,
        http=cast(Any, connections.protocol),
        log_config=None,
        access_log=False,  # it shows query strings, which can hold a formula and column names
        proxy_headers=False,
        ws="none",
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=settings.drain_seconds,
    )


def _tls(settings: Settings) -> ssl.SSLContext | None:
    if settings.tls_certificate is None:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(settings.tls_certificate, settings.tls_key, password="")
    except OSError as error:
        problem = "`tls_certificate` and `tls_key` must be PEM files that match, and the key can have no password"
        raise RefusalError("invalid_request", f"{problem}: {error}") from None
    return context
