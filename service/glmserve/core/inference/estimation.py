"""Putting together one target's fit, figures and warnings from its solution."""

from typing import NamedTuple, NotRequired

import numpy as np
from typing_extensions import TypedDict

from glmserve.core.arrays import Floats
from glmserve.core.design.design import Design
from glmserve.core.design.terms import Terms
from glmserve.core.errors import Notice, notice
from glmserve.core.frame import Frame
from glmserve.core.inference.coefficients import Coefficient, Report
from glmserve.core.inference.covariance import sandwich
from glmserve.core.inference.fit import Fit
from glmserve.core.inference.method import Method, Target
from glmserve.core.inference.statistics import Statistics, finite, statistics
from glmserve.core.inference.warnings import fit_notices, robust_notices
from glmserve.core.solvers.controls import Step
from glmserve.core.solvers.rank import NullSpace
from glmserve.core.solvers.smoothness import roughnesses
from glmserve.core.solvers.solution import PathPoint, Solution


class SolverInfo(TypedDict):
    """The solver that ran."""

    type: str
    standard_errors: bool
    trace: NotRequired[list[Step]]


class PenaltyInfo(TypedDict):
    strength: float
    path: NotRequired[list[PathPoint]]


class TermFit(TypedDict):
    """`smoothness` holds the term's REML λs, and `std_deviation` is a random effect's."""

    name: str
    edf: float
    smoothness: list[float]
    std_deviation: NotRequired[float | None]


class TargetFit(TypedDict):
    coefficients: list[Coefficient]
    statistics: Statistics
    solver: SolverInfo
    penalty: NotRequired[PenaltyInfo]
    terms: NotRequired[list[TermFit]]


class Estimate(NamedTuple):
    fit: Fit
    reply: TargetFit
    notices: list[Notice]


def bare_fit(terms: Terms, solution: Solution, method: Method) -> Fit:
    """Enough to predict means, with nothing of the errors."""
    family, separation, n_coefficients = solution.family, solution.separation, len(solution.coefficients)
    magnitudes, none = np.resize(terms.layout.magnitudes, n_coefficients), np.empty((n_coefficients, 0))
    return Fit(
        family_name=method.family_name,
        link=family.link.name,
        nuisance=None if family.nuisance is None else finite(family.nuisance),
        coefficients=solution.coefficients,
        root=solution.cholesky.root,
        well_conditioned=solution.cholesky.is_well_conditioned,
        aliased_probes=_probes(solution.aliasing, magnitudes),
        separated_probes=none if separation is None else _probes(separation.null, magnitudes),
        directions=none if separation is None else separation.directions,
    )


def estimate(
    terms: Terms, design: Design, frame: Frame, target: Target, solution: Solution, method: Method
) -> Estimate:
    response, family, separation, tuning = target.response, solution.family, solution.separation, solution.tuning
    figures = statistics(solution, target, method, terms.has_intercept)
    report, notices = Report(terms, solution), fit_notices(terms, target, solution, method, figures)
    noise, df, robust_root = figures["dispersion"], None, None
    if family.estimates_dispersion and method.dispersion is None:
        df = figures["df_residual"]
        noise = noise and finite(family.likely_dispersion(response, solution.deviance, df))
    if figures["dispersion"] and (robust := sandwich(method.covariance, design, response, solution, frame)):
        robust_root, df = robust.root, robust.df or df
        notices += robust_notices(robust, target)
    smoothing = None
    if tuning.smoothness:
        smoothing = np.zeros(len(solution.coefficients))
        for roughness, (_, strength) in zip(roughnesses(terms), tuning.smoothness, strict=True):
            smoothing[roughness.functions] += strength * roughness.values
    fit = bare_fit(terms, solution, method).model_copy(
        update={
            "labels": target.labels,
            "estimates": np.where(report.separated, np.nan, report.estimates(design, response)),
            "has_errors": not (method.is_wide or tuning.strength),
            "is_wide": method.is_wide,
            "strength": tuning.strength,
            "smoothing": smoothing,
            "dispersion": figures["dispersion"],
            "noise": noise,
            "robust_root": robust_root,
            "df": df,
        }
    )
    if len(report.aliased):
        notices.append(report.aliasing_notice())
    if separation is not None:
        rows = np.flatnonzero(np.atleast_2d(separation.rows).any(axis=0))
        message, names = report.separation_message(len(rows))
        notices.append(notice("separation", message, columns=names, rows=frame.row_numbers(rows)))

    solver = SolverInfo(type=tuning.solver, standard_errors=fit.has_errors and fit.dispersion is not None)
    reply = TargetFit(coefficients=report.coefficients(fit, method.level), statistics=figures, solver=solver)
    if tuning.trace is not None:
        solver["trace"] = tuning.trace
    if tuning.strength is not None:
        reply["penalty"] = (
            {"strength": tuning.strength, "path": tuning.path} if tuning.path else {"strength": tuning.strength}
        )
    if tuning.smoothness and smoothing is not None:
        reply["terms"] = _term_fits(terms, _reported_edf(terms, solution, smoothing), tuning.smoothness, fit.scale)
    return Estimate(fit, reply, notices)


def _reported_edf(terms: Terms, solution: Solution, smoothing: Floats) -> Floats:
    """Each function's degrees of freedom, with what the penalty takes away counted on the reported coefficients.

    The penalty takes the diagonal of (XᵀWX + S)⁻¹S. Centring x in x:g moves a part of that between g and x:g.
    """
    tuning, root, penalised = solution.tuning, solution.cholesky.root, np.flatnonzero(smoothing)
    assert tuning.edf is not None and tuning.penalty is not None
    edf: Floats = tuning.edf + np.einsum("ij,ij->i", root, tuning.penalty.matrix @ root)
    edf[penalised] -= smoothing[penalised] * np.sum((terms.reporting[penalised] @ root) ** 2, axis=1)
    return edf


def _term_fits(terms: Terms, edf: Floats, smoothness: list[tuple[str, float]], dispersion: float) -> list[TermFit]:
    results = []
    for term in (term for term in terms.terms if term.components):
        own = [strength for name, strength in smoothness if name == term.name]
        results.append(TermFit(name=term.name, edf=float(edf[terms.layout.functions[term.name]].sum()), smoothness=own))
        if len(own) == 1 and any(terms.bases[part.basis].kind == "random_effect" for part in term.components):
            results[-1]["std_deviation"] = finite(np.sqrt(dispersion / own[0]))
    return results


def _probes(null: NullSpace, magnitudes: Floats) -> Floats:
    """Two random mixtures stand for all the null vectors: a row that breaks a relation will not cancel in both."""
    vectors = null.vectors / null.tolerances(magnitudes)
    return (
        vectors if vectors.shape[1] <= 2 else vectors @ np.random.default_rng(0).uniform(0.5, 1, (vectors.shape[1], 2))
    )
