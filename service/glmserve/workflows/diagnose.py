"""Checking a stored model."""

from collections.abc import Callable
from contextlib import suppress
from typing import cast

import numpy as np
from pydantic import ValidationError

from glmserve.core import progress
from glmserve.core.arrays import mean
from glmserve.core.design.design import Design, Need
from glmserve.core.design.terms import INTERCEPT, plan_terms
from glmserve.core.diagnostics.check import Finding
from glmserve.core.diagnostics.checks import run_checks, summary
from glmserve.core.diagnostics.identification import Inflation
from glmserve.core.diagnostics.influence import row_measures
from glmserve.core.diagnostics.subject import Subject
from glmserve.core.diagnostics.term_tests import TermTester
from glmserve.core.errors import Notice, RefusalError, notice
from glmserve.core.families.gaussian import is_least_squares
from glmserve.core.inference.method import Target
from glmserve.core.inference.statistics import finite
from glmserve.core.limits import Limits
from glmserve.schemas.data import Upload
from glmserve.schemas.diagnostics import (
    BiasWeight,
    Check,
    Diagnostics,
    DiagnosticsRequest,
    RowMeasures,
    TargetDiagnostics,
)
from glmserve.schemas.fit import FitRequest
from glmserve.schemas.stored import StoredModel
from glmserve.tables.table import Table
from glmserve.workflows.bias_variance import bias_variance
from glmserve.workflows.context import Context
from glmserve.workflows.held_out import judge, rows_left_out
from glmserve.workflows.replay import held_out_rows, own_rows, subject_of, training_rows
from glmserve.workflows.sizing import memory_to_refit
from glmserve.workflows.training import Training
from glmserve.workflows.validation import Validator


def diagnose(
    request: DiagnosticsRequest,
    sent: Table | None,
    context: Context,
    then: Callable[[Subject, TargetDiagnostics], None] | None = None,
) -> Diagnostics:
    """`then` is shown each target's rows and residuals with its results."""
    has_rows, folds, by = sent is not None or request.dataset_id is not None, request.cross_validation, request.by or []
    is_only_held_out = has_rows and not (request.include or folds or request.bias_variance or request.order_by or then)
    model = (context.model_or_product if is_only_held_out else context.model)(request.model_id)
    if model.times:
        return _of_product(model, context.table(request, sent), request, context)
    _refuse_what_cannot_apply(request, model, has_rows)
    order_by = request.order_by or getattr(model.spec.covariance, "order_by", None)
    also = [order_by, *([folds.group_by, folds.order_by] if folds else []), *(by if folds or not has_rows else [])]
    training = training_rows(model, context, [variable for variable in also if variable])
    per_row = 8 * (
        12
        + 4 * max(len(fit.family.predictors) for fit in model.fits.values())
        + 45 * len(model.fits) * ("rows" in request.include)
    )
    size = memory_to_refit(model.terms, model.method(training.targets[0].name), training.frame.n_rows) + Need(
        for_rows=per_row * training.frame.n_rows
    )
    context.reserve(size, f"Checking a model of {training.frame.n_rows:,} rows")
    held_out = None
    if has_rows:
        held_out = held_out_rows(model, context.table(request, sent), request, by, context.limits)

    notices: list[Notice] = held_out.notices if held_out else []
    if request.dataset_id == model.dataset_id and request.where == model.spec.where:
        notices.append(
            notice("optimistic", "The held-out rows are the training rows, so the measures flatter the model.")
        )
    # Each part's share of the progress is roughly its number of fits.
    costs = [1, len(model.terms.terms) * ("terms" in request.include), folds.folds if folds else 0]
    costs.append(request.bias_variance.replicates if request.bias_variance else 0)
    checked, tested, validated, _ = np.cumsum(costs) / sum(costs)
    results = {}
    for position, target in enumerate(progress.steps(training.targets)):
        subject = subject_of(model, training, target, order_by, request.seed)
        inflation = Inflation(subject)
        with progress.stage(0, checked):
            findings = run_checks(subject, inflation)
        results[target.name] = result = TargetDiagnostics(
            summary=summary(subject, findings),
            checks={name: _check(finding, model, target.name, context.limits) for name, finding in findings.items()},
            vif=inflation.vif(),
            bias_weight=_bias_weight(subject),
        )
        if "terms" in request.include:
            design = Design.of(model.terms.joint.layout, training.frame)
            tester = TermTester(
                model.terms, design, training.frame, target, subject.fit, subject.statistics, subject.method
            )
            with progress.stage(checked, tested):
                result["terms"] = tester.all()
        if "rows" in request.include:
            result["rows"] = _rows(subject, training, target)
        unseen = (held_out.frame, held_out.targets[position]) if held_out else None
        if unseen or folds or by:
            validator = Validator(model, training, target, by, context, notices)
            if not (unseen or folds):
                result["actual_over_expected"] = validator.in_training()
            if unseen:
                result["holdout"] = validator.held_out(*unseen)
            if folds:
                with progress.stage(tested, validated):
                    result["cross_validation"] = validator.cross_validation(folds)
        if request.bias_variance:
            with progress.stage(validated, 1):
                options = request.bias_variance
                result["bias_variance"] = bias_variance(options, subject, training, unseen, context, notices)
        if then is not None:
            then(subject, result)
    return Diagnostics(model_id=model.model_id, diagnostics=results, warnings=notices)


def _of_product(model: StoredModel, table: Table, request: DiagnosticsRequest, context: Context) -> Diagnostics:
    (name,) = model.fits
    judged = judge(model, name, table, request, request.by or [], context)
    summary = "A product is judged only on held-out rows. Check the models that it multiplies one by one."
    result = TargetDiagnostics(summary=summary, checks={}, vif={}, bias_weight=None, holdout=judged.holdout())
    return Diagnostics(
        model_id=model.model_id, diagnostics={name: result}, warnings=rows_left_out(len(judged.rows), table, request)
    )


def _refuse_what_cannot_apply(request: DiagnosticsRequest, model: StoredModel, has_rows: bool) -> None:
    if request.bias_variance or request.by:
        model.spec.require("mean")
    if request.bias_variance and model.spec.instruments:
        raise RefusalError(
            "invalid_request", "`bias_variance` judges predictions, so it does not apply to instruments."
        )
    idle = [name for name in Upload.model_fields if getattr(request, name)]
    if idle and not has_rows:
        raise RefusalError("invalid_request", f"`{idle[0]}` applies to held-out rows. Send `data` or a `dataset_id`.")


def _check(finding: Finding, model: StoredModel, target: str, limits: Limits) -> Check:
    refit = None
    if finding.change is not None:
        spec, change = model.spec, finding.change
        if "where" in change and spec.where is not None:
            change = {"where": f"({spec.where}) & {change['where']}"}
        # With several targets the remedy is for this one alone.
        fields = {**dict(spec), "target": [target], "dataset_id": model.dataset_id, **change}
        fields["solver"] = spec.solver.model_copy(update={"start": None})  # the weights may differ in number
        with suppress(ValidationError):  # not every remedy can go with a penalty
            refit = FitRequest.model_validate(fields)
    return Check(
        verdict=finding.verdict,
        message=finding.message,
        effect=None if finding.effect is None else finite(finding.effect),
        tests=finding.tests,
        remedy=finding.remedy,
        refit=None if refit is None or refit.why_not_grouped() or _loses_a_constraint(refit, model, limits) else refit,
    )


def _loses_a_constraint(refit: FitRequest, model: StoredModel, limits: Limits) -> bool:
    """Whether it changes a term that a constraint names."""
    if not model.spec.constraints:
        return False
    of_weights = {function.name: function.term for function in model.terms.functions}
    named = {own.term or of_weights.get(own.weight or "") for own in model.spec.constraints}
    return bool(named - {INTERCEPT, *(plan.name for plan in plan_terms(refit.basis or [], limits))})


def _bias_weight(subject: Subject) -> BiasWeight | None:
    if not (is_least_squares(subject.family) and subject.terms.has_intercept) or subject.terms.absorbs:
        return None
    response, weight = subject.response, subject.fit.estimates[0]
    # The mean fitted value is w₀ + Σ wₖφ̄ₖ, with any offset counted as a function of weight 1.
    basis_mean = mean(subject.residuals.eta, response.weight) - weight
    return BiasWeight(weight=finite(weight), target_mean=finite(response.mean), basis_mean=finite(basis_mean))


def _rows(subject: Subject, training: Training, target: Target) -> RowMeasures:
    frame, target = own_rows(training.frame, target)
    numbers = frame.row_numbers(np.arange(frame.n_rows))
    measures = row_measures(subject)
    if subject.frame.n_rows < frame.n_rows:  # a separated row is fitted exactly, and has no leverage or influence
        places = np.searchsorted(numbers, subject.frame.row_numbers(np.arange(subject.frame.n_rows)))
        limits = {"fitted": target.response.y, "residual": 0.0, "pearson": 0.0, "deviance": 0.0}
        for name, values in measures.items():
            measures[name] = np.full(frame.n_rows, limits.get(name, np.nan))
            measures[name][places] = values
    return cast(RowMeasures, {"row": numbers, **measures})
