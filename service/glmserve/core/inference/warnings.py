"""What a fit should be read with care for."""

from functools import partial

import numpy as np
from scipy import special

from glmserve.core.bases.factors import Factor
from glmserve.core.design.design import Design
from glmserve.core.design.terms import Terms
from glmserve.core.errors import Notice, counted, listing, notice, quote
from glmserve.core.families.base import Family
from glmserve.core.families.likelihood import Likelihood
from glmserve.core.families.traits import DISPERSION
from glmserve.core.families.tweedie import POWER_BOUNDS
from glmserve.core.frame import Frame
from glmserve.core.inference.coefficients import Report
from glmserve.core.inference.covariance import Sandwich
from glmserve.core.inference.method import Method, Target
from glmserve.core.inference.statistics import Statistics
from glmserve.core.solvers.joint_objective import JointObjective
from glmserve.core.solvers.predictors import Predictors, in_every_row
from glmserve.core.solvers.solution import Solution


def fit_notices(
    terms: Terms, design: Design, target: Target, solution: Solution, method: Method, figures: Statistics
) -> list[Notice]:
    family, name = solution.family, quote(target.name)
    if isinstance(family, Family):
        found = _of_one_predictor(target, solution, method, figures)
    else:
        objective = JointObjective(design, target.response, family, predictors=Predictors(terms, family))
        objective = (solution.separation and objective.without(solution.separation)) or objective
        cautions = family.cautions(target.response, lambda: objective.arguments(solution.coefficients), solution.edf)
        found = [(code, f"{name} {rest}") for code, rest in cautions]
    found += _lone_levels(terms, design, target)
    if solution.is_tied:
        message = f"Other weights fit {name} exactly as well, as when rows are tied. These lie amid them all."
        found.append(("not_unique", message))
    if figures["null_deviance"] is None:
        found.append(
            (
                "no_null_model",
                f"The null model of {name} has no valid, finite fit, so it has no deviance.",
            )
        )
    if solution.on_boundary:
        message = (
            f"Some fitted means of {name} lie on the edge of their range, so the standard errors and p-values cannot "
            f"be trusted. The '{family.default_link}' link has no such edge."
        )
        found.append(("boundary", message))
    if method.is_wide:
        unchecked = (
            ""
            if method.penalty
            else " Aliased and separated functions were not looked for: a ridge penalty makes both harmless."
        )
        found.append(
            ("no_standard_errors", f"The model is too wide for standard errors, and its `edf` is rough.{unchecked}")
        )
    if (path := solution.tuning.path) and len(path) > 1 and solution.tuning.strength == path[-1]["strength"]:
        found.append(
            ("boundary", f"Cross-validation chose the weakest penalty tried, so {name} may need less, or none.")
        )
    if any(basis.kind == "random_effect" for basis in terms.joint.design_bases) and figures["aic"] is not None:
        message = (
            "A random effect is a penalised term here, so `log_likelihood`, `aic` and `bic` take its effects as given. "
            "They cannot be set against a marginal likelihood, such as lme4's."
        )
        found.append(("conditional_likelihood", message))
    found += [caution for own in (terms, *terms.parts.values()) for caution in _missing_terms(own)]
    return [notice(code, message, columns=[target.name]) for code, message in found]


def _lone_levels(terms: Terms, design: Design, target: Target) -> list[tuple[str, str]]:
    """The likelihood is then unbounded, even if the search has found a maximum on the way."""
    own, found = terms.parts.get(DISPERSION), []
    for term in own.terms if own else ():
        if own and len(term.components) == 1 and isinstance(basis := own.bases[term.components[0].basis], Factor):
            (codes,) = design.inputs[terms.basis_places(DISPERSION)[term.components[0].basis]]
            lone = np.flatnonzero(np.bincount(codes, target.response.frequency, basis.size) == 1)
            if len(lone) and not basis.penalties:
                message = (
                    f"One row cannot show a spread, and {quote(term.name)} is "
                    f"{listing([basis.levels[i] for i in lone])} "
                    "in just one. Merge such levels in the `dispersion_model`."
                )
                found.append(("unreliable_errors", message))
    return found


def _missing_terms(terms: Terms) -> list[tuple[str, str]]:
    found = []
    own_terms = {term.components[0].basis for term in terms.terms if len(term.components) == 1}
    for term in terms.terms:
        kinds = [terms.bases[part.basis].kind for part in term.components]
        if (
            kinds in (["smooth", "categorical"], ["radial", "categorical"])
            and term.components[1].basis not in own_terms
        ):
            message = (
                f"The curves of {quote(term.name)} are centred, so all levels share one mean. Add the term "
                f"{quote(term.components[1].name)}."
            )
            found.append(("missing_term", message))
    return found


def _of_one_predictor(target: Target, solution: Solution, method: Method, figures: Statistics) -> list[tuple[str, str]]:
    family, name, df = solution.family, quote(target.name), figures["df_residual"]
    found = []
    if figures["dispersion"] is None:
        found.append(("exact_fit", f"{name} has as many weights as rows, so nothing is left to estimate errors from."))
    elif figures["dispersion"] == 0:
        found.append(("exact_fit", f"{name} is fitted exactly, so its tests and likelihood do not exist."))
    elif family.has_likelihood and figures["log_likelihood"] is None and method.instruments is None:
        reason = (
            "is not made of whole counts, so it has no likelihood. The weights stand; a quasi family suits it better."
        )
        found.append(("no_likelihood", f"{name} {reason}"))
    if method.estimates_nuisance and family.nuisance == np.inf:
        found.append(
            ("boundary", f"{name} varies no more than Poisson counts: θ is infinite, and this is the Poisson fit.")
        )
    if method.estimates_nuisance and np.isclose(figures["power"] or 0, POWER_BOUNDS, atol=1e-4).any():
        nearest = "quasipoisson" if (family.nuisance or 0) < 1.5 else "gamma"
        found.append(("boundary", f"The Tweedie power of {name} is at the end of its range. Consider `{nearest}`."))
    binary = target.labels is not None
    if (
        not (family.estimates_dispersion or binary or family.nuisance is not None)
        and df > 0
        and method.covariance.type == "model"
    ):
        ratio = solution.pearson / df
        if ratio > 1.5 and special.chdtrc(df, solution.pearson) < 1e-4:
            remedy = "`quasibinomial`" if family.means[1] == 1 else "`negative_binomial` or `quasipoisson`"
            message = (
                f"{name} varies {ratio:.3g} times as much as the family allows, so the standard errors are too small."
            )
            found.append(("overdispersion", f"{message} Use {remedy}."))
    return found


def limit_notices(report: Report, design: Design, frame: Frame, target: Target) -> list[Notice]:
    """Infinite coefficients are separation, unless the family has another account of those of some part."""
    family, separation, predictors = report.solution.family, report.solution.separation, report.predictors
    if separation is None:
        return []
    notices, members, rows = [], predictors.members, separation.rows
    if isinstance(family, Likelihood):
        paces = list(map(predictors.stored, separation.directions.T))
        speeds = np.array([in_every_row(design, partial(predictors.etas, stored=own, offsets={})) for own in paces])
        members, rows = [], np.zeros(design.n_rows, bool)
        for member, own in zip(predictors.members, speeds.swapaxes(0, 1), strict=True):
            moves = separation.rows & (np.abs(own) > 1).any(axis=0)
            if moves.any() and (account := family.explain_limit(member.part, bool((own[:, moves] > 1).any()))):
                message, names = f"{quote(target.name)} {account}", report.separated_names([member])
                notices.append(notice("boundary", message, columns=names, rows=frame.row_numbers(moves)))
            elif report.separated[member.span].any():
                members, rows = [*members, member], rows | moves
    if names := report.separated_names(members):
        message = report.separation_message(members, int(rows.sum()))
        notices.append(notice("separation", message, columns=names, rows=frame.row_numbers(rows)))
    return notices


def robust_notices(robust: Sandwich, target: Target) -> list[Notice]:
    doubts = []
    if robust.n_exact_rows:
        rows = counted(robust.n_exact_rows, "row")
        doubts.append(
            f"{rows} with leverage 1 show nothing of their own variance, so the errors of the weights that rest "
            "on them are too small."
        )
    if robust.n_blind and robust.df is not None:
        doubts.append(
            "The clusters say nothing of the error in a weight that is fitted to one cluster alone, as by a "
            "factor with "
            "a level for each. Such errors are null or too small, in predictions too."
        )
    if robust.is_indefinite:
        doubts.append(
            "Clusters in several ways gave some mixture of weights a negative variance, which was taken as 0."
        )
    if robust.df is not None and robust.df < 9:
        doubts.append(
            f"With only {robust.df + 1:.0f} clusters or times the standard errors are rough, and tend to be too small."
        )
    return [notice("unreliable_errors", message, columns=[target.name]) for message in doubts]
