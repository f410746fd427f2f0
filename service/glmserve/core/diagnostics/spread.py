"""Whether the noise is as large as the family says: in every row (constant variance), and overall (dispersion)."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from glmserve.core.diagnostics.auxiliary import rough_root, standardized_powers
from glmserve.core.diagnostics.changes import basis_of, fixed_plans, robust_covariance
from glmserve.core.diagnostics.check import Finding, Test, chi_squared, judge, p_of, test
from glmserve.core.diagnostics.subject import Subject
from glmserve.core.families.likelihood import Likelihood
from glmserve.core.families.registry import make_family
from glmserve.core.families.traits import DISPERSION

# The variance matters once it strays from row to row by a quarter of its mean, as between groups in the ratio 5 to 3.
PRACTICAL_UNEVENNESS = 0.25
# Standard errors go with the square root of the dispersion, so this is an error of 12% in them.
PRACTICAL_DISPERSION = 1.25
_QUASI = {"poisson": "quasipoisson", "binomial": "quasibinomial"}


def constant_variance(subject: Subject, tests: dict[str, Test]) -> Finding:
    if subject.is_yes_or_no:
        return Finding("not_applicable", "The variance of a yes-or-no target is fixed by its mean.")
    if subject.family.score_covariance() is not None:
        return Finding("not_applicable", "This model assumes nothing of the spread, and its errors allow for any.")
    sample = subject.sample
    squares = sample.residuals.normalised**2 / np.maximum(1 - subject.leverage[sample.rows], 0.1)
    excess, n_rows = squares / squares.mean() - 1, len(squares)
    noise = excess @ excess / n_rows

    root = rough_root(sample.design.gram(None))
    explained = float(np.sum((root.T @ sample.design.sums(excess)) ** 2))
    by_terms = chi_squared(explained / noise, subject.rank - (subject.terms.constant is not None))
    eta = sample.residuals.eta
    if subject.drawn is not None and subject.terms.absorbs:  # these effects have no distribution that a draw could keep
        eta = eta - subject.drawn[sample.rows]
    trend = np.array(
        [np.ones(n_rows), (eta - eta.mean()) / (np.ptp(eta) or 1), standardized_powers(eta)[0].clip(max=9)]
    ).T
    coefficients, _, rank, _ = np.linalg.lstsq(trend := np.nan_to_num(trend, posinf=0, neginf=0), excess, rcond=1e-8)
    by_fitted = chi_squared(float(np.sum((trend @ coefficients) ** 2)) / noise, int(rank) - 1)
    tests = (tests or {"breusch_pagan": by_terms}) | {"fitted_values": by_fitted}
    if not (by_terms["df"][0] or by_fitted["df"][0]):
        return Finding("not_applicable", "The model has no input with which the variance could change.", None, tests)

    best = min(by_terms, by_fitted, key=p_of)
    effect = float(np.sqrt(max((best["statistic"] or 0) - best["df"][0], 0) * noise / n_rows))
    # The squares are so skewed that, in a small sample, the chi-squared tail is too thin.
    verdict = judge(p_of(best) * (2 + 200 / n_rows), effect, PRACTICAL_UNEVENNESS)
    if verdict == "ok":
        return Finding("ok", "The noise is about as large in every row as the model expects.", effect, tests)
    message = (
        f"The noise is larger in some rows than in others: its variance strays by {effect:.0%} from what the "
        "model expects."
    )
    change = _with_a_dispersion_model(subject)
    if (covariance := subject.method.covariance.type) != "model":
        found = Finding(verdict, message, effect, tests).allowed_for(covariance, "Prediction intervals do not.")
        return (
            replace(found, remedy="For prediction intervals, add a `dispersion_model`.", change=change)
            if change
            else found
        )
    if change and (isinstance(subject.family, Likelihood) or subject.terms.is_mixed):
        message += " The standard errors and the prediction intervals are wrong."
        return Finding(verdict, message, effect, tests, "Give the `dispersion_model` the terms of the mean.", change)
    for_intervals = "add a `dispersion_model`" if change else "give `weights` or a family whose variance fits"
    name, covariance_change = robust_covariance(subject)
    remedy = f"Use the {name} covariance. For prediction intervals, {for_intervals}."
    message += " The weights stand, but their standard errors and the prediction intervals are wrong."
    return Finding(verdict, message, effect, tests, remedy, covariance_change)


def _with_a_dispersion_model(subject: Subject) -> dict[str, Any] | None:
    """The mean's terms for the dispersion, unless the family has none, or it has terms already."""
    own = subject.terms.parts.get(DISPERSION)
    if subject.terms.absorbs or subject.method.instruments:
        return None
    if (own and own.bases) or "dispersion_model" not in make_family(subject.fit.family_name).abilities:
        return None
    return {"dispersion_model": {"basis": basis_of(fixed_plans(subject.plans))}, "dispersion": None, "theta": None}


def dispersion(subject: Subject) -> Finding:
    family, name = subject.family, subject.fit.family_name
    if (family.estimates_dispersion and subject.method.dispersion is None) or DISPERSION in subject.terms.parts:
        return Finding("not_applicable", "This family estimates its dispersion from the data.")
    if subject.is_yes_or_no:
        return Finding("not_applicable", "A yes-or-no target cannot be overdispersed.")
    if "mean" not in family.abilities:
        return Finding("not_applicable", "This model has no variance that could be too small.")
    ratio, df = subject.pearson_dispersion / subject.fit.scale, subject.df_residual
    tests = {"pearson": _two_sided(ratio * df, df)}
    p_value = p_of(tests["pearson"])
    if (quantile := subject.sample.residuals.quantile) is not None and family.is_discrete:
        # Pearson's statistic has a long tail when counts are small. The quantile residuals must roughly agree.
        tests["quantile"] = _two_sided(float(quantile @ quantile), len(quantile) * df / subject.response.n_rows)
        p_value = max(p_value, p_of(tests["quantile"]) / 10)
    # Too little spread only makes the errors cautious, so it takes twice as much to matter.
    verdict = judge(p_value, np.log(ratio) if ratio > 1 else -np.log(ratio) / 2, np.log(PRACTICAL_DISPERSION))
    message = f"The target varies {ratio:.3g} times as much as the {name} family allows."
    if verdict == "ok":
        return Finding("ok", f"{message} That is close enough to 1.", ratio, tests)
    if (covariance := subject.method.covariance.type) != "model":
        return Finding(verdict, message, ratio, tests).allowed_for(covariance, "Prediction intervals do not.")
    message += f" Standard errors should be about {np.sqrt(ratio):.2g} times what they are."
    if subject.method.dispersion is not None and family.estimates_dispersion:
        return Finding(verdict, message, ratio, tests, "Leave `dispersion` out, to estimate it.", {"dispersion": None})
    if name == "negative_binomial" and subject.method.nuisance is not None:
        return Finding(verdict, message, ratio, tests, "Leave `theta` out, to estimate it.", {"theta": None})
    if subject.terms.parts and ratio < 1:
        return Finding(
            "caution",
            message,
            ratio,
            tests,
            f"The errors are on the safe side. For exact ones, use the {robust_covariance(subject)[0]} covariance.",
            robust_covariance(subject)[1],
        )
    other = (
        "negative_binomial"
        if name == "poisson"
        and ratio > 1
        and quantile is not None
        and (subject.response.prior is None or subject.terms.parts)
        else _QUASI.get(name, "quasipoisson")
    )
    return Finding(verdict, message, ratio, tests, f"Use the {other} family.", {"family": other})


def _two_sided(statistic: float, df: float) -> Test:
    return test(statistic, [df], min(2 * special.chdtrc(df, statistic), 2 * special.chdtr(df, statistic), 1))
