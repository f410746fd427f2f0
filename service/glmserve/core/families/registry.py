"""Every family, by the name that requests use."""

from typing import Literal

from glmserve.core.families.base import Family
from glmserve.core.families.binomial import Binomial, Quasibinomial
from glmserve.core.families.gamma import Gamma
from glmserve.core.families.gaussian import Gaussian
from glmserve.core.families.inverse_gaussian import InverseGaussian
from glmserve.core.families.links import LINKS, LinkName
from glmserve.core.families.multinomial import Multinomial
from glmserve.core.families.negative_binomial import NegativeBinomial
from glmserve.core.families.poisson import Poisson, Quasipoisson
from glmserve.core.families.tweedie import Tweedie

FamilyName = Literal[
    "gaussian",
    "binomial",
    "quasibinomial",
    "poisson",
    "quasipoisson",
    "negative_binomial",
    "gamma",
    "inverse_gaussian",
    "tweedie",
    "multinomial",
]

FAMILIES: dict[FamilyName, type[Family]] = {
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
}


def make_family(name: FamilyName, link: LinkName | None = None, nuisance: float | None = None) -> Family:
    """`shape` is θ or the power, for the families that have one."""
    kind = FAMILIES[name]
    return kind(LINKS[link or kind.default_link], *(() if nuisance is None else (nuisance,)))
