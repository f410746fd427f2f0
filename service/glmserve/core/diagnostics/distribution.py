"""Whether the errors have the family's shape, and its share of zeros."""

from typing import NamedTuple

import numpy as np
import scipy
from scipy import special

from glmserve.core.arrays import Floats
from glmserve.core.diagnostics.changes import basis_of, fixed_plans
from glmserve.core.diagnostics.check import Finding, Test, chi_squared, judge, p_of, test
from glmserve.core.diagnostics.subject import Subject
from glmserve.core.families.registry import make_family

# The root mean square gap in a normal Q-Q plot, in standard deviations. Student's t with 5 df has about 0.15.
PRACTICAL_GAP = 0.12
# Zeros beyond those expected, as a share of the rows.
PRACTICAL_ZEROS = 0.02
MOST_FOR_SHAPIRO = 5000


class Shape(NamedTuple):
    """How some values depart from the normal distribution."""

    skewness: float
    kurtosis: float
    gap: float
    tests: dict[str, Test]

    @classmethod
    def of(cls, values: Floats, tests: dict[str, Test] | None = None) -> "Shape":
        """`tests` may hold Jarque and Bera's already."""
        n, z = len(values), np.sort(values - values.mean()) / values.std()
        skewness, kurtosis = float(np.mean(z * z * z)), float(np.mean((z * z) ** 2)) - 3
        tests = tests or {"jarque_bera": chi_squared(n * (skewness**2 / 6 + kurtosis**2 / 24), 2)}
        if n <= MOST_FOR_SHAPIRO:
            tests = tests | {"shapiro_wilk": test(*_shapiro(z))}
        normal = special.ndtri((np.arange(n) + 0.625) / (n + 0.25))
        return cls(skewness, kurtosis, float(np.sqrt(np.mean((z - normal / normal.std()) ** 2))), tests)

    @property
    def test(self) -> Test:
        return self.tests.get("shapiro_wilk", self.tests["jarque_bera"])

    @property
    def words(self) -> str:
        if self.skewness**2 / 6 > self.kurtosis**2 / 24 or abs(self.skewness) > 1:
            return f"a longer tail {'above' if self.skewness > 0 else 'below'}"
        return "heavier tails" if self.kurtosis > 0 else "lighter tails"


def distribution(subject: Subject, tests: dict[str, Test]) -> Finding:
    residuals, family = subject.sample.residuals.quantile, subject.fit.family_name
    if residuals is None or subject.is_yes_or_no:
        reason = (
            "A yes-or-no target has only one possible distribution."
            if subject.is_yes_or_no
            else "The model claims no distribution for this target."
        )
        return Finding("not_applicable", reason, None, tests)
    skewness, kurtosis, gap, tests = found = Shape.of(residuals, tests)
    verdict, shape = judge(p_of(found.test), gap, PRACTICAL_GAP), found.words
    if verdict == "ok":
        return Finding("ok", f"The errors have about the shape that the {family} family expects.", gap, tests)
    harm = "Prediction intervals are wrong" + (
        ", and so are tests on so few rows."
        if subject.df_residual < 100
        else ". With this many rows, tests of the weights still hold."
    )
    message = f"The errors have {shape} than the {family} family expects. {harm}"
    other = None
    if subject.family.has_classes:
        other = None
    elif np.isin(subject.response.y, (0, 1)).all():
        other = "binomial" if not subject.has_offset else None
    elif skewness > 0.3 and not subject.has_offset:
        lowest = subject.response.y.min()
        other = {
            "gaussian": "gamma" if lowest > 0 else "tweedie" if lowest == 0 else None,
            "gamma": "inverse_gaussian",
        }.get(family)
    elif skewness < -0.3 and family == "inverse_gaussian":
        other = "gamma"
    if other is None and family == "gaussian" and kurtosis > 0 and "tails" in shape:
        other = "student_t"
    if (
        other is None
        or subject.method.instruments
        or (subject.terms.absorbs and "absorb" not in make_family(other).abilities)
    ):
        return Finding(
            verdict, message, gap, tests, "Mend any other fault first. Then look for outliers, or try another family."
        )
    return Finding(
        verdict, message, gap, tests, f"Use the {other} family.", {"family": other, "link": None, "dispersion": None}
    )


def _shapiro(values: Floats) -> tuple[float, list[float], float]:
    result = scipy.stats.shapiro(values)
    return float(result.statistic), [], float(result.pvalue)


def zero_inflation(subject: Subject) -> Finding:
    if subject.fit.variant.zero_model:
        return Finding("not_applicable", "The zeros have a part of the model to themselves.")
    residuals = subject.sample.residuals
    may_be_zero = "zero_probability" in subject.family.abilities
    now, shifted = (residuals.distribution(shift) if may_be_zero else None for shift in (0.0, 1e-5))
    if now is None or shifted is None or subject.fit.labels is not None:
        return Finding("not_applicable", "The model expects no particular number of zeros.")
    zeros = np.zeros(len(residuals.eta))
    chance = now.cdf(zeros)[1]
    observed, expected = int((residuals.response.y == 0).sum()), float(chance.sum())
    # Fitting the overall level takes up part of any excess (van den Broek, 1995).
    slope = np.nansum(shifted.cdf(zeros)[1] - chance) / 1e-5
    plain = chance @ (1 - chance)
    variance = max(plain - slope**2 * subject.fit.scale / residuals.working.information.sum(), plain / 100)
    result = chi_squared(float(np.divide((observed - expected) ** 2, variance)), 1)
    p_value = p_of(result)
    if variance < 10:  # too few for the normal approximation
        p_value = max(p_value, float(special.gammainc(abs(observed - expected) + variance, variance)))
    excess, tests = (observed - expected) / len(zeros), {"zeros": result}
    message = f"{observed / len(zeros):.1%} of the rows are 0, where the model expects {expected / len(zeros):.1%}."
    verdict = judge(p_value, abs(excess), PRACTICAL_ZEROS)
    if verdict == "ok":
        return Finding("ok", message, excess, tests)
    remedy = "Model whether the target is 0 (binomial) apart from its size where it is not (`where`)."
    abilities = make_family(subject.fit.family_name).abilities
    remedy = "Add a hurdle `zero_model`." if "hurdle" in abilities else remedy
    if excess < 0:
        return Finding("caution", message, excess, tests, f"Were rows with 0 left out? {remedy}")
    message += " Means may still be right, but the chance of a 0 and the prediction intervals are not."
    if subject.fit.family_name == "poisson" and subject.response.prior is None:
        remedy = "Use the negative_binomial family. If the excess stays, add a `zero_model`."
        return Finding(verdict, message, excess, tests, remedy, {"family": "negative_binomial"})
    if "inflated" in abilities:
        change = {"zero_model": {"type": "inflated", "basis": basis_of(fixed_plans(subject.plans))}}
        return Finding(verdict, message, excess, tests, "Add an inflated `zero_model`.", change)
    return Finding(verdict, message, excess, tests, remedy)
