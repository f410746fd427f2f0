"""Predictions for rows that a fit did not see: held out by the user, or fold by fold."""

from dataclasses import replace
from typing import cast

import numpy as np

from glmserve.core import progress
from glmserve.core.arrays import Bools, Floats
from glmserve.core.design.design import Design
from glmserve.core.design.terms import Terms
from glmserve.core.diagnostics.holdout import Holdout, Measures, Scored, holdout
from glmserve.core.errors import Notice, RefusalError, counted, notice, quote
from glmserve.core.families.response import Response
from glmserve.core.frame import Frame
from glmserve.core.inference.classes import class_probabilities
from glmserve.core.inference.estimation import bare_fit
from glmserve.core.inference.fit import Fit
from glmserve.core.inference.folds import CrossValidationOptions
from glmserve.core.inference.method import Target
from glmserve.core.inference.prediction import Prediction
from glmserve.core.inference.solving import solve
from glmserve.core.inference.statistics import finite, null_model, null_shares
from glmserve.schemas.diagnostics import CrossValidation
from glmserve.schemas.stored import StoredModel
from glmserve.workflows.context import Context
from glmserve.workflows.replay import own_rows
from glmserve.workflows.scoring import design_rows
from glmserve.workflows.sizing import learn
from glmserve.workflows.training import Training


class Validator:
    """For one target of one model. Warnings are added to `notices`."""

    def __init__(
        self,
        model: StoredModel,
        training: Training,
        target: Target,
        by: str | None,
        context: Context,
        notices: list[Notice],
    ) -> None:
        self.model, self.plans, self.by, self.context, self.notices = model, training.plans, by, context, notices
        self.frame, self.target = own_rows(training.frame, target)
        self.fit = model.fits[target.name]

    def held_out(self, frame: Frame, target: Target) -> Holdout:
        frame, target = own_rows(frame, target)
        eta = self._etas(self.model.terms, self.fit, self.target, frame, target.response)
        return self._measured(self._scored(frame, target.response, eta), frame, np.ones(frame.n_rows, bool))

    def cross_validation(self, options: CrossValidationOptions) -> CrossValidation:
        spec, frame, response = self.model.spec, self.frame, self.target.response
        splits, etas = options.splits(frame), np.full((3, frame.n_rows), np.nan)
        for fold, (train, test) in enumerate(map(np.flatnonzero, split) for split in progress.steps(splits)):
            past, known = frame.take(train), self.target._replace(response=response.take(train))
            try:
                terms, method = learn(self.plans, past, known.response.frequency, spec, [known], self.context)
                method = replace(method, solver=method.solver.model_copy(update={"start": None}))
                (solution,) = solve(terms, Design.of(terms.layout, past), past, [known], method)
            except RefusalError as error:
                message = f"Fold {fold} was left out. {error.detail}"
                self.notices.append(notice("fold_failed", message, columns=[self.target.name]))
                continue
            etas[:, test] = self._etas(
                terms, bare_fit(terms, solution, method), known, frame.take(test), response.take(test)
            )
        scored = self._scored(frame, response, etas)
        pooled = self._measured(scored, frame, np.logical_or.reduce([test for _, test in splits]))
        usable = (np.flatnonzero(test & ~np.isnan(scored.eta)) for _, test in splits)
        by_fold = [self._holdout(replace(scored, groups=None).take(rows)) for rows in usable if len(rows)]
        names = [name for name in Measures.__annotations__ if name in pooled]
        table = np.array([[fold.get(name) for name in names] for fold in by_fold], np.float64)
        spread = np.sqrt(((table - table.mean(axis=0)) ** 2).sum(axis=0) / (len(table) - 1))
        # Predictions from different fits cannot be ranked against each other, so these are means over the folds.
        for name in {"gini", "lift", "auc"} & {*names}:
            values = table[:, names.index(name)]
            cast(dict[str, object], pooled)[name] = finite(np.nansum(values) / np.isfinite(values).sum())
        return {
            **pooled,
            "folds": len(by_fold),
            "spread": cast(Measures, dict(zip(names, map(finite, spread), strict=True))),
            "by_fold": [cast(Measures, {name: fold.get(name) for name in names}) for fold in by_fold],
        }

    def _etas(self, terms: Terms, fit: Fit, known: Target, frame: Frame, response: Response) -> Floats:
        """The fit's η in some rows, and that of the null model of the `known` rows."""
        rows = design_rows(terms, frame, [], "null")
        if fit.family_name == "multinomial":
            probabilities, own = class_probabilities(fit, rows.design, rows.unusable)[0], response.y.astype(np.intp)
            chances = probabilities[own, np.arange(len(own))], null_shares(known, terms.has_intercept)[own]
            return np.array([*np.log(chances), probabilities.argmax(axis=0) == own])
        level = null_model(known.response, fit.family, terms.has_intercept).level
        null_eta = np.full(frame.n_rows, level) if response.offset is None else level + response.offset
        return np.array(
            [Prediction.of(fit, rows.design, response.offset, rows.unusable).eta, null_eta, np.zeros(frame.n_rows)]
        )

    def _scored(self, frame: Frame, response: Response, etas: Floats) -> Scored:
        exposure = np.exp(response.offset) if response.offset is not None and self.fit.link == "log" else None
        if self.by is not None:
            frame.limits.check("max_design_columns", len(frame.groups(self.by)[1]), "`by` has {} levels")
        return Scored(response, etas[0], etas[1], etas[2], exposure, None if self.by is None else frame[self.by].factor)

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
        result = self._holdout(scored.take(np.flatnonzero(~lost)))
        if result["deviance"] is None:
            message = (
                f"The deviance of {quote(name)} is infinite: an outcome that the fit ruled out, through "
                "separation, occurred."
            )
            self.notices.append(notice("separation", message, columns=[name]))
        return result

    def _holdout(self, scored: Scored) -> Holdout:
        return holdout(scored, self.fit.family, is_classifier=self.fit.labels is not None)
