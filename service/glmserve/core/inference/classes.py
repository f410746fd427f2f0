"""A multinomial fit applied to rows."""

import numpy as np

from glmserve.core.arrays import Bools, Floats
from glmserve.core.design.design import Design
from glmserve.core.families.multinomial import softmax
from glmserve.core.inference.fit import Fit


def class_probabilities(fit: Fit, design: Design, unusable: Bools) -> tuple[Floats, Bools]:
    """Classes by rows, with NaN in a row that has no answer; and the rows that an aliased coefficient leaves open."""

    def per_class(coefficients: Floats) -> Floats:
        return np.array(
            [np.zeros(design.n_rows), *map(design.times, coefficients.reshape(-1, design.layout.n_functions))]
        )

    etas, not_estimable = per_class(fit.coefficients), np.zeros(design.n_rows, bool)
    for probe in fit.aliased_probes.T:
        not_estimable |= (np.abs(per_class(probe)) > 1).any(axis=0) & ~unusable
    for direction in fit.directions.T:  # a class that falls behind along an infinite direction has probability 0
        speeds = np.where(etas == -np.inf, -np.inf, per_class(direction))
        etas[speeds < speeds.max(axis=0) - 1] = -np.inf
    probabilities = softmax(etas)
    probabilities[:, unusable | not_estimable] = np.nan
    return probabilities, not_estimable
