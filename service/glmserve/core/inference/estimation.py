"""Fitting a design to its targets, and putting together each one's fit, figures and warnings."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from glmserve.core.arrays import Floats
from glmserve.core.bases.factors import Level
from glmserve.core.design.design import Design
from glmserve.core.design.terms import INTERCEPT, Terms
from glmserve.core.errors import Notice, RefusalError, counted, listing, notice, quote
from glmserve.core.families.base import Family
from glmserve.core.families.gaussian import is_least_squares
from glmserve.core.families.links import LinkName
from glmserve.core.families.registry import FamilyName, make_family
from glmserve.core.families.response import Response
from glmserve.core.families.tweedie import POWER_BOUNDS
from glmserve.core.frame import Frame
from glmserve.core.inference.coefficients import Coefficient, Report
from glmserve.core.inference.covariance import MODEL_COVARIANCE, AnyCovariance, Sandwich, sandwich
from glmserve.core.inference.fit import Fit
from glmserve.core.inference.statistics import Statistics, finite, statistics
from glmserve.core.solvers.glm import CompleteSeparationError, fit_glm
from glmserve.core.solvers.least_squares import least_squares
from glmserve.core.solvers.rank import NullSpace
from glmserve.core.solvers.solution import Solution


@dataclass(frozen=True)
class Method:
    """How to fit. `shape` is a given θ or power; a family that has one estimates it otherwise."""

    family_name: FamilyName
    link: LinkName | None = None
    shape: float | None = None
    dispersion: float | None = None
    covariance: AnyCovariance = MODEL_COVARIANCE
    level: float = 0.95

    @property
    def family(self) -> Family:
        return make_family(self.family_name, self.link, self.shape)

    @property
    def estimates_shape(self) -> bool:
        return self.shape is None and self.family.shape is not None


class Target(NamedTuple):
    name: str
    response: Response
    labels: tuple[Level, Level] | None = None


class Estimate(NamedTuple):
    fit: Fit
    coefficients: list[Coefficient]
    statistics: Statistics
    notices: list[Notice]


def solve(terms: Terms, design: Design, targets: Sequence[Target], method: Method) -> list[Solution]:
    family = method.family
    if not is_least_squares(family):
        return [_solve_glm(terms, design, target, method) for target in targets]
    sharing: dict[int, list[Target]] = {}
    for target in targets:
        sharing.setdefault(id(target.response.frequency), []).append(target)
    solutions: dict[str, Solution] = {}
    for group in sharing.values():
        solved = least_squares(design, terms.constant, [target.response for target in group], family)
        solutions.update(zip((target.name for target in group), solved, strict=True))
    return [solutions[target.name] for target in targets]


def _solve_glm(terms: Terms, design: Design, target: Target, method: Method) -> Solution:
    try:
        return fit_glm(design, terms.constant, target.response, method.family, estimate_shape=method.estimates_shape)
    except CompleteSeparationError as error:
        y = target.response.y if target.response.present is None else target.response.y[target.response.present]
        cause = "It has the same value in every row"
        if y.min() < y.max():
            sizes = {
                name: np.abs(error.direction[span]).max(initial=0) for name, span in terms.layout.functions.items()
            }
            sizes.pop(INTERCEPT, None)
            names = [
                name
                for name in sorted(sizes, key=lambda name: -sizes[name])
                if sizes[name] > 1e-6 * max(sizes.values())
            ]
            cause = f"Every row is predicted perfectly by {listing(names)}"
        raise RefusalError(
            "separation",
            f"{quote(target.name)} has no finite fit. {cause}, so the weights are infinite. Add rows, or drop a term "
            "that gives the target away. A Firth or ridge penalty is the usual way to get finite weights.",
        ) from None


def bare_fit(terms: Terms, solution: Solution, method: Method) -> Fit:
    """Enough to predict means, with nothing of the errors."""
    family, separation = solution.family, solution.separation
    magnitudes, none = terms.layout.magnitudes, np.empty((len(solution.weights), 0))
    return Fit(
        family_name=method.family_name,
        link=family.link.name,
        shape=None if family.shape is None else finite(family.shape),
        labels=None,
        weights=solution.weights,
        estimates=np.empty(0),
        root=solution.factor.root,
        well_conditioned=solution.factor.is_well_conditioned,
        dispersion=None,
        noise=None,
        robust_root=None,
        df=None,
        aliased_probes=_probes(solution.aliasing, magnitudes),
        separated_probes=none if separation is None else _probes(separation.null, magnitudes),
        directions=none if separation is None else separation.directions,
    )


def estimate(
    terms: Terms, design: Design, frame: Frame, target: Target, solution: Solution, method: Method
) -> Estimate:
    response, family, separation = target.response, solution.family, solution.separation
    figures = statistics(
        solution,
        response,
        intercept=terms.has_intercept,
        known_dispersion=method.dispersion,
        estimated_shape=method.estimates_shape,
    )
    report, notices = Report(terms, solution), _notices(target, solution, method, figures)
    noise, df, robust_root = figures["dispersion"], None, None
    if family.estimates_dispersion and method.dispersion is None:
        df = figures["df_residual"]
        noise = noise and finite(family.likely_dispersion(response, solution.deviance, df))
    if figures["dispersion"] and (robust := sandwich(method.covariance, design, response, solution, frame)):
        robust_root, df = robust.root, robust.df or df
        notices = [item for item in notices if item["code"] != "overdispersion"] + _robust_notices(robust, target)
    fit = bare_fit(terms, solution, method).model_copy(
        update={
            "labels": target.labels,
            "estimates": np.where(report.separated, np.nan, report.estimates(design, response)),
            "dispersion": figures["dispersion"],
            "noise": noise,
            "robust_root": robust_root,
            "df": df,
        }
    )
    if len(report.aliased):
        notices.append(report.aliasing_notice())
    if separation is not None:
        message, names = report.separation_message(int(separation.rows.sum()))
        notices.append(notice("separation", message, columns=names, rows=frame.row_numbers(separation.rows)))
    return Estimate(fit, report.coefficients(fit, method.level), figures, notices)


def _robust_notices(robust: Sandwich, target: Target) -> list[Notice]:
    doubts = []
    if robust.n_exact_rows:
        rows = counted(robust.n_exact_rows, "row")
        doubts.append(
            f"{rows} with leverage 1 show nothing of their own variance, so the errors of the weights that rest "
            "on them are too small."
        )
    if robust.df is not None and robust.df < 9:
        doubts.append(
            f"With only {robust.df + 1:.0f} clusters the standard errors are rough, and tend to be too small."
        )
    return [notice("unreliable_errors", message, columns=[target.name]) for message in doubts]


def _probes(null: NullSpace, magnitudes: Floats) -> Floats:
    """Two random mixtures stand for all the null vectors: a row that breaks a relation will not cancel in both."""
    vectors = null.vectors / null.tolerances(magnitudes)
    return (
        vectors if vectors.shape[1] <= 2 else vectors @ np.random.default_rng(0).uniform(0.5, 1, (vectors.shape[1], 2))
    )


def _notices(target: Target, solution: Solution, method: Method, figures: Statistics) -> list[Notice]:
    family, name, df = solution.family, quote(target.name), figures["df_residual"]
    found: list[tuple[str, str]] = []
    if figures["dispersion"] is None:
        found.append(("exact_fit", f"{name} has as many weights as rows, so nothing is left to estimate errors from."))
    elif figures["dispersion"] == 0:
        found.append(("exact_fit", f"{name} is fitted exactly, so its tests and likelihood do not exist."))
    elif family.has_likelihood and figures["log_likelihood"] is None:
        reason = (
            "is not made of whole counts, so it has no likelihood. The weights stand; a quasi family suits it better."
        )
        found.append(("no_likelihood", f"{name} {reason}"))
    if figures["null_deviance"] is None:
        found.append(("no_null_model", f"The null model of {name} gives no valid mean, so it has no deviance."))
    if method.estimates_shape and family.shape == np.inf:
        found.append(
            ("boundary", f"{name} varies no more than Poisson counts: θ is infinite, and this is the Poisson fit.")
        )
    if method.estimates_shape and np.isclose(figures["power"] or 0, POWER_BOUNDS, atol=1e-4).any():
        nearest = "quasipoisson" if (family.shape or 0) < 1.5 else "gamma"
        found.append(("boundary", f"The Tweedie power of {name} is at the end of its range. Consider `{nearest}`."))
    if solution.on_boundary:
        message = (
            f"Some fitted means of {name} lie on the edge of their range, so the standard errors and p-values cannot "
            f"be trusted. The '{family.default_link}' link has no such edge."
        )
        found.append(("boundary", message))
    binary = target.labels is not None
    if not (family.estimates_dispersion or binary or family.shape is not None) and df > 0:
        ratio = solution.pearson / df
        if ratio > 1.5 and special.chdtrc(df, solution.pearson) < 1e-4:
            remedy = "`quasibinomial`" if family.means[1] == 1 else "`negative_binomial` or `quasipoisson`"
            message = (
                f"{name} varies {ratio:.3g} times as much as the family allows, so the standard errors are too small."
            )
            found.append(("overdispersion", f"{message} Use {remedy}."))
    return [notice(code, message, columns=[target.name]) for code, message in found]
