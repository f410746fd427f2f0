"""How to fit: the family, any penalty, and the solver."""

from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field, FiniteFloat, model_validator
from typing_extensions import TypeAliasType

from glmserve.core.bases.registry import BasisSpec
from glmserve.core.families.links import LinkName
from glmserve.core.families.registry import AnyFamily, FamilyName, make_family
from glmserve.core.families.response import Response
from glmserve.core.families.traits import PLAIN, Variant
from glmserve.core.inference.constraints import Constraint
from glmserve.core.inference.covariance import MODEL_COVARIANCE, AnyCovariance
from glmserve.core.inference.folds import CrossValidationOptions
from glmserve.core.levels import Level
from glmserve.core.options import Options, Positive


class Shrinkage(Options):
    """Minimises deviance/(2Σk) + λ(α‖w‖₁ + (1-α)‖w‖²/2), with the intercept free."""

    strength: Annotated[FiniteFloat, Field(ge=0)] | Literal["cv"] = "cv"
    """λ, or `cv` to choose it by cross-validation."""
    standardize: bool = True
    """Whether each weight is penalised in units of its function's standard deviation."""
    cross_validation: CrossValidationOptions | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.cross_validation is not None and self.strength != "cv":
            raise ValueError("`cross_validation` applies only when `strength` is 'cv'.")
        return self

    @property
    def alpha(self) -> float:
        return float(self.__dict__["l1_ratio"])

    @property
    def folds(self) -> CrossValidationOptions | None:
        return self.cross_validation or CrossValidationOptions() if self.strength == "cv" else None


class RidgePenalty(Shrinkage):
    """Shrinks every weight towards 0."""

    type: Literal["ridge"]
    l1_ratio: float = Field(0.0, ge=0, le=0)


class LassoPenalty(Shrinkage):
    """Shrinks the weights, and sets some to exactly 0."""

    type: Literal["lasso"]
    l1_ratio: float = Field(1.0, ge=1, le=1)


class ElasticNetPenalty(Shrinkage):
    """Between ridge and lasso."""

    type: Literal["elastic_net"]
    l1_ratio: float = Field(0.5, ge=0, le=1)
    """α, the lasso's share."""


class FirthPenalty(Options):
    """Jeffreys' prior, which gives finite weights to separated binomial or Poisson data."""

    type: Literal["firth"]


class _Solver(Options):
    max_iterations: int | None = Field(None, ge=1, le=1_000_000)
    tolerance: Positive | None = Field(None, lt=1)
    """Stop when a further step would lower the loss by less than this share of it."""
    start: list[FiniteFloat] | None = None
    """Starting weights, in the order of the coefficient table."""
    trace: bool = False
    """Whether to report the loss and the gradient's norm at each step."""


class AutoSolver(_Solver):
    """`direct`, unless the model is too wide for it, and then `lbfgs`."""

    type: Literal["auto"]


class DirectSolver(_Solver):
    """The closed form for least squares, and Newton's method for the rest."""

    type: Literal["direct"]


class LbfgsSolver(_Solver):
    """A quasi-Newton method that forms no matrix of weights by weights."""

    type: Literal["lbfgs"]


class GradientDescentSolver(_Solver):
    """Steps down the gradient, with each weight scaled by its own curvature."""

    type: Literal["gradient_descent"]
    learning_rate: Positive | None = None
    """By default each step's length is chosen. At 1, a model of one weight would take Newton's step."""


AnyPenalty = RidgePenalty | LassoPenalty | ElasticNetPenalty | FirthPenalty
AnySolver = AutoSolver | DirectSolver | LbfgsSolver | GradientDescentSolver
PenaltySpec = TypeAliasType("PenaltySpec", Annotated[AnyPenalty, Field(discriminator="type")])
SolverSpec = TypeAliasType("SolverSpec", Annotated[AnySolver, Field(discriminator="type")])
AUTO_SOLVER = AutoSolver(type="auto")


class Instruments(Options):
    """Two-stage least squares. Every other term is its own instrument."""

    of: list[str] = Field(min_length=1)
    """The names of the terms that may be related to the errors."""
    basis: list[BasisSpec] = Field(min_length=1)
    """The instruments: they move those terms, and the target only through them."""

    @property
    def variables(self) -> list[str]:
        return [name for spec in self.basis for parts in spec.products() for part in parts for name in part.variables]


@dataclass(frozen=True)
class Method:
    """`nuisance` is a given θ, ν or power; a family that has one estimates it otherwise."""

    family_name: FamilyName
    link: LinkName | None = None
    nuisance: float | None = None
    dispersion: float | None = None
    covariance: AnyCovariance = MODEL_COVARIANCE
    level: float = 0.95
    penalty: AnyPenalty | None = None
    solver: AnySolver = AUTO_SOLVER
    variant: Variant = PLAIN
    instruments: Instruments | None = None
    # With random effects the usual likelihood is REML's for least squares, and else by quadrature where that can be.
    likelihood: Literal["usual", "full", "laplace"] = "usual"
    constraints: tuple[Constraint, ...] = ()
    is_profiled: bool = False
    is_wide: bool = False  # too wide for a matrix of coefficients by coefficients

    @property
    def family(self) -> AnyFamily:
        """Before the target's classes are known."""
        return make_family(self.family_name, self.link, self.nuisance, self.variant)

    def family_of(self, target: "Target") -> AnyFamily:
        return make_family(self.family_name, self.link, self.nuisance, self.variant, target.labels)

    @property
    def estimates_nuisance(self) -> bool:
        """Whether θ or the power is tuned between fits. A family of several predictors makes it one of them."""
        return self.nuisance is None and self.family.nuisance is not None

    @property
    def shrinkage(self) -> Shrinkage | None:
        return self.penalty if isinstance(self.penalty, Shrinkage) else None

    @property
    def can_do_without_a_matrix(self) -> bool:
        is_smooth_loss = self.penalty is None or (self.shrinkage is not None and self.shrinkage.alpha == 0)
        is_smooth_loss &= "descent" in self.family.abilities and not (self.constraints or self.is_profiled)
        return is_smooth_loss and self.solver.type != "direct" and self.covariance.type == "model"


class Target(NamedTuple):
    """A classifier has `labels`: for two classes the event is the second."""

    name: str
    response: Response
    labels: tuple[Level, ...] | None = None
