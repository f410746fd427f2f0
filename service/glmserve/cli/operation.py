"""The operator's commands."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from glmserve.settings import Settings


def option(text: str, default: str | bool = False, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=text, show_default=default, **more)


DataDir = Annotated[Path | None, option("The folder of the store.", "glmserve-data")]


def settings_from(**flags: Any) -> "Settings":
    from pydantic import ValidationError

    from glmserve.caches import find_cache_folders
    from glmserve.core.options import describe
    from glmserve.settings import Settings

    try:
        settings = Settings(**{name: value for name, value in flags.items() if value is not None})
    except ValidationError as error:
        raise typer.BadParameter(describe(error, dict.fromkeys(Settings.model_fields))) from None
    with plain_errors():
        find_cache_folders(settings.data_dir)
    return settings


@contextmanager
def plain_errors() -> Iterator[None]:
    """A refusal or a file that cannot be used ends the command with one line, not a traceback."""
    from glmserve.core.errors import RefusalError

    try:
        yield
    except (RefusalError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(1) from None


def serve(
    host: Annotated[str | None, option("The address to listen on.", "127.0.0.1")] = None,
    port: Annotated[int | None, option("The port to listen on.", "8000")] = None,
    store: Annotated[str | None, option("sqlite, memory, or a postgresql:// URL.", "sqlite")] = None,
    data_dir: DataDir = None,
    memory_limit: Annotated[str | None, option("Working memory that requests share.", "up to 4GiB")] = None,
    api_key: Annotated[str | None, option("The key that callers must send.", "none on loopback, else made")] = None,
    dask: Annotated[str | None, option("The address of a Dask scheduler, for large fits.")] = None,
    allowed_sources: Annotated[
        str | None, option("Where datasets may be read from, separated by commas.", "nowhere")
    ] = None,
    root_path: Annotated[str | None, option("A proxy's path prefix.")] = None,
    allowed_origins: Annotated[str | None, option("Web pages that may call, separated by commas.", "none")] = None,
    tls_certificate: Annotated[Path | None, option("A PEM file, for HTTPS.")] = None,
    tls_key: Annotated[Path | None, option("Its private key.")] = None,
) -> None:
    """Start the service. Each option is also a variable, such as GLMSERVE_DATA_DIR."""
    settings = settings_from(**locals())
    from glmserve.api import logs

    logs.configure(settings.log_requests).info("Starting. The first start compiles kernels, for about half a minute.")
    from glmserve.api import serving

    with plain_errors():
        serving.serve(settings)


def backup(destination: Annotated[Path, typer.Argument(help="A new folder.")], data_dir: DataDir = None) -> None:
    """Copy an SQLite store, even while it is in use. To restore it, serve the copy with --data-dir."""
    from glmserve.store.backup import back_up

    with plain_errors():
        lost = back_up(settings_from(data_dir=data_dir).data_dir, destination)
    if lost:
        typer.echo(f"Copied all but these files, which the store has lost: {', '.join(lost)}", err=True)
        raise typer.Exit(1)


def openapi() -> None:
    """Print the OpenAPI document."""
    from glmserve.api.app import create_app

    typer.echo(json.dumps(create_app(settings_from(host="127.0.0.1")).openapi(), indent=2, ensure_ascii=False))
