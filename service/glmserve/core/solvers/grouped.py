"""What a fit with groupings adds to a solution."""

from dataclasses import dataclass, replace

import numpy as np
from pydantic import BaseModel

from glmserve.core.arrays import Bools, Floats
from glmserve.core.families.response import Response
from glmserve.core.stored_arrays import Matrix


class Crossing(BaseModel, frozen=True):
    """The covariances of errors in one grouping's effects and an `other`'s, for the pairs of levels that share rows.

    A pair's key is the first's level times the other's number of levels, plus the other's level. They are in order.
    """

    other: int
    keys: Matrix
    covariances: Matrix


class LevelEffects(BaseModel, frozen=True):
    """One grouping's effects, as levels by functions. They are NaN in an absorbed level that no row informs.

    They move by -`loadings`·δ when the coefficients move by δ. Given the coefficients, and at a dispersion of 1, each
    level has errors of its own with `variances`, and all groupings share errors `shared`·ε for one standard normal ε.
    Where that would be too large, random effects have `crossings` in its place.
    `covariance` is that of random effects from level to level. A row cannot be estimated if its levels' `probes`
    add up to more than 1 in size.
    """

    values: Matrix
    loadings: Matrix
    variances: Matrix
    shared: Matrix
    covariance: Matrix | None = None
    # How `covariance` moves with each of the fit's independent errors. The first of these are the root's columns.
    covariance_slopes: Matrix | None = None
    probes: Matrix
    crossings: list[Crossing] = []
    n_levels: int  # that have rows
    edf: float

    def at_unit_dispersion(self, dispersion: float) -> "LevelEffects":
        """From errors that hold this dispersion."""
        crossings = [own.model_copy(update={"covariances": own.covariances / dispersion}) for own in self.crossings]
        errors = {"variances": self.variances / dispersion, "shared": self.shared / np.sqrt(dispersion)}
        return self.model_copy(update={**errors, "crossings": crossings})


@dataclass(frozen=True)
class Grouped:
    """`eta` is what the effects add in each row. The likelihood and the dispersion are given if they are marginal."""

    effects: list[LevelEffects]
    eta: Floats
    dropped: Bools | None = None  # rows that an absorbed effect fits perfectly
    separated: Bools | None = None  # those of them that it takes a coefficient too to fit
    dispersion: float | None = None
    log_likelihood: float | None = None
    n_variances: int = 0  # and covariances
    df_slopes: Floats | None = None

    @property
    def edf(self) -> float:
        return sum(own.edf for own in self.effects)

    @property
    def is_absorbed(self) -> bool:
        return self.effects[0].covariance is None

    @property
    def n_absorbed(self) -> int:
        """The degrees of freedom that absorbed effects take, beside the intercept's."""
        return round(self.edf) if self.is_absorbed else 0

    def kept(self, response: Response) -> Response:
        return response if self.dropped is None else response.repeated(~self.dropped)

    def conditional(self, response: Response) -> Response:
        """The rows that were kept, with the effects as an offset."""
        return replace(self.kept(response), offset=self.eta if response.offset is None else response.offset + self.eta)
