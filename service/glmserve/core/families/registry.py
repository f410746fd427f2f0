"""Every family, by the name that requests use."""

from collections.abc import Callable
from typing import Annotated, Literal

from pydantic import GetPydanticSchema

from glmserve.core.errors import listing
from glmserve.core.families.abilities import USES, Ability
from glmserve.core.families.base import Family
from glmserve.core.families.beta import Beta
from glmserve.core.families.binomial import Binomial, Quasibinomial
from glmserve.core.families.counts import Counts
from glmserve.core.families.dispersed import Dispersed
from glmserve.core.families.dispersed_tweedie import DispersedTweedie
from glmserve.core.families.gamma import Gamma
from glmserve.core.families.gaussian import Gaussian
from glmserve.core.families.inverse_gaussian import InverseGaussian
from glmserve.core.families.likelihood import Likelihood
from glmserve.core.families.links import LINKS, LinkName
from glmserve.core.families.multinomial import Multinomial
from glmserve.core.families.negative_binomial import NegativeBinomial
from glmserve.core.families.ordinal import Ordinal
from glmserve.core.families.poisson import Poisson, Quasipoisson
from glmserve.core.families.quantile import Quantile
from glmserve.core.families.student_t import StudentT
from glmserve.core.families.traits import PLAIN, Variant
from glmserve.core.families.tweedie import Tweedie
from glmserve.core.families.zeros import Hurdle, Inflated
from glmserve.core.levels import Level

AnyFamily = Family | Likelihood

FAMILIES: dict[str, type[Family] | type[Likelihood]] = {
    "gaussian": Gaussian,
    "binomial": Binomial,
    "quasibinomial": Quasibinomial,
    "poisson": Poisson,
    "quasipoisson": Quasipoisson,
    "negative_binomial": NegativeBinomial,
    "gamma": Gamma,
    "inverse_gaussian": InverseGaussian,
    "tweedie": Tweedie,
    "multinomial": Multinomial,
    "ordinal": Ordinal,
    "beta": Beta,
    "student_t": StudentT,
    "quantile": Quantile,
}
FamilyName = Annotated[str, GetPydanticSchema(lambda _, handler: handler(Literal[tuple(FAMILIES)]))]

# What a one-predictor family becomes once it has further parts, where that is not `Dispersed`.
_WITH_PARTS: dict[str, Callable[[Family, float | None, Variant], Likelihood]] = {
    "poisson": Counts,
    "negative_binomial": Counts,
    "tweedie": DispersedTweedie,
}
_ZERO_MODELS = {"inflated": Inflated, "hurdle": Hurdle}


def make_family(
    name: str,
    link: LinkName | None = None,
    nuisance: float | None = None,
    variant: Variant = PLAIN,
    labels: tuple[Level, ...] | None = None,
) -> AnyFamily:
    """`nuisance` is θ, ν or the power, and `labels` are the target's classes, for the families that have them."""
    kind = FAMILIES[name]
    own = LINKS[link or kind.default_link]
    if issubclass(kind, Likelihood):
        return kind(own, nuisance, variant, labels or ())
    family = kind(own, *(() if nuisance is None else (nuisance,)))
    if not (variant.zero_model or variant.has_dispersion_model):
        return family
    likelihood = _WITH_PARTS.get(name, Dispersed)(family, nuisance, variant)
    return _ZERO_MODELS[variant.zero_model](likelihood) if variant.zero_model else likelihood


def with_dispersion_as_predictor(family: Family, nuisance: float | None) -> Likelihood:
    name = next(name for name, kind in FAMILIES.items() if type(family) is kind)
    return _WITH_PARTS.get(name, Dispersed)(family, nuisance, Variant(has_dispersion_model=True))


def title(name: str, variant: Variant) -> str:
    parts = ["`zero_model`"] * bool(variant.zero_model) + ["`dispersion_model`"] * variant.has_dispersion_model
    several = " with several quantiles" * (len(variant.quantiles) > 1)
    return f"the {name} family{several}" + (f" with a {' and a '.join(parts)}" if parts else "")


def families_with(ability: Ability) -> list[str]:
    return [name for name in FAMILIES if ability in make_family(name).abilities]


def why_not(ability: Ability, name: str, variant: Variant) -> str | None:
    """The sentences that refuse what the model cannot do, or None if it can."""
    if ability in make_family(name, None, None, variant).abilities:
        return None
    (what, advice), able = USES[ability], families_with(ability)
    others = f" It applies only to {listing(able)}." if len(able) < len(FAMILIES) / 2 and name not in able else ""
    return f"{what[0].upper()}{what[1:]} does not apply to {title(name, variant)}.{others} {advice}".strip()
