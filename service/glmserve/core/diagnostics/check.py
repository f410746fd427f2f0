"""What a check says, and how a p-value and the size of a departure combine into a verdict."""

from dataclasses import dataclass, field
from typing import Any, Literal, SupportsFloat

from scipy import special
from typing_extensions import TypedDict

from glmserve.core.inference.statistics import finite

Verdict = Literal["ok", "caution", "violated", "not_applicable"]

# Ten checks share a budget of one false alarm in twenty models.
VIOLATED_BELOW, CAUTION_BELOW = 0.002, 0.01


class Test(TypedDict):
    statistic: float | None
    df: list[float]
    p_value: float | None


@dataclass
class Finding:
    """`change` holds the fields of the fit's request to replace, where the remedy is another model."""

    verdict: Verdict
    message: str
    effect: float | None = None
    tests: dict[str, Test] = field(default_factory=dict)
    remedy: str | None = None
    change: dict[str, Any] | None = None

    def allowed_for(self, covariance: str, rest: str = "") -> "Finding":
        """The same departure, in a model whose standard errors do not rest on the assumption."""
        message = f"{self.message} The {covariance} covariance allows for this, so the standard errors hold. {rest}"
        return Finding("caution", message.strip(), self.effect, self.tests)


def judge(p_value: float | None, effect: float, practical: float) -> Verdict:
    """`violated` needs a departure that is both sure and of `practical` size."""
    if p_value is None or not p_value < CAUTION_BELOW or not effect >= practical / 2:
        return "ok"
    return "violated" if p_value < VIOLATED_BELOW and effect >= practical else "caution"


def test(statistic: float, df: list[float], p_value: SupportsFloat) -> Test:
    return Test(statistic=finite(statistic), df=[float(value) for value in df], p_value=finite(p_value))


def chi_squared(statistic: float, df: float) -> Test:
    return test(statistic, [df], special.chdtrc(df, max(statistic, 0)) if df > 0 else float("nan"))


def f_test(statistic: float, df: float, df_residual: float) -> Test:
    return test(statistic, [df, df_residual], special.fdtrc(df, df_residual, max(statistic, 0)))


def p_of(result: Test) -> float:
    return 1.0 if result["p_value"] is None else result["p_value"]
