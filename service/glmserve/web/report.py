"""One page about a model, which needs nothing from outside."""

import re
from contextlib import suppress
from typing import Any

import numpy as np
import orjson
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from glmserve.core import progress
from glmserve.core.diagnostics.holdout import Scored, holdout
from glmserve.core.diagnostics.subject import Subject
from glmserve.core.families.gaussian import is_least_squares
from glmserve.core.inference.estimation import tables_of
from glmserve.core.solvers.sampling import spread_rows
from glmserve.schemas.diagnostics import BiasVarianceOptions, DiagnosticsRequest, Sweep, TargetDiagnostics
from glmserve.schemas.exports import ReportRequest
from glmserve.schemas.fit import FitSpec, Model
from glmserve.web import charts, model_plots, residual_plots
from glmserve.web.charts import Chart
from glmserve.web.effects import Effects
from glmserve.workflows.context import Context
from glmserve.workflows.diagnose import diagnose

POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_MOST_EFFECTS, _MOST_BASES, _MOST_PLOTTED_TARGETS, _MOST_ROWS_RANKED = 12, 4, 4, 250_000


def _figure(value: float | None) -> str:
    return "–" if value is None else f"{value:,.0f}" if 1000 <= abs(value) < 1e10 else f"{value:.4g}"


def _prose(message: str) -> Markup:
    """The fields that a message names in backticks, as code."""
    return Markup(re.sub(r"(?<![\w;])`([a-z_.]+)`", r"<code>\1</code>", str(escape(message))))


_TEMPLATES = Environment(
    loader=PackageLoader("glmserve.web"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
)
_TEMPLATES.filters.update(figure=_figure, prose=_prose)


def report(model_id: str, request: ReportRequest, context: Context) -> bytes:
    model = context.model(model_id)
    reply: Model = orjson.loads(context.store.model_reply(model.model_id))
    options = request.bias_variance and _with_a_sweep(request.bias_variance, model.spec)
    drawn: dict[str, dict[str, Any]] = {}

    def draw(subject: Subject, result: TargetDiagnostics) -> None:
        if len(drawn) < _MOST_PLOTTED_TARGETS:
            with suppress(ValueError, OverflowError):  # an axis cannot span numbers near 1e308; the page says so
                drawn[subject.name] = _plots(subject, result, options)

    with charts.styled():
        checked = None
        if model.dataset_id is not None or request != ReportRequest():
            asked = DiagnosticsRequest(model_id=model.model_id, **dict(request) | {"bias_variance": options})
            with progress.stage(0, 0.9):
                checked = diagnose(asked, None, context, draw)
        weights = {
            name: list(model_plots.weights(reply["fits"][name]["coefficients"], model.spec.level)) for name in drawn
        }
    page = _TEMPLATES.get_template("report.html")
    return page.render(
        model=reply, checked=checked, drawn=drawn, tables_of=tables_of, weights=weights, policy=POLICY
    ).encode(errors="replace")


def _with_a_sweep(options: BiasVarianceOptions, spec: FitSpec) -> BiasVarianceOptions:
    """By default, over the first setting that makes the model more or less flexible."""
    sweeps = (
        Sweep(
            basis=position,
            parameter=name,
            values=[*np.unique(np.linspace(least, max(2 * size, least + 7), 8).round()).astype(int).tolist()],
        )
        for position, basis in enumerate(spec.basis or ())
        for name, least in {"df": getattr(basis, "degree", 1), "count": 2, "harmonics": 1, "degree": 1}.items()
        if (size := getattr(basis, name, None)) and size <= 50
    )
    return options.changed(curves=min(options.curves or 20, 50), sweep=options.sweep or next(sweeps, None))


def _plots(subject: Subject, result: TargetDiagnostics, options: BiasVarianceOptions | None) -> dict[str, Any]:
    effects, residuals, errors = Effects(subject), list[Chart](), list[Chart]()
    shown, is_alone = effects.most_marked(_MOST_EFFECTS), len(effects.inputs) == 1
    if result["checks"]["influence"]["verdict"] != "not_applicable":
        residuals += residual_plots.residual_plots(subject)
    fit, is_classifier = subject.fit, subject.family.target == "event"
    if "mean" in fit.family.abilities:
        if measures := result.get("holdout") or result.get("cross_validation"):
            residuals.append(
                residual_plots.by_decile(measures, "Rows that the fit did not see", is_classifier=is_classifier)
            )
        elif not is_least_squares(fit.family) and subject.frame.n_rows >= 50:
            residuals.append(_ranked(subject, is_classifier))
    if options is not None:
        if options.sweep is not None:
            errors.append(model_plots.bias_against_variance(result["bias_variance"], options.sweep.parameter))
        errors.append(model_plots.bootstrap_fits(subject, result["bias_variance"], effects.inputs))
    curved = [effect for effect in shown if len(effect.functions) > 1][:_MOST_BASES]
    return {
        "n_inputs": len(effects.inputs),
        "typical": {name: subject.frame[name].label(value.item()) for name, value in [*effects.typical.items()][:30]},
        "effects": [model_plots.effect(subject, effect, is_alone=is_alone) for effect in shown],
        "functions": list(map(model_plots.functions, curved)),
        "residuals": residuals,
        "errors": errors,
    }


def _ranked(subject: Subject, is_classifier: bool) -> Chart:
    n_rows, fit = subject.frame.n_rows, subject.fit
    rows = np.arange(n_rows) if n_rows <= 2 * _MOST_ROWS_RANKED else spread_rows(n_rows, _MOST_ROWS_RANKED)
    response, means, unused = subject.response.take(rows), subject.residuals.fitted[rows], np.zeros(len(rows))
    exposure = None if subject.exposure is None else subject.exposure[rows]
    measures = holdout(
        Scored(response, unused, unused, means, unused, exposure), fit.family, is_classifier=fit.labels is not None
    )
    where = "The training rows" if len(rows) == n_rows else f"{len(rows):,} of the training rows"
    return residual_plots.by_decile(measures, where, is_classifier=is_classifier)
