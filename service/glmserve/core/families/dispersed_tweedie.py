"""Tweedie's family with a modelled dispersion. A power that was not given is a third predictor."""

from collections.abc import Iterable, Mapping

import numpy as np
from scipy import special

from glmserve.core.arrays import Floats
from glmserve.core.families.base import Family
from glmserve.core.families.dispersed import Dispersed
from glmserve.core.families.likelihood import LEVELS_OFF, Arguments, Derivatives, Margin
from glmserve.core.families.response import Response
from glmserve.core.families.traits import Predictor, Variant
from glmserve.core.families.tweedie import POWER_BOUNDS, Tweedie

POWER = "power"
# Central differences with this step are right to about seven digits.
_STEP = 1e-3


def _power(eta: float) -> float:
    return POWER_BOUNDS[0] + (POWER_BOUNDS[1] - POWER_BOUNDS[0]) * float(special.expit(eta))


class DispersedTweedie(Dispersed):
    def __init__(self, family: Family, nuisance: float | None, variant: Variant) -> None:
        super().__init__(family, nuisance, variant)
        self.predictors += (Predictor(POWER),) * (nuisance is None)

    def _family_at(self, arguments: Arguments) -> Family:
        return (
            self.family if self.nuisance else Tweedie(self.link, _power(np.fmax.reduce(arguments[2], initial=-np.inf)))
        )

    def derivatives(self, y: Floats, arguments: Arguments, prior: Floats | None) -> Derivatives:
        """The series has no closed derivative in the power, so that one is by differences."""
        here = super().derivatives(y, arguments, prior)
        if self.nuisance:
            return here
        below = super().derivatives(y, [*arguments[:2], arguments[2] - _STEP], prior)
        above = super().derivatives(y, [*arguments[:2], arguments[2] + _STEP], prior)

        def curvature(k: int, m: int) -> Floats:
            if k == 2:
                return (above.deviance + below.deviance - 2 * here.deviance) / (2 * _STEP**2)
            return (below.scores[k] - above.scores[k]) / (2 * _STEP) if m == 2 else here.curvature(k, m)

        return Derivatives(here.deviance, [*here.scores, (below.deviance - above.deviance) / (4 * _STEP)], curvature)

    def start(self, response: Response) -> list[float]:
        return [*super().start(response), 0.0][: len(self.predictors)]

    def margins(self, y: Floats) -> Iterable[Margin]:
        return [*super().margins(y), Margin({2: 1}, up=LEVELS_OFF, down=LEVELS_OFF)][: len(self.predictors)]

    def explain_limit(self, part: str, rises: bool) -> str | None:
        nearest = "gamma" if rises else "quasipoisson"
        return f"has a Tweedie power at the end of its range. Consider `{nearest}`." if part == POWER else None

    def figures(self, constants: Mapping[str, float]) -> dict[str, float]:
        return super().figures(constants) | {POWER: self.nuisance or _power(constants[POWER])}
