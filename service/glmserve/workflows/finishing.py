"""What a new fit gets from its training rows once its weights and errors are known."""

from contextlib import suppress

import numpy as np

from glmserve.core.design.design import Design
from glmserve.core.design.terms import Terms
from glmserve.core.diagnostics.term_tests import TermTester
from glmserve.core.families.traits import MEAN
from glmserve.core.frame import Frame
from glmserve.core.inference.estimation import TargetFit
from glmserve.core.inference.fit import Fit
from glmserve.core.inference.method import Target
from glmserve.core.inference.original_units import Transform
from glmserve.core.inference.predicting import predicted

# Beyond these the tests are left to `/diagnostics`. A smooth's inverts a matrix, and a random effect's takes two fits.
_MOST_WEIGHTS, _MOST_ROWS = 300, 20_000


def add_term_tests(reply: TargetFit, tester: TermTester) -> None:
    """For the penalised terms, whose single weights have no tests."""
    if len(tester.fit.coefficients) > _MOST_WEIGHTS or tester.fit.family.told_apart_by:
        return
    groupings = {own.name: own for own in tester.terms.groupings if tester.frame.n_rows <= _MOST_ROWS}
    for part, own in {MEAN: reply, **reply.get("parts", {})}.items():
        terms = {term.name: term for term in tester.terms.of(part).terms}
        for row in own.get("terms", ()):
            if row["smoothness"] and row["name"] in terms:
                with suppress(np.linalg.LinAlgError):
                    row["p_value"] = tester.of_term(part, terms[row["name"]])["p_value"]
            elif part == MEAN and row["name"] in groupings:
                row["p_value"] = tester.of_grouping(groupings[row["name"]])["p_value"]


def with_transform(fit: Fit, terms: Terms, design: Design, frame: Frame, target: Target) -> Fit:
    transform, response = Transform.of(target.name, frame), target.response
    if transform is None or fit.link != "identity" or "mean" not in fit.family.abilities:
        return fit
    residuals = np.nan_to_num(response.y - predicted(fit, terms, design, response.offsets).values[0])
    return fit.model_copy(update={"transform": transform.smeared(residuals, response.weight)})
