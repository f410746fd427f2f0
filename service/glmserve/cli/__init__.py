"""The `glmserve` command. Heavy imports wait until a command needs them."""

import typer

from glmserve.cli import analysis, keys, operation, questions

app = typer.Typer(
    help="Linear basis-function models and generalised linear models, here or over HTTP.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (operation.serve, analysis.fit, analysis.predict, analysis.diagnose, analysis.report, analysis.export):
    app.command()(command)
for question in (questions.effects, questions.test, questions.compare, questions.product):
    app.command()(question)
for upkeep in (operation.backup, operation.openapi):
    app.command()(upkeep)
app.add_typer(keys.app, name="keys")
