"""A row's likelihood as a function of what the random effects add to its mean's predictor."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from glmserve.core.arrays import Floats
from glmserve.core.design.terms import Terms, intercept_only
from glmserve.core.errors import RefusalError
from glmserve.core.families.base import Family
from glmserve.core.families.likelihood import Derivatives, Likelihood, in_rows
from glmserve.core.families.registry import AnyFamily, with_dispersion_as_predictor
from glmserve.core.families.traits import DISPERSION, MEAN
from glmserve.core.groups.rows import GroupedRows
from glmserve.core.solvers.predictors import Predictors, in_every_row
from glmserve.core.solvers.solution import Solution

# Gives the derivatives of all the copies of some rows, with something added to the mean's predictor.
RowFunction = Callable[[slice, Floats], Derivatives]


class Integrand:
    """A dispersion, θ or power that is to be estimated becomes a predictor with only an intercept.

    `start` and `free` are for all the coefficients, of which the first `n_own` are the model's own.
    """

    def __init__(
        self, terms: Terms, rows: GroupedRows, plain: Solution, dispersion: float | None, estimates_nuisance: bool
    ) -> None:
        self.rows, self.own_family, self._dispersion = rows, plain.family, dispersion
        self.family: AnyFamily = plain.family
        self.n_own, self.start = len(plain.coefficients), plain.coefficients
        self.free = plain.cholesky.root.any(axis=1)
        self._directions = None if plain.separation is None else plain.separation.directions
        if isinstance(own := plain.family, Family):
            self._directions = None  # its separated rows are absent
            if estimates_nuisance or (own.estimates_dispersion and not dispersion):
                terms = self._add_constants(terms, own, estimates_nuisance)
        self.predictors = Predictors(terms, self.family)
        self.design = rows.design = rows.design.of_some(terms.joint.layout, range(len(terms.joint.bases)))

    def _add_constants(self, terms: Terms, own: Family, estimates_nuisance: bool) -> Terms:
        self.family = family = with_dispersion_as_predictor(own, None if estimates_nuisance else own.nuisance)
        if own.link.name not in family.links:
            raise RefusalError("invalid_request", "With random effects and this link, give `theta` a value.")
        levels, parts = family.start(self.rows.response)[1:], [part for part, _ in family.predictors[1:]]
        is_known = [part == DISPERSION and own.estimates_dispersion and bool(self._dispersion) for part in parts]
        self.start = np.append(self.start, np.where(is_known, np.log(self._dispersion or 1), levels))
        self.free = np.append(self.free, np.logical_not(is_known))
        return Terms(bases=terms.bases, terms=terms.terms, parts=dict.fromkeys(parts, intercept_only()))

    def at(self, coefficients: Floats) -> RowFunction:
        family, response, predictors = self.family, self.rows.response, self.predictors
        if isinstance(family, Likelihood):
            return self._of_several_predictors(family, coefficients)
        eta = self.design.times(coefficients[predictors.members[0].span], response.offset)
        weight = response.weight
        if self._dispersion:
            weight = (np.ones(len(eta)) if weight is None else weight) / self._dispersion
        return lambda rows, added: family.derivatives(response.y[rows], eta[rows] + added, observed=True).times(
            None if weight is None else weight[rows]
        )

    def _of_several_predictors(self, family: Likelihood, coefficients: Floats) -> RowFunction:
        response, members = self.rows.response, self.predictors.members
        function = self.predictors.arguments(family, coefficients, self._directions, response.offsets)
        arguments: Sequence[Floats] = in_every_row(self.design, function)
        # One value in place of many equal ones spares the gamma functions of θ or ν.
        arguments = [own[:1] if place and own.min() == own.max() else own for place, own in enumerate(arguments)]
        paces = [float(own[0]) for own in family.arguments(list(np.eye(len(members))[0, :, None]))]

        def of_rows(rows: slice, added: Floats) -> Derivatives:
            moved = [
                own + pace * added if pace else own for own, pace in zip(in_rows(arguments, rows), paces, strict=True)
            ]
            prior, frequency = (None if own is None else own[rows] for own in (response.prior, response.frequency))
            return family.derivatives(response.y[rows], moved, prior).times(frequency)

        return of_rows

    def fitted_family(self, coefficients: Floats) -> tuple[AnyFamily, float]:
        """The model's own family at the θ or power that these coefficients hold, and its dispersion."""
        own = self.own_family
        if self.family is own or not (isinstance(own, Family) and isinstance(self.family, Likelihood)):
            return own, self._dispersion or 1.0
        constants = {m.part: float(coefficients[m.span.start]) for m in self.predictors.members if m.part != MEAN}
        figures = self.family.figures(constants)
        nuisance = {name: figures[name] for name in ("theta", "power") if name in own.abilities}
        return replace(own, **nuisance), figures["dispersion"] if own.estimates_dispersion else 1.0  # type: ignore[arg-type]

    def log_likelihood(self, criterion: float) -> float:
        """From the marginal deviance, which for a family of one predictor leaves out the saturated model's part."""
        if isinstance(self.family, Likelihood):
            return -criterion / 2
        return self.family.log_likelihood(self.rows.response, criterion * (self._dispersion or 1), self._dispersion)
