"""A test for dropping each term, as R's `drop1`."""

from dataclasses import replace

import numpy as np
from typing_extensions import TypedDict

from glmserve.core.design.conditioning import Conditioner
from glmserve.core.design.design import Design
from glmserve.core.design.term import Term
from glmserve.core.design.terms import Terms
from glmserve.core.diagnostics.check import Test, chi_squared, f_test, test
from glmserve.core.errors import RefusalError
from glmserve.core.families.gaussian import is_least_squares
from glmserve.core.inference.estimation import Method, Target, solve
from glmserve.core.inference.fit import Fit
from glmserve.core.inference.statistics import Statistics, null_model


class TermTest(TypedDict):
    """`method` is `F`, `likelihood_ratio` or `wald`. `note` says why a test is missing or needs care."""

    name: str
    df: int
    statistic: float | None
    p_value: float | None
    method: str
    note: str | None


def term_tests(
    terms: Terms, design: Design, target: Target, fit: Fit, figures: Statistics, method: Method
) -> list[TermTest]:
    results = []
    for term in (term for term in terms.terms if term.components):
        note, full_rank = None, figures["rank"] == terms.layout.n_functions
        # For least squares the Wald test is the F test, and needs no second fit.
        if fit.robust_root is not None or (is_least_squares(fit.family) and full_rank):
            result = _wald(terms, term, fit)
        else:
            try:
                result = _by_refitting(_without(terms, term), design, target, fit, figures, method)
            except RefusalError as error:
                result, note = test(np.nan, [0], np.nan), error.detail
        own = {part.basis for part in term.components}
        if any(own < {part.basis for part in other.components} for other in terms.terms):
            note = (
                "An interaction holds this term, so the test is of its effect where the other parts are 0 or at "
                "their reference."
            )
        if result["p_value"] is None:
            note = note or "The term adds nothing that can be tested: it is aliased or separated, or no error is left."
        kind = "wald" if fit.robust_root is not None else "likelihood_ratio" if fit.df is None else "F"
        results.append(
            TermTest(
                name=term.name,
                df=round(result["df"][0]),
                statistic=result["statistic"],
                p_value=result["p_value"],
                method=kind,
                note=note,
            )
        )
    return results


def _wald(terms: Terms, term: Term, fit: Fit) -> Test:
    span = terms.layout.functions[term.name]
    usable = np.flatnonzero(fit.root[span].any(axis=1) & np.isfinite(fit.estimates[span])) + span.start
    # Raw powers are nearly collinear. The conditioned functions test the same thing, unless other terms lean on them.
    reporting = terms.reporting[usable]
    is_apart = not len(usable) or (reporting.indices.min() >= span.start and reporting.indices.max() < span.stop)
    weights, root = (a[usable] if is_apart else reporting @ a for a in (fit.weights, fit.covariance_root))
    if not len(usable) or not np.isfinite(root).all() or not root.any():
        return test(np.nan, [len(usable)], np.nan)
    scale = np.abs(root).max(axis=1)
    directions, values, _ = np.linalg.svd(root / scale[:, None], full_matrices=False)
    if fit.robust_root is not None and values[-1] < 1e-7 * values[0]:  # fewer clusters than weights
        return test(np.nan, [len(usable)], np.nan)
    statistic = float(np.sum((directions.T @ (weights / scale) / values) ** 2))
    return (
        chi_squared(statistic, len(usable)) if fit.df is None else f_test(statistic / len(usable), len(usable), fit.df)
    )


def _without(terms: Terms, dropped: Term) -> Terms:
    """The other terms keep their functions, and are centred only as far as those that remain allow."""
    kept = [
        term.model_copy(update={"components": [part.model_copy(update={"form": "scaled"}) for part in term.components]})
        for term in terms.terms
        if term is not dropped
    ]
    return Terms(bases=terms.bases, terms=Conditioner(terms.bases, kept).centred_where_possible())


def _by_refitting(
    smaller: Terms, design: Design, target: Target, fit: Fit, figures: Statistics, method: Method
) -> Test:
    if smaller.functions:
        held = replace(method, shape=fit.family.shape)
        (solution,) = solve(smaller, Design(smaller.layout, design.inputs, design.n_rows), [target], held)
        deviance, df = solution.deviance, figures["rank"] - solution.rank
    else:
        deviance, df = null_model(target.response, fit.family, intercept=False).deviance, figures["rank"]
    own = figures["deviance"] or 0.0
    rise = max(deviance - own, 0.0) if df else np.nan
    if fit.df is None:
        return chi_squared(rise / fit.scale, df)
    return f_test(np.divide(rise * fit.df, df * own), df, fit.df)
