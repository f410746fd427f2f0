"""POST /diagnostics and POST /compare."""

from typing import Annotated, Literal, NotRequired, Self

from pydantic import Field, FiniteFloat, model_validator
from typing_extensions import TypedDict

from glmserve.core.diagnostics.check import Test, Verdict
from glmserve.core.diagnostics.holdout import ActualOverExpected, Holdout, Measures
from glmserve.core.diagnostics.noise import Noise
from glmserve.core.diagnostics.rivals import Difference
from glmserve.core.diagnostics.term_tests import TermTest
from glmserve.core.errors import Notice
from glmserve.core.inference.folds import CrossValidationOptions, Seed
from glmserve.core.options import Options, Variable
from glmserve.schemas.data import WithData, one_or_many
from glmserve.schemas.fit import FitRequest
from glmserve.schemas.predict import Numbers, RowNumbers

Detail = Literal["rows", "terms"]


class Sweep(Options):
    """Repeats the decomposition for several values of one basis parameter, or of the penalty's strength."""

    basis: int = Field(0, ge=0)
    """The position of the spec in `basis`, or of the term in the formula."""
    parameter: str
    """Such as `degree`, `df`, `count` or `width`; or `penalty.strength`."""
    values: list[int | FiniteFloat] = Field(min_length=1, max_length=100)


class BiasVarianceOptions(Options):
    replicates: int = Field(200, ge=2, le=10_000)
    seed: Seed = 0
    method: Literal["rows", "parametric"] = "rows"
    """Resample the rows, or draw new targets from the fit."""
    curves: int = Field(0, ge=0, le=1000)
    """How many replicates' predictions to return, with the mean and variance in each row."""
    sweep: Sweep | None = None


class DiagnosticsRequest(WithData):
    """A stored model to check. `data` or `dataset_id`, if given, holds rows that it has not seen."""

    model_id: str
    include: Annotated[list[Detail], one_or_many(Detail)] = Field(default_factory=list)
    order_by: Variable | None = None
    """The training rows' order in time, for the check of independence. By default the order in which they came."""
    by: Annotated[list[Variable], Field(max_length=100), one_or_many(str)] | None = None
    """Gives actual over expected for each level or band of these: in held-out rows, folds or the training rows."""
    seed: Seed = 0
    """For the quantile residuals of counts."""
    bias_variance: BiasVarianceOptions | None = None
    cross_validation: CrossValidationOptions | None = None


class Check(TypedDict):
    verdict: Verdict
    message: str
    effect: Annotated[float | None, Field(description="The size of the departure, on the check's own scale.")]
    tests: dict[str, Test]
    remedy: str | None
    refit: Annotated[FitRequest | None, Field(description="A complete `/fit` body, where the remedy is another model.")]


class BiasWeight(TypedDict):
    """For least squares with an intercept: weight = target_mean - basis_mean."""

    weight: float | None
    target_mean: float | None
    basis_mean: float | None


class RowMeasures(TypedDict):
    row: RowNumbers
    fitted: Numbers
    residual: Numbers
    pearson: Numbers
    deviance: Numbers
    standardized: Numbers
    quantile: Numbers
    leverage: Numbers
    cooks_distance: Numbers


class Errors(TypedDict):
    bias_squared: float | None
    variance: float | None
    error: float | None
    training_error: float | None
    failed: int


class SweepPoint(Errors):
    value: int | float


class Curves(TypedDict):
    row: RowNumbers
    mean: Numbers
    variance: Numbers
    replicates: list[Numbers]


class BiasVariance(Errors):
    replicates: int
    method: str
    evaluated_on: Annotated[str, Field(description="`held_out`, `out_of_bag` or `training`.")]
    noise: Noise
    curves: NotRequired[Curves]
    curve: NotRequired[list[SweepPoint]]
    best: NotRequired[int | float | None]


class CrossValidation(Holdout):
    """The measures of all folds' predictions together."""

    folds: int
    spread: Annotated[Measures, Field(description="Each measure's standard deviation over the folds.")]
    by_fold: list[Measures]


class TargetDiagnostics(TypedDict):
    summary: str
    checks: dict[str, Check]
    vif: dict[str, float | None]
    bias_weight: BiasWeight | None
    terms: NotRequired[list[TermTest]]
    rows: NotRequired[RowMeasures]
    actual_over_expected: NotRequired[ActualOverExpected]
    holdout: NotRequired[Holdout]
    bias_variance: NotRequired[BiasVariance]
    cross_validation: NotRequired[CrossValidation]


class Diagnostics(TypedDict):
    model_id: str
    diagnostics: dict[str, TargetDiagnostics]
    warnings: list[Notice]


class CompareRequest(WithData):
    """Models of the same rows, target and weights, or with held-out rows any models of one quantity."""

    model_ids: Annotated[list[str], Field(min_length=1, max_length=100), one_or_many(str)]
    target: str | None = None
    """Which target to compare, where the models have several."""
    against: Variable | None = None
    """A column of the held-out rows that holds other predictions, such as the current tariff's."""
    table: Literal["markdown", "latex", "csv"] | None = None
    """Adds the models' weights side by side, as text."""

    @model_validator(mode="after")
    def _has_a_pair(self) -> Self:
        if len(self.model_ids) < 2 and not (self.against or self.table):
            raise ValueError("`model_ids` needs at least 2 models, unless there is `against` or a `table`.")
        return self


class ComparedModel(TypedDict):
    model_id: str
    aic: float | None
    bic: float | None
    deviance: float | None
    edf: float
    holdout: NotRequired[Holdout]


class NestedTest(TypedDict):
    """`method` is `F` or `likelihood_ratio`."""

    model_ids: list[str]
    df: int
    statistic: float | None
    p_value: float | None
    method: str


class Comparison(TypedDict):
    models: list[ComparedModel]
    tests: list[NestedTest]
    differences: NotRequired[list[Difference]]
    table: NotRequired[str]
    warnings: list[Notice]
