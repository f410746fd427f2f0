"""Applying any fit to rows."""

from collections.abc import Mapping

from glmserve.core.arrays import Bools, Floats
from glmserve.core.design.design import Design
from glmserve.core.design.terms import Terms
from glmserve.core.families.likelihood import Likelihood
from glmserve.core.inference.fit import Fit
from glmserve.core.inference.glm_prediction import GlmPrediction
from glmserve.core.inference.joint_prediction import JointPrediction
from glmserve.core.inference.prediction import Prediction


def predicted(
    fit: Fit, terms: Terms, design: Design, offsets: Mapping[str, Floats], unusable: Bools | None = None
) -> Prediction:
    """`offsets` are by part. Rows that are `unusable` get no answer, and no cause is given for that."""
    kind = JointPrediction if isinstance(fit.family, Likelihood) else GlmPrediction
    return kind.of(fit, terms, design, offsets, unusable)
