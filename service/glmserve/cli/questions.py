"""The commands that ask something of models that are already fitted."""

import json
from pathlib import Path
from typing import Annotated, Literal

import typer

from glmserve.cli.analysis import AsJson, Model, More, Url, show
from glmserve.cli.operation import DataDir, option
from glmserve.cli.session import fields_from, session

Models = Annotated[list[str], typer.Argument(help="IDs, aliases, or .json files from --save.")]


def effects(
    model: Model,
    file: Annotated[
        Path | None,
        typer.Argument(help="The rows to average over, if not the training rows.", exists=True, dir_okay=False),
    ] = None,
    of: Annotated[list[str] | None, option("An input.", "every input")] = None,
    by: Annotated[list[str] | None, option("Average within each level of this column.")] = None,
    more: More = None,
    as_json: AsJson = False,
    url: Url = None,
    data_dir: DataDir = None,
) -> None:
    """Print each input's average effect."""
    fields = fields_from(more, of=of, by=by)
    with session(url, data_dir, as_json, model) as run:
        result = run.client.effects(run.model_id(model), file, progress=run.progress, **fields)
    show(result, as_json)


def test(
    model: Model,
    hypotheses: Annotated[list[str], typer.Argument(help="Such as '`g[b]` = `g[c]`'.")],
    more: More = None,
    as_json: AsJson = False,
    url: Url = None,
    data_dir: DataDir = None,
) -> None:
    """Test equations over a model's weights."""
    with session(url, data_dir, as_json, model) as run:
        result = run.client.test(run.model_id(model), hypotheses, **fields_from(more))
    show(result, as_json)


def compare(
    models: Models,
    held_out: Annotated[Path | None, option("Rows that the fits did not see.", exists=True, dir_okay=False)] = None,
    against: Annotated[str | None, option("A column of those rows that holds other predictions.")] = None,
    table: Annotated[Literal["markdown", "latex", "csv"] | None, option("Print the weights side by side.")] = None,
    more: More = None,
    as_json: AsJson = False,
    url: Url = None,
    data_dir: DataDir = None,
) -> None:
    """Compare models by tests, on held-out rows, or in a table for a paper."""
    from glmserve.client.summaries import of_comparison

    fields = fields_from(more, against=against, table=table)
    with session(url, data_dir, as_json, *models) as run:
        reply = run.client.compare(map(run.model_id, models), held_out=held_out, progress=run.progress, **fields)
    typer.echo(json.dumps(reply) if as_json else reply.get("table") or of_comparison(reply))


def product(
    models: Models,
    save: Annotated[Path | None, option("Also write the product to this .json file.", dir_okay=False)] = None,
    as_json: AsJson = False,
    url: Url = None,
    data_dir: DataDir = None,
) -> None:
    """Store the product of some models' means, such as frequency times severity."""
    with session(url, data_dir, as_json, *models) as run:
        show(model := run.client.product(map(run.model_id, models)), as_json)
        if save is not None:
            save.write_bytes(run.client.export(model))
