"""POST /fit, and the models that it stores."""

from collections.abc import Container, Mapping
from typing import Annotated, Any, Literal, NotRequired, Self

from pydantic import Field, FiniteFloat, model_validator
from typing_extensions import TypedDict

from glmserve.core.bases.base import Part
from glmserve.core.bases.random_effect import RandomEffectSpec
from glmserve.core.bases.registry import BasisSpec
from glmserve.core.design.group_plans import is_grouping
from glmserve.core.design.terms import Plan
from glmserve.core.errors import Notice, RefusalError, listing
from glmserve.core.expressions.syntax import logged_addends, parse
from glmserve.core.families.abilities import Ability
from glmserve.core.families.gaussian import is_least_squares
from glmserve.core.families.links import LinkName
from glmserve.core.families.registry import FAMILIES, FamilyName, make_family, title, why_not
from glmserve.core.families.traits import DISPERSION, PLAIN, ZERO, Variant
from glmserve.core.inference.constraints import Constraint
from glmserve.core.inference.covariance import MODEL_COVARIANCE, Covariance, covariance_variables
from glmserve.core.inference.estimation import TargetFit
from glmserve.core.inference.method import AUTO_SOLVER, Instruments, Method, PenaltySpec, SolverSpec
from glmserve.core.levels import Level, level_label
from glmserve.core.limits import Limits
from glmserve.core.options import Positive, Variable
from glmserve.schemas.data import Reading, Tags, WithData, one_or_many
from glmserve.schemas.parts import PartModel, ZeroModel

Probability = Annotated[FiniteFloat, Field(gt=0, lt=1)]
MOST_CLASSES, MOST_ABSORBED = 100, 10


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
    absorb: Annotated[list[Variable], Field(min_length=1, max_length=MOST_ABSORBED), one_or_many(str)] | None = None
    """Factors whose levels each get an effect that is not listed: `y ~ x | unit + year`."""
    instruments: Instruments | None = None
    """For least squares: `y ~ x | w ~ z1 + z2`."""
    family: FamilyName = "gaussian"
    link: LinkName | None = None
    """By default `logit` for probabilities and classes, `log` for positive targets, and else `identity`."""
    theta: Positive | None = None
    """The negative binomial's θ, in the variance μ + μ²/θ. Estimated when left out."""
    power: FiniteFloat | None = Field(None, gt=1, lt=2)
    """Tweedie's p, in the variance φμᵖ. Estimated when left out."""
    nu: Positive | None = None
    """The degrees of freedom of `student_t`. Estimated when left out."""
    quantile: Annotated[list[Probability], Field(min_length=1, max_length=99), one_or_many(float)] | None = None
    """For the `quantile` family: one or several. Default 0.5."""
    classes: list[Level] | None = Field(None, min_length=2, max_length=MOST_CLASSES)
    """The classes of an `ordinal` or `multinomial` target, from the first to the last."""
    dispersion_model: PartModel | None = None
    """Gives log φ terms of its own, so that the spread can differ from row to row."""
    zero_model: ZeroModel | None = None
    """Gives the chance of 0 terms of its own."""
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
    missing: Literal["drop", "error", "keep"] = "drop"
    """What to do with a row that lacks a value that the model uses. `keep` gives an input's gaps their own weight."""
    constraints: list[Constraint] | None = Field(None, max_length=1000)
    """Fixes or bounds weights of the mean, or makes a term's weights rise or fall."""
    covariance: Covariance = MODEL_COVARIANCE
    """How standard errors are found, here and in term tests and `/predict`."""
    penalty: PenaltySpec | None = None
    """None by default."""
    solver: SolverSpec = AUTO_SOLVER
    level: Probability = 0.95
    """Of the coefficients' intervals."""
    interval: Literal["wald", "profile"] | None = None
    """`profile` takes those intervals from the likelihood, as R's `confint` does. By default `wald`."""
    tags: Tags = Field(default=[])
    """For finding the model later, with `GET /models?tag=`."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        self.require_one_of("target", "formula")
        if self.formula is not None and self.basis is not None:
            raise ValueError("`formula` takes the place of `basis`, so give only one of them.")
        if self.target and len(set(self.target)) < len(self.target):
            raise ValueError("`target` names a column twice.")
        if self.classes and len({*map(level_label, self.classes)}) < len(self.classes):
            raise ValueError("`classes` names a class twice.")
        self._check_abilities()
        family, named = self.method.family, title(self.family, self.variant)
        if self.link is not None and self.link not in family.links:
            raise ValueError(f"{named} takes the links {listing(family.links)}, not '{self.link}'.")
        if self.exposure is not None and family.link.name != "log":
            raise ValueError("`exposure` applies only to the log link; for another link use `offset`.")
        if self.frequency is not None and self.covariance.type == "HAC":
            raise ValueError("`frequency` applies only to rows in no order, so not with a HAC covariance.")
        if self.covariance.type != "model" and self.method.shrinkage:
            raise ValueError("a robust `covariance` does not apply to a ridge or a lasso.")
        if self._is_by_descent and self.penalty and not self.method.can_do_without_a_matrix:
            raise ValueError(f"the {self.penalty.type} `penalty` needs the `direct` solver.")
        return self

    def why_not_grouped(self) -> str | None:
        """What cannot go with groupings, instruments, constraints or profiles, once the basis is explicit.

        It is no part of validation, since a stored model's spec must stay valid.
        """
        products = [parts for own in self.basis or () for parts in own.products()]
        is_random = self.is_marginal and any(is_grouping(Plan("", parts, 0)) for parts in products)
        if problem := self._why_not_held(is_random):
            return problem
        if not (self.absorb or self.instruments or is_random):
            return None
        parts = [part for own in products for part in own]
        obstacles = {
            "a `penalty`": self.penalty,
            "a `solver` other than 'direct', or its `start`": self._is_by_descent or self.solver.start,
            f"the {self.covariance.type} `covariance`": self.covariance.type in ("HC2", "HC3"),
        }
        if self.instruments:
            what, remedy = "Instruments", "They are for least squares, with splines for curves, and HC1 or clusters."
            obstacles[f"{title(self.family, self.variant)} under this link"] = not is_least_squares(self.method.family)
            obstacles["a smooth or a random effect"] = any(part.is_penalised for part in parts)
        elif self.absorb:
            what, remedy = "Absorbed effects", "Make the factor a term of the model, or leave the other out."
            obstacles["random effects"] = any(isinstance(part, RandomEffectSpec) for part in parts)
            obstacles["a smooth's `shape`"] = self._has_a_shape
        else:
            what, remedy = "Random effects", "Leave that out. For robust errors, cluster by the grouping."
            obstacles[f"the {self.covariance.type} `covariance`"] = self.covariance.type not in ("model", "cluster")
        if self.absorb and (problem := why_not("absorb", self.family, self.variant)):
            return problem
        return next((f"{what} cannot go with {other}. {remedy}" for other, found in obstacles.items() if found), None)

    def _why_not_held(self, is_random: bool) -> str | None:
        """A profile too is found by holding weights at values."""
        if not (self.constraints or self.interval == "profile"):
            return None
        family, shrinkage = self.method.family, self.method.shrinkage
        obstacles: dict[str, object] = {
            "absorbed or random effects": self.absorb or is_random,
            "instruments": self.instruments,
            "a `solver` other than 'direct'": self._is_by_descent,
            title(self.family, self.variant): not family.is_smooth or (self.constraints and family.told_apart_by),
            "a `penalty` other than a ridge": self.penalty and not (shrinkage and not shrinkage.alpha),
            "a smooth's `shape`": self._has_a_shape,
        }
        what = "`constraints`"
        if self.interval == "profile":
            what = "A profile `interval`"
            obstacles |= {
                "`constraints`": self.constraints,
                "a `penalty` or a smooth": self.penalty or self._penalised_parts,
                "a robust `covariance`": self.covariance.type != "model",
            }
        return next((f"{what} cannot go with {other}." for other, found in obstacles.items() if found), None)

    @property
    def _penalised_parts(self) -> list[Part]:
        specs = [*(self.basis or ()), *(own for part in self.parts.values() for own in part.basis or ())]
        return [part for spec in specs for parts in spec.products() for part in parts if part.is_penalised]

    @property
    def _has_a_shape(self) -> bool:
        return any(getattr(part, "shape", None) for part in self._penalised_parts)

    def exposure_among(self, columns: Container[str], limits: Limits) -> str | None:
        """The `exposure`, or else the first column whose log is an addend of the offset under a log link."""
        if self.exposure or self.offset is None or self.offset in columns or self.method.family.link.name != "log":
            return self.exposure
        return next((name for name in logged_addends(parse(self.offset, limits)) if name in columns), None)

    @property
    def is_marginal(self) -> bool:
        """Whether random effects in the mean are integrated out. If not, they are penalised terms, as smooths are."""
        return {"likelihood", "link"} <= self.method.family.abilities and not self._has_a_shape

    @property
    def _is_by_descent(self) -> bool:
        return self.solver.type in ("lbfgs", "gradient_descent")

    def _check_abilities(self) -> None:
        """The options that make the family are held against its name, and the rest against what they have made."""
        zero, shrinkage = self.zero_model and self.zero_model.type, self.method.shrinkage
        making: dict[Ability, object] = {
            "theta": self.theta,
            "power": self.power,
            "nu": self.nu,
            "quantile": self.quantile,
            "classes": self.classes,
            "trials": self.trials is not None or self.positive is not None,
            "dispersion_model": self.dispersion_model,
            "inflated": zero == "inflated",
            "hurdle": zero == "hurdle",
        }
        using: dict[Ability, object] = {
            "dispersion": self.dispersion and not (self.dispersion == 1 and make_family(self.family).is_discrete),
            "firth": self.penalty and self.penalty.type == "firth",
            "lasso": shrinkage and shrinkage.alpha,
            "descent": self._is_by_descent,
            "start": self.solver.start,
        }
        for asked, variant in ((making, PLAIN), (using, self.variant)):
            for ability in filter(asked.get, asked):
                if problem := why_not(ability, self.family, variant):
                    raise ValueError(problem)
        if self.theta and self.dispersion_model:
            raise ValueError("a `dispersion_model` estimates 1/θ, so leave `theta` out.")

    @property
    def is_binomial(self) -> bool:
        return FAMILIES[self.family].target == "event"

    @property
    def variant(self) -> Variant:
        if not (self.zero_model or self.dispersion_model or self.quantile):
            return PLAIN
        return Variant(
            zero_model=self.zero_model.type if self.zero_model else None,
            has_dispersion_model=self.dispersion_model is not None,
            quantiles=tuple(sorted({*(self.quantile or ())})),
        )

    @property
    def parts(self) -> dict[str, PartModel]:
        """Those that the request describes."""
        return {part: own for part, own in ((DISPERSION, self.dispersion_model), (ZERO, self.zero_model)) if own}

    def with_parts(self, parts: Mapping[str, PartModel]) -> Self:
        return self.model_copy(update={f"{part}_model": own for part, own in parts.items()}) if parts else self

    def require(self, ability: Ability) -> None:
        if problem := why_not(ability, self.family, self.variant):
            raise RefusalError("invalid_request", problem)

    @property
    def method(self) -> Method:
        return Method(
            self.family,
            self.link,
            self.theta or self.power or self.nu,
            self.dispersion,
            self.covariance,
            self.level,
            self.penalty,
            self.solver,
            self.variant,
            self.instruments,
            constraints=tuple(self.constraints or ()),
            is_profiled=self.interval == "profile",
        )

    @property
    def offsets(self) -> list[str]:
        others = (part.offset for part in self.parts.values())
        return [variable for variable in (self.offset, self.exposure, *others) if variable is not None]

    @property
    def roles(self) -> list[str]:
        """The variables that are neither targets nor inputs."""
        amounts = [variable for variable in (self.weights, self.frequency, self.trials) if variable is not None]
        folds = shrinkage.folds if (shrinkage := self.method.shrinkage) else None
        amounts += [*(self.absorb or ()), *(self.instruments.variables if self.instruments else ())]
        return amounts + self.offsets + covariance_variables(self.covariance) + (folds.variables if folds else [])


class FitRequest(FitSpec, WithData):
    """A model to fit, with its data."""

    @property
    def spec(self) -> FitSpec:
        return FitSpec.model_construct(**{name: getattr(self, name) for name in FitSpec.model_fields})


class TermInfo(TypedDict):
    name: str
    part: NotRequired[Annotated[str, Field(description="For a term that is not the mean's.")]]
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
    times: NotRequired[
        Annotated[list["Model"], Field(description="In a product, the other models. The rest describes the first.")]
    ]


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
