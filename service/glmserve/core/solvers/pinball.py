"""Fitting quantiles exactly. Most rows only need to be known to lie above or below the fit, which makes it quick."""

from dataclasses import replace

import numpy as np

from glmserve.core import progress
from glmserve.core.arrays import Floats, Ints, total
from glmserve.core.families.quantile import Density, Quantile, pinball
from glmserve.core.solvers.factorisation import by_cholesky
from glmserve.core.solvers.interior_point import Minimum, Programme
from glmserve.core.solvers.joint_objective import JointObjective
from glmserve.core.solvers.objective import Objective
from glmserve.core.solvers.rank import null_space
from glmserve.core.solvers.sampling import stratified
from glmserve.core.solvers.solution import Solution
from glmserve.core.solvers.starts import Start

_LEAST_SAMPLE, _ROUGH = 2000, 1e-3
# Rows within about this many standard errors of a sample's fit may lie on either side of the true one.
_BAND = 4.5
# A scale is kept while it is within this factor of the best, so that the search for a smoothness can settle.
_SCALE_SLACK = 1.15


def by_interior_point(objective: Objective, start: Start, earlier: Solution | None) -> Solution:
    family = objective.family
    assert isinstance(objective, JointObjective) and isinstance(family, Quantile)
    design, response, n = objective.design, objective.response, objective.design.layout.n_functions
    aliasing = earlier.aliasing if earlier else objective.aliasing()
    kept = np.setdiff1d(np.arange(objective.n_coefficients), aliasing.aliased)
    scales = family.scales if family.variant.calibration else np.array(family.units(response))
    penalty = (
        np.zeros((objective.n_coefficients,) * 2) if objective.penalty is None else objective.penalty.matrix.toarray()
    )
    y = response.y if response.offset is None else response.y - response.offset
    weight = np.ones(len(y)) if response.weight is None else response.weight
    rows = np.flatnonzero(weight)
    present = (design, y, weight) if len(rows) == len(y) else (design.take(rows), y[rows], weight[rows])

    found, densities, tied, n_steps = start.coefficients.copy(), [], False, earlier.iterations if earlier else 0
    for k, member in progress.steps(list(enumerate(objective.predictors.members))):
        own = Programme(*present, family.levels[k], kept[kept < n], penalty[member.span, member.span] * scales[k])
        if (minimum := _minimum(own, found[member.span])) is None:
            raise objective.controls.not_converged("the least pinball loss was not reached", "Try fewer terms.")
        found[member.span], is_tied = _finished(own, minimum)
        tied, n_steps = tied or is_tied, n_steps + minimum.n_steps
        densities.append(Density.of(family.levels[k], y - design.times(found[member.span]), response))

    family = family.calibrated(list(scales), densities)
    if objective.penalty is None:  # the scales then change nothing but the checks
        family = family.calibrated(family.matching_scales(response), densities)
    objective = replace(objective, family=family)
    point = objective.at(found, "observed")
    if point.gram is None or (cholesky := by_cholesky(point.gram + penalty, kept)) is None:
        raise objective.controls.not_converged("too few rows lie near the quantile", "Try fewer terms.")
    return Solution(
        objective.family,
        found,
        cholesky,
        point.deviance,
        np.nan,
        n_steps,
        aliasing,
        information=point.gram,
        is_tied=tied,
    )


def rescaled(objective: Objective, solution: Solution) -> Objective | None:
    """A tuner, which puts each quantile's loss on the scale of a likelihood, as REML needs."""
    family = solution.family
    assert isinstance(family, Quantile)
    scales = family.matching_scales(objective.response)
    if np.abs(np.log(scales / family.scales)).max() < np.log(_SCALE_SLACK):
        return None
    return replace(objective, family=family.calibrated(scales, family.densities))


def _of_rows(whole: Programme, rows: Ints) -> Programme:
    return replace(whole, design=whole.design.take(rows), y=whole.y[rows], weight=whole.weight[rows])


def _minimum(whole: Programme, start: Floats) -> Minimum | None:
    """From a sample's fit, the rows near it are fitted exactly, with the rest held to their sides."""
    n_rows, n_functions = len(whole.y), len(whole.kept)
    n_sampled = max(int(0.5 * (n_rows * n_functions) ** (2 / 3)), _LEAST_SAMPLE)
    if 4 * n_sampled > n_rows:
        return whole.solve(start)
    rows, counts, _ = stratified(whole.design, n_sampled)
    sample = _of_rows(whole, rows)
    weight = sample.weight * (1 if counts is None else counts)
    sample = replace(sample, weight=weight * (whole.weight.sum() / weight.sum()))
    gram = sample.design.gram(sample.weight) + whole.penalty
    cholesky = by_cholesky(gram + np.diag(1e-9 * gram.diagonal() + 1e-9 * gram.diagonal().mean()), whole.kept)
    if cholesky is None or (rough := sample.solve(start, _ROUGH)) is None:
        return whole.solve(start)
    residuals = whole.y - whole.design.times(rough.coefficients)
    variances = whole.design.per_row(whole.design.squared_norms(cholesky.root, well_conditioned=True))
    distances = np.abs(residuals) / np.sqrt(variances)
    n_near = int(2 * _BAND * n_rows * np.sqrt(whole.level * (1 - whole.level) * n_functions / n_sampled))
    while 2 * n_near < n_rows:
        is_near = distances <= np.partition(distances, n_near)[n_near]
        if (found := _with_sides_held(whole, rough, np.sign(residuals) * ~is_near)) is not None:
            return found
        n_near *= 3
    return whole.solve(rough.coefficients)


def _with_sides_held(whole: Programme, rough: Minimum, sides: Floats) -> Minimum | None:
    """`sides` is 1 in the rows taken to lie above the fit, -1 below, and 0 in those fitted. None if many were wrong."""
    n_steps = rough.n_steps
    while True:
        near = np.flatnonzero(sides == 0)
        pull = whole.design.sums(whole.weight * ((whole.level - (sides < 0)) * (sides != 0)))[:, 0]
        if (found := replace(_of_rows(whole, near), pull=pull).solve(rough.coefficients)) is None:
            return None
        is_wrong, n_steps = (whole.y - whole.design.times(found.coefficients)) * sides < 0, n_steps + found.n_steps
        if not is_wrong.any():
            is_wrong[near] = found.on_the_fit
            return Minimum(found.coefficients, is_wrong, n_steps)
        if np.count_nonzero(is_wrong) > len(near) / 4:
            return None
        sides = sides * ~is_wrong


def _finished(whole: Programme, minimum: Minimum) -> tuple[Floats, bool]:
    """The coefficients moved exactly onto the rows that they pass through, and whether others would do as well."""
    free = whole.kept[whole.penalty.diagonal()[whole.kept] == 0]
    if not minimum.on_the_fit.any():
        return minimum.coefficients, len(free) > 0
    own, found = _of_rows(whole, np.flatnonzero(minimum.on_the_fit)), minimum.coefficients
    loose = null_space(own.design, None, free).aliased
    if not whole.penalty.any() and (cholesky := by_cholesky(own.design.gram(None), np.setdiff1d(free, loose))):
        exact = found + cholesky.solve(own.design.sums(own.y - own.design.times(found))[:, 0])
        before, after = (pinball(whole.y - whole.design.times(b), whole.level) for b in (found, exact))
        found = exact if total(after - before, whole.weight) <= 0 else found
    return found, len(loose) > 0
