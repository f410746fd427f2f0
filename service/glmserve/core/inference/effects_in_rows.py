"""What a fit's groupings add to the mean's predictor in some rows, and to its error."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from glmserve.core.arrays import Bools, Floats, Ints
from glmserve.core.design.design import Design
from glmserve.core.design.terms import Terms
from glmserve.core.families.traits import MEAN
from glmserve.core.inference.fit import Fit
from glmserve.core.levels import UNSEEN
from glmserve.core.solvers.grouped import Crossing


def absorbed_probes(fit: Fit) -> Iterator[tuple[Floats, list[Floats]]]:
    """Coefficients, and effects for each grouping, that give at most 1 in size in a row that can be estimated."""
    for probe in fit.aliased_probes.T:
        yield probe, [-own.loadings @ probe for own in fit.effects]
    if fit.effects[0].probes.size:
        yield np.zeros(len(fit.coefficients)), [own.probes for own in fit.effects]


def has_exact_errors(fit: Fit) -> bool:
    """Whether the errors that several groupings share were kept."""
    return len(fit.effects) < 2 or any(own.shared.size or own.crossings for own in fit.effects)


class EffectsInRows:
    """A level that training did not see has effects of 0."""

    def __init__(self, fit: Fit, terms: Terms, design: Design) -> None:
        self._fit, self._terms, self._design = fit, terms, design
        self._is_new = [own.codes(design) == UNSEEN for own in terms.groupings]
        self._codes = [np.maximum(own.codes(design), 0) for own in terms.groupings]
        self._raw = [own.multipliers(design) for own in terms.groupings]
        self._known = [z * ~new[:, None] if new.any() else z for z, new in zip(self._raw, self._is_new, strict=True)]

    def _each(self, tables: Sequence[Floats], rows: slice | Ints = slice(None)) -> Iterator[Floats]:
        """For each grouping, each row's multipliers times its level's entries in a table."""
        for z, codes, table in zip(self._known, self._codes, tables, strict=True):
            yield np.einsum("na,na...->n...", z[rows], table.take(codes[rows], axis=0))

    def total(self, tables: Sequence[Floats], rows: slice | Ints = slice(None)) -> Floats:
        return np.asarray(sum(self._each(tables, rows)))

    def contributions(self, values: Sequence[Floats]) -> dict[str, Floats]:
        return dict(zip((own.name for own in self._terms.groupings), self._each(values), strict=True))

    @cached_property
    def eta(self) -> Floats:
        return self.total([own.values for own in self._fit.effects])

    @property
    def not_estimable(self) -> Bools:
        result: Bools = np.isnan(self.eta) & self._terms.absorbs
        for probe, tables in absorbed_probes(self._fit) if self._terms.absorbs else ():
            result |= np.abs(self._design.times(probe) + self.total(tables)) > 1
        return result

    def _pieces(self, root: Floats) -> Iterator[tuple[slice, Floats, Floats]]:
        """For some rows at a time, x·root, and what is taken from that since the effects move with the coefficients."""
        terms, loadings = self._terms, [own.loadings for own in self._fit.effects]
        for rows, piece in self._design.of_some(terms.layout, terms.basis_places(MEAN)).pieces():
            yield rows, piece.T @ root[: len(piece)], self.total(loadings, rows) @ root

    def covariances(self, these: slice | Ints, those: slice | Ints) -> Floats:
        """Of the effects' errors in pairs of rows, given the coefficients and at a dispersion of 1."""
        effects = self._fit.effects
        result: Floats = np.einsum(
            "nr,nr->n", *(self.total([own.shared for own in effects], rows) for rows in (these, those))
        )
        spreads = self._each([own.variances for own in effects], these)
        for spread, z, codes in zip(spreads, self._known, self._codes, strict=True):
            result += np.einsum("na,na->n", spread, z[those]) * (codes[these] == codes[those])
        for first, own in enumerate(effects):
            for crossing in own.crossings:
                result += self._crossed(first, crossing, these, those) + self._crossed(first, crossing, those, these)
        return result

    def _crossed(self, first: int, crossing: Crossing, these: slice | Ints, those: slice | Ints) -> Floats:
        """Levels that share no row have errors that are as good as unrelated."""
        n_others = float(len(self._fit.effects[crossing.other].values))
        keys = self._codes[first][these] * n_others + self._codes[crossing.other][those]
        places = np.searchsorted(crossing.keys, keys).clip(max=len(crossing.keys) - 1)
        left, right = self._known[first][these], self._known[crossing.other][those]
        return np.asarray(
            np.einsum("na,nab,nb->n", left, crossing.covariances[places], right) * (crossing.keys[places] == keys)
        )

    def within_norms(self, root: Floats) -> Floats:
        """‖x·root‖² for the part of each row's functions that its groups' effects do not take up."""
        return np.concatenate([((plain - moved) ** 2).sum(axis=1) for _, plain, moved in self._pieces(root)])

    def added_variance(self, root: Floats, dispersion: float) -> Floats:
        """The variance of the predictor's error, less ‖x·root‖²."""
        result = np.empty(self._design.n_rows)
        for rows, plain, moved in self._pieces(root):
            result[rows] = np.einsum("nr,nr->n", moved, moved - 2 * plain) + dispersion * self.covariances(rows, rows)
        return result

    def errors_of_sums(self, multiples: Floats, groups: Ints, n_groups: int) -> tuple[Floats, Floats]:
        """For sums of absorbed effects within groups of rows: what is taken from each sum's slope in the
        coefficients, and its further independent errors at a dispersion of 1."""
        moved, shared, errors = np.zeros((n_groups, 1)), np.zeros((n_groups, 1)), []
        for codes, own in zip(self._codes, self._fit.effects, strict=True):
            n_levels = len(own.values)
            sums = np.bincount(groups * n_levels + codes, multiples, n_groups * n_levels).reshape(n_groups, -1)
            moved, shared = moved + sums @ own.loadings[:, 0], shared + sums @ own.shared[:, 0]
            errors.append(sums * np.sqrt(np.maximum(own.variances[:, 0, 0], 0)))
        return moved, np.hstack([shared, *errors])

    def errors_of_variances(self, multiples: Floats, groups: Ints, n_groups: int) -> Floats:
        """The independent errors of sums of the rows' `variance_of_new_levels`."""
        return np.asarray(
            sum(
                np.outer(np.bincount(groups, multiples * z[:, a] * z[:, b], n_groups), own.covariance_slopes[:, a, b])
                for z, own in zip(self._raw, self._fit.effects, strict=True)
                if own.covariance_slopes is not None
                for a, b in np.ndindex(z.shape[1], z.shape[1])
            )
        )

    @property
    def variance_of_new_levels(self) -> Floats:
        result = np.zeros(self._design.n_rows)
        for z, is_new, own in zip(self._raw, self._is_new, self._fit.effects, strict=True):
            if own.covariance is not None:
                result[is_new] += np.einsum("na,ab,nb->n", z[is_new], own.covariance, z[is_new])
        return result

    @cached_property
    def degrees(self) -> Floats | None:
        """Satterthwaite's for a row that has some new level, whose error rests on the variance among the groups."""
        fit, is_new = self._fit, np.any(self._is_new, axis=0)
        if fit.df_slopes is None or fit.df is None or not is_new.any():
            return None
        degrees = np.concatenate([np.asarray(fit.degrees(plain - moved)) for _, plain, moved in self._pieces(fit.root)])
        return np.where(is_new & np.isfinite(degrees), degrees, fit.df)
