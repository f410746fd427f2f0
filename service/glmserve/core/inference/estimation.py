"""Putting together one target's fit, figures and warnings from its solution."""

from typing import NamedTuple, NotRequired, cast

import numpy as np
from typing_extensions import TypedDict

from glmserve.core.arrays import Floats
from glmserve.core.design.design import Design
from glmserve.core.design.terms import INTERCEPT, Terms
from glmserve.core.errors import Notice
from glmserve.core.families.base import Family
from glmserve.core.families.gaussian import is_least_squares
from glmserve.core.families.likelihood import Likelihood
from glmserve.core.families.traits import MEAN, PLAIN, THRESHOLD
from glmserve.core.frame import Frame
from glmserve.core.inference.coefficients import Coefficient, Report, label_of
from glmserve.core.inference.covariance import sandwich
from glmserve.core.inference.fit import Fit
from glmserve.core.inference.group_report import RandomEffectFit, group_notices, level_rows, random_effect_fits
from glmserve.core.inference.method import Method, Target
from glmserve.core.inference.objectives import objective_of
from glmserve.core.inference.profile import profile_ends
from glmserve.core.inference.statistics import Statistics, finite, statistics
from glmserve.core.inference.warnings import fit_notices, limit_notices, robust_notices
from glmserve.core.levels import Level
from glmserve.core.solvers.controls import Step
from glmserve.core.solvers.predictors import Predictors
from glmserve.core.solvers.rank import NullSpace
from glmserve.core.solvers.smoothness import roughnesses
from glmserve.core.solvers.solution import FirstStage, PathPoint, Solution

# More levels than this are left to the `table` export, however the random effect was written.
MOST_LISTED = 10_000


class SolverInfo(TypedDict):
    """The solver that ran."""

    type: str
    standard_errors: bool
    trace: NotRequired[list[Step]]


class PenaltyInfo(TypedDict):
    strength: float
    path: NotRequired[list[PathPoint]]


# `smoothness` holds the term's REML λs, and `std_deviation` is a random effect's.
TermFit = TypedDict(
    "TermFit",
    {
        "name": str,
        "class": NotRequired[Level],
        "quantile": NotRequired[float],
        "edf": float,
        "smoothness": list[float],
        "std_deviation": NotRequired[float | None],
        "p_value": NotRequired[float | None],
    },
)


class PartFit(TypedDict):
    coefficients: list[Coefficient]
    terms: NotRequired[list[TermFit]]


class TargetFit(PartFit):
    """`coefficients` and `terms` are the mean's."""

    thresholds: NotRequired[list[Coefficient]]
    parts: NotRequired[dict[str, PartFit]]
    random_effects: NotRequired[list[RandomEffectFit]]
    first_stage: NotRequired[list[FirstStage]]
    statistics: Statistics
    solver: SolverInfo
    penalty: NotRequired[PenaltyInfo]


def tables_of(reply: TargetFit) -> dict[str, list[Coefficient]]:
    """All the coefficients, by part."""
    thresholds = {THRESHOLD: reply["thresholds"]} if "thresholds" in reply else {}
    others = {part: own["coefficients"] for part, own in reply.get("parts", {}).items()}
    return {MEAN: reply["coefficients"], **thresholds, **others}


class Estimate(NamedTuple):
    fit: Fit
    reply: TargetFit
    notices: list[Notice]


def bare_fit(terms: Terms, solution: Solution, method: Method, target: Target) -> Fit:
    """Enough to predict means, with nothing of the errors."""
    family, separation, n_coefficients = solution.family, solution.separation, len(solution.coefficients)
    magnitudes, none = Predictors(terms, family).magnitudes, np.empty((n_coefficients, 0))
    return Fit(
        family_name=method.family_name,
        variant=family.variant if isinstance(family, Likelihood) else PLAIN,
        labels=target.labels,
        link=family.link.name,
        nuisance=None if family.nuisance is None else finite(family.nuisance),
        coefficients=solution.coefficients,
        root=solution.cholesky.root,
        well_conditioned=solution.cholesky.is_well_conditioned,
        aliased_probes=_probes(solution.aliasing, magnitudes),
        separated_probes=none if separation is None else _probes(separation.null, magnitudes),
        directions=none if separation is None else separation.directions,
        effects=solution.groups.effects if solution.groups else [],
    )


def estimate(
    terms: Terms, design: Design, frame: Frame, target: Target, solution: Solution, method: Method
) -> Estimate:
    if (groups := solution.groups) is not None:
        target = target._replace(response=groups.kept(target.response))
    response, family, tuning = target.response, solution.family, solution.tuning
    figures, predictors = statistics(solution, target, method, terms), Predictors(terms, family)
    report, notices = Report(predictors, solution), fit_notices(terms, design, target, solution, method, figures)
    smoothing = None
    if tuning.smoothness:
        smoothing = np.zeros(len(solution.coefficients))
        for roughness, strength in zip(roughnesses(predictors), tuning.smoothness, strict=True):
            smoothing[roughness.functions] += strength * roughness.values
    # Where the dispersion is among the coefficients, the covariance needs no multiple of it.
    dispersion = figures["dispersion"] if isinstance(family, Family) else 1.0
    noise, df, robust_root = dispersion, None, None
    if isinstance(family, Family) and family.estimates_dispersion and method.dispersion is None:
        df = figures["df_residual"]
        noise = noise and finite(family.likely_dispersion(response, solution.deviance, df))
        if groups is not None and groups.dispersion is not None:
            noise, df = dispersion, df if is_least_squares(family) else None
    has_errors = not (method.is_wide or tuning.strength)
    if dispersion and has_errors and (robust := sandwich(method.covariance, terms, design, response, solution, frame)):
        robust_root, df = robust.root, robust.df or df
        notices += robust_notices(robust, target)
    fit = bare_fit(terms, solution, method, target).model_copy(
        update={
            "estimates": np.where(report.separated, np.nan, report.estimates(design, response)),
            "has_errors": has_errors,
            "is_tied": solution.is_tied,
            "is_wide": method.is_wide,
            "strength": tuning.strength,
            "smoothing": smoothing,
            "dispersion": dispersion,
            "noise": noise,
            "robust_root": robust_root,
            "df": df,
            "df_slopes": groups.df_slopes if groups and robust_root is None else None,
            "held": np.flatnonzero(solution.binding[0].any(axis=0)).tolist() if solution.binding else [],
            "n_rows": response.n_rows,
            "df_residual": max(
                response.n_rows - solution.edf_of(predictors.members[0].span) - (groups.edf if groups else 0), 1.0
            ),
        }
    )
    if len(report.aliased):
        notices.append(report.aliasing_notice())
    notices += limit_notices(report, design, frame, target)
    notices += group_notices(terms, fit, solution, frame, target)
    ends = None
    if method.is_profiled and dispersion and not is_least_squares(family):  # there Student's t is exact
        ends = profile_ends(
            objective_of(terms, design, response, family), solution, predictors.reporting, fit, method.level
        )
    return Estimate(fit, _reply(report, fit, figures, method.level, ends), notices)


def _reply(report: Report, fit: Fit, figures: Statistics, level: float, ends: Floats | None) -> TargetFit:
    tuning, rows, term_fits = report.solution.tuning, report.coefficients(fit, level, ends), _term_fits(report, fit)
    tables = report.predictors.tables
    parts = {part: PartFit(coefficients=[rows[place] for place in own.tolist()]) for part, own in tables.items()}
    for part in parts.keys() & term_fits.keys():
        parts[part]["terms"] = term_fits[part]
    solver = SolverInfo(type=tuning.solver, standard_errors=fit.has_errors and fit.dispersion is not None)
    reply = cast(TargetFit, {**parts.pop(MEAN), "statistics": figures, "solver": solver})
    if THRESHOLD in parts:
        reply["thresholds"] = parts.pop(THRESHOLD)["coefficients"]
    if parts:
        reply["parts"] = parts
    _add_groupings(reply, report.predictors.terms, fit, level)
    if report.solution.first_stage is not None:
        reply["first_stage"] = report.solution.first_stage
    if tuning.trace is not None:
        solver["trace"] = tuning.trace
    if tuning.strength is not None:
        reply["penalty"] = (
            {"strength": tuning.strength, "path": tuning.path} if tuning.path else {"strength": tuning.strength}
        )
    return reply


def _add_groupings(reply: TargetFit, terms: Terms, fit: Fit, level: float) -> None:
    listed = random_effect_fits(terms, fit)
    for term in reply.get("terms", ()):  # a random intercept that is a penalised term of the design
        (first, *others) = next(own for own in terms.terms if own.name == term["name"]).components
        if "std_deviation" in term and not others and not term.keys() & {"class", "quantile"}:
            basis, deviations = terms.bases[first.basis], {INTERCEPT: term["std_deviation"]}
            listed.append(
                {"name": basis.inputs[0], "n_levels": basis.size, "std_deviations": deviations, "correlations": {}}
            )
    if listed:
        reply["random_effects"] = listed
    for grouping, own in zip(terms.groupings, fit.effects, strict=True):
        if grouping.is_listed and own.covariance is not None:
            variance = float(own.covariance[0, 0])
            smoothness = [fit.scale / variance] if variance else []
            term = TermFit(name=grouping.name, edf=own.edf, smoothness=smoothness, std_deviation=variance**0.5)
            reply["terms"] = [*reply.get("terms", ()), term]
            reply["coefficients"] += (
                level_rows(terms, grouping, own, fit, level) if len(own.values) <= MOST_LISTED else []
            )


def _reported_edf(predictors: Predictors, solution: Solution, smoothing: Floats) -> Floats:
    """Each function's degrees of freedom, with what the penalty takes away counted on the reported coefficients.

    The penalty takes the diagonal of (XᵀWX + S)⁻¹S. Centring x in x:g moves a part of that between g and x:g.
    """
    tuning, root, penalised = solution.tuning, solution.cholesky.root, np.flatnonzero(smoothing)
    assert tuning.edf is not None and tuning.penalty is not None
    edf: Floats = tuning.edf + np.einsum("ij,ij->i", root, tuning.penalty.matrix @ root)
    edf[penalised] -= smoothing[penalised] * np.sum((predictors.reporting[penalised] @ root) ** 2, axis=1)
    return edf


def _term_fits(report: Report, fit: Fit) -> dict[str, list[TermFit]]:
    """By part, for a model with smooths or a `random_effect`."""
    predictors, results = report.predictors, dict[str, list[TermFit]]()
    if fit.smoothing is None and not any(grouping.is_listed for grouping in predictors.terms.groupings):
        return {}
    edf: Floats = np.where(fit.root.any(axis=1), 1.0, 0.0)
    if fit.smoothing is not None:
        edf = _reported_edf(predictors, report.solution, fit.smoothing)
    strengths = list(zip(roughnesses(predictors), report.solution.tuning.smoothness or (), strict=True))
    for member in predictors.members:
        for term in (term for term in member.terms.terms if term.components):
            own = [value for r, value in strengths if r.term == term.name and r.member.span == member.span]
            share = float(edf[member.span][member.terms.layout.functions[term.name]].sum())
            result = cast(TermFit, {"name": term.name, **label_of(member, fit.family), "edf": share, "smoothness": own})
            if len(own) == 1 and any(member.terms.bases[c.basis].kind == "random_effect" for c in term.components):
                result["std_deviation"] = finite(np.sqrt(fit.scale / own[0]))
            results.setdefault(member.part, []).append(result)
    return results


def _probes(null: NullSpace, magnitudes: Floats) -> Floats:
    """Two random mixtures stand for all the null vectors: a row that breaks a relation will not cancel in both."""
    vectors = null.vectors / null.tolerances(magnitudes)
    return (
        vectors if vectors.shape[1] <= 2 else vectors @ np.random.default_rng(0).uniform(0.5, 1, (vectors.shape[1], 2))
    )
