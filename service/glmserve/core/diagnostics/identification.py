"""Whether the data pins the weights down: collinearity, variance inflation and uniqueness."""

import numpy as np
from scipy.linalg import lapack, qr

from glmserve.core.arrays import Bools, Floats
from glmserve.core.design.terms import INTERCEPT
from glmserve.core.diagnostics.changes import basis_of
from glmserve.core.diagnostics.check import Finding, Verdict
from glmserve.core.diagnostics.subject import Subject
from glmserve.core.errors import listing, quote
from glmserve.core.inference.statistics import finite
from glmserve.core.solvers.rank import null_space

CAUTION_FROM, VIOLATED_FROM = 10, 100


def _log_inflations(subject: Subject, root: Floats) -> dict[str, tuple[float, int]]:
    """For each term, the log of Fox and Monette's generalised VIF, and its number of functions."""
    spans = {name: span for name, span in subject.terms.layout.functions.items() if name != INTERCEPT}
    usable: Bools = subject.fit.root.any(axis=1) & np.isfinite(subject.fit.estimates)
    usable[0] &= not subject.terms.has_intercept
    rows = root[usable] / np.abs(root[usable]).max(axis=1, keepdims=True, initial=0)
    if not (len(rows) and np.isfinite(rows).all()):
        return {}
    (upper,) = qr(rows.T, mode="r", check_finite=False)
    inverse, _ = lapack.dtrtri(upper[: len(rows)])
    result, place = {}, np.cumsum(usable) - 1
    for name, span in spans.items():
        if span.stop > span.start and usable[span].all():
            own = place[span]
            log_inflation = sum(np.linalg.slogdet(block @ block.T)[1] for block in (rows[own], inverse[own]))
            result[name] = max(float(log_inflation), 0.0), len(own)
    return result


class Inflation:
    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        # Centred functions: x and x:z share their means, which inflates the raw figure and does no harm.
        self.centred = _log_inflations(subject, subject.fit.root)

    def vif(self) -> dict[str, float | None]:
        """As R's `car::vif`. Null for a term with an aliased or separated weight."""
        terms, raw = self.subject.terms, self.centred
        if not terms.has_intercept or any(len(term.components) > 1 for term in terms.terms):
            raw = _log_inflations(self.subject, terms.reporting @ self.subject.fit.root)
        return {t.name: finite(np.exp(raw[t.name][0])) if t.name in raw else None for t in terms.terms if t.components}

    def collinearity(self) -> Finding:
        subject = self.subject
        if subject.statistics["rank"] < subject.terms.layout.n_functions:
            return _aliased(subject)
        each = {name: float(np.exp(log / size)) for name, (log, size) in self.centred.items()}
        if len(each) < 2:
            return Finding("ok", "The model has no two terms that could stand in for each other.", 1.0)
        worst = max(reversed(each), key=lambda name: round(each[name], 6))
        if each[worst] < CAUTION_FROM:
            return Finding("ok", "No term is close to a combination of the others.", each[worst])
        verdict: Verdict = "violated" if each[worst] >= VIOLATED_FROM else "caution"
        high = [name for name in each if each[name] >= CAUTION_FROM]
        return Finding(
            verdict,
            f"{listing(high)} carry nearly the same information as other terms. The standard error of "
            f"{quote(worst)} is "
            f"{np.sqrt(each[worst]):.3g} times what it would be alone, so single weights mean little. Predictions "
            "for rows "
            "like the training rows are unharmed.",
            finite(each[worst]),
            remedy=f"Drop {quote(worst)}, or combine the terms with `pca`.",
            change={"basis": basis_of([plan for plan in subject.plans if plan.name != worst])},
        )


def _aliased(subject: Subject) -> Finding:
    """Prefer to drop terms that the others reproduce in full, which leaves the fit as it is."""
    layout = subject.terms.layout
    null = null_space(subject.design, None, np.arange(layout.n_functions))
    relations, dropped = null.vectors * np.where(null.sizes > 0, null.sizes, 1)[:, None], list[str]()
    for name in reversed([plan.name for plan in subject.plans]):
        own = relations[layout.functions[name]]
        if 0 < len(own) <= own.shape[1]:
            _, values, rotation = np.linalg.svd(own)
            if values[-1] > 1e-7:
                relations, dropped = relations @ rotation[len(own) :].T, [name, *dropped]
    for name in reversed([plan.name for plan in subject.plans]):
        own = relations[layout.functions[name]]
        if own.size and np.abs(own).max() > 1e-7:
            _, values, rotation = np.linalg.svd(own)
            relations, dropped = relations @ rotation[(values > 1e-7).sum() :].T, [name, *dropped]
    names = [
        subject.terms.functions[index].name
        for index in np.flatnonzero(subject.fit.estimates == 0)
        if index in null.aliased
    ]
    return Finding(
        "violated",
        f"{listing(names)} can be made exactly from other functions, so the data cannot tell their effects apart.",
        remedy=f"Drop {listing(dropped)}, or add rows that break the relation.",
        change={"basis": basis_of([plan for plan in subject.plans if plan.name not in dropped])},
    )


def uniqueness(subject: Subject) -> Finding:
    family, link = subject.family, subject.fit.link
    kind = f"The {link} link is {'' if link == family.canonical_link else 'not '}canonical for this family"
    if subject.fit.directions.size:
        message = f"{kind}. Some rows are separated, so the likelihood keeps rising as some weights go to infinity."
        return Finding("caution", message, remedy="Merge the rare levels, or drop the term that separates them.")
    if subject.statistics["rank"] < subject.terms.layout.n_functions:
        message = f"{kind}. With aliased functions the likelihood is not strictly concave: other weights fit as well."
        return Finding("caution", message, remedy="See `collinearity`.")
    if link in family.concave_links:
        return Finding("ok", f"{kind}, and the likelihood is strictly concave, so no other weights fit as well.")
    residuals = subject.sample.residuals
    working = family.working(residuals.mean, residuals.raw)
    curved_up = float(
        np.mean(family.observed_information(residuals.eta, residuals.mean, working) < 1e-8 * working.information)
    )
    message = f"{kind}, and the likelihood need not be concave, so a second optimum is possible, though rare."
    return Finding("caution" if curved_up > 0.25 else "ok", message, curved_up)
