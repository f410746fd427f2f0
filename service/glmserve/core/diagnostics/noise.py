"""How much of the squared error is noise, which no model of these inputs could remove."""

import numpy as np
import scipy
from typing_extensions import TypedDict

from glmserve.core.arrays import Floats, mean
from glmserve.core.bases.factors import Factor
from glmserve.core.diagnostics.subject import Subject
from glmserve.core.families.likelihood import Likelihood
from glmserve.core.inference.statistics import finite

_MOST_ROWS, _MOST_INPUTS = 5000, 12


class Noise(TypedDict):
    estimate: float | None
    method: str


def noise(subject: Subject) -> Noise:
    sample, response = subject.sample, subject.sample.residuals.response
    n_inputs = sum(map(len, sample.design.inputs))
    fixed = (
        subject.fit.labels is not None
        or subject.method.dispersion is not None
        or isinstance(subject.family, Likelihood)
    )
    if fixed or not 0 < n_inputs <= _MOST_INPUTS or subject.response.frequency is not None or subject.df_residual < 1:
        dispersion, method = subject.fit.scale if fixed else subject.pearson_dispersion, "model_variance"
    else:
        dispersion, method = _between_neighbours(subject), "nearest_neighbours"
    variance = dispersion * sample.residuals.variance
    per_row = variance if response.precision is None or subject.fit.labels else variance / response.precision
    return Noise(estimate=finite(mean(per_row, response.weight)), method=method)


def _between_neighbours(subject: Subject) -> float:
    """Rows with like inputs share their misfit, so half the squared gap between their residuals is noise alone."""
    sample = subject.sample
    step = -(-sample.design.n_rows // _MOST_ROWS)
    axes: list[Floats] = []
    for basis, inputs in zip(subject.terms.bases, sample.design.inputs, strict=True):
        axes += [x[::step] * (10.0 if isinstance(basis, Factor) else 1 / (x.std() or 1)) for x in inputs]
    points, residuals = np.array(axes).T, sample.residuals.pearson[::step]
    # Jitter, so that tied rows do not all pick one neighbour. A small seed might be the one that made the data.
    points += np.random.default_rng([0x6E6F, 1]).normal(0, 1e-6, points.shape)
    nearest = np.asarray(scipy.spatial.KDTree(points).query(points, k=2)[1])[:, 1]
    gaps = residuals - residuals[nearest]
    return min(float(gaps @ gaps) / (2 * len(gaps)), subject.pearson_dispersion)
