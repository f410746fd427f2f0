"""Predictions for rows that a fit did not see: held out by the user, or fold by fold."""

from dataclasses import replace
from typing import cast

import numpy as np

from glmserve.core import progress
from glmserve.core.arrays import Bools, Floats
from glmserve.core.design.design import Design
from glmserve.core.design.terms import Terms
from glmserve.core.diagnostics.holdout import ActualOverExpected, Holdout, Measures, Scored, holdout, judged
from glmserve.core.diagnostics.one_way import one_way_groups
from glmserve.core.errors import Notice, RefusalError, counted, notice, quote
from glmserve.core.families.response import Response
from glmserve.core.frame import Frame
from glmserve.core.inference.estimation import bare_fit
from glmserve.core.inference.fit import Fit
from glmserve.core.inference.folds import CrossValidationOptions
from glmserve.core.inference.method import Method, Target
from glmserve.core.inference.null_model import null_model
from glmserve.core.inference.predicting import predicted
from glmserve.core.inference.solving import solve
from glmserve.core.inference.statistics import finite
from glmserve.core.solvers.solution import Solution
from glmserve.schemas.diagnostics import CrossValidation
from glmserve.schemas.fit import FitSpec
from glmserve.schemas.stored import StoredModel
from glmserve.workflows.context import Context
from glmserve.workflows.replay import own_rows
from glmserve.workflows.scoring import design_rows
from glmserve.workflows.solved import solved
from glmserve.workflows.targets import exposure_of
from glmserve.workflows.training import Training


class Validator:
    """For one target of one model. Warnings are added to `notices`."""

    def __init__(
        self,
        model: StoredModel,
        training: Training,
        target: Target,
        by: list[str],
        context: Context,
        notices: list[Notice],
    ) -> None:
        self.model, self.plans, self.by, self.context, self.notices = model, training.plans, by, context, notices
        self.frame, self.target = own_rows(training.frame, target)
        self.fit = model.fits[target.name]

    def held_out(self, frame: Frame, target: Target) -> Holdout:
        frame, target = own_rows(frame, target)
        results = self._results(self.model.terms, self.fit, self.target, frame, target.response)
        return self._measured(self._scored(frame, target.response, results), frame, np.ones(frame.n_rows, bool))

    def in_training(self) -> ActualOverExpected:
        return self.held_out(self.frame, self.target)["actual_over_expected"]

    def cross_validation(self, options: CrossValidationOptions) -> CrossValidation:
        spec, frame, response = self.model.spec, self.frame, self.target.response
        spec = spec.model_copy(update={"solver": spec.solver.model_copy(update={"start": None})})
        splits, results = options.splits(frame), np.full((4, frame.n_rows), np.nan)
        for fold, (train, test) in enumerate(map(np.flatnonzero, split) for split in progress.steps(splits)):
            past, known = frame.take(train), self.target._replace(response=response.take(train))
            try:
                terms, method, solution = self._refitted(spec, past, known)
            except RefusalError as error:
                message = f"Fold {fold} was left out. {error.detail}"
                self.notices.append(notice("fold_failed", message, columns=[self.target.name]))
                continue
            # Deviances under different θ could not be added up.
            fit = bare_fit(terms, solution, method, known).model_copy(update={"nuisance": self.fit.nuisance})
            results[:, test] = self._results(terms, fit, known, frame.take(test), response.take(test))
        scored = self._scored(frame, response, results)
        pooled = self._measured(scored, frame, np.logical_or.reduce([test for _, test in splits]))
        usable = (np.flatnonzero(test & ~np.isnan(scored.deviances)) for _, test in splits)
        by_fold = [self._holdout(replace(scored, groups={}).take(rows)) for rows in usable if len(rows)]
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

    def _refitted(self, spec: FitSpec, frame: Frame, target: Target) -> tuple[Terms, Method, Solution]:
        """Constraints name weights, so under them a fold keeps the model's levels, bands and references."""
        if spec.constraints:
            terms, method = self.model.terms, spec.method
            return terms, method, solve(terms, Design.of(terms.joint.layout, frame), frame, [target], method)[0]
        terms, method, _, (solution,) = solved(
            spec, self.plans, frame, target.response.frequency, [target], self.context
        )
        return terms, method, solution

    def _results(self, terms: Terms, fit: Fit, known: Target, frame: Frame, response: Response) -> Floats:
        """The arrays of `Scored` for some rows. The null model is that of the `known` rows."""
        rows, null = design_rows(terms, frame, [], "null"), null_model(known.response, fit.family, terms.has_intercept)
        deviances, means, hits = judged(predicted(fit, terms, rows.design, response.offsets, rows.unusable), response)
        return np.array([deviances, null.deviances(fit.family, response), means, hits])

    def _scored(self, frame: Frame, response: Response, results: Floats) -> Scored:
        deviances, null_deviances, means, hits = results
        exposure = exposure_of(frame, self.model.spec)
        return Scored(response, deviances, null_deviances, means, hits, exposure, one_way_groups(frame, self.by))

    def _measured(self, scored: Scored, frame: Frame, wanted: Bools) -> Holdout:
        lost, name = np.isnan(scored.deviances), self.target.name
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
