"""The `glmserve` command. Heavy imports wait until a command needs them."""

import json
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
    settings = _settings(
        host=host, port=port, store=store, data_dir=data_dir, memory_limit=memory_limit, api_key=api_key
    )
    from glmserve.api import serving

    serving.serve(settings)


def _settings(**flags: Any) -> Any:
    from pydantic import ValidationError

    from glmserve.core.options import describe
    from glmserve.settings import Settings

    try:
        return Settings(**{name: value for name, value in flags.items() if value is not None})
    except ValidationError as error:
        raise typer.BadParameter(describe(error, dict.fromkeys(Settings.model_fields))) from None


@app.command()
def backup(destination: Path, data_dir: Path | None = None) -> None:
    """Copy an SQLite store, even while it is in use. To restore, serve the copy with --data-dir."""
    from glmserve.store.backup import back_up

    back_up(_settings(data_dir=data_dir).data_dir, destination)


@app.command()
def openapi() -> None:
    """Print the OpenAPI document."""
    from glmserve.api.app import create_app
    from glmserve.settings import Settings

    typer.echo(json.dumps(create_app(Settings(host="127.0.0.1")).openapi(), indent=2, ensure_ascii=False))
