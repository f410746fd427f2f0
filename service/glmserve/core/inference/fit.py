"""One target's fit, as plain data: all that prediction and diagnostics need."""

from functools import cached_property

import numpy as np
from pydantic import BaseModel, ConfigDict, Field
from scipy import special

from glmserve.core.arrays import Floats
from glmserve.core.families.links import LinkName
from glmserve.core.families.registry import AnyFamily, FamilyName, make_family
from glmserve.core.families.traits import PLAIN, Variant
from glmserve.core.inference.original_units import Transform
from glmserve.core.levels import Level
from glmserve.core.solvers.grouped import LevelEffects
from glmserve.core.stored_arrays import Matrix


class Fit(BaseModel):
    """But for `estimates` and `smoothing`, arrays are in conditioned coordinates, one predictor after another.

    A row x cannot be estimated if |x·p| > 1 for a column p of `aliased_probes`. If that holds for a column of
    `separated_probes`, its mean is a limit, on the side given by the first of `directions` with |x·d| > 1.
    """

    model_config = ConfigDict(frozen=True, validate_by_name=True, serialize_by_alias=True)

    family_name: FamilyName
    link: LinkName
    nuisance: float | None = Field(validation_alias="shape", serialization_alias="shape")  # θ, ν or the power
    coefficients: Matrix = Field(validation_alias="weights", serialization_alias="weights")
    root: Matrix  # (XᵀWX + any penalty)⁻¹ = root·rootᵀ
    well_conditioned: bool
    aliased_probes: Matrix
    separated_probes: Matrix
    directions: Matrix
    variant: Variant = PLAIN
    labels: tuple[Level, ...] | None = None  # a classifier's classes. Of two, the second is the event
    estimates: Matrix = Field(
        default_factory=lambda: np.empty(0)
    )  # as reported, with 0 for an aliased function and NaN for a separated one
    has_errors: bool = False
    is_tied: bool = False
    is_wide: bool = False
    strength: float | None = None  # of a ridge or lasso
    smoothing: Matrix | None = None  # the multiple of each reported coefficient's square that smooth terms add
    dispersion: float | None = None
    noise: float | None = None  # the φ that gives a new observation its distribution
    robust_root: Matrix | None = None  # a sandwich covariance is this times its transpose
    df: float | None = None  # of the t distribution, or None for the normal
    n_rows: float | None = None
    df_residual: float | None = None  # the rows less what the mean has taken
    effects: list[LevelEffects] = []  # one for each of the model's groupings
    # For c·root = v, the variance vᵀv has independent errors vᵀDv, for each D of these. They give its df.
    df_slopes: Matrix | None = None
    held: list[int] = []  # the reported coefficients in the constraints that bind
    transform: Transform | None = None  # that made the target, if it can be undone

    @cached_property
    def family(self) -> AnyFamily:
        return make_family(self.family_name, self.link, self.nuisance, self.variant, self.labels)

    @property
    def scale(self) -> float:
        return np.nan if self.dispersion is None else self.dispersion

    @cached_property
    def covariance_root(self) -> Floats:
        return np.multiply(self.root, np.sqrt(self.scale)) if self.robust_root is None else self.robust_root

    def ignoring_aliasing(self) -> "Fit":
        """It predicts every row, with 0 for each aliased coefficient."""
        return self.model_copy(update={"aliased_probes": self.aliased_probes[:, :0]})

    def degrees(self, vectors: Floats) -> Floats | None:
        """Satterthwaite's degrees of freedom for each row c·root. None where `df` holds for all."""
        if self.df_slopes is None:
            return None
        units = vectors / np.abs(vectors).max(axis=1, keepdims=True, initial=1e-300)
        errors = sum(np.einsum("ij,ij->i", units @ slope, units) ** 2 for slope in self.df_slopes)
        return np.asarray(np.clip(2 * np.einsum("ij,ij->i", units, units) ** 2 / errors, 0.5, self.n_rows))

    def joint_df(self, vectors: Floats) -> float | None:
        """The denominator's df in an F test of several rows c·root at right angles. None where the test is χ².

        Fai and Cornelius: the F distribution whose mean is that of the independent squared t statistics.
        """
        if (degrees := self.degrees(vectors)) is None:
            return self.df
        expected = np.sum(degrees / (degrees - 2))
        return float(2 * expected / (expected - len(degrees)) if degrees.min() > 2 else degrees.min())

    def critical_value(self, level: float, df: Floats | None = None) -> Floats:
        tail, own = (1 - level) / 2, self.df if df is None else df
        return -np.asarray(special.ndtri(tail) if own is None else special.stdtrit(own, tail), np.float64)

    def p_values(self, statistics: Floats, df: Floats | None = None) -> Floats:
        below, own = -np.abs(statistics), self.df if df is None else df
        return 2 * np.asarray(special.ndtr(below) if own is None else special.stdtr(own, below))
