"""Whether the data pins the coefficients down: collinearity, variance inflation and uniqueness."""

from typing import Any

import numpy as np
from scipy.linalg import lapack, qr

from glmserve.core.arrays import Bools, Floats, Ints
from glmserve.core.bases.random_effect import RandomEffectSpec
from glmserve.core.design.terms import variables_of
from glmserve.core.diagnostics.changes import basis_of
from glmserve.core.diagnostics.check import CAUTION_BELOW, Finding, Verdict, p_of
from glmserve.core.diagnostics.residuals import GlmResiduals
from glmserve.core.diagnostics.subject import Subject
from glmserve.core.diagnostics.term_tests import wald
from glmserve.core.errors import listing, quote
from glmserve.core.families.base import Family
from glmserve.core.families.traits import MEAN
from glmserve.core.frame import columns_behind
from glmserve.core.inference.statistics import finite
from glmserve.core.solvers.rank import null_space

CAUTION_FROM, VIOLATED_FROM = 10, 100


def _log_inflations(subject: Subject, root: Floats, groupings: list[dict[str, Ints]]) -> list[dict[str, float]]:
    """For each group of functions, the log of Fox and Monette's generalised VIF."""
    if not subject.fit.has_errors:
        return [{} for _ in groupings]
    span = subject.member.span
    usable: Bools = subject.fit.root[span].any(axis=1) & np.isfinite(subject.fit.estimates[span])
    usable[0] &= not subject.terms.has_intercept
    rows = root[usable] / np.abs(root[usable]).max(axis=1, keepdims=True, initial=0)
    if not (len(rows) and np.isfinite(rows).all()):
        return [{} for _ in groupings]
    (upper,) = qr(rows.T, mode="r", check_finite=False)
    inverse, place = lapack.dtrtri(upper[: len(rows)])[0], np.cumsum(usable) - 1

    def of(own: Ints) -> float:
        return max(float(sum(np.linalg.slogdet(block @ block.T)[1] for block in (rows[own], inverse[own]))), 0.0)

    return [
        {name: of(place[own]) for name, own in groups.items() if len(own) and usable[own].all()} for groups in groupings
    ]


class Inflation:
    def __init__(self, subject: Subject) -> None:
        self.subject, terms, frame = subject, subject.terms, subject.frame
        self.root = subject.fit.root[subject.member.span]
        every = np.arange(terms.layout.n_functions)
        self.by_term: dict[str, Ints] = {
            t.name: every[terms.layout.functions[t.name]] for t in terms.terms if t.components
        }
        # x and x² are one curve, so they are judged together. A random effect is meant to overlap the rest.
        self.groups: dict[frozenset[str], list[str]] = {}
        for plan in subject.plans:
            if not any(isinstance(part, RandomEffectSpec) for part in plan.parts):
                columns = columns_behind(variables_of([plan]), frame.columns, frame.limits)
                self.groups.setdefault(frozenset(columns), []).append(plan.name)
        self.by_group: dict[str, Ints] = {
            names[-1]: np.concatenate([self.by_term[n] for n in names]) for names in self.groups.values()
        }
        # The functions are centred: x and x:z share their means, which inflates the raw figure and does no harm.
        self.of_terms, self.of_groups = _log_inflations(subject, self.root, [self.by_term, self.by_group])

    def vif(self) -> dict[str, float | None]:
        """As R's `car::vif`. Null for a term with an aliased or separated coefficient."""
        terms, raw = self.subject.terms, {} if self.subject.fit.held else self.of_terms
        if raw and (not terms.has_intercept or any(len(term.components) > 1 for term in terms.terms)):
            (raw,) = _log_inflations(self.subject, terms.reporting @ self.root, [self.by_term])
        return {name: finite(np.exp(raw[name])) if name in raw else None for name in self.by_term}

    def collinearity(self) -> Finding:
        subject = self.subject
        if subject.fit.strength:
            return Finding("not_applicable", "The penalty holds the weights of collinear terms steady.")
        if subject.fit.held:
            return Finding("not_applicable", "Constraints hold some weights, so their errors say nothing of this.")
        if subject.is_aliased:
            return _aliased(subject)
        each = {name: float(np.exp(log / len(self.by_group[name]))) for name, log in self.of_groups.items()}
        worst = max(each.values(), default=1.0)
        if worst < CAUTION_FROM:
            return Finding("ok", "No term is close to a combination of the others.", worst)
        verdict: Verdict = "violated" if worst >= VIOLATED_FROM else "caution"
        high = [name for name in each if each[name] >= CAUTION_FROM]
        message = (
            f"Other terms carry nearly the same information as {listing(high)}. Standard errors are up to "
            f"{np.sqrt(worst):.3g} times what they would be, so single weights mean little. Predictions for rows like "
            "the training rows are unharmed."
        )
        # Only a term that adds nothing to the rest can go without spoiling the fit.
        p_values = {
            t.name: p_of(wald(subject.predictors, MEAN, t, subject.fit)) for t in subject.terms.terms if t.name in high
        }
        spare = max(reversed(p_values), key=p_values.__getitem__)
        if p_values[spare] < CAUTION_BELOW:
            remedy = "Each of these terms still adds to the fit, so keep them, and read their weights together."
            return Finding("caution", message, finite(worst), remedy=remedy)
        remedy = (
            f"Drop {quote(spare)}, which adds nothing to the rest{', or use a ridge `penalty`' * subject.is_plain}."
        )
        return Finding(verdict, message, finite(worst), {}, remedy, _dropping(subject, [spare]))


def _dropping(subject: Subject, names: list[str]) -> dict[str, Any]:
    return {"basis": basis_of([plan for plan in subject.plans if plan.name not in names])}


def _aliased(subject: Subject) -> Finding:
    """Only a term that the others reproduce in full is dropped, which leaves the fit as it is."""
    layout, smoothing = subject.terms.layout, subject.fit.smoothing
    null = null_space(
        subject.design,
        None,
        np.arange(layout.n_functions) if smoothing is None else np.flatnonzero(smoothing[: layout.n_functions] == 0),
    )
    if subject.terms.absorbs:
        message = (
            "The absorbed effects explain some inputs fully, so those have no weight. The fit's warning names them."
        )
        return Finding("caution", message, remedy="Drop them, or use a random effect in place of the absorbed one.")
    if not len(null.aliased):
        message = "Some weights cannot be told apart in the rows that inform their part. The fit's warning names them."
        return Finding("caution", message, remedy="Merge levels, or drop the term from that part.")
    relations, dropped = null.vectors * np.where(null.sizes > 0, null.sizes, 1)[:, None], list[str]()
    for name in reversed([plan.name for plan in subject.plans if plan.name in layout.functions]):
        own = relations[layout.functions[name]]
        if 0 < len(own) <= own.shape[1] and np.isfinite(subject.fit.estimates[layout.functions[name]]).all():
            _, values, rotation = np.linalg.svd(own)
            if values[-1] > 1e-7:
                relations, dropped = relations @ rotation[len(own) :].T, [name, *dropped]
    names = [subject.terms.functions[index].name for index in null.aliased if subject.fit.estimates[index] == 0]
    message = f"{listing(names)} can be made exactly from other functions, so the data cannot tell their effects apart."
    if dropped:
        return Finding(
            "violated",
            message,
            None,
            {},
            f"Drop {listing(dropped)}. The fit stays the same.",
            _dropping(subject, dropped),
        )
    remedy = (
        "The other weights stand, and dropping the whole term would change the fit. Merge levels, lower a "
        "degree, or add rows."
    )
    return Finding("caution", message, remedy=remedy)


def uniqueness(subject: Subject) -> Finding:
    family, link = subject.family, subject.fit.link
    kind = "The model has several predictors" if len(family.predictors) > 1 else f"The link is {link}"
    if isinstance(family, Family):
        kind = f"The {link} link is {'' if link == family.canonical_link else 'not '}canonical for this family"
    elif subject.fit.directions.size:
        message = "The likelihood keeps rising as some weights go to infinity, so the fit is a limit."
        return Finding("caution", message, remedy="See the fit's warning.")
    if subject.fit.is_tied:
        return Finding(
            "caution", "Other weights have exactly the same loss, as when rows are tied.", remedy="Add rows."
        )
    if subject.fit.directions.size:
        message = f"{kind}. Some rows are separated, so the likelihood keeps rising as some weights go to infinity."
        return Finding("caution", message, remedy="Merge the rare levels, or drop the term that separates them.")
    if subject.fit.is_wide and not subject.fit.strength:
        return Finding(
            "caution", f"{kind}. The model is too wide to look for aliased weights.", remedy="Use a ridge `penalty`."
        )
    if subject.is_aliased and not subject.fit.strength:
        message = f"{kind}. With aliased functions the likelihood is not strictly concave: other weights fit as well."
        return Finding("caution", message, remedy="See `collinearity`.")
    if not family.is_smooth:
        return Finding("ok", "The loss has one minimum, so no other weights fit as well.")
    if family.is_concave:
        return Finding(
            "ok",
            f"{kind}, and the {'penalised ' * subject.is_penalised}likelihood is strictly concave, so no other "
            "weights fit as well.",
        )
    residuals, curved_up = subject.sample.residuals, 0.0
    if isinstance(residuals, GlmResiduals):
        own = residuals.family.working(residuals.mean, residuals.raw)
        observed = residuals.family.observed_information(residuals.eta, residuals.mean, own)
        curved_up = float(np.mean(observed < 1e-8 * own.information))
    message = f"{kind}, and the likelihood need not be concave, so a second optimum is possible, though rare."
    return Finding("caution" if curved_up > 0.25 else "ok", message, curved_up)
