"""`glmserve keys`: named keys, in the store itself or on the server at --url."""

import json
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from glmserve.cli.analysis import AsJson, Url
from glmserve.cli.operation import DataDir, option, plain_errors, settings_from
from glmserve.cli.session import session

if TYPE_CHECKING:
    from glmserve.store.keys import Keys

app = typer.Typer(help="Make, list and revoke named API keys.", no_args_is_help=True, rich_markup_mode=None)


@contextmanager
def _stored_keys(data_dir: Path | None) -> Iterator["Keys"]:
    from glmserve.store.connections import SQLITE_FILE
    from glmserve.store.database import Database
    from glmserve.store.keys import Keys

    settings = settings_from(data_dir=data_dir)
    place = settings.store.get_secret_value()
    # A key in a store that no server reads would be of no use.
    if place == "memory" or (place == "sqlite" and not (settings.data_dir / SQLITE_FILE).exists()):
        raise typer.BadParameter(
            f"there is no store in {settings.data_dir}. Name one with --data-dir, GLMSERVE_STORE or --url."
        )
    with plain_errors(), closing(Database(settings)) as store:
        yield Keys(store.connections)


@app.command()
def create(
    name: Annotated[str, typer.Argument(help="Who holds it, as the log will show.")],
    scope: Annotated[Literal["predict", "write", "admin"], option("What it may do.", True)] = "predict",
    as_json: AsJson = False,
    url: Url = None,
    data_dir: DataDir = None,
) -> None:
    """Make a key and print it. It cannot be shown again."""
    from glmserve.schemas.keys import KeyRequest

    try:
        request = KeyRequest(name=name, scope=scope)
    except ValueError:
        raise typer.BadParameter("a name has from 1 to 100 printable characters.") from None
    if url is None:
        with _stored_keys(data_dir) as keys:
            made = dict(keys.create(request))
    else:
        with session(url, None, as_json) as run:
            made = run.client.connection.call("POST", "/keys", json=request.model_dump()).json()
    typer.echo(json.dumps(made) if as_json else made["key"])


@app.command("list")
def show(as_json: AsJson = False, url: Url = None, data_dir: DataDir = None) -> None:
    """List the keys, without their secrets."""
    from glmserve.client.summaries import printable

    if url is None:
        with _stored_keys(data_dir) as keys:
            items = [*keys.by_digest().values()]
    else:
        with session(url, None, as_json) as run:
            items = run.client.connection.call("GET", "/keys").json()["items"]
    lines = [f"{own['key_id']}  {own['scope']:7}  {own['created_at']}  {printable(own['name'])}\n" for own in items]
    typer.echo(json.dumps(items) if as_json else "".join(lines), nl=as_json)


@app.command()
def revoke(
    key_id: Annotated[str, typer.Argument(help="As `list` shows it.")], url: Url = None, data_dir: DataDir = None
) -> None:
    """Revoke a key. Every server refuses it within a second."""
    if url is None:
        with _stored_keys(data_dir) as keys:
            keys.revoke(key_id)
    else:
        from urllib.parse import quote

        with session(url, None, False) as run:
            run.client.connection.call("DELETE", f"/keys/{quote(key_id, safe='')}")
