"""Models whose true average effects are known: the slope of x, and the contrast of a treatment t."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy import stats
from scipy.special import expit

from benchmarks.study.scenarios import Body

N_ROWS, GROUP_SIZE, DEVIATION = 1000, 8, 1.2


def _eta(x: np.ndarray, t: np.ndarray) -> np.ndarray:
    return -0.3 + 0.6 * x + 0.5 * t - 0.3 * x * t


def _hurdle_mean(x: np.ndarray, t: np.ndarray) -> np.ndarray:
    rate = np.exp(1 + _eta(x, t))
    return expit(0.5 + 0.7 * x) * rate / -np.expm1(-rate)


def _hurdle_draw(x: np.ndarray, t: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    rate = np.exp(1 + _eta(x, t))
    return stats.poisson.ppf(rng.uniform(np.exp(-rate), 1), rate) * rng.binomial(1, expit(0.5 + 0.7 * x))


def _mixed_mean(x: np.ndarray, t: np.ndarray) -> np.ndarray:
    nodes, weights = hermegauss(60)
    return expit(_eta(x, t)[:, None] + DEVIATION * nodes) @ weights / weights.sum()


def _mixed_draw(x: np.ndarray, t: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return rng.binomial(1, expit(_eta(x, t) + rng.normal(0, DEVIATION, N_ROWS // GROUP_SIZE).repeat(GROUP_SIZE)))


@dataclass(frozen=True)
class EffectModel:
    name: str
    fields: Body
    mean: Callable[[np.ndarray, np.ndarray], np.ndarray]
    draw: Callable[[np.ndarray, np.ndarray, np.random.Generator], np.ndarray]

    def body(self, rng: np.random.Generator) -> tuple[Body, list[float]]:
        """With the true effects in its rows. Whole groups are treated."""
        x, g = rng.normal(size=N_ROWS), np.arange(N_ROWS) // GROUP_SIZE
        t, step = g % 2, 1e-5
        slope = np.mean(self.mean(x + step, t) - self.mean(x - step, t)) / (2 * step)
        contrast = np.mean(self.mean(x, np.ones(N_ROWS)) - self.mean(x, np.zeros(N_ROWS)))
        return {"data": {"x": x, "t": t, "g": g, "y": self.draw(x, t, rng)}, **self.fields}, [slope, contrast]


EFFECT_MODELS = (
    EffectModel(
        "Logistic",
        {"formula": "y ~ x * t", "family": "binomial"},
        lambda x, t: expit(_eta(x, t)),
        lambda x, t, rng: rng.binomial(1, expit(_eta(x, t))),
    ),
    EffectModel(
        "Hurdle Poisson",
        {"formula": "y ~ x * t", "family": "poisson", "zero_model": {"type": "hurdle", "formula": "~ x"}},
        _hurdle_mean,
        _hurdle_draw,
    ),
    EffectModel(
        "Mixed logistic, 125 groups", {"formula": "y ~ x * t + (1 | g)", "family": "binomial"}, _mixed_mean, _mixed_draw
    ),
)
