"""A fit together with its training rows: what every check looks at."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from glmserve.core.arrays import Bools, Floats, Ints
from glmserve.core.design.block import Block
from glmserve.core.design.design import Design
from glmserve.core.design.terms import Plan, Terms
from glmserve.core.diagnostics.residuals import GlmResiduals, Residuals
from glmserve.core.families.base import Family
from glmserve.core.families.registry import AnyFamily
from glmserve.core.families.response import Response
from glmserve.core.frame import Frame
from glmserve.core.inference.effects_in_rows import EffectsInRows
from glmserve.core.inference.fit import Fit
from glmserve.core.inference.method import Method
from glmserve.core.inference.statistics import Statistics
from glmserve.core.solvers.predictors import Member, Predictors
from glmserve.core.solvers.sampling import spread_rows

# A departure of practical size is plain in this many rows, so the costlier checks look at no more.
SAMPLE_ROWS = 50_000
_SAMPLE_VALUES = 1_000_000


@dataclass(frozen=True, eq=False)
class Sample:
    """Rows in their order, each once. `follows` marks those that come straight after the one before."""

    rows: Ints
    follows: Bools
    design: Design
    residuals: Residuals


@dataclass(frozen=True, eq=False)
class Subject:
    """The rows are those that the fit rests on: none is absent or separated. `order` sorts them in time.

    The effects of any groupings are in the response's offset, so the checks are of the rows given their groups.
    """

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
    lead: int = 0  # which predictor is being looked at
    n_views: int = 1  # how many are looked at in turn

    @cached_property
    def predictors(self) -> Predictors:
        return Predictors(self.terms, self.family)

    @property
    def member(self) -> Member:
        return self.predictors.members[self.lead]

    @property
    def whole_design(self) -> Design:
        """That of all the model's parts."""
        return self.design

    def views(self) -> "list[Subject]":
        """The same fit, with each of the mean's predictors as the one that is looked at."""
        return [self]

    @property
    def is_yes_or_no(self) -> bool:
        return len(self.fit.labels or ()) == 2

    @property
    def family(self) -> AnyFamily:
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
        return self.statistics["edf"] if self.is_penalised or self.fit.is_wide or self.terms.groupings else self.rank

    @property
    def is_aliased(self) -> bool:
        return (
            bool(self.fit.aliased_probes.size)
            if self.terms.absorbs
            else self.statistics["rank"] < len(self.fit.coefficients)
        )

    @cached_property
    def groups(self) -> EffectsInRows | None:
        return EffectsInRows(self.fit, self.terms, self.whole_design) if self.terms.groupings else None

    @property
    def variance_of_groups(self) -> Floats | float:
        return 0.0 if self.groups is None else self.groups.added_variance(self.fit.root, 1.0)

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
        assert isinstance(self.family, Family)
        return GlmResiduals(self.fit, self.response, self._eta_and_norms[0], self.seed, self.family)

    @cached_property
    def leverage(self) -> Floats:
        """Of one copy of each row."""
        if self.method.instruments is not None:  # it has no hat matrix, so every row counts as an average one
            return np.full(self.design.n_rows, self.edf / self.response.n_rows)
        leverage = (self._eta_and_norms[1] + self.variance_of_groups) * self.residuals.working.information
        leverage[leverage > 1 - 1e-9] = 1
        return np.full(len(leverage), np.nan) if self.fit.is_wide else np.asarray(leverage)

    def cooks_distances(self, dispersion: float) -> Floats:
        """NaN where the leverage is 1."""
        leverage = self.leverage
        distances = self.residuals.pearson / (1 - leverage)
        distances *= distances
        distances *= leverage
        distances *= np.divide(1, dispersion * self.edf)
        distances[leverage == 1] = np.nan
        return distances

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
