"""Applying any fit to rows."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from glmserve.core.arrays import Bools, Floats
from glmserve.core.design.design import Design
from glmserve.core.design.terms import Terms
from glmserve.core.families.likelihood import Likelihood
from glmserve.core.families.traits import MEAN
from glmserve.core.inference.effects_in_rows import EffectsInRows
from glmserve.core.inference.fit import Fit
from glmserve.core.inference.glm_prediction import GlmPrediction
from glmserve.core.inference.joint_prediction import JointPrediction
from glmserve.core.inference.prediction import Prediction


def predicted(
    fit: Fit, terms: Terms, design: Design, offsets: Mapping[str, Floats], unusable: Bools | None = None
) -> Prediction:
    """`offsets` are by part. Rows that are `unusable` get no answer, and no cause is given for that."""
    kind = JointPrediction if isinstance(fit.family, Likelihood) else GlmPrediction
    if not terms.groupings:
        return kind.of(fit, terms, design, offsets, unusable)
    groups, excused = EffectsInRows(fit, terms, design), np.zeros(design.n_rows, bool) if unusable is None else unusable
    is_open, plain = groups.not_estimable & ~excused, fit
    if terms.absorbs:  # its relations involve the effects, and have been tested with them
        plain = fit.ignoring_aliasing()
    result = kind.of(plain, terms, design, {**offsets, MEAN: offsets.get(MEAN, 0) + groups.eta}, excused | is_open)
    return replace(result, offsets=offsets, not_estimable=result.not_estimable | is_open, groups=groups)
