"""The `glmserve` command. Heavy imports wait until a command needs them."""

import json
import logging
from pathlib import Path
from typing import Annotated, Any

import typer

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback()
def main() -> None:
    """Linear basis-function models and generalised linear models over HTTP."""


def _option(text: str, default: str) -> Any:
    return typer.Option(help=text, show_default=default)


@app.command()
def serve(
    host: Annotated[str | None, _option("The address to listen on.", "127.0.0.1")] = None,
    port: Annotated[int | None, _option("The port to listen on.", "8000")] = None,
    store: Annotated[str | None, _option("sqlite, or memory to keep nothing after a stop.", "sqlite")] = None,
    data_dir: Annotated[Path | None, _option("The folder of the SQLite store.", "glmserve-data")] = None,
    memory_limit: Annotated[str | None, _option("Working memory that requests share.", "4GiB")] = None,
    api_key: Annotated[str | None, _option("The key that callers must send.", "none on loopback, else made")] = None,
) -> None:
    """Start the service. Each option is also a variable, such as GLMSERVE_DATA_DIR."""
    import uvicorn
    from pydantic import ValidationError

    from glmserve.core.options import describe
    from glmserve.settings import Settings

    flags = {"host": host, "port": port, "store": store, "data_dir": data_dir, "memory_limit": memory_limit}
    flags["api_key"] = api_key
    try:
        settings = Settings(**{name: value for name, value in flags.items() if value is not None})  # type: ignore[arg-type]
    except ValidationError as error:
        raise typer.BadParameter(describe(error, dict.fromkeys(Settings.model_fields))) from None
    typer.echo("Starting glmserve. The first start compiles its kernels, which takes about half a minute.", err=True)

    from glmserve.api.access import KEY_FILE, needs_key_file
    from glmserve.api.app import create_app

    if needs_key_file(settings):
        typer.echo(f"Callers must send the API key in {(settings.data_dir / KEY_FILE).resolve()}.", err=True)
    requests = logging.getLogger("glmserve.requests")
    requests.addHandler(logging.StreamHandler())
    requests.setLevel(logging.INFO if settings.log_requests else logging.WARNING)
    # Uvicorn's own log of requests shows query strings, which can hold a formula and column names.
    uvicorn.run(create_app(settings), host=settings.host, port=settings.port, access_log=False, timeout_keep_alive=75)


@app.command()
def openapi() -> None:
    """Print the OpenAPI document."""
    from glmserve.api.app import create_app
    from glmserve.settings import Settings

    typer.echo(json.dumps(create_app(Settings(host="127.0.0.1")).openapi(), indent=2, ensure_ascii=False))
