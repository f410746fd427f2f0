"""A fit together with its training rows: what every check looks at."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from glmserve.core.arrays import Bools, Floats, Ints
from glmserve.core.design.block import Block
from glmserve.core.design.design import Design
from glmserve.core.design.terms import Plan, Terms
from glmserve.core.families.base import Family, Working, is_whole
from glmserve.core.families.distributions import Distribution
from glmserve.core.families.gaussian import is_least_squares
from glmserve.core.families.links import Mean
from glmserve.core.families.response import Response
from glmserve.core.frame import Frame
from glmserve.core.inference.fit import Fit
from glmserve.core.inference.method import Method
from glmserve.core.inference.statistics import Statistics
from glmserve.core.solvers.sampling import spread_rows

# A departure of practical size is plain in this many rows, so the costlier checks look at no more.
SAMPLE_ROWS = 50_000
_SAMPLE_VALUES = 1_000_000


@dataclass(frozen=True, eq=False)
class Residuals:
    """Some rows with their linear predictors."""

    fit: Fit
    response: Response
    eta: Floats
    seed: int

    @cached_property
    def mean(self) -> Mean:
        return self.fit.family.link.safely(self.eta)

    @cached_property
    def raw(self) -> Floats:
        return self.fit.family.residual(self.response.y, self.mean)

    @cached_property
    def working(self) -> Working:
        """For one copy of each row, prior weights included."""
        working, precision = self.fit.family.working(self.mean, self.raw), self.response.precision
        return working if precision is None else Working(working.score * precision, working.information * precision)

    @cached_property
    def pearson(self) -> Floats:
        if is_least_squares(self.fit.family) and self.response.precision is None:
            return self.raw
        return np.asarray(self.raw * np.sqrt(self._precision / self.fit.family.variance(self.mean)))

    @cached_property
    def deviance(self) -> Floats:
        squares = self._precision * self.fit.family.unit_deviance(self.response.y, self.mean, self.raw)
        return np.asarray(np.sign(self.raw) * np.sqrt(np.maximum(squares, 0)))

    @property
    def _precision(self) -> Floats:
        return np.ones(len(self.eta)) if self.response.precision is None else self.response.precision

    def distribution(self, shift: float = 0.0) -> Distribution | None:
        """None for a quasi family, and for counts that are not whole."""
        family = self.fit.family
        precision = np.ones(len(self.eta)) if self.fit.labels else self._precision
        if not (family.has_likelihood and self.fit.noise) or (
            family.is_discrete and not is_whole(self.response.y * precision)
        ):
            return None
        return family.distribution(family.link.safely(self.eta + shift), precision, self.fit.noise)

    @cached_property
    def quantile(self) -> Floats | None:
        """Dunn and Smyth's residuals, which are standard normal under a correct model."""
        if self.fit.family_name == "gaussian":
            return self.pearson / np.sqrt(self.fit.scale) if self.fit.dispersion else None
        if (distribution := self.distribution()) is None:
            return None
        below, up_to = distribution.cdf(self.response.y)
        # The second word keeps these draws apart from those of data that was simulated with the same seed.
        uniform = np.random.default_rng([self.seed, 0x5EED]).random(len(below))
        return np.asarray(special.ndtri(np.clip(below + uniform * (up_to - below), 1e-15, 1 - 1e-15)))

    @property
    def normalised(self) -> Floats:
        """The quantile residuals, or Pearson's where there are none."""
        return self.pearson if self.quantile is None else self.quantile

    def take(self, rows: Ints) -> "Residuals":
        """One copy of each of these rows."""
        response = self.response.take(rows)
        once = Response(response.y, response.prior, response.trials, None, response.offset)
        return Residuals(self.fit, once, self.eta[rows], self.seed)


@dataclass(frozen=True, eq=False)
class Sample:
    """Rows in their order, each once. `follows` marks those that come straight after the one before."""

    rows: Ints
    follows: Bools
    design: Design
    residuals: Residuals


@dataclass(frozen=True, eq=False)
class Subject:
    """The rows are those that the fit rests on: none is absent or separated. `order` sorts them in time."""

    name: str
    terms: Terms
    plans: list[Plan]
    method: Method
    fit: Fit
    statistics: Statistics
    frame: Frame
    design: Design
    response: Response
    order_by: str | None = None
    order: Ints | None = None
    seed: int = 0

    @property
    def family(self) -> Family:
        return self.fit.family

    @property
    def is_penalised(self) -> bool:
        return self.fit.smoothing is not None or bool(self.fit.strength)

    @property
    def rank(self) -> int:
        """How many functions the model has, penalised or not."""
        return self.design.layout.n_functions if self.fit.strength else int(self.fit.root.shape[1])

    @property
    def edf(self) -> float:
        return self.statistics["edf"] if self.is_penalised or self.fit.is_wide else self.rank

    @property
    def df_residual(self) -> float:
        return self.response.n_rows - self.edf

    @cached_property
    def _eta_and_norms(self) -> Floats:
        stored, result = self.design.layout.to_stored(self.fit.coefficients), np.empty((2, self.design.n_rows))
        norms = self.design.squared_norms(self.fit.root, well_conditioned=self.fit.well_conditioned)

        def fill(block: Block) -> None:
            result[0, block.rows], result[1, block.rows] = block.times(stored, self.response.offset), norms(block)

        list(self.design.map(fill))
        return result

    @cached_property
    def residuals(self) -> Residuals:
        return Residuals(self.fit, self.response, self._eta_and_norms[0], self.seed)

    @cached_property
    def leverage(self) -> Floats:
        """Of one copy of each row."""
        leverage = self._eta_and_norms[1] * self.residuals.working.information
        leverage[leverage > 1 - 1e-9] = 1
        return np.full(len(leverage), np.nan) if self.fit.is_wide else np.asarray(leverage)

    @cached_property
    def pearson_dispersion(self) -> float:
        pearson, frequency = self.residuals.pearson, self.response.frequency
        return float(np.divide(pearson @ (pearson if frequency is None else pearson * frequency), self.df_residual))

    @property
    def dispersion(self) -> float:
        """The φ that the checks judge by. Overdispersion has its own check, and should not set off the others."""
        return max(self.fit.scale, self.pearson_dispersion)

    @cached_property
    def sample(self) -> Sample:
        n_rows = round(self.response.n_rows)
        size = min(SAMPLE_ROWS, max(_SAMPLE_VALUES // self.design.layout.values_per_row, 20 * self.rank))
        places = np.arange(n_rows) if n_rows <= 1.2 * size else spread_rows(n_rows, size)
        rows = places
        if (frequency := self.response.frequency) is not None:
            rows = np.searchsorted(
                np.cumsum(frequency if self.order is None else frequency[self.order]), places, "right"
            )
        rows = rows if self.order is None else self.order[rows]
        return Sample(rows, np.diff(places, prepend=-2) == 1, self.design.take(rows), self.residuals.take(rows))
