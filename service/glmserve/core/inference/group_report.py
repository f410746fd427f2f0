"""What a reply says of a model's groupings."""

from itertools import combinations

import numpy as np
from typing_extensions import TypedDict

from glmserve.core.arrays import Floats
from glmserve.core.bases.factors import Factor
from glmserve.core.design.grouping import Grouping
from glmserve.core.design.terms import INTERCEPT, Terms
from glmserve.core.errors import Notice, counted, listing, notice, quote
from glmserve.core.frame import Frame
from glmserve.core.inference.coefficients import Coefficient
from glmserve.core.inference.fit import Fit
from glmserve.core.inference.method import Target
from glmserve.core.inference.statistics import finite
from glmserve.core.solvers.grouped import LevelEffects
from glmserve.core.solvers.solution import Solution

# Staiger and Stock's rule for the F statistic of instruments.
_WEAK = 10
_FEW_LEVELS = _FEW_ROWS = 10


class RandomEffectFit(TypedDict):
    """Named by the grouping. Effects that were taken as independent have no entry in `correlations`."""

    name: str
    n_levels: int
    std_deviations: dict[str, float | None]
    correlations: dict[str, float | None]


def random_effect_fits(terms: Terms, fit: Fit) -> list[RandomEffectFit]:
    """Those with the most levels first."""
    results: dict[str, RandomEffectFit] = {}
    for grouping, own in zip(terms.groupings, fit.effects, strict=True):
        if own.covariance is None:
            continue
        name, names, deviations = grouping.factor(terms.bases), grouping.functions, np.sqrt(own.covariance.diagonal())
        n_levels = own.n_levels
        result = results.setdefault(
            name, {"name": name, "n_levels": n_levels, "std_deviations": {}, "correlations": {}}
        )
        result["std_deviations"] |= dict(zip(names, deviations.tolist(), strict=True))
        for a, b in combinations(range(len(names)), 2) if grouping.kind == "correlated" else ():
            correlation = np.clip(own.covariance[a, b] / deviations[a] / deviations[b], -1, 1)
            result["correlations"][f"{names[a]}:{names[b]}"] = finite(correlation)
    return sorted(results.values(), key=lambda result: -result["n_levels"])


def reported_effects(terms: Terms, fit: Fit) -> list[Floats]:
    """The first absorbed factor takes the intercept, and each of the others is measured from its first level."""
    if not terms.absorbs:
        return [own.values for own in fit.effects]
    first, *others = (own.values for own in fit.effects)
    references = [own[np.isfinite(own)][0] for own in others]
    return [first + fit.estimates[0] + sum(references), *map(np.subtract, others, references)]


def level_errors(effects: LevelEffects, fit: Fit) -> Floats:
    """How far each random effect may lie from its estimate, as levels by functions."""
    given = effects.variances.diagonal(axis1=1, axis2=2) + (effects.shared**2).sum(axis=2)
    moved = ((effects.loadings @ fit.covariance_root) ** 2).sum(axis=2)
    return np.asarray(np.sqrt(fit.scale * given + moved))


def drawn_errors(fit: Fit, generator: np.random.Generator) -> list[Floats]:
    """One draw of the errors in each grouping's effects, given the coefficients."""
    common, result = generator.normal(size=fit.effects[0].shared.shape[2]), []
    for own in fit.effects:
        values, vectors = (
            (own.variances[..., 0], np.ones((1, 1, 1))) if own.values.shape[1] == 1 else np.linalg.eigh(own.variances)
        )
        apart = (vectors * (np.sqrt(np.maximum(values, 0)) * generator.normal(size=values.shape))[:, None]).sum(axis=2)
        result.append(np.sqrt(fit.scale) * (apart + own.shared @ common))
    return result


def levels_of(terms: Terms, grouping: Grouping) -> list[str]:
    basis = terms.bases[grouping.basis]
    assert isinstance(basis, Factor)
    return basis.levels


def level_rows(terms: Terms, grouping: Grouping, effects: LevelEffects, fit: Fit, level: float) -> list[Coefficient]:
    """For a grouping with one function. A shrunken effect's distance from 0 is no test."""
    values, errors = effects.values[:, 0], level_errors(effects, fit)[:, 0]
    reach = fit.critical_value(level) * errors
    cells = np.array([values, errors, values - reach, values + reach]).tolist()
    return [
        Coefficient(
            name=f"{grouping.name}[{label}]",
            term=grouping.name,
            level=label,
            estimate=value,
            std_error=error,
            statistic=None,
            p_value=None,
            lower=lower,
            upper=upper,
            status="ok",
        )
        for label, value, error, lower, upper in zip(levels_of(terms, grouping), *cells, strict=True)
    ]


def group_notices(terms: Terms, fit: Fit, solution: Solution, frame: Frame, target: Target) -> list[Notice]:
    notices = [
        *_of_dropped_rows(terms, solution, frame, target),
        *_of_instruments(solution),
        *_of_short_levels(solution, target),
    ]
    for grouping, own in zip(terms.groupings, fit.effects, strict=True):
        factor = grouping.factor(terms.bases)
        if own.covariance is not None and (problem := _boundary(grouping, own.covariance)):
            notices.append(notice("boundary", f"In {quote(grouping.name)}, {problem}", columns=[factor]))
        if grouping.is_random and own.n_levels < _FEW_LEVELS and fit.df is None:
            message = (
                f"With {counted(own.n_levels, 'level')} of {quote(factor)}, their variance is rough. Tests and "
                "intervals of anything that differs only between them take it as known, and are too bold."
            )
            notices.append(notice("unreliable_errors", message, columns=[factor]))
    return notices


def _boundary(grouping: Grouping, covariance: Floats) -> str | None:
    deviations = np.sqrt(covariance.diagonal())
    if not deviations.all():
        names = [name for name, own in zip(grouping.functions, deviations, strict=True) if not own]
        what = "the variance" if names == [INTERCEPT] == grouping.functions else f"the variance of {listing(names)}"
        return f"{what} is estimated as 0: the levels differ no more than chance would make them. The fit stands."
    if np.linalg.eigvalsh(covariance / deviations / deviations[:, None])[0] < 1e-13:
        cause = "a correlation is ±1" if len(deviations) == 2 else "some effect follows exactly from the others"
        return f"{cause}, so the data cannot support all these effects. Drop a slope, or write || for |."
    return None


def _of_dropped_rows(terms: Terms, solution: Solution, frame: Frame, target: Target) -> list[Notice]:
    if (groups := solution.groups) is None or groups.dropped is None:
        return []
    names, notices = [own.name for own in terms.groupings], []
    perfect = groups.dropped if groups.separated is None else groups.dropped & ~groups.separated
    if perfect.any():
        message = (
            f"{counted(perfect.sum(), 'row')} of {quote(target.name)} left out, since the effects of {listing(names)} "
            "fit them perfectly: a level has one row, or only targets at one end of the range, such as 0. They say "
            "nothing of the weights, and their levels cannot be predicted."
        )
        notices.append(notice("rows_dropped", message, columns=names, rows=frame.row_numbers(perfect)))
    if groups.separated is not None:
        message = (
            f"{counted(groups.separated.sum(), 'row')} of {quote(target.name)} left out, since infinite weights or "
            "effects would fit them perfectly. A weight that only those rows inform is reported as aliased."
        )
        notices.append(notice("separation", message, columns=[target.name], rows=frame.row_numbers(groups.separated)))
    return notices


def _of_short_levels(solution: Solution, target: Target) -> list[Notice]:
    """Each effect's error carries over to the weights, and does not average out however many levels there are."""
    family, groups, response = solution.family, solution.groups, target.response
    is_binomial = family.target == "event"
    if groups is None or not groups.n_absorbed or not (is_binomial or "theta" in family.abilities):
        return []
    size = (response.total_weight if is_binomial else response.n_rows) / (groups.n_absorbed + 1)
    if size >= _FEW_ROWS:
        return []
    harm = (
        "weights lie too far from 0, by up to twice"
        if is_binomial
        else "estimate of θ is too large, and the errors too small"
    )
    remedy = "Use a random effect." if is_binomial else "Use poisson with clusters, or a random effect."
    message = f"With {size:.3g} rows of {quote(target.name)} for each absorbed effect, the {harm}. {remedy}"
    return [notice("incidental_parameters", message, columns=[target.name])]


def _of_instruments(solution: Solution) -> list[Notice]:
    stages = solution.first_stage or []
    weak = [own for own in stages if (own["statistic"] or np.inf) < _WEAK]
    if not (weak or solution.weakest_stage < _WEAK):
        return []
    names, least = (
        [own["name"] for own in weak or stages],
        min([own["statistic"] or 0 for own in weak] or [solution.weakest_stage]),
    )
    what = listing(names) + ("" if len(names) == 1 or weak else " apart from each other")
    message = (
        f"The instruments explain little of {what}: F is {least:.3g}, where {_WEAK} is the usual least. The weights "
        "lean towards those of least squares, and the tests cannot be trusted."
    )
    return [notice("weak_instruments", message, columns=names)]
