"""Predictions for rows that a fit did not see: held out by the user, or fold by fold."""

from dataclasses import replace
from typing import cast

import numpy as np

from glmserve.core.arrays import Bools, Floats, Ints
from glmserve.core.design.design import Design
from glmserve.core.design.terms import Terms, learn_terms
from glmserve.core.diagnostics.holdout import Holdout, Measures, Scored, holdout
from glmserve.core.errors import Notice, RefusalError, counted, notice, quote
from glmserve.core.families.response import Response
from glmserve.core.frame import Frame
from glmserve.core.inference.covariance import row_order
from glmserve.core.inference.estimation import Target, bare_fit, solve
from glmserve.core.inference.fit import Fit
from glmserve.core.inference.prediction import Prediction
from glmserve.core.inference.statistics import finite, null_model
from glmserve.schemas.diagnostics import CrossValidation, CrossValidationOptions
from glmserve.schemas.stored import StoredModel
from glmserve.workflows.replay import own_rows
from glmserve.workflows.scoring import design_rows
from glmserve.workflows.training import Training


class Validator:
    """For one target of one model. Warnings are added to `notices`."""

    def __init__(
        self, model: StoredModel, training: Training, target: Target, by: str | None, notices: list[Notice]
    ) -> None:
        self.model, self.plans, self.by, self.notices = model, training.plans, by, notices
        self.frame, self.target = own_rows(training.frame, target)
        self.fit = model.fits[target.name]

    def held_out(self, frame: Frame, target: Target) -> Holdout:
        frame, target = own_rows(frame, target)
        eta = self._etas(self.model.terms, self.fit, self.target.response, frame, target.response)
        return self._measured(self._scored(frame, target.response, eta), frame, np.ones(frame.n_rows, bool))

    def cross_validation(self, options: CrossValidationOptions) -> CrossValidation:
        spec, frame, response = self.model.spec, self.frame, self.target.response
        fold_of, etas = _folds(frame, options), np.full((2, frame.n_rows), np.nan)
        for fold in range(options.folds):
            test = np.flatnonzero(fold_of == fold)
            train = np.flatnonzero(fold_of < fold if options.order_by else fold_of != fold)
            past, known = frame.take(train), response.take(train)
            try:
                terms = learn_terms(self.plans, past, known.frequency, spec.intercept)
                (solution,) = solve(
                    terms, Design.of(terms.layout, past), [self.target._replace(response=known)], spec.method
                )
            except RefusalError as error:
                self.notices.append(
                    notice("fold_failed", f"Fold {fold} was left out. {error.detail}", columns=[self.target.name])
                )
                continue
            etas[:, test] = self._etas(
                terms, bare_fit(terms, solution, spec.method), known, frame.take(test), response.take(test)
            )
        scored = self._scored(frame, response, etas)
        pooled = self._measured(scored, frame, fold_of >= 0)
        usable = (np.flatnonzero((fold_of == fold) & ~np.isnan(scored.eta)) for fold in range(options.folds))
        by_fold = [self._holdout(replace(scored, groups=None).take(rows)) for rows in usable if len(rows)]
        names = [name for name in Measures.__annotations__ if name in pooled]
        table = np.array([[fold.get(name) for name in names] for fold in by_fold], np.float64)
        spread = np.sqrt(((table - table.mean(axis=0)) ** 2).sum(axis=0) / (len(table) - 1))
        return {
            **pooled,
            "folds": len(by_fold),
            "spread": cast(Measures, dict(zip(names, map(finite, spread), strict=True))),
            "by_fold": [cast(Measures, {name: fold.get(name) for name in names}) for fold in by_fold],
        }

    def _etas(self, terms: Terms, fit: Fit, known: Response, frame: Frame, response: Response) -> Floats:
        """The fit's η in some rows, and that of the null model of the `known` rows."""
        rows = design_rows(terms, frame, [], "null")
        level = null_model(known, fit.family, terms.has_intercept).level
        null_eta = np.full(frame.n_rows, level) if response.offset is None else level + response.offset
        return np.array([Prediction.of(fit, rows.design, response.offset, rows.unusable).eta, null_eta])

    def _scored(self, frame: Frame, response: Response, etas: Floats) -> Scored:
        exposure = np.exp(response.offset) if response.offset is not None and self.fit.link == "log" else None
        if self.by is not None:
            frame.limits.check("max_design_columns", len(frame[self.by].factor[1]), "`by` has {} levels")
        return Scored(response, etas[0], etas[1], exposure, None if self.by is None else frame[self.by].factor)

    def _measured(self, scored: Scored, frame: Frame, wanted: Bools) -> Holdout:
        lost, name = np.isnan(scored.eta), self.target.name
        causes = "an unseen level, a weight that could not be estimated, or a mean out of range"
        if lost.all():
            raise RefusalError("invalid_data", f"No row of {quote(name)} could be predicted. Each has {causes}.")
        if (lost & wanted).any():
            message = f"The measures of {quote(name)} leave out {counted((lost & wanted).sum(), 'row')} with {causes}."
            self.notices.append(
                notice("rows_not_scored", message, columns=[name], rows=frame.row_numbers(lost & wanted))
            )
        return self._holdout(scored.take(np.flatnonzero(~lost)))

    def _holdout(self, scored: Scored) -> Holdout:
        return holdout(scored, self.fit.family, is_classifier=self.fit.labels is not None)


def _folds(frame: Frame, options: CrossValidationOptions) -> Ints:
    """Each row's fold. Forward in time the earliest rows are in fold -1, which is never tested."""
    variable = options.order_by or options.group_by
    groups: Ints = np.arange(frame.n_rows)
    if variable is not None:
        row_order(frame, variable)
        groups = frame[variable].factor[0].astype(np.intp)
    sizes, n_parts = np.bincount(groups), options.folds + (options.order_by is not None)
    if len(sizes) < n_parts:
        unit = "rows" if variable is None else f"different values of {quote(variable)}"
        raise RefusalError(
            "invalid_request", f"{options.folds} folds need {n_parts} {unit}, and there are {len(sizes)}."
        )
    order = np.arange(len(sizes)) if options.order_by else np.random.default_rng(options.seed).permutation(len(sizes))
    # Cut into parts of about equal rows, between groups, leaving at least one group for each part.
    steps = np.arange(1, n_parts)
    cuts = np.searchsorted(np.cumsum(sizes[order]), steps * frame.n_rows / n_parts - 1e-9) + 1
    cuts = np.minimum(np.maximum.accumulate(np.maximum(cuts - steps, 0)), len(sizes) - n_parts) + steps
    part = np.empty(len(sizes), np.intp)
    part[order] = np.searchsorted(cuts, np.arange(len(sizes)), side="right")
    return part[groups] - (options.order_by is not None)
