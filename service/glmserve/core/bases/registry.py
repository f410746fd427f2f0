"""Every basis spec and learned basis, and the two specs that may hold any other."""

from itertools import chain, product
from math import prod
from typing import Annotated, Literal, Self, get_args

from pydantic import Field, model_validator
from typing_extensions import TypeAliasType

from glmserve.core.arrays import Floats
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
from glmserve.core.errors import RefusalError, quote
from glmserve.core.frame import Frame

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


class GroupedSpec(RandomEffectSpec):
    """Random effects for each level of the input, as lme4's `(1 + x | g)`. Its levels are in the `table` export."""

    type: Literal["grouped"]  # type: ignore[assignment]
    slopes: list["BasisSpec"] = Field(default=[], max_length=20)
    """The terms whose weights differ from level to level."""
    intercept: bool = True
    """Whether each level has an intercept of its own."""
    correlated: bool = True
    """Whether a level's effects may be correlated. False is lme4's `||`."""

    @property
    def _plans(self) -> list[list[Part]]:
        return [parts for spec in self.slopes for parts in spec.products()]

    @property
    def variables(self) -> list[str]:
        return [*self.inputs, *(name for parts in self._plans for part in parts for name in part.variables)]

    @property
    def usual_name(self) -> str:
        names = [":".join(part.name or part.usual_name for part in parts) for parts in self._plans]
        return f"({' + '.join([str(int(self.intercept)), *names])} {'|' if self.correlated else '||'} {self.inputs[0]})"

    def learn(self, frame: Frame, frequency: Floats | None) -> RandomEffect:
        """As a penalised term of the design, where it cannot be a grouping."""
        if self.slopes or not self.intercept:
            raise RefusalError(
                "invalid_request",
                f"The slopes of {quote(self.usual_name)} need the marginal likelihood, which is not had in a product, "
                "in a part other than the mean, beside a smooth's `shape`, or in a quasi, multinomial or quantile "
                "model. There, write an independent slope as x:random_effect(g).",
            )
        return self.learn_levels(frame)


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
    | GroupedSpec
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
GroupedSpec.model_rebuild()

SPECS: dict[str, type[AnySpec]] = {
    get_args(spec.model_fields["type"].annotation)[0]: spec for spec in get_args(AnySpec)
}
