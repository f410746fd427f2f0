"""All ten checks of one fit, and their summary."""

import numpy as np

from glmserve.core.diagnostics import classical
from glmserve.core.diagnostics.check import Finding, Test, test
from glmserve.core.diagnostics.distribution import MOST_FOR_SHAPIRO, distribution, zero_inflation
from glmserve.core.diagnostics.identification import Inflation, uniqueness
from glmserve.core.diagnostics.independence import independence
from glmserve.core.diagnostics.influence import influence
from glmserve.core.diagnostics.linearity import Shape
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
_LEAST_DF = 3


def run_checks(subject: Subject, inflation: Inflation) -> dict[str, Finding]:
    found = {"collinearity": inflation.collinearity(), "uniqueness": uniqueness(subject)}
    least_squares = is_least_squares(subject.family)
    if subject.statistics["deviance"] == 0 or subject.df_residual < _LEAST_DF:
        reason = (
            "The fit is exact" if subject.statistics["deviance"] == 0 else "There are hardly more rows than weights"
        )
        for name in NAMES:
            found.setdefault(name, Finding("not_applicable", f"{reason}, so the residuals say nothing."))
        for name, tests in classical.NAMES.items() if least_squares else ():
            found[name].tests = dict.fromkeys(tests, test(np.nan, [], np.nan))
        if least_squares and subject.response.n_rows <= MOST_FOR_SHAPIRO:
            found["distribution"].tests["shapiro_wilk"] = test(np.nan, [], np.nan)
        return {name: found[name] for name in NAMES}

    results = classical.classical_tests(subject) if least_squares else {}

    def named(check: str) -> dict[str, Test]:
        return {name: results[name] for name in classical.NAMES[check] if name in results}

    shape = Shape(subject)
    found["linearity"] = shape.linearity(named("linearity"))
    found |= {
        "independence": independence(subject, named("independence")),
        "constant_variance": constant_variance(subject, named("constant_variance")),
        "distribution": distribution(subject, named("distribution")),
        "dispersion": dispersion(subject),
        "zero_inflation": zero_inflation(subject),
        "link": shape.link(found["linearity"]),
        "influence": influence(subject),
    }
    return {name: found[name] for name in NAMES}


def summary(subject: Subject, findings: dict[str, Finding]) -> str:
    explained, rows = subject.statistics["deviance_explained"], counted(subject.statistics["n_rows"], "row")
    opening = f"The model was fitted to {rows} of {quote(subject.name)}"
    opening += "." if explained is None else f", and explains {np.floor(explained * 100):.0f}% of its variation."
    ranked = sorted(findings, key=lambda name: _URGENCY.index(name) if name in _URGENCY else len(_URGENCY))
    violated, doubtful = ([n for n in ranked if findings[n].verdict == v] for v in ("violated", "caution"))
    if violated:
        first = findings[violated[0]]
        step = f"post the `refit` of {violated[0]}" if first.change else f"see the remedy of {violated[0]}"
        return (
            f"{opening} Do not rely on it yet: it fails on {', '.join(violated)}. First {step}, since one fault "
            "can cause others."
        )
    if findings["influence"].verdict == "not_applicable":
        return f"{opening} {findings['influence'].message} It cannot be checked without more rows."
    if doubtful:
        return f"{opening} No check finds a serious fault. Read the note on {', '.join(doubtful)} before relying on it."
    return f"{opening} No check finds a fault that matters, so its weights, tests and intervals can be used."
