"""The analyst's commands. They run in this process, or on the server at --url."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from glmserve.cli.operation import DataDir, option
from glmserve.cli.session import fields_from, session

File = Annotated[Path, typer.Argument(help="CSV, JSON, Parquet, Arrow or xlsx.", exists=True, dir_okay=False)]
Model = Annotated[str, typer.Argument(help="An ID, an alias, or a .json file from --save.")]
Url = Annotated[str | None, option("A server to use, with the key in GLMSERVE_API_KEY.", envvar="GLMSERVE_URL")]
AsJson = Annotated[bool, option("Print the reply, or the error, as JSON.", False, "--json")]
More = Annotated[list[str] | None, option("Any other field of the request.", False, "--set", metavar="NAME=VALUE")]
Where = Annotated[str | None, option("A condition that keeps only some rows.")]
Folds = Annotated[int | None, option("Cross-validate in this many folds.")]
Output = Annotated[Path | None, option("The file to write.", "standard output", "--output", "-o", dir_okay=False)]

_FILE_TYPES = {".parquet": "application/vnd.apache.parquet", ".json": "application/json"}
_FILE_TYPES |= dict.fromkeys(("", ".csv", ".txt"), "text/csv")
_FILE_TYPES |= dict.fromkeys((".arrow", ".feather"), "application/vnd.apache.arrow.file")


def show(result: Any, as_json: bool) -> None:
    typer.echo(json.dumps(result.reply) if as_json else result)


def _write(content: bytes, output: Path | None) -> None:
    if output is None:
        typer.echo(content, nl=False)
    else:
        output.write_bytes(content)


def fit(
    file: File,
    formula: Annotated[str, typer.Argument(help="Such as 'claims ~ s(age) + region'.")],
    family: Annotated[str | None, option("Such as binomial, poisson or gamma.", "gaussian")] = None,
    link: Annotated[str | None, option("By default the family's usual one.")] = None,
    weights: Annotated[str | None, option("A column of prior weights.")] = None,
    exposure: Annotated[str | None, option("A column whose log is the offset.")] = None,
    where: Where = None,
    more: More = None,
    save: Annotated[Path | None, option("Also write the model to this .json file.", dir_okay=False)] = None,
    as_json: AsJson = False,
    url: Url = None,
    data_dir: DataDir = None,
) -> None:
    """Fit a model, store it, and print its summary."""
    fields = fields_from(
        more, formula=formula, family=family, link=link, weights=weights, exposure=exposure, where=where
    )
    with session(url, data_dir, as_json) as run:
        model = run.client.fit(file, progress=run.progress, **fields)
        run.finish()
        show(model, as_json)
        if save is not None:
            save.write_bytes(run.client.export(model))


def predict(
    model: Model,
    file: File,
    interval: Annotated[str | None, option("confidence or prediction.")] = None,
    keep: Annotated[list[str] | None, option("An input column to echo.")] = None,
    where: Where = None,
    more: More = None,
    output: Output = None,
    as_json: AsJson = False,
    url: Url = None,
    data_dir: DataDir = None,
) -> None:
    """Score a file's rows. The output is CSV, unless its name ends in .parquet, .arrow or .json."""
    accept = _FILE_TYPES.get(output.suffix.lower() if output else "")
    if accept is None or (as_json and output and output.suffix.lower() not in ("", ".json")):
        raise typer.BadParameter(
            "the output's name ends in .csv, .parquet, .arrow or .json, and in the last with --json."
        )
    accept = "application/json" if as_json else accept
    fields = fields_from(more, interval=interval, keep=keep, where=where)
    with session(url, data_dir, as_json, model) as run:
        reply = run.client.predict_file(run.model_id(model), file, accept, progress=run.progress, **fields)
        run.finish()
        _write(reply.content, output)
    if counts := reply.headers.get("glmserve-warnings"):
        typer.echo(f"Warnings: {counts.replace(';count=', ' × ')}. --json explains them, and names the rows.", err=True)


def diagnose(
    model: Model,
    held_out: Annotated[
        Path | None, typer.Argument(help="Rows that the fit did not see.", exists=True, dir_okay=False)
    ] = None,
    terms: Annotated[bool, option("Test each term.", False, "--terms")] = False,
    folds: Folds = None,
    more: More = None,
    as_json: AsJson = False,
    url: Url = None,
    data_dir: DataDir = None,
) -> None:
    """Check whether a model can be trusted."""
    fields = fields_from(
        more, include="terms" if terms else None, cross_validation=None if folds is None else {"folds": folds}
    )
    with session(url, data_dir, as_json, model) as run:
        result = run.client.diagnose(run.model_id(model), held_out, progress=run.progress, **fields)
    show(result, as_json)


def report(
    model: Model,
    output: Annotated[Path, option("The file to write.", True, "--output", "-o", dir_okay=False)] = Path("report.html"),
    bias_variance: Annotated[
        bool, option("Add the bias-variance curve and bootstrap fits.", False, "--bias-variance")
    ] = False,
    folds: Folds = None,
    more: More = None,
    as_json: AsJson = False,
    url: Url = None,
    data_dir: DataDir = None,
) -> None:
    """Write a page with a model's verdicts and plots."""
    fields = fields_from(
        more, bias_variance={} if bias_variance else None, cross_validation=None if folds is None else {"folds": folds}
    )
    with session(url, data_dir, as_json, model) as run:
        output.write_text(run.client.report(run.model_id(model), progress=run.progress, **fields), "utf-8")
    typer.echo(json.dumps({"report": str(output)}) if as_json else f"Wrote {output}")


def export(
    model: Model,
    format: Annotated[
        Literal["json", "table", "covariance", "tariff", "sql", "onnx"], option("What to write.", True)
    ] = "json",
    dialect: Annotated[str | None, option("For sql: sqlite, postgresql or duckdb.", "sqlite")] = None,
    table: Annotated[str | None, option("For sql: the table to score.", "data")] = None,
    output: Output = None,
    url: Url = None,
    data_dir: DataDir = None,
) -> None:
    """Write a model as JSON, a table, SQL or ONNX. A tariff is a workbook if the output's name ends in .xlsx."""
    file = "xlsx" if output and output.suffix.lower() == ".xlsx" else None
    with session(url, data_dir, False, model) as run:
        _write(run.client.export(run.model_id(model), format, dialect=dialect, table=table, file=file), output)
