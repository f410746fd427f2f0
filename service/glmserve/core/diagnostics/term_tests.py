"""A test for dropping each term, as R's `drop1`."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NotRequired

import numpy as np
import scipy
from scipy.sparse import csr_array
from typing_extensions import TypedDict

from glmserve.core import progress
from glmserve.core.arrays import Floats, Ints
from glmserve.core.design.conditioning import Conditioner
from glmserve.core.design.design import Design
from glmserve.core.design.grouping import Grouping
from glmserve.core.design.term import Term
from glmserve.core.design.terms import Terms
from glmserve.core.diagnostics.check import Test, chi_squared, f_test, test
from glmserve.core.errors import RefusalError
from glmserve.core.families.gaussian import is_least_squares
from glmserve.core.families.traits import MEAN
from glmserve.core.frame import Frame
from glmserve.core.inference.fit import Fit
from glmserve.core.inference.likelihood_ratio import comparable, likelihood_ratio
from glmserve.core.inference.method import AUTO_SOLVER, Method, Target
from glmserve.core.inference.null_model import null_model
from glmserve.core.inference.objectives import objective_of
from glmserve.core.inference.solving import solve
from glmserve.core.inference.statistics import Statistics
from glmserve.core.solvers.joint_objective import JointObjective
from glmserve.core.solvers.predictors import Predictors


class TermTest(TypedDict):
    """`method` is `F`, `likelihood_ratio` or `wald`. `note` says why a test is missing or needs care.

    A term that is not the mean's names its `part`.
    """

    name: str
    part: NotRequired[str]
    df: int
    statistic: float | None
    p_value: float | None
    method: str
    note: str | None


def _untested(df: int = 0) -> Test:
    return test(np.nan, [df], np.nan)


def _from_chi_squared(fit: Fit, statistic: float, df: int) -> Test:
    return chi_squared(statistic, df) if fit.df is None else f_test(statistic / df, df, fit.df)


def _places(predictors: Predictors, part: str, term: Term) -> Ints:
    """A term's coefficients, in every predictor of its part."""
    every = np.arange(predictors.size)
    return np.concatenate([every[m.span][m.terms.layout.functions[term.name]] for m in predictors.of_part(part)])


def wald(predictors: Predictors, part: str, term: Term, fit: Fit) -> Test:
    places = _places(predictors, part, term)
    usable = places[fit.root[places].any(axis=1) & np.isfinite(fit.estimates[places])]
    # Raw powers are nearly collinear. The conditioned functions test the same thing, unless other terms lean on them.
    reporting = predictors.reporting[usable]
    is_apart = np.isin(reporting.indices, places).all()
    coefficients, root, plain = (
        a[usable] if is_apart else reporting @ a for a in (fit.coefficients, fit.covariance_root, fit.root)
    )
    if not len(usable) or not np.isfinite(root).all() or not root.any():
        return _untested(len(usable))
    scale = np.linalg.norm(plain, axis=1) * np.sqrt(fit.scale)
    directions, values, _ = np.linalg.svd(root / scale[:, None], full_matrices=False)
    if fit.robust_root is not None and values[-1] < 1e-6:  # the clusters show no variance in some direction
        return _untested(len(usable))
    statistic, n = float(np.sum((directions.T @ (coefficients / scale) / values) ** 2)), len(usable)
    df = fit.joint_df(np.linalg.svd(predictors.reporting[usable] @ fit.root, full_matrices=False)[2])
    return chi_squared(statistic, n) if df is None else f_test(statistic / n, n, df)


def _uncentred(reporting: csr_array, used: Ints) -> tuple[csr_array, csr_array]:
    """Maps that undo the centring between some functions of one term and all the others.

    Centring x in x:g makes g's coefficients those at the centre of x, and takes multiples of g from the functions of
    x:g. The first map gives the term's coefficients where x is 0. The second's columns are its functions with raw x.
    """
    identity, others = (
        scipy.sparse.eye_array(reporting.shape[0], format="csr"),
        np.setdiff1d(np.arange(reporting.shape[0]), used),
    )

    def share(rows: Ints, columns: Ints) -> csr_array:
        """R[rows, rows]⁻¹·R[rows, columns]"""
        mixed = reporting[rows][:, columns]
        if not mixed.count_nonzero():
            return mixed
        solved = scipy.sparse.linalg.spsolve(reporting[rows][:, rows].tocsc(), mixed.tocsc())
        return csr_array(solved.reshape(mixed.shape))

    to_coefficients = identity[used] + share(used, others) @ identity[others]
    return to_coefficients, identity[:, used] - identity[:, others] @ share(others, used)


@dataclass(frozen=True, eq=False)
class TermTester:
    terms: Terms
    design: Design
    frame: Frame
    target: Target
    fit: Fit
    figures: Statistics
    method: Method
    reads_rows: bool = True  # if not, the information is found by inverting the covariance

    @cached_property
    def _predictors(self) -> Predictors:
        return Predictors(self.terms, self.fit.family)

    def all(self) -> list[TermTest]:
        tested = [(part, term) for part in (MEAN, *self.terms.parts) for term in self.terms.of(part).terms]
        random = [grouping for grouping in self.terms.groupings if grouping.is_random]
        with progress.stage(0, 0.5 if random else 1):
            results = [self.of_term(part, term) for part, term in progress.steps(tested) if term.components]
        with progress.stage(0.5 if random else 1, 1):
            return results + list(map(self.of_grouping, progress.steps(random)))

    def _likelihood(self, terms: Terms) -> Statistics:
        return comparable(terms, self.design, self.frame, self.target, self.method, [self.terms])

    @cached_property
    def _own_likelihood(self) -> Statistics:
        return self._likelihood(self.terms)

    def of_grouping(self, dropped: Grouping) -> TermTest:
        note = "A variance cannot be below 0, so this p-value is too large, by up to twice for one variance."
        smaller, n = (
            self.terms.changed(groupings=[g for g in self.terms.groupings if g is not dropped]),
            len(dropped.functions),
        )
        df = n * (n + 1) // 2 if dropped.kind == "correlated" else n
        try:
            result = chi_squared(likelihood_ratio(self._likelihood(smaller), self._own_likelihood)[0], df)
        except RefusalError as error:
            result, note = _untested(), error.detail
        statistic, p_value = result["statistic"], result["p_value"]
        return TermTest(
            name=dropped.name, df=df, statistic=statistic, p_value=p_value, method="likelihood_ratio", note=note
        )

    def of_term(self, part: str, term: Term) -> TermTest:
        fit, terms, note, own = self.fit, self.terms.of(part), None, {component.basis for component in term.components}
        by_wald = fit.robust_root is not None or fit.smoothing is not None or self.method.penalty is not None
        by_wald |= bool(self.terms.parts) and len(terms.terms) == 1  # without it the part would have no terms
        by_wald |= bool(self.terms.groupings) or self.method.instruments is not None or bool(self.method.constraints)
        if any(own < {component.basis for component in other.components} for other in terms.terms):
            note = "An interaction holds this term, so the test is where the other parts are 0 or at their reference."
        if not fit.has_errors:
            result = _untested(int(np.count_nonzero(fit.estimates[_places(self._predictors, part, term)])))
            note = "A ridge, a lasso or a very wide model has no tests. Compare cross-validations."
        elif np.isin(_places(self._predictors, part, term), fit.held).any():
            result, note = _untested(), "A constraint holds this term, so the usual test does not apply."
        elif any(terms.bases[index].penalties for index in own):
            result = self._of_penalised(part, term)
        elif by_wald or (is_least_squares(fit.family) and self.figures["rank"] == terms.layout.n_functions):
            result = wald(self._predictors, part, term, fit)  # for least squares this is the F test, with no second fit
        else:
            try:
                result = self._by_refitting(part, term)
            except RefusalError as error:
                result, note = _untested(), error.detail
        if result["p_value"] is None:
            note = note or "The term has nothing to test: it is aliased or separated, or its errors cannot be had."
        row = TermTest(
            name=term.name,
            df=round(result["df"][0]),
            statistic=result["statistic"],
            p_value=result["p_value"],
            method="wald" if by_wald else "likelihood_ratio" if fit.df is None else "F",
            note=note,
        )
        return row if part == MEAN else {**row, "part": part}

    @cached_property
    def _influence(self) -> tuple[Floats, Floats]:
        """XᵀWX, and (XᵀWX + S)⁻¹XᵀWX."""
        # Any groups' effects have been eliminated from the root.
        if (self.terms.groupings or not self.reads_rows) and self.fit.smoothing is not None:
            root, reporting = self.fit.root, self._predictors.reporting
            inverse = np.linalg.pinv(root)
            own = inverse.T @ inverse - (reporting.T * self.fit.smoothing @ reporting).toarray()
            return own, root @ (root.T @ own)
        objective = objective_of(self.terms, self.design, self.target.response, self.fit.family)
        if isinstance(objective, JointObjective):
            objective = replace(objective, directions=self.fit.directions)
        gram = objective.unpenalised(self.fit.coefficients, objective.final_curvature).gram
        assert gram is not None
        return gram, self.fit.root @ (self.fit.root.T @ gram)

    def _of_penalised(self, part: str, term: Term) -> Test:
        fit, places, (gram, influence) = self.fit, _places(self._predictors, part, term), self._influence
        used: Ints = places[fit.root[places].any(axis=1)]
        if fit.dispersion is None or not fit.dispersion or not len(used):
            return _untested()
        to_coefficients, functions = _uncentred(self._predictors.reporting, used)
        coefficients, root, plain, rows = (
            to_coefficients @ a for a in (fit.coefficients, fit.covariance_root, fit.root, influence)
        )
        if any(self.terms.of(part).bases[own.basis].kind == "random_effect" for own in term.components):
            # With no free part, a term shrunk to nothing has no direction to test. So test what was shrunk, all of it.
            spread = (rows @ fit.root) @ plain.T * fit.scale if fit.robust_root is None else root @ root.T
            whiten = np.linalg.inv(np.linalg.cholesky(plain @ plain.T))
            values, vectors = np.linalg.eigh(whiten @ spread @ whiten.T)
            real = values > 1e-5 * values[-1]
            return _from_chi_squared(
                fit, float(np.sum((vectors.T @ whiten @ coefficients)[real] ** 2 / values[real])), int(real.sum())
            )
        # Wood (2013): Wald's test of the fitted curve, in as many directions as the term has degrees of freedom.
        own = 2 * np.trace(rows @ functions) - np.einsum("ij,ji", rows, influence @ functions)
        rank = int(np.clip(np.ceil(own - 0.05), 1, len(used)))
        values, vectors = np.linalg.eigh(functions.T @ gram @ functions)
        curve = (vectors * np.sqrt(np.maximum(values, 0))).T
        directions, sizes, _ = np.linalg.svd(curve @ root, full_matrices=False)
        return _from_chi_squared(fit, float(np.sum((directions.T @ curve @ coefficients / sizes)[:rank] ** 2)), rank)

    def _by_refitting(self, part: str, term: Term) -> Test:
        fit, figures, smaller = self.fit, self.figures, self.terms.with_part(part, _without(self.terms.of(part), term))
        if smaller.functions:
            held = replace(self.method, nuisance=fit.family.nuisance, solver=AUTO_SOLVER)
            design = Design(smaller.joint.layout, self.design.inputs, self.design.n_rows)
            (solution,) = solve(smaller, design, self.frame, [self.target], held)
            deviance, df = solution.deviance, figures["rank"] - solution.rank
        else:
            deviance, df = null_model(self.target.response, fit.family, intercept=False).deviance, figures["rank"]
        own = figures["deviance"] or 0.0
        rise = max(deviance - own, 0.0) if df else np.nan
        return (
            chi_squared(rise / fit.scale, df)
            if fit.df is None
            else f_test(np.divide(rise * fit.df, df * own), df, fit.df)
        )


def _without(terms: Terms, dropped: Term) -> Terms:
    """The other terms keep their functions, and are centred only as far as those that remain allow."""
    kept = [
        term.model_copy(update={"components": [part.model_copy(update={"form": "scaled"}) for part in term.components]})
        for term in terms.terms
        if term is not dropped
    ]
    return Terms(bases=terms.bases, terms=Conditioner(terms.bases, kept).centred_where_possible())
