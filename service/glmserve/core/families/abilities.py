"""The options and results that only some families have. Each family lists its own, and the rest are refused by name."""

from typing import Literal, NamedTuple

Ability = Literal[
    "theta",
    "power",
    "nu",
    "quantile",
    "classes",
    "trials",
    "dispersion",
    "dispersion_model",
    "inflated",
    "hurdle",
    "firth",
    "lasso",
    "descent",
    "start",
    "shape",
    "absorb",
    "likelihood",
    "distribution",
    "mean",
    "link",
    "natural_parameter",
    "zero_probability",
]


class Use(NamedTuple):
    """What a request asks for that needs the ability, and what to do without it."""

    what: str
    advice: str = ""


USES: dict[Ability, Use] = {
    "theta": Use("`theta`"),
    "power": Use("`power`"),
    "nu": Use("`nu`"),
    "quantile": Use("`quantile`"),
    "classes": Use("`classes`"),
    "trials": Use("`trials` or `positive`"),
    "dispersion": Use("a known `dispersion`"),
    "dispersion_model": Use("a `dispersion_model`", "For counts whose spread varies, use 'negative_binomial'."),
    "inflated": Use("an inflated `zero_model`"),
    "hurdle": Use("a hurdle `zero_model`"),
    "firth": Use("Firth's `penalty`", "A ridge also keeps the weights finite."),
    "lasso": Use("a lasso or elastic net `penalty`", "Use a ridge."),
    "descent": Use("the `solver` 'lbfgs' or 'gradient_descent'", "Use 'direct'."),
    "start": Use("`solver.start`"),
    "shape": Use("a smooth's `shape`"),
    "absorb": Use(
        "absorbing effects",
        "Use a factor or a random effect, (1 | g). The terms of another part go in its own `formula`.",
    ),
    "likelihood": Use("a likelihood, as for AIC or a parametric bootstrap", "Cross-validate, or resample the rows."),
    "distribution": Use(
        "a prediction interval or `quantiles`",
        "They need the distribution of a new observation. Ask for 'confidence', or fit another family. "
        "A quantile fit gives its own quantiles unasked.",
    ),
    "mean": Use("`variance`, `by` or `bias_variance`", "They need one mean for each row."),
    "link": Use("`link` or `contributions`", "They need one linear predictor for the mean."),
    "natural_parameter": Use("`natural_parameter`"),
    "zero_probability": Use("`zero_probability`"),
}

# A model of a number whose distribution is known.
OF_A_NUMBER: frozenset[Ability] = frozenset(("likelihood", "distribution", "mean", "link", "shape"))
# A loss that is smooth and has one minimum suits every solver.
OF_A_CONVEX_LOSS: frozenset[Ability] = frozenset(("lasso", "descent"))
OF_ONE_PREDICTOR: frozenset[Ability] = OF_A_NUMBER | OF_A_CONVEX_LOSS | {"start", "natural_parameter", "absorb"}
OF_A_QUASI_FAMILY: frozenset[Ability] = OF_ONE_PREDICTOR - {"likelihood", "distribution"} | {"dispersion"}
