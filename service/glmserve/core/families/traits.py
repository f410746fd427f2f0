"""What can be asked of any family, whether it has one linear predictor or several."""

from itertools import combinations_with_replacement
from typing import Literal, NamedTuple

import numpy as np
from pydantic import BaseModel

from glmserve.core.arrays import Bools, Floats
from glmserve.core.families.abilities import Ability
from glmserve.core.families.links import Link, LinkName
from glmserve.core.families.response import Response
from glmserve.core.levels import Level

TargetKind = Literal["number", "event", "class", "ordered class"]

MEAN, DISPERSION, ZERO, THRESHOLD = "mean", "dispersion", "zero", "threshold"


class Predictor(NamedTuple):
    """One linear predictor, made of the terms of a `part`. Where a part has several, `label` says which this is."""

    part: str
    label: Level | None = None


class Variant(BaseModel, frozen=True):
    """The options that change which predictors a family has. `calibration` is whatever a fit has set in the family."""

    zero_model: Literal["inflated", "hurdle"] | None = None
    has_dispersion_model: bool = False
    quantiles: tuple[float, ...] = ()
    calibration: tuple[float, ...] = ()


PLAIN = Variant()


class Traits:
    """The defaults describe a positive target with one linear predictor."""

    link: Link
    abilities: frozenset[Ability]
    predictors: tuple[Predictor, ...] = (Predictor(MEAN),)
    default_link: LinkName = "log"
    links: tuple[LinkName, ...] = ("log", "identity", "sqrt", "inverse", "inverse_squared")
    target: TargetKind = "number"
    target_range: str = "above 0"
    means: tuple[float, float] = (0.0, np.inf)
    is_discrete: bool = False
    estimates_dispersion: bool = True  # from the residuals, once the coefficients are known
    has_normal_errors: bool = False  # with one variance, so that residuals need only be scaled
    weights_divide_dispersion: bool = False  # in the likelihood, or else they multiply each row's log of it
    is_smooth: bool = True  # whether the loss has the derivatives that Newton's method needs
    told_apart_by: Literal["class", "quantile"] | None = None  # what a coefficient of the mean's several names
    has_thresholds: bool = False  # they take the place of the intercept
    thresholds: tuple[str, ...] = ()  # their names, once the classes are known

    @property
    def has_likelihood(self) -> bool:
        return "likelihood" in self.abilities

    @property
    def has_classes(self) -> bool:
        return self.target in ("class", "ordered class")

    @property
    def nuisance(self) -> float | None:
        """The θ, ν or power at which the family is held while its coefficients are fitted."""
        return None

    @property
    def is_concave(self) -> bool:
        """Whether the log-likelihood is concave in the linear predictors, whatever the data."""
        return False

    @property
    def pairs(self) -> list[tuple[int, int]]:
        """The pairs of predictors whose curvature is not always 0."""
        return list(combinations_with_replacement(range(len(self.predictors)), 2))

    def score_covariance(self) -> Floats | None:
        """Of one row's scores, for a family that is no likelihood, so that its errors always come from a sandwich."""
        return None

    def outside_range(self, y: Floats) -> Bools:
        return y <= 0

    def obstacle(self, response: Response) -> str | None:
        """Why these rows cannot be fitted, though each is in range, as the rest of a sentence about the target."""
        return None

    @property
    def mean_range(self) -> tuple[float, float]:
        """The means that both the family and the link allow, ends excluded."""
        return max(self.means[0], self.link.means[0]), min(self.means[1], self.link.means[1])

    @property
    def eta_range(self) -> tuple[float, float]:
        """The linear predictors that give a valid mean, ends excluded."""
        if self.link.positive_eta:
            return 0.0, np.inf
        if self.mean_range == self.link.means:
            return -np.inf, np.inf
        with np.errstate(divide="ignore"):
            low, high = sorted(self.link.to_eta(np.array(self.mean_range)).tolist())
        return low, high
