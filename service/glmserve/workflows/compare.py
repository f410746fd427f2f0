"""Comparing stored models, as R's `anova`."""

from dataclasses import replace
from itertools import combinations_with_replacement, pairwise
from typing import NamedTuple

import numpy as np
from pydantic import TypeAdapter

from glmserve.core import progress
from glmserve.core.arrays import Floats, are_alike
from glmserve.core.design.design import Design
from glmserve.core.design.terms import Terms, intercept_only
from glmserve.core.diagnostics.check import chi_squared, f_test
from glmserve.core.errors import Notice, RefusalError, listing, notice, quote
from glmserve.core.families.registry import make_family
from glmserve.core.families.response import Response
from glmserve.core.families.traits import MEAN
from glmserve.core.frame import Frame
from glmserve.core.inference.fit import Fit
from glmserve.core.inference.likelihood_ratio import comparable, likelihood_ratio
from glmserve.core.inference.method import AUTO_SOLVER, Target
from glmserve.core.inference.solving import solve
from glmserve.core.inference.statistics import Statistics
from glmserve.core.solvers.least_squares import least_squares
from glmserve.schemas.data import Upload
from glmserve.schemas.diagnostics import ComparedModel, CompareRequest, Comparison, NestedTest
from glmserve.schemas.fit import Model
from glmserve.schemas.stored import StoredModel
from glmserve.tables.table import Table
from glmserve.workflows.context import Context
from glmserve.workflows.held_out import compared
from glmserve.workflows.replay import own_rows, training_rows
from glmserve.workflows.side_by_side import side_by_side
from glmserve.workflows.sizing import memory_to_refit


class _Entry(NamedTuple):
    model: StoredModel
    fit: Fit
    figures: Statistics
    design: Design
    response: Response
    frame: Frame


def compare(request: CompareRequest, sent: Table | None, context: Context) -> Comparison:
    is_held_out = sent is not None or request.dataset_id is not None
    if not is_held_out and (idle := [name for name in (*Upload.model_fields, "against") if getattr(request, name)]):
        raise RefusalError("invalid_request", f"`{idle[0]}` applies to held-out rows. Send `data` or a `dataset_id`.")
    read = context.model_or_product if is_held_out and not request.table else context.model
    models = list(map(read, request.model_ids))
    names = [_target(model, request.target) for model in models]
    result = Comparison(models=list(map(_as_fitted, models, names)), tests=[], warnings=[])
    if is_held_out:
        table = context.table(request, sent)
        each, result["differences"], result["warnings"] = compared(
            models, names, table, request, request.against, context
        )
        for own, holdout in zip(result["models"], each, strict=True):
            own["holdout"] = holdout
    elif len(models) > 1:
        try:
            result = _on_training_rows(models, request.target or names[0], context)
        except RefusalError as error:
            if request.table is None:
                raise
            result["warnings"].append(notice("not_comparable", error.detail))
    if request.table is not None:
        replies = [TypeAdapter(Model).validate_json(context.store.model_reply(model.model_id)) for model in models]
        result["table"] = side_by_side(replies, names, request.table)
    return result


def _target(model: StoredModel, asked: str | None) -> str:
    if len(model.fits) > 1 if asked is None else asked not in model.fits:
        problem = f"The model {quote(model.model_id)} has the target(s) {listing(list(model.fits))}."
        raise RefusalError("invalid_request", f"{problem} Name in `target` one that all the models share.")
    return asked or next(iter(model.fits))


def _described(model_id: str, figures: Statistics) -> ComparedModel:
    return ComparedModel(
        model_id=model_id, aic=figures["aic"], bic=figures["bic"], deviance=figures["deviance"], edf=figures["edf"]
    )


def _as_fitted(model: StoredModel, name: str) -> ComparedModel:
    if not model.times:
        return _described(model.model_id, model.statistics[name])
    edf = sum(figures["edf"] for own in model.multiplied for figures in own.statistics.values())
    return ComparedModel(model_id=model.model_id, aic=None, bic=None, deviance=None, edf=edf)


def _on_training_rows(models: list[StoredModel], name: str, context: Context) -> Comparison:
    entries = [_entry(model, _target(model, name), context) for model in models]
    for entry in entries[1:]:
        _require_same_rows(entries[0], entry, name)
    entries = [_made_comparable(entry, entries) if _is_mixed(entry) else entry for entry in progress.steps(entries)]
    tests: list[NestedTest] = []
    notices: list[Notice] = []
    for pair in pairwise(entries):
        small, large = sorted(pair, key=_n_parameters)
        ids = [entry.model.model_id for entry in pair]
        if reason := _why_no_test(small, large):
            advice = "Compare their AIC." if small.figures["aic"] and large.figures["aic"] else "Cross-validate them."
            advice = advice if small.figures["n_rows"] == large.figures["n_rows"] else "Nor can AIC rank them."
            notices.append(notice("not_nested", f"There is no test of {listing(ids)}: {reason}. {advice}"))
            continue
        # As in R, every test takes its dispersion from the largest model of its family.
        alike = [entry for entry in entries if _kind(entry) == _kind(large) and entry.fit.variant == large.fit.variant]
        tests.append(_test(ids, small, large, max(alike, key=lambda entry: entry.figures["rank"])))
    if tests and any(entry.model.spec.covariance.type != "model" for entry in entries):
        message = "These tests take no account of a robust covariance. The `terms` of /diagnostics do."
        notices.append(notice("covariance_ignored", message))
    is_given = any(basis.kind == "random_effect" for e in entries for basis in e.model.terms.joint.design_bases)
    if is_given and any(map(_is_mixed, entries)):
        message = "One likelihood takes some random effects as given, and is not marginal, so AIC cannot rank these."
        notices.append(notice("not_comparable", message))
    if len(set(map(_scale_of_likelihood, entries))) > 1:
        notices.append(
            notice("not_comparable", "Probabilities and densities are on different scales, so AIC cannot rank these.")
        )
    if entries[0].response.prior is not None and len({e.fit.family.weights_divide_dispersion for e in entries}) > 1:
        message = "The `weights` enter these likelihoods in different ways, so AIC cannot rank them."
        notices.append(notice("not_comparable", message))
    return Comparison(models=[_described(e.model.model_id, e.figures) for e in entries], tests=tests, warnings=notices)


def _entry(model: StoredModel, name: str, context: Context) -> _Entry:
    training = training_rows(model, context, [])
    context.reserve(memory_to_refit(model.terms, model.method(name), training.frame.n_rows), "The comparison")
    frame, target = own_rows(training.frame, next(target for target in training.targets if target.name == name))
    return _Entry(
        model,
        model.fits[name],
        model.statistics[name],
        Design.of(model.terms.joint.layout, frame),
        target.response,
        frame,
    )


def _is_mixed(entry: _Entry) -> bool:
    return entry.model.terms.is_mixed


def _made_comparable(entry: _Entry, entries: list[_Entry]) -> _Entry:
    target, rivals = Target("", entry.response, entry.fit.labels), [own.model.terms for own in entries]
    figures = comparable(entry.model.terms, entry.design, entry.frame, target, entry.model.spec.method, rivals)
    return entry._replace(figures=figures)


def _variances(entry: _Entry) -> set[tuple[str, ...]]:
    """Each variance and covariance that is estimated, and each factor that is absorbed."""
    terms = entry.model.terms
    return {
        (own.factor(terms.bases), *sorted(pair)) if own.is_random else (own.name,)
        for own in terms.groupings
        for pair in combinations_with_replacement(own.functions, 2)
        if own.kind == "correlated" or pair[0] == pair[1]
    }


def _require_same_rows(first: _Entry, other: _Entry, name: str) -> None:
    a, b, problem = first.response, other.response, None
    if len(a.y) != len(b.y):
        problem = f"use {len(a.y):,} and {len(b.y):,} rows. Missing values can cause that: give both the same `where`."
    elif not np.array_equal(a.y, b.y) and first.fit.labels != other.fit.labels:
        problem = f"do not take {quote(name)} as the same classes in the same order."
    elif not np.array_equal(a.y, b.y):
        problem = f"have different values of {quote(name)}, or the same in another order."
    elif not (are_alike(a.precision, b.precision) and are_alike(a.frequency, b.frequency)):
        problem = "have different weights, trials or frequencies."
    if problem:
        ids = listing([first.model.model_id, other.model.model_id])
        raise RefusalError("invalid_request", f"The models {ids} cannot be compared: they {problem}")


def _scale_of_likelihood(entry: _Entry) -> tuple[bool, bool]:
    """Whether it is of probabilities alone, and whether it mixes a probability of 0 with densities."""
    family = entry.fit.family
    is_mixed = not family.is_discrete and "zero_probability" in family.abilities and not entry.response.y.all()
    return family.is_discrete, is_mixed


def _n_parameters(entry: _Entry) -> int:
    method = entry.model.spec.method
    return (
        entry.figures["rank"]
        + len(_variances(entry)) * _is_mixed(entry)
        + (method.family.estimates_dispersion and not method.dispersion)
        + method.estimates_nuisance
    )


def _kind(entry: _Entry) -> tuple[object, ...]:
    """Models of one kind differ only in their terms."""
    spec, variant = entry.model.spec, entry.fit.variant
    return spec.family, spec.link, spec.method.nuisance, spec.dispersion, variant.zero_model, entry.fit.labels


def _why_no_test(small: _Entry, large: _Entry) -> str | None:
    if _kind(small) != _kind(large):
        return "their families, links or kinds of `zero_model` differ"
    if large.fit.family.score_covariance() is not None:
        return "the family has no likelihood. The `terms` of /diagnostics give Wald's tests"
    if any(e.model.spec.penalty or e.fit.smoothing is not None or e.fit.is_wide for e in (small, large)):
        return "one is penalised or very wide, so its deviance has no simple distribution"
    if small.model.spec.constraints or large.model.spec.constraints:
        return "one has `constraints`"
    if small.model.spec.instruments or large.model.spec.instruments:
        return "a fit with instruments has no likelihood. The `terms` of /diagnostics give Wald's tests"
    if small.figures["n_rows"] != large.figures["n_rows"]:
        return "absorbed effects have left out different rows"
    if not _variances(small) <= _variances(large):
        return "the groupings of one are not among those of the other"
    parts = {MEAN, *small.model.terms.parts, *large.model.terms.parts}
    return None if all(_is_within(small, large, part) for part in parts) else "neither is a special case of the other"


def _of_part(entry: _Entry, part: str) -> tuple[Terms, Design, Floats]:
    """The terms, their design and the offset. A part that a model does not name is a constant."""
    terms, n_rows = entry.model.terms, entry.design.n_rows
    own = terms if part == MEAN else terms.parts.get(part) or intercept_only()
    places = terms.basis_places(part) if own.bases else ()
    return own, entry.design.of_some(own.layout, places), entry.response.offsets.get(part, np.zeros(n_rows))


def _is_within(small: _Entry, large: _Entry, part: str) -> bool:
    """The larger must be able to make a random mixture of the smaller one's functions, and the gap between offsets."""
    (_, inner, inner_offset), (terms, outer, outer_offset) = _of_part(small, part), _of_part(large, part)
    mixture = np.random.default_rng(0).uniform(1, 2, inner.layout.n_functions)
    aims = [Response(values) for values in (inner.times(mixture), inner_offset - outer_offset)]
    solutions = least_squares(outer, terms.constant, aims, make_family("gaussian"))
    return all(s.deviance <= 1e-14 * float(aim.y @ aim.y) for s, aim in zip(solutions, aims, strict=True))


def _with_a_constant_dispersion(entry: _Entry, like: _Entry) -> _Entry:
    """A model refitted as one whose dispersion has only an intercept, so that its likelihood is of the same kind."""
    if entry.model.terms.parts or not like.model.terms.parts:
        return entry
    method, own = replace(entry.model.spec.method, variant=like.fit.variant, solver=AUTO_SOLVER), entry.model.terms
    terms = Terms(bases=own.bases, terms=own.terms, parts=dict.fromkeys(like.model.terms.parts, intercept_only()))
    design = entry.design.of_some(terms.joint.layout, range(len(own.bases)))
    (solution,) = solve(terms, design, entry.frame, [Target(next(iter(entry.model.fits)), entry.response)], method)
    return entry._replace(fit=like.fit, figures={**entry.figures, "deviance": solution.deviance, "rank": solution.rank})


def _test(ids: list[str], small: _Entry, large: _Entry, largest: _Entry) -> NestedTest:
    if _is_mixed(large):
        result = chi_squared(*(found := likelihood_ratio(small.figures, large.figures)))
        statistic, p_value = result["statistic"] if found[1] else None, result["p_value"]
        return NestedTest(model_ids=ids, df=found[1], statistic=statistic, p_value=p_value, method="likelihood_ratio")
    small, large = _with_a_constant_dispersion(small, large), _with_a_constant_dispersion(large, small)
    df, method = (
        large.figures["rank"] - small.figures["rank"],
        replace(large.model.spec.method, variant=large.fit.variant),
    )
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
