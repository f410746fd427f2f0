"""POST /fit, and the models that it stores."""

from typing import Annotated, Any, Literal, NotRequired, Self

from pydantic import Field, FiniteFloat, model_validator
from typing_extensions import TypedDict

from glmserve.core.bases.registry import BasisSpec
from glmserve.core.errors import Notice, listing
from glmserve.core.families.binomial import Binomial
from glmserve.core.families.links import LinkName
from glmserve.core.families.registry import FAMILIES, FamilyName
from glmserve.core.inference.covariance import MODEL_COVARIANCE, Covariance, covariance_variables
from glmserve.core.inference.estimation import TargetFit
from glmserve.core.inference.method import AUTO_SOLVER, Method, PenaltySpec, SolverSpec
from glmserve.core.levels import Level
from glmserve.core.options import Positive, Variable
from glmserve.schemas.data import Reading, Tags, WithData, one_or_many

ConfidenceLevel = Annotated[FiniteFloat, Field(gt=0, lt=1)]


class FitSpec(Reading):
    """A model to fit, without its data."""

    target: Annotated[list[Variable], Field(min_length=1), one_or_many(str)] | None = None
    """What to predict. Each of several targets gets its own weights over the same basis."""
    basis: list[BasisSpec] | None = None
    """The terms. By default every column with no other role: numbers as `linear`, the rest as `categorical`."""
    formula: str | None = None
    """In place of `target` and `basis`: `claims ~ bs(age, df = 5) + region + offset(log(years))`."""
    intercept: bool = True
    """Whether to fit the bias weight, for the function that is 1 everywhere."""
    family: FamilyName = "gaussian"
    link: LinkName | None = None
    """By default `identity` for gaussian, `logit` for the binomial families, and `log` for the rest."""
    theta: Positive | None = None
    """The negative binomial's θ, in the variance μ + μ²/θ. Estimated when left out."""
    power: FiniteFloat | None = Field(None, gt=1, lt=2)
    """Tweedie's p, in the variance φμᵖ. Estimated when left out."""
    dispersion: Positive | None = None
    """A known φ, in place of its estimate."""
    positive: Level | None = None
    """The event of a binomial target. By default 1, true, or the later of two labels."""
    weights: Variable | None = None
    """Prior weights: a row's variance is divided by its weight. Weight 0 deletes the row."""
    frequency: Variable | None = None
    """Repeat counts: the same as repeating each row."""
    trials: Variable | None = None
    """Binomial trials. The target then counts successes."""
    offset: Variable | None = None
    """Added to the linear predictor."""
    exposure: Variable | None = None
    """Its log is added to the linear predictor. For the log link."""
    missing: Literal["drop", "error"] = "drop"
    """What to do with a row that lacks a value that the model uses."""
    covariance: Covariance = MODEL_COVARIANCE
    """How standard errors are found, here and in term tests and `/predict`."""
    penalty: PenaltySpec | None = None
    """None by default."""
    solver: SolverSpec = AUTO_SOLVER
    level: ConfidenceLevel = 0.95
    """Of the coefficients' intervals."""
    tags: Tags = Field(default=[])
    """For finding the model later, with `GET /models?tag=`."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        self.require_one_of("target", "formula")
        kind = FAMILIES[self.family]
        if self.formula is not None and self.basis is not None:
            raise ValueError("`formula` takes the place of `basis`, so give only one of them.")
        if self.target and len(set(self.target)) < len(self.target):
            raise ValueError("`target` names a column twice.")
        if self.link is not None and self.link not in kind.links:
            raise ValueError(f"the {self.family} family takes the links {listing(kind.links)}, not '{self.link}'.")
        needs = {
            "theta": (self.family == "negative_binomial", "the negative_binomial family"),
            "power": (self.family == "tweedie", "the tweedie family"),
            "positive": (self.is_binomial, "the binomial families"),
            "trials": (self.is_binomial, "the binomial families"),
            "exposure": ((self.link or kind.default_link) == "log", "the log link; for another link use `offset`"),
            "frequency": (self.covariance.type != "HAC", "rows in no order, so not with a HAC covariance"),
            "offset": (self.family != "multinomial", "families with one linear predictor"),
            "dispersion": (kind.estimates_dispersion or self.dispersion == 1, "families that would estimate it"),
        }
        if self.penalty is not None and self.penalty.type == "firth" and self.family not in ("binomial", "poisson"):
            raise ValueError("Firth's `penalty` applies only to the binomial and poisson families.")
        if self.covariance.type != "model" and (self.method.shrinkage or self.family == "multinomial"):
            raise ValueError("a robust `covariance` does not apply to a ridge, a lasso or the multinomial family.")
        if (
            self.solver.type in ("lbfgs", "gradient_descent")
            and self.penalty
            and not self.method.can_do_without_a_matrix
        ):
            raise ValueError(f"the {self.penalty.type} `penalty` needs the `direct` solver.")
        for name, (applies, to_what) in needs.items():
            if getattr(self, name) is not None and not applies:
                raise ValueError(f"`{name}` applies only to {to_what}.")
        return self

    @property
    def is_binomial(self) -> bool:
        return issubclass(FAMILIES[self.family], Binomial)

    @property
    def method(self) -> Method:
        return Method(
            self.family,
            self.link,
            self.theta or self.power,
            self.dispersion,
            self.covariance,
            self.level,
            self.penalty,
            self.solver,
        )

    @property
    def offsets(self) -> list[str]:
        return [variable for variable in (self.offset, self.exposure) if variable is not None]

    @property
    def roles(self) -> list[str]:
        """The variables that are neither targets nor inputs."""
        amounts = [variable for variable in (self.weights, self.frequency, self.trials) if variable is not None]
        folds = shrinkage.folds if (shrinkage := self.method.shrinkage) else None
        return amounts + self.offsets + covariance_variables(self.covariance) + (folds.variables if folds else [])


class FitRequest(FitSpec, WithData):
    """A model to fit, with its data."""

    @property
    def spec(self) -> FitSpec:
        return FitSpec.model_construct(**{name: getattr(self, name) for name in FitSpec.model_fields})


class TermInfo(TypedDict):
    name: str
    functions: list[str]
    learned: Annotated[dict[str, Any], Field(description="Knots, centres, levels and the like.")]


class Model(TypedDict):
    model_id: str
    dataset_id: Annotated[str | None, Field(description="Null for an imported model.")]
    created_at: str
    spec: Annotated[FitSpec, Field(description="The request without its data: send it again with new data.")]
    terms: list[TermInfo]
    fits: dict[str, TargetFit]
    warnings: list[Notice]


class ModelSummary(TypedDict):
    model_id: str
    dataset_id: str | None
    created_at: str
    target: list[str]
    family: str
    terms: NotRequired[Annotated[list[str], Field(description="The first 20.")]]
    tags: list[str]


class ModelPage(TypedDict):
    items: list[ModelSummary]
    next_cursor: str | None
