"""Comparing stored models, as R's `anova`."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from glmserve.core.design.design import Design
from glmserve.core.diagnostics.check import chi_squared, f_test
from glmserve.core.errors import Notice, RefusalError, listing, notice, quote
from glmserve.core.families.registry import make_family
from glmserve.core.families.response import Response
from glmserve.core.inference.fit import Fit
from glmserve.core.inference.statistics import Statistics
from glmserve.core.solvers.least_squares import least_squares
from glmserve.schemas.diagnostics import ComparedModel, CompareRequest, Comparison, NestedTest
from glmserve.schemas.stored import StoredModel
from glmserve.workflows.context import Context
from glmserve.workflows.replay import own_rows, training_rows
from glmserve.workflows.sizing import memory_to_refit


class _Entry(NamedTuple):
    model: StoredModel
    fit: Fit
    figures: Statistics
    design: Design
    response: Response


def compare(request: CompareRequest, context: Context) -> Comparison:
    models = [context.model(model_id) for model_id in request.model_ids]
    name = request.target or next(iter(models[0].fits))
    entries = [_entry(model, name, request.target is not None, context) for model in models]
    for entry in entries[1:]:
        _require_same_rows(entries[0], entry, name)
    tests: list[NestedTest] = []
    notices: list[Notice] = []
    for pair in pairwise(entries):
        small, large = sorted(pair, key=lambda entry: entry.figures["rank"])
        ids = [entry.model.model_id for entry in pair]
        if reason := _why_no_test(small, large):
            advice = "Compare their AIC." if small.figures["aic"] and large.figures["aic"] else "Cross-validate them."
            notices.append(notice("not_nested", f"There is no test of {listing(ids)}: {reason}. {advice}"))
            continue
        # As in R, every test takes its dispersion from the largest model of its family.
        alike = [entry for entry in entries if _kind(entry) == _kind(large)]
        tests.append(_test(ids, small, large, max(alike, key=lambda entry: entry.figures["rank"])))
    if any(entry.fit.robust_root is not None for entry in entries):
        message = "These tests take no account of a robust covariance. The `terms` of /diagnostics do."
        notices.append(notice("covariance_ignored", message))
    if (
        len(
            {
                (entry.fit.family.is_discrete, entry.fit.family_name == "tweedie" and not entry.response.y.all())
                for entry in entries
            }
        )
        > 1
    ):
        notices.append(
            notice("not_comparable", "Probabilities and densities are on different scales, so AIC cannot rank these.")
        )
    described = [
        ComparedModel(model_id=e.model.model_id, aic=f["aic"], bic=f["bic"], deviance=f["deviance"], edf=f["edf"])
        for e in entries
        for f in [e.figures]
    ]
    return Comparison(models=described, tests=tests, warnings=notices)


def _entry(model: StoredModel, name: str, was_named: bool, context: Context) -> _Entry:
    if name not in model.fits or (len(model.fits) > 1 and not was_named):
        problem = f"The model {quote(model.model_id)} has the target(s) {listing(list(model.fits))}."
        raise RefusalError("invalid_request", f"{problem} Name in `target` one that all the models share.")
    training = training_rows(model, context, [])
    context.reserve(memory_to_refit(model.terms, model.method(name), training.frame.n_rows), "The comparison")
    frame, target = own_rows(training.frame, next(target for target in training.targets if target.name == name))
    return _Entry(
        model, model.fits[name], model.statistics[name], Design.of(model.terms.layout, frame), target.response
    )


def _require_same_rows(first: _Entry, other: _Entry, name: str) -> None:
    a, b, problem = first.response, other.response, None
    if len(a.y) != len(b.y):
        problem = f"use {len(a.y):,} and {len(b.y):,} rows. Missing values can cause that: give both the same `where`."
    elif not np.array_equal(a.y, b.y):
        problem = f"have different values of {quote(name)}, or the same in another order."
    elif any(
        np.any((1 if x is None else x) != (1 if y is None else y))
        for x, y in ((a.precision, b.precision), (a.frequency, b.frequency))
    ):
        problem = "have different weights, trials or frequencies."
    if problem:
        ids = listing([first.model.model_id, other.model.model_id])
        raise RefusalError("invalid_request", f"The models {ids} cannot be compared: they {problem}")


def _kind(entry: _Entry) -> tuple[object, ...]:
    spec = entry.model.spec
    return spec.family, spec.link, spec.theta, spec.power, spec.dispersion


def _why_no_test(small: _Entry, large: _Entry) -> str | None:
    if _kind(small) != _kind(large):
        return "their families or links differ"
    if any(e.model.spec.penalty or e.fit.smoothing is not None or e.fit.is_wide for e in (small, large)):
        return "one is penalised or very wide, so its deviance has no simple distribution"
    # The larger must be able to make a random mixture of the smaller one's functions, and the gap between offsets.
    mixture = np.random.default_rng(0).uniform(1, 2, small.design.layout.n_functions)
    inner, outer = (
        np.zeros(e.design.n_rows) if e.response.offset is None else e.response.offset for e in (small, large)
    )
    aims = [Response(values) for values in (small.design.times(mixture), inner - outer)]
    solutions = least_squares(large.design, large.model.terms.constant, aims, make_family("gaussian"))
    nested = all(s.deviance <= 1e-14 * float(aim.y @ aim.y) for s, aim in zip(solutions, aims, strict=True))
    return None if nested else "neither is a special case of the other"


def _test(ids: list[str], small: _Entry, large: _Entry, largest: _Entry) -> NestedTest:
    df, method = large.figures["rank"] - small.figures["rank"], large.model.spec.method
    rise = (small.figures["deviance"] or 0) - (large.figures["deviance"] or 0) if df else np.nan
    if method.estimates_nuisance:  # each has its own θ or power, so their deviances are on different scales
        likelihoods = np.array([small.figures["log_likelihood"], large.figures["log_likelihood"]], np.float64)
        result = chi_squared(2 * (likelihoods[1] - likelihoods[0]), df)
    elif large.fit.family.estimates_dispersion and method.dispersion is None:
        result = f_test(np.divide(rise, df * largest.fit.scale), df, largest.figures["df_residual"])
    else:
        result = chi_squared(rise / large.fit.scale, df)
    kind = "F" if len(result["df"]) == 2 else "likelihood_ratio"
    return NestedTest(model_ids=ids, df=df, statistic=result["statistic"], p_value=result["p_value"], method=kind)
