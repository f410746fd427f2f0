"""What the analysis commands share: a client, a progress bar, further fields, and plain errors."""

import gc
import json
import os
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.abc import MetaPathFinder
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from glmserve import environment
from glmserve.cli.operation import plain_errors, settings_from

if TYPE_CHECKING:
    from glmserve.client import Client

_QUIET_SECONDS = 0.7


class _Unwanted(MetaPathFinder):
    """pyarrow and httpx load these if they can, which takes a tenth of the time of a small fit."""

    def find_spec(self, name: str, *_: object) -> None:
        if name in ("pandas", "httpx._main"):
            raise ModuleNotFoundError(name, name=name)


class Session:
    def __init__(self, client: "Client", stack: ExitStack, is_remote: bool) -> None:
        self.client, self._stack, self._started = client, stack, time.monotonic()
        self._is_remote = is_remote
        self._bar: Any = None

    def progress(self, share: float) -> None:
        """A bar appears only for long work, and only on a terminal."""
        if self._bar is None and sys.stderr.isatty() and time.monotonic() > self._started + _QUIET_SECONDS:
            from rich.console import Console
            from rich.progress import Progress

            self._bar = self._stack.enter_context(Progress(console=Console(stderr=True), transient=True))
            self._bar.add_task("Working", total=1)
        if self._bar is not None:
            (task,) = self._bar.tasks
            self._bar.update(task.id, completed=max(task.completed, share))

    def finish(self) -> None:
        """Clear the bar, before writing to the terminal."""
        if self._bar is not None:
            self._bar.stop()

    def model_id(self, model: str) -> str:
        """A file is imported, and is not kept once the command ends."""
        if not _is_file(model):
            return model
        imported = self.client.import_model(Path(model).read_bytes())
        if self._is_remote:
            self._stack.callback(self.client.delete, imported)
        return imported.id


def _is_file(model: str) -> bool:
    return model.lower().endswith(".json")


@contextmanager
def session(url: str | None, data_dir: Path | None, as_json: bool, *models: str) -> Iterator[Session]:
    sys.meta_path.insert(0, _Unwanted())
    gc.disable()  # loading libraries leaves no garbage, and the collector would walk them again and again
    if url is None:
        os.environ.update(environment.WORKER_ENVIRONMENT)
        environment.describes_fields = False
    from httpx import InvalidURL, UnsupportedProtocol

    from glmserve.client import Client, GlmserveError, GlmserveWarning
    from glmserve.client.summaries import printable

    are_files = bool(models) and all(map(_is_file, models))
    if url is None and not are_files and any(map(_is_file, models)):
        raise typer.BadParameter("give all the models as files, or all as IDs and aliases.")
    try:
        with plain_errors(), warnings.catch_warnings(action="ignore", category=GlmserveWarning), ExitStack() as stack:
            if url is None:
                settings = settings_from(data_dir=data_dir, store="memory" if are_files else None)
                from glmserve.cli.embedded import Embedded

                client = Client(transport=Embedded(settings), retries=0)
            else:
                client = Client(url, retries=3)
            gc.freeze()
            gc.enable()
            yield Session(stack.enter_context(client), stack, url is not None)
    except (InvalidURL, UnsupportedProtocol) as error:
        raise typer.BadParameter(f"--url: {error}") from None
    except GlmserveError as error:
        typer.echo(
            json.dumps(error.problem) if as_json else f"Error: {printable(error.detail)} [{error.code}]",
            err=not as_json,
        )
        raise typer.Exit(1) from None


def fields_from(assignments: list[str] | None, **named: Any) -> dict[str, Any]:
    """As in a form: text stays text, and objects and lists are JSON."""
    fields = {name: value for name, value in named.items() if value is not None}
    for assignment in assignments or ():
        name, equals, text = assignment.partition("=")
        if not equals or name in ("data", "model", "progress", "held_out", "accept"):
            raise typer.BadParameter(f"write --set NAME=VALUE with a field of the request, not {assignment!r}.")
        try:
            fields[name] = json.loads(text) if text.lstrip()[:1] in ("[", "{") else text
        except ValueError as error:
            raise typer.BadParameter(f"the value of {name!r} is not valid JSON: {error}.") from None
    return fields
