"""All the checks of one fit, and their summary."""

import numpy as np

from glmserve.core.diagnostics import classical
from glmserve.core.diagnostics.check import Finding, Test, test
from glmserve.core.diagnostics.distribution import MOST_FOR_SHAPIRO, distribution, zero_inflation
from glmserve.core.diagnostics.identification import Inflation, uniqueness
from glmserve.core.diagnostics.independence import independence
from glmserve.core.diagnostics.influence import influence
from glmserve.core.diagnostics.linearity import MeanTrials
from glmserve.core.diagnostics.random_effects import random_effects
from glmserve.core.diagnostics.spread import constant_variance, dispersion
from glmserve.core.diagnostics.subject import Subject
from glmserve.core.errors import counted, quote
from glmserve.core.families.gaussian import is_least_squares

NAMES = (
    "linearity",
    "collinearity",
    "independence",
    "constant_variance",
    "distribution",
    "dispersion",
    "zero_inflation",
    "link",
    "influence",
    "uniqueness",
)
# A fault early in this list can set off the later checks, so it is the one to mend first.
_URGENCY = ("collinearity", "influence", "linearity", "link", "dispersion", "zero_inflation", "independence")
_GRAVITY = ("not_applicable", "ok", "caution", "violated")
_LEAST_DF, _LEAST_ROWS, _MOST_SHARE = 3, 10, 0.4


def run_checks(subject: Subject, inflation: Inflation) -> dict[str, Finding]:
    least_squares = is_least_squares(subject.family) and not (subject.is_penalised or subject.fit.is_wide)
    least_squares &= subject.is_plain
    if reason := _why_not(subject):
        found = {name: Finding("not_applicable", reason) for name in NAMES} | {"uniqueness": uniqueness(subject)}
        if not subject.fit.is_wide:
            found["collinearity"] = inflation.collinearity()
        for name, tests in classical.NAMES.items() if least_squares else ():
            found[name].tests = dict.fromkeys(tests, test(np.nan, [], np.nan))
        if least_squares and subject.response.n_rows <= MOST_FOR_SHAPIRO:
            found["distribution"].tests["shapiro_wilk"] = test(np.nan, [], np.nan)
        return found | ({"random_effects": Finding("not_applicable", reason)} if subject.terms.is_mixed else {})

    found = {"collinearity": inflation.collinearity(), "uniqueness": uniqueness(subject)}
    results = classical.classical_tests(subject) if least_squares else {}

    def named(check: str) -> dict[str, Test]:
        return {name: results[name] for name in classical.NAMES[check] if name in results}

    if subject.method.instruments is None:
        judged = [(own, own.linearity(named("linearity"))) for own in map(MeanTrials, subject.views())]
        trials, worst = max(judged, key=lambda pair: (_GRAVITY.index(pair[1].verdict), pair[1].effect or 0))
        found |= {"linearity": worst, "link": trials.link(worst), "influence": influence(subject)}
    else:
        reason = "This check takes the inputs as unrelated to the errors, which an instrumented one is not."
        found |= {name: Finding("not_applicable", reason) for name in ("linearity", "link", "influence")}
    drawn = subject.with_drawn_effects()
    found |= {
        "independence": independence(subject, named("independence")),
        "constant_variance": constant_variance(drawn, named("constant_variance")),
        "distribution": distribution(drawn, named("distribution")),
        "dispersion": dispersion(subject),
        "zero_inflation": zero_inflation(drawn),
    }
    if _is_bent_by_effects(subject):
        reason = "With so few rows for each effect, the residuals are too bent by the fit to show this."
        found |= {
            name: Finding("not_applicable", reason) for name in ("constant_variance", "distribution", "zero_inflation")
        }
    return {name: found[name] for name in NAMES} | (
        {"random_effects": random_effects(subject)} if subject.terms.is_mixed else {}
    )


def _is_bent_by_effects(subject: Subject) -> bool:
    """Outside least squares, a draw of the effects' errors is too rough for absorbed effects, for random ones that
    take most of a row each, and where the groupings' errors cannot be drawn together."""
    effects, share = subject.fit.effects, subject.edf / subject.response.n_rows
    if not effects or is_least_squares(subject.family):
        return False
    is_rough = subject.terms.absorbs or any(own.crossings for own in effects)
    return share > (1 / _LEAST_ROWS if is_rough else _MOST_SHARE)


def _why_not(subject: Subject) -> str | None:
    if subject.fit.is_wide:
        return "The model is too wide for the checks. Judge it on held-out rows, or by cross-validation."
    if subject.statistics["deviance"] == 0:
        return "The fit is exact, so the residuals say nothing."
    if min(subject.df_residual, subject.response.n_rows - subject.rank) < _LEAST_DF:
        return "There are hardly more rows than weights, so the residuals say nothing."
    return None


def summary(subject: Subject, findings: dict[str, Finding]) -> str:
    explained, rows = subject.statistics["deviance_explained"], counted(subject.statistics["n_rows"], "row")
    opening = f"The model was fitted to {rows} of {quote(subject.name)}"
    opening += "." if explained is None else f", and explains {np.floor(explained * 100):.0f}% of its variation."
    ranked = sorted(findings, key=lambda name: _URGENCY.index(name) if name in _URGENCY else len(_URGENCY))
    violated, doubtful = ([n for n in ranked if findings[n].verdict == v] for v in ("violated", "caution"))
    if violated:
        step = f"{'try the `refit`' if findings[violated[0]].change else 'see the remedy'} of {violated[0]}"
        advice = f"First {step}, since one fault can cause others." if len(violated) > 1 else f"Next, {step}."
        return f"{opening} Do not rely on it yet: it fails on {', '.join(violated)}. {advice}"
    if reason := _why_not(subject):
        return f"{opening} {reason}"
    if doubtful:
        return f"{opening} No check finds a serious fault. Read the note on {', '.join(doubtful)} before relying on it."
    usable = "its predictions" if not subject.fit.has_errors else "its weights, tests and intervals"
    return (
        f"{opening} No check finds a fault that matters, so {usable} can be used, subject to any warning that the "
        "fit gave."
    )
