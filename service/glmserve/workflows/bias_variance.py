"""The bootstrap decomposition of a stored model's error, and its sweep over a basis parameter."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

import numpy as np
from pydantic import ValidationError

from glmserve.core import progress
from glmserve.core.bases.registry import AnySpec, InteractionSpec
from glmserve.core.design.design import Design, Need
from glmserve.core.design.terms import Terms, plan_terms
from glmserve.core.diagnostics.bootstrap import Bootstrap, Decomposition, JudgedRows, Resampling
from glmserve.core.diagnostics.noise import noise
from glmserve.core.diagnostics.subject import Subject
from glmserve.core.errors import Notice, RefusalError, notice, quote, suggestion
from glmserve.core.frame import Frame
from glmserve.core.inference.method import AUTO_SOLVER, Method, Target
from glmserve.core.inference.statistics import finite
from glmserve.core.options import Options, describe
from glmserve.schemas.diagnostics import BiasVariance, BiasVarianceOptions, Curves, Errors, Sweep
from glmserve.schemas.fit import FitSpec
from glmserve.workflows.context import Context
from glmserve.workflows.replay import own_rows
from glmserve.workflows.scoring import design_rows
from glmserve.workflows.sizing import learn, memory_to_refit
from glmserve.workflows.training import Training

# Giving one of these in a sweep takes the place of the others.
_ALTERNATIVES = {"count": ("centers", "knots", "breaks"), "df": ("knots",)}
_BATCH_BYTES = 2**28

Changeable = TypeVar("Changeable", bound=Options)


def bias_variance(
    options: BiasVarianceOptions,
    subject: Subject,
    training: Training,
    held_out: tuple[Frame, Target] | None,
    context: Context,
    notices: list[Notice],
) -> BiasVariance:
    spec, target = training.spec, next(target for target in training.targets if target.name == subject.name)
    if options.method == "parametric":
        spec.require("likelihood")
    n_rows = round(target.response.n_rows)
    n_values = (len(training.frame.columns) + 12 + 5 * options.curves) * max(
        n_rows, held_out[0].n_rows if held_out else 0
    )

    extra = Need(for_rows=8 * n_values + min(_BATCH_BYTES, 32 * n_rows * options.replicates))
    context.reserve(extra + memory_to_refit(subject.terms, subject.method, n_rows), f"The bootstrap of {n_rows:,} rows")
    frame, target = own_rows(training.frame, target, repeated=True)
    judged_frame, judged = (frame, target) if held_out is None else own_rows(*held_out)
    resampling = Resampling(options.method, options.replicates, options.seed, n_rows)

    def decomposed(terms: Terms, method: Method, n_curves: int) -> Decomposition:
        rows = None
        if held_out is not None:
            design, unusable, _ = design_rows(terms, judged_frame, [], "null")
            rows = JudgedRows(design, judged.response, unusable)
        if method.penalty is not None and method.shrinkage and method.shrinkage.strength == "cv":
            method = replace(
                method, penalty=method.penalty.changed(strength=subject.fit.strength, cross_validation=None)
            )
        method = replace(method, solver=AUTO_SOLVER)
        return Bootstrap(terms, Design.of(terms.joint.layout, frame), frame, target, method, resampling).decompose(
            rows, n_curves
        )

    share = 1 / (1 + len(options.sweep.values if options.sweep else ()))
    with progress.stage(0, share):
        own = decomposed(subject.terms, subject.method, options.curves)
    where = "held_out" if held_out else "out_of_bag" if options.method == "rows" else "training"
    result: BiasVariance = {
        **_errors(own),  # type: ignore[typeddict-item]
        "replicates": options.replicates,
        "method": options.method,
        "evaluated_on": where,
        "noise": noise(subject),
    }
    if where == "training":
        message = "The error is measured on the training rows, which favours flexible models. Send held-out rows."
        notices.append(notice("optimistic", message, columns=[subject.name]))
    if options.curves:
        numbers = judged_frame.row_numbers(np.arange(judged_frame.n_rows))
        result["curves"] = Curves(row=numbers, mean=own.mean, variance=own.row_variance, replicates=own.curves)
    if (sweep := options.sweep) is not None:
        result["curve"] = []
        for value, swept in zip(sweep.values, [_swept(spec, sweep, value) for value in sweep.values], strict=True):
            plans = plan_terms(swept.basis or [], context.limits)
            try:
                with progress.stage(share * (len(result["curve"]) + 1), share * (len(result["curve"]) + 2)):
                    errors = _errors(decomposed(*learn(plans, frame, None, swept, [target], context, extra), 0))
            except RefusalError as error:
                if error.code == "too_large":
                    raise
                notices.append(
                    notice("sweep_failed", f"{sweep.parameter} = {value}: {error.detail}", columns=[subject.name])
                )
                errors = Errors(
                    bias_squared=None, variance=None, error=None, training_error=None, failed=options.replicates
                )
            result["curve"].append({"value": value, **errors})
        measured = [(point["error"], point["value"]) for point in result["curve"] if point["error"] is not None]
        result["best"] = min(measured)[1] if measured else None
    return result


def _errors(result: Decomposition) -> Errors:
    return Errors(
        bias_squared=finite(result.bias_squared),
        variance=finite(result.variance),
        error=finite(result.bias_squared + result.variance),
        training_error=finite(result.training_error),
        failed=result.failed,
    )


def _swept(spec: FitSpec, sweep: Sweep, value: float) -> FitSpec:
    basis = list(spec.basis or ())
    if sweep.parameter in ("penalty.strength", "strength"):
        if spec.penalty is None or spec.method.shrinkage is None:
            raise RefusalError(
                "invalid_request", "Only a model with a ridge, lasso or elastic net has a `penalty.strength`."
            )
        return spec.model_copy(
            update={"penalty": _changed(spec.penalty, {"strength": value, "cross_validation": None})}
        )
    if sweep.basis >= len(basis):
        raise RefusalError(
            "invalid_request", f"`sweep.basis` counts from 0, and the model has {len(basis)} basis specs."
        )
    chosen = basis[sweep.basis]
    choices = [name for name in type(chosen).model_fields if name not in ("type", "name", "inputs", "of", "expression")]
    if sweep.parameter not in choices:
        problem = f"A `{chosen.type}` basis has no parameter {quote(sweep.parameter)}."
        raise RefusalError("invalid_request", f"{problem} {suggestion(sweep.parameter, choices)}")
    fields = {name: None for name in _ALTERNATIVES.get(sweep.parameter, ()) if name in choices}
    new = _changed(chosen, fields | {sweep.parameter: value})

    def everywhere(part: AnySpec) -> AnySpec:
        """Interactions hold their own copies of the spec."""
        if isinstance(part, InteractionSpec):
            return part.model_copy(update={"of": [everywhere(inner) for inner in part.of]})
        return new if dict(part) == dict(chosen) else part

    return spec.model_copy(update={"basis": [everywhere(part) for part in basis]})


def _changed(options: Changeable, fields: Mapping[str, object]) -> Changeable:
    try:
        return options.changed(**fields)
    except ValidationError as error:
        raise RefusalError("invalid_request", f"In `sweep.values`, {describe(error, fields)}") from None
