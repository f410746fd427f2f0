"""A fit together with its training rows: what every check looks at."""

from dataclasses import dataclass, replace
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
from glmserve.core.inference.effects_in_rows import EffectsInRows, has_exact_errors
from glmserve.core.inference.fit import Fit
from glmserve.core.inference.group_report import drawn_errors
from glmserve.core.inference.method import Method
from glmserve.core.inference.statistics import Statistics
from glmserve.core.solvers.predictors import Member, Predictors
from glmserve.core.solvers.sampling import spread_rows

# A departure of practical size is plain in this many rows, so the costlier checks look at no more.
SAMPLE_ROWS = 50_000
_SAMPLE_VALUES = 1_000_000
_DIFFERENCE = 1e-3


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
    has_offset: bool = False  # of the model's own
    exposure: Floats | None = None
    drawn: Floats | None = None  # errors that have been added to the effects in each row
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
            if self.terms.absorbs or self.fit.held
            else self.statistics["rank"] < len(self.fit.coefficients)
        )

    @cached_property
    def groups(self) -> EffectsInRows | None:
        return EffectsInRows(self.fit, self.terms, self.whole_design) if self.terms.groupings else None

    @property
    def variance_of_groups(self) -> Floats | float:
        return 0.0 if self.groups is None or self.drawn is not None else self.groups.added_variance(self.fit.root, 1.0)

    @cached_property
    def errors_of_effects(self) -> list[Floats]:
        return drawn_errors(self.fit, np.random.default_rng([self.seed, 0xEFFEC7]))

    def with_drawn_effects(self) -> "Subject":
        """Residuals from estimated effects are too small, and tied to each other and to the fitted values. With a draw
        of the effects' own errors added, they are distributed as the true errors are."""
        if self.groups is None:
            return self
        drawn = self.groups.total(self.errors_of_effects) + self._skew()
        return replace(
            self, response=replace(self.response, offset=np.asarray(self.response.offset) + drawn), drawn=drawn
        )

    def _skew(self) -> Floats:
        """Cornish and Fisher's correction to a normal draw e of variance v is -v·T(e² + 2v)/6, where T is the
        likelihood's third derivative. It is made for each intercept."""
        result = np.zeros(self.design.n_rows)
        if not self.family.link.is_unit_free:
            return result
        below, above = (
            replace(self, response=replace(self.response, offset=np.asarray(self.response.offset) + shift)).residuals
            for shift in (-_DIFFERENCE, _DIFFERENCE)
        )
        bends = (above.working.information - below.working.information) / (2 * _DIFFERENCE * self.fit.scale)
        for grouping, own, errors in zip(self.terms.groupings, self.fit.effects, self.errors_of_effects, strict=True):
            if not grouping.has_slopes:
                codes, variances = grouping.codes(self.design), own.variances[:, 0, 0] * self.fit.scale
                third = np.bincount(codes, self.response.counted(slice(None), bends), len(variances))
                result -= (variances * third * (errors[:, 0] ** 2 + 2 * variances) / 6)[codes]
        return result

    @property
    def has_leverage(self) -> bool:
        """Instruments give no hat matrix, and that of several wide absorbed factors would cost too much."""
        return self.method.instruments is None and has_exact_errors(self.fit)

    @property
    def is_plain(self) -> bool:
        """Without groupings or instruments, and so open to a penalty, and to any covariance or family."""
        return not (self.terms.groupings or self.method.instruments)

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
        if not self.has_leverage:  # every row then counts as an average one
            return np.full(self.design.n_rows, (self.edf if self.drawn is None else self.rank) / self.response.n_rows)
        leverage = (self._eta_and_norms[1] + self.variance_of_groups) * self.residuals.working.information
        leverage[leverage > 1 - 1e-9] = 1
        return np.full(len(leverage), np.nan) if self.fit.is_wide else np.asarray(leverage)

    def cooks_distances(self, dispersion: float) -> Floats:
        """NaN where the leverage is 1. With groupings, it is of the coefficients alone."""
        leverage = self.leverage
        if self.groups is not None and self.has_leverage:
            moves = self.residuals.working.score**2 * self.groups.within_norms(self.fit.root) / max(self.rank, 1)
            return np.where(leverage < 1, moves / (1 - leverage) ** 2 / dispersion, np.nan)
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
