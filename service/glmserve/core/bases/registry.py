"""Every basis spec and learned basis, and the interaction, which may hold any spec."""

from itertools import chain, product
from math import prod
from typing import Annotated, Literal, Self, get_args

from pydantic import Field, model_validator
from typing_extensions import TypeAliasType

from glmserve.core.bases.autoencoder import Autoencoder, AutoencoderSpec
from glmserve.core.bases.base import Part, Spec
from glmserve.core.bases.bumps import Bumps, GaussianSpec, MexicanHatSpec, SigmoidSpec
from glmserve.core.bases.factors import Bins, BinsSpec, Categorical, CategoricalSpec
from glmserve.core.bases.fourier import Fourier, FourierSpec
from glmserve.core.bases.linear import ExpressionSpec, Linear, LinearSpec
from glmserve.core.bases.pca import Components, PcaSpec
from glmserve.core.bases.polynomial import CentredPolynomial, Polynomial, PolynomialSpec
from glmserve.core.bases.radial import Radial, RadialSpec
from glmserve.core.bases.random_effect import RandomEffect, RandomEffectSpec
from glmserve.core.bases.smooth import Smooth, SmoothSpec
from glmserve.core.bases.splines import BsplineSpec, HatSpec, NaturalSplineSpec, Spline

MOST_PARTS = 16
_MOST_PRODUCTS = 100_000


class InteractionSpec(Spec):
    """Products of the functions of other specs. A factor keeps all its levels wherever R's marginality rule does."""

    type: Literal["interaction"]
    of: list["BasisSpec"] = Field(min_length=2, max_length=MOST_PARTS)

    @model_validator(mode="after")
    def _bounded(self) -> Self:
        if self._count_products() > _MOST_PRODUCTS:
            raise ValueError(f"the interaction would make more than {_MOST_PRODUCTS:,} terms.")
        return self

    def _count_products(self) -> int:
        return prod(s._count_products() if isinstance(s, InteractionSpec) else len(s.products()) for s in self.of)

    def products(self) -> list[list[Part]]:
        return [list(chain(*choice)) for choice in product(*(spec.products() for spec in self.of))]


AnySpec = (
    LinearSpec
    | PolynomialSpec
    | GaussianSpec
    | SigmoidSpec
    | HatSpec
    | MexicanHatSpec
    | BsplineSpec
    | NaturalSplineSpec
    | FourierSpec
    | CategoricalSpec
    | BinsSpec
    | ExpressionSpec
    | InteractionSpec
    | PcaSpec
    | AutoencoderSpec
    | SmoothSpec
    | RadialSpec
    | RandomEffectSpec
)
LearnedBasis = Annotated[
    Linear
    | Polynomial
    | CentredPolynomial
    | Bumps
    | Spline
    | Fourier
    | Categorical
    | Bins
    | Components
    | Autoencoder
    | Smooth
    | Radial
    | RandomEffect,
    Field(discriminator="kind"),
]

BasisSpec = TypeAliasType("BasisSpec", Annotated[AnySpec, Field(discriminator="type")])
InteractionSpec.model_rebuild()

SPECS: dict[str, type[AnySpec]] = {
    get_args(spec.model_fields["type"].annotation)[0]: spec for spec in get_args(AnySpec)
}
