"""Running the server until it is told to stop."""

import logging
from importlib import import_module

import uvicorn

from glmserve.api.access import KEY_FILE, needs_key_file
from glmserve.api.app import create_app
from glmserve.settings import Settings
from glmserve.store.database import Database


def serve(settings: Settings) -> None:
    import_module("scipy.interpolate")  # or the first prediction with a spline would stall the event loop
    app = create_app(settings, Database(settings))
    if needs_key_file(settings):
        place = (settings.data_dir / KEY_FILE).resolve()
        logging.getLogger("glmserve").info("Callers must send the API key in %s.", place)
    uvicorn.run(
        app,
        host=settings.host,
        port=settings.port,
        log_config=None,
        access_log=False,  # it shows query strings, which can hold a formula and column names
        proxy_headers=False,
        ws="none",
        timeout_keep_alive=75,
        timeout_graceful_shutdown=settings.drain_seconds,
    )
