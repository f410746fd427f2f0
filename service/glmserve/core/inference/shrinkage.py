"""Ridge, lasso and elastic net: each coefficient's scale, and the strength that cross-validation prefers."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
from scipy import sparse

from glmserve.core import progress
from glmserve.core.arrays import Bools, Floats
from glmserve.core.bases.polynomial import Polynomial
from glmserve.core.design.block import Block
from glmserve.core.design.design import Design
from glmserve.core.design.terms import Terms
from glmserve.core.errors import RefusalError
from glmserve.core.families.base import Family
from glmserve.core.families.traits import MEAN
from glmserve.core.inference.method import Shrinkage
from glmserve.core.inference.statistics import finite
from glmserve.core.solvers.controls import Controls
from glmserve.core.solvers.first_order import descend
from glmserve.core.solvers.iteration import Search, by_newton
from glmserve.core.solvers.lasso import Coordinates, ElasticNet
from glmserve.core.solvers.objective import NoMaximumError, Objective, Point
from glmserve.core.solvers.penalty import Penalty
from glmserve.core.solvers.pinball import by_interior_point
from glmserve.core.solvers.predictors import Member, Predictors
from glmserve.core.solvers.solution import PathPoint, Solution
from glmserve.core.solvers.starts import Start

_PATH_LENGTH, _WIDE_PATH_LENGTH = 100, 20
_MOST_LENGTHS = 4  # how far a path may go on while there is more to fit
_MOST_FOR_DENSE_PATH = 400
# The folds only rank strengths, so they are fitted more loosely than the final model.
_PATH_TOLERANCE, _FINAL_TOLERANCE = 1e-6, 1e-17
_MOST_WEIGHTS_SHOWN = 1000

# Fits one strength after another, each from the last, and gives the point and its reported coefficients.
_Walker = Callable[[float], tuple[Point, Floats]]


def _spreads(terms: Terms, design: Design, weight: Floats | None) -> Floats:
    """Each reported function's population standard deviation."""
    layout, total = design.layout, design.n_rows if weight is None else weight.sum()

    def of(source: Design) -> Floats:
        def sums(block: Block) -> list[Floats]:
            own = np.ones(block.n_rows) if weight is None else weight[block.rows]
            return [block.sums(own), block.squares(own)]

        first, second = source.sum(sums)
        means, squares = layout.to_functions(first) / total, layout.squares_to_functions(second) / total
        for index in np.flatnonzero(np.bincount(layout.selection.indices, minlength=len(means)) > 1):
            values = source.times(np.eye(1, len(means), index)[0])  # a mixture of stored columns
            squares[index] = np.average(values**2, weights=weight)
        variances = squares - means**2
        return np.asarray(np.sqrt(variances * (variances > 1e-14 * squares)))

    # A centred column keeps its digits. Any function that centring mixes with others is measured raw.
    result = of(design) / np.abs(terms.reporting.diagonal())
    mixed = [
        s.functions
        for s in layout.slots.values()
        if len(s.nesting) > 1 or any(isinstance(terms.bases[p.basis], Polynomial) for p in s.nesting)
    ]
    raw = of(design.unconditioned()) if mixed else result
    for span in mixed:
        result[span] = raw[span]
    return np.asarray(result)


def _has_more_to_fit(objective: Objective, coefficients: Floats, negligible: float) -> bool:
    """Whether freeing some one coefficient would still lower the deviance by a share worth having."""
    point, information = objective.at(coefficients), objective.diagonal(coefficients)
    gains = point.score[information > 0] ** 2 / information[information > 0]
    return bool(gains.max(initial=0) > 1e-4 * objective.size(point.deviance) + negligible)


class Shrinker:
    def __init__(self, spec: Shrinkage, predictors: Predictors, objective: Objective, is_wide: bool) -> None:
        self.spec, self.predictors, family = spec, predictors, objective.family
        is_long = spec.alpha == 0 and predictors.size > _MOST_FOR_DENSE_PATH and "descent" in family.abilities
        self.is_matrix_free = is_wide or is_long
        self.path_length = _WIDE_PATH_LENGTH if self.is_matrix_free or not family.is_smooth else _PATH_LENGTH
        by_part = {member.part: member for member in predictors.members}
        own = {part: self._of_part(member, objective) for part, member in by_part.items()}
        scales, mappings = zip(*(own[member.part] for member in predictors.members), strict=True)
        # One strength serves every predictor, so each must be free of the target's units.
        self.units = 1.0 if isinstance(family, Family) else objective.units
        self.scales = np.concatenate(scales) / self.units
        self.mapping = sparse.csr_array(sparse.block_diag(mappings))
        self.mapping.eliminate_zeros()

    def _spreads(self, member: Member, objective: Objective) -> Floats:
        return _spreads(member.terms, self.predictors.design_of(member, objective.design), objective.response.weight)

    def _of_part(self, member: Member, objective: Objective) -> tuple[Floats, sparse.csr_array]:
        """The scale of each coefficient, and the map to those that are penalised."""
        n, mapping = member.terms.layout.n_functions, member.terms.reporting
        scales = self._spreads(member, objective) if self.spec.standardize else np.ones(n)
        if member.terms.has_intercept:
            scales[0], mapping = 0, sparse.vstack([sparse.eye_array(1, n, format="csr"), mapping[1:]])
        return scales, mapping

    @cached_property
    def coordinates(self) -> Coordinates:
        return Coordinates(self.mapping)

    def strengths(self, objective: Objective, strength: float) -> tuple[Floats, Floats]:
        """The multiples of 2|w| and of w² that are added to the deviance."""
        whole = strength * objective.total_weight
        return whole * self.spec.alpha * self.scales, whole * (1 - self.spec.alpha) * self.scales**2

    def quadratic(self, objective: Objective, strength: float) -> Penalty:
        return Penalty.on(self.mapping, self.strengths(objective, strength)[1])

    def mildly_ridged(self, objective: Objective) -> Objective:
        strength = 0.01 * objective.typical_information * objective.response.total_weight
        return replace(objective, penalty=Penalty.on(self.mapping, strength * self.scales**2))

    def lasso(self, strength: float) -> Search:
        def search(objective: Objective, start: Start, earlier: Solution | None) -> Solution:
            net, amounts = (
                ElasticNet(objective, self.coordinates, start.coefficients),
                self.strengths(objective, strength),
            )
            net.solve(*amounts, objective.controls.tolerance or _FINAL_TOLERANCE)
            return net.solution(*amounts)

        return search

    def cross_validated(
        self, objective: Objective, start: Floats, splits: list[tuple[Bools, Bools]]
    ) -> tuple[list[PathPoint], float, Floats]:
        """The path, its best strength, and the weights there. Folds are weights over the one design."""
        response, objective = objective.response, replace(objective, controls=Controls(), penalty=None)
        weight = np.ones(len(response.y)) if response.weight is None else response.weight
        splits = [(fit, test) for fit, test in splits if weight[fit].any() and weight[test].any()]
        ends = objective.family.link.limits if isinstance(objective.family, Family) else ()
        splits = [split for split in splits if not objective.family.obstacle(response.repeated(split[0]))]
        if len(splits) < 2 or any((response.y[fit & (weight > 0)] == end).all() for fit, _ in splits for end in ends):
            problem = "Too few folds hold rows of this target, or its events, to choose a penalty by cross-validation."
            raise RefusalError("invalid_data", f"{problem} Give `strength` a value.")
        folds = [replace(objective, response=response.repeated(fit), held_out=weight * test) for fit, test in splits]
        sizes = np.array([weight[test].sum() for _, test in splits])
        whole, *walkers = self._walkers(objective, folds, start)
        path: list[PathPoint] = []
        null, before, least, best = objective.at(start), np.inf, np.inf, (0.0, start)
        reporting, shown = self.predictors.reporting, self.predictors.tables[MEAN]
        negligible = (
            1e-6 * objective.size(null.deviance) if self.predictors.terms.has_intercept else 1e-16 * objective.magnitude
        )
        for strength in self._grid(objective, null).tolist():
            done = min(len(path) / self.path_length, 0.95)
            try:
                with progress.stage(done, done):
                    point, reported = whole(strength)
                    deviances = np.array([walk(strength)[0].held_out for walk in walkers]) / sizes
            except (RefusalError, NoMaximumError):
                if not path:
                    raise
                break  # so weak a penalty no longer holds the coefficients
            deviance = float(deviances @ sizes / sizes.sum())
            error = np.sqrt((deviances - deviance) ** 2 @ sizes / sizes.sum() / (len(folds) - 1))
            n_nonzero = int(np.count_nonzero(reported[self.scales > 0]))
            path.append(
                PathPoint(strength=strength, deviance=finite(deviance), std_error=finite(error), n_nonzero=n_nonzero)
            )
            if len(reported) <= _MOST_WEIGHTS_SHOWN:
                path[-1]["estimates"] = np.where(self.scales > 0, reported, reporting @ point.coefficients)[
                    shown
                ].tolist()
            if deviance < least:
                least, best = deviance, (strength, point.coefficients)
            # glmnet's rules: the fit is nearly perfect, or has stopped improving. Alone they stop too soon when the
            # columns, or the two parts of an elastic net, are on very different scales.
            has_stalled = len(path) > 5 and before - point.deviance < 1e-5 * (null.deviance - point.deviance)
            may_stop = (
                has_stalled
                or objective.size(point.deviance) < 1e-3 * objective.size(null.deviance)
                or len(path) >= self.path_length
            )
            if may_stop and (
                deviance > least + error or not _has_more_to_fit(objective, point.coefficients, negligible)
            ):
                break
            before = point.deviance
        return path, *best

    def _grid(self, objective: Objective, null: Point) -> Floats:
        """From the strength at which a lasso keeps no coefficient, downwards in equal ratios."""
        penalised, alpha = self.scales > 0, self.spec.alpha
        if alpha:
            slopes = np.abs(self.coordinates.transposed @ null.score)[penalised] / self.scales[penalised]
            top = slopes.max(initial=0) / objective.total_weight / alpha
        else:  # a ridge removes no coefficient, and acts against the curvature, whatever the target's units
            top = 1e3 * float(np.max(objective.typical_information * self.units**2))
            if not self.spec.standardize:
                top *= max(self._spreads(self.predictors.members[0], objective).max() ** 2, 1e-300)
        depth = 1e-9 if alpha == 0 else 1e-4 if objective.response.n_rows > len(penalised) else 1e-2
        return (top or 1.0) * depth ** (np.arange(_MOST_LENGTHS * self.path_length) / (self.path_length - 1))

    def _walkers(self, whole: Objective, folds: list[Objective], start: Floats) -> list[_Walker]:
        if not whole.family.is_concave and not isinstance(whole.family, Family):
            return [self._by_search(each, start, by_newton) for each in (whole, *folds)]
        if not whole.family.is_smooth:
            return [self._by_search(each, start, by_interior_point) for each in (whole, *folds)]
        if self.is_matrix_free:
            return [self._by_descent(each, start) for each in (whole, *folds)]
        guide = ElasticNet(whole, self.coordinates, start)
        nets = [guide, *(ElasticNet(fold, self.coordinates, start, guide) for fold in folds)]
        return [partial(self._by_newton, net) for net in nets]

    def _by_newton(self, net: ElasticNet, strength: float) -> tuple[Point, Floats]:
        net.solve(*self.strengths(net.objective, strength), _PATH_TOLERANCE)
        return net.point, net.u

    def _by_search(self, objective: Objective, start: Floats, search: Search) -> _Walker:
        """A whole fit at each strength, for a loss that coordinate descent cannot follow."""
        earlier: Solution | None = None

        def walk(strength: float) -> tuple[Point, Floats]:
            nonlocal earlier
            own = replace(
                objective, penalty=self.quadratic(objective, strength), controls=Controls(tolerance=_PATH_TOLERANCE)
            )
            earlier = search(own, Start(start if earlier is None else earlier.coefficients), None)
            return own.at(earlier.coefficients), self.mapping @ earlier.coefficients

        return walk

    def _by_descent(self, objective: Objective, start: Floats) -> _Walker:
        loose = replace(objective, controls=Controls(tolerance=_PATH_TOLERANCE / 10))

        def walk(strength: float) -> tuple[Point, Floats]:
            nonlocal start
            point, _ = descend(replace(loose, penalty=self.quadratic(loose, strength)), start, "lbfgs")
            start = point.coefficients
            return point, self.mapping @ point.coefficients

        return walk
