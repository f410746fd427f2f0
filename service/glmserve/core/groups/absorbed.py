"""Fisher's scoring for the coefficients and the absorbed effects together."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from glmserve.core import progress
from glmserve.core.arrays import Bools, Floats, Ints
from glmserve.core.design.block import Block
from glmserve.core.design.columns import design_of_columns
from glmserve.core.design.design import Design
from glmserve.core.design.terms import Terms
from glmserve.core.errors import RefusalError
from glmserve.core.families.gaussian import is_least_squares
from glmserve.core.groups import kernels
from glmserve.core.groups.absorption import Absorption, Projection
from glmserve.core.groups.equations import MOST_SHARED
from glmserve.core.groups.redundancy import perfectly_fitted, redundancy
from glmserve.core.groups.rows import GroupedRows, unsigned
from glmserve.core.solvers.damping import damped
from glmserve.core.solvers.factorisation import Cholesky, by_cholesky
from glmserve.core.solvers.glm_objective import GlmObjective
from glmserve.core.solvers.grouped import Grouped, LevelEffects
from glmserve.core.solvers.newton import MAX_ITERATIONS
from glmserve.core.solvers.objective import Objective
from glmserve.core.solvers.rank import NullSpace, null_space_of_gram
from glmserve.core.solvers.solution import Contributions, Solution
from glmserve.core.solvers.starts import Start

# Stop when a further step would lower the deviance by less than this share of it. The step is still taken.
_TOLERANCE = 1e-12
# A function is aliased when the effects leave less than this share of its norm.
_EXPLAINED = 3e-7
# The shares of a vector's squares that a projection may miss: to find aliasing, for the errors, and for a step.
_EXACT, _CLOSE, _ROUGH = 1e-18, 1e-11, 1e-7
# Near the end, rows that still move this far towards their limit, while the others stand still, are separated.
_NEAR_THE_END, _RUNNING, _STILL = 1e-7, 0.2, 1e-3
_ROUNDING_OF_A_LOSS = 1e-13


class _Point(NamedTuple):
    coefficients: Floats
    effects: Floats
    loss: float
    deviance: float
    pearson: float
    sums: Floats  # Xᵀs, less the penalty's pull
    gram: Floats
    scores: Floats  # s, for all the copies of each row
    weight: Floats
    eta: Floats  # of the effects alone


class AbsorbedSearch:
    """The intercept stays at its start, since the effects can stand for it.

    Each step projects the functions and the working residual on the effects. The residual takes the intercept's place
    among them, at index 0, so that a model of three inputs fills one vector instruction.
    """

    def __init__(self, terms: Terms, objective: GlmObjective) -> None:
        self._terms, self._whole, self._objective = terms, objective, objective
        self._separated: Bools = np.zeros(objective.design.n_rows, bool)
        self._n_steps = 0
        self._choose_rows()

    def _choose_rows(self) -> None:
        whole = self._whole
        response = whole.response.repeated(~self._separated) if self._separated.any() else whole.response
        dropped = perfectly_fitted(self._terms, whole.design, response, whole.family.link) | self._separated
        self._dropped = dropped if dropped.any() else None
        response = whole.response if self._dropped is None else whole.response.repeated(~dropped)
        if not response.n_rows:
            problem = "The absorbed effects fit every row perfectly, as when each level has one row, so none is left."
            raise RefusalError("invalid_data", f"{problem} Absorb a coarser factor, or use a random effect.")
        self._rows = GroupedRows(self._terms, whole.design, response, is_sorted=len(self._terms.groupings) > 1)
        self._last: _Point | None = None
        self._absorption: Absorption | None = None
        self._loadings: Floats | None = None
        self._null: NullSpace | None = None
        self._norms = np.zeros(whole.n_coefficients)

    def __call__(self, objective: Objective, start: Start, earlier: Solution | None) -> Solution:
        assert isinstance(objective, GlmObjective)
        while True:
            self._objective = replace(objective, design=self._rows.design, response=self._rows.response)
            if isinstance(found := self._search(), Solution):
                return found
            self._separated |= self._rows.as_given(found) > 0
            self._choose_rows()

    def _search(self) -> Solution | Floats:
        """The solution, or a 1 for each row that proves to be separated."""
        objective, rows, controls = self._objective, self._rows, self._objective.controls
        is_linear, is_first = is_least_squares(objective.family), self._last is None
        if self._last is None:
            point = self._at(objective.level_coefficients(self._terms.constant), np.zeros(rows.ends[-1]), not is_linear)
        else:
            point = self._at(self._last.coefficients, self._last.effects)
        for _ in range(controls.max_iterations or MAX_ITERATIONS):
            self._n_steps += 1
            controls.record(point.loss, point.sums, rows.response.total_weight)
            information, cholesky, step, change, decrement = self._step(point, is_linear)
            goal = (controls.tolerance or _TOLERANCE) * point.loss + 1e-26 * objective.magnitude
            progress.converging(point.loss, decrement, goal)
            if is_linear or (decrement <= goal and not is_first):
                self._last = self._at(point.coefficients + step, point.effects + change, with_gram=False)
                return self._solution(self._last if self._last.loss < np.inf else point, information, cholesky)
            if decrement < _NEAR_THE_END * point.loss + 1e-12 and (running := self._running(step, change)).any():
                return running.astype(np.float64)
            following = self._along(point, step, change)
            if following is None and not is_first:
                break
            point, is_first = following or self._at(point.coefficients, point.effects), False
        raise controls.not_converged("the absorbed effects were still moving", "Try the usual link, or fewer terms.")

    def _along(self, point: _Point, step: Floats, change: Floats) -> _Point | None:
        return damped(
            lambda length: self._at(point.coefficients + length * step, point.effects + length * change),
            lambda trial, _: trial.loss < point.loss * (1 + _ROUNDING_OF_A_LOSS),
            most_trials=30,
        )[0]

    def _at(self, coefficients: Floats, effects: Floats, from_targets: bool = False, with_gram: bool = True) -> _Point:
        """A first step is made `from_targets`: at means between each target and their average, which is far nearer."""
        objective, rows = self._objective, self._rows
        family, response, design = objective.family, rows.response, rows.design
        stored, eta = design.layout.to_stored(coefficients), rows.times(rows.multipliers, effects)
        scores, weight, typical = np.empty(rows.n_rows), np.empty(rows.n_rows), objective.typical_mean

        def of_block(block: Block) -> list[Any]:
            y, own = response.y[block.rows], block.times(stored, response.offset) + eta[block.rows]
            counts = None if response.weight is None else response.weight[block.rows]
            here = family.derivatives(y, own, observed=False).times(counts)
            score, information = here.scores[0], here.curvature(0, 0)
            if from_targets and np.isfinite(near := family.link.to_eta((3 * y + typical) / 4)).all():
                there = family.derivatives(y, near, observed=False).times(counts)
                if np.isfinite(there.deviance).all():
                    information = there.curvature(0, 0)
                    score = there.scores[0] + information * (near - own)
            scores[block.rows], weight[block.rows] = score, information
            pearson = score @ np.divide(score, information, out=np.zeros(len(y)), where=information > 0)
            return [here.deviance.sum(), pearson, block.sums(score), block.half_gram(information) if with_gram else 0]

        deviance, pearson, sums, half = design.sum_here(of_block)
        cost, pull = (0.0, 0.0) if objective.penalty is None else objective.penalty.value_and_pull(coefficients)
        loss, sums = deviance + cost if np.isfinite(deviance) else np.inf, design.layout.to_functions(sums) - pull
        gram = design.whole_gram(half) if with_gram else np.empty(0)
        return _Point(coefficients, effects, loss, deviance, pearson, sums, gram, scores, weight, eta)

    def _project(self, point: _Point, is_linear: bool) -> Projection:
        rows, is_known = self._rows, self._loadings is not None
        if self._absorption is None or not is_linear:
            self._absorption = Absorption(rows, point.weight, self._absorption)
        sums = np.ascontiguousarray(rows.design.layout.to_functions(rows.products(rows.multipliers, point.weight).T).T)
        sums[:, 0] = rows.sums(rows.multipliers, point.scores)
        tolerances = np.maximum(_EXACT * point.gram.diagonal(), _CLOSE * self._norms * (is_known and not is_linear))
        rough = _ROUGH * (sums[:, 0] ** 2 @ self._absorption.inverses)
        tolerances[0] = _EXACT * point.pearson + (0 if is_linear else rough)
        result = self._absorption.projection(sums, tolerances, self._loadings)
        self._loadings = result.effects.copy()
        self._loadings[:, 0] = 0
        return result

    def _step(self, point: _Point, is_linear: bool) -> tuple[Floats, Cholesky, Floats, Floats, float]:
        """The information and its factor, Newton's step in the coefficients and in the effects, and the decrement."""
        objective, penalty = self._objective, self._objective.penalty
        if not np.isfinite(point.gram.sum() + point.loss):
            raise objective.controls.not_converged("no effects give a valid mean in every row", "Try the usual link.")
        effects, explained = self._project(point, is_linear)
        information, score = point.gram - explained, point.sums - explained[0]
        information[0] = information[:, 0] = score[0] = 0
        self._norms, others = information.diagonal(), np.arange(1, len(score))
        if self._null is None:
            free = others if penalty is None else np.intersect1d(others, penalty.free)
            floors = _EXPLAINED * np.sqrt(point.gram.diagonal())
            null = null_space_of_gram(information, float(point.weight.sum()), free, floors)
            self._null = null._replace(sizes=np.sqrt(point.gram.diagonal() / point.weight.sum()))
        kept: Ints = np.setdiff1d(others, self._null.aliased)
        if (cholesky := by_cholesky(information if penalty is None else penalty.added_to(information), kept)) is None:
            raise objective.controls.not_converged("some weight runs to infinity", "Drop the term that separates.")
        step = cholesky.solve(score)
        change = effects[:, 0] - effects[:, 1:] @ step[1:]
        return information, cholesky, step, change, float(step @ score + explained[0, 0])

    def _running(self, step: Floats, change: Floats) -> Bools:
        rows, (falling, rising) = self._rows, self._objective.family.link.limits
        pull = (rows.response.y == rising).astype(np.int8) - (rows.response.y == falling)
        if not pull.any():
            return np.zeros(1, bool)
        move = rows.design.times(step) + rows.times(rows.multipliers, change)
        against = np.abs(move[move * pull <= 0]).max(initial=0)
        return np.asarray((move * pull > _RUNNING) & (against < _STILL))

    def _solution(self, point: _Point, information: Floats, cholesky: Cholesky) -> Solution:
        rows, absorption, null, loadings = self._rows, self._absorption, self._null, self._loadings
        assert absorption is not None and null is not None and loadings is not None
        ranks, probe, root = redundancy(absorption)
        variances, shared = absorption.inverses.copy(), np.empty((rows.ends[-1], 0))
        if root is not None and rows.ends[-1] * root.shape[1] <= MOST_SHARED:
            shared = np.vstack([-np.sqrt(variances[: rows.ends[0], None]) * (absorption.joins @ root), root])
            variances[rows.ends[0] :] = 0
        values = np.where(absorption.totals > 0, point.effects, np.nan)
        probes = np.empty((len(values), 0)) if probe is None else probe[:, None]
        arrays = map(rows.split, (values, loadings, variances[:, None], shared, probes))
        ranks[0] -= 1  # the intercept has been counted
        effects = [
            LevelEffects(
                values=v,
                loadings=a,
                variances=c,
                shared=s,
                probes=p[:, 0],
                n_levels=int(np.isfinite(v).sum()),
                edf=rank,
            )
            for v, a, c, s, p, rank in zip(*arrays, ranks, strict=True)
        ]
        effects = [effects[place] for place in np.argsort(rows.places)]
        separated = self._separated if self._separated.any() else None
        scores = point.scores if rows.response.frequency is None else point.scores / rows.response.frequency
        return Solution(
            self._objective.family,
            point.coefficients,
            cholesky,
            max(point.deviance, 0.0),
            point.pearson,
            self._n_steps,
            null,
            information=information,
            groups=Grouped(effects, rows.as_given(point.eta), self._dropped, separated),
            contributions=partial(_contributions, self._terms, self._whole.design, effects, rows.as_given(scores)),
        )


def _contributions(terms: Terms, design: Design, effects: list[LevelEffects], scores: Floats) -> Contributions:
    """Each function less what the effects explain of it, which leaves nothing of the intercept."""
    columns = np.empty((design.layout.n_functions, design.n_rows))
    codes, tables = [unsigned(own.codes(design)) for own in terms.groupings], [own.loadings[:, 0] for own in effects]

    def fill(block: Block) -> None:
        for rows, piece in design.written_out(block):
            columns[:, rows] = piece
        for own, table in zip(codes, tables, strict=True):
            kernels.subtract_levels(own[block.rows], table, block.rows.start, columns)

    list(design.map(fill))
    columns[0] = 0
    return Contributions(*design_of_columns(columns), scores[None])
