"""Equations over a fit's weights, by Wald's test."""

import re
from collections.abc import Mapping

import numpy as np

from glmserve.core.arrays import Floats
from glmserve.core.columns import Column
from glmserve.core.diagnostics.check import Test, chi_squared, f_test, test
from glmserve.core.effects.quantities import Quantity
from glmserve.core.errors import RefusalError, listing, quote, suggestion
from glmserve.core.expressions.evaluation import columns_in
from glmserve.core.expressions.summaries import learns
from glmserve.core.expressions.syntax import COMPARISONS, Chain, parse, sides_of_equation
from glmserve.core.frame import Frame
from glmserve.core.inference.fit import Fit
from glmserve.core.limits import Limits

# The step of a central difference, as a share of a weight's size or of its standard error, whichever is less.
_STEP = 1e-4
_REDUNDANT = 1e-7


def gap(hypothesis: str, weights: Mapping[str, Quantity], limits: Limits) -> Quantity:
    """The left side less the right."""
    left, right = sides_of_equation(hypothesis, limits)
    if re.search(r"\w\[", re.sub(r"`(?:[^`\\]|\\.)*`", "", hypothesis)):
        raise RefusalError("invalid_request", f"In {quote(hypothesis)}, put a name such as g[b] in `backticks`.")
    tree = parse(source := f"({left}) - ({right})", limits)
    if learns(tree) or any(
        isinstance(node, Chain) and node.operators[0] in (*COMPARISONS, "~") for node in tree.walk()
    ):
        raise RefusalError("invalid_request", f"{quote(hypothesis)} must be one equation, of arithmetic on weights.")
    names = columns_in(tree, weights)
    for name in names or [hypothesis]:
        if name not in weights:
            hint = "Put a name such as g[b] in `backticks`."
            raise RefusalError(
                "invalid_request", f"No weight is named {quote(name)}. {suggestion(name, [*weights])} {hint}"
            )
    values, errors = (
        np.array([weights[name].value for name in names]),
        np.array([weights[name].errors for name in names]),
    )
    if np.isnan(values).any():
        lost = listing([name for name in names if np.isnan(weights[name].value)])
        return Quantity(np.nan, errors[0] * np.nan, f"{lost} has no value, being aliased or separated.")
    sizes = np.nan_to_num(np.linalg.norm(errors, axis=1))
    steps = _STEP * np.where(values == 0, sizes, np.clip(sizes, _STEP * np.abs(values), np.abs(values))) + 1e-300
    points = values[:, None] + np.hstack([np.zeros((len(names), 1)), np.diag(steps), -np.diag(steps)])
    columns = {name: Column("number", row) for name, row in zip(names, points, strict=True)}
    results: Floats = Frame(columns, points.shape[1], limits).numbers(source)
    if not np.isfinite(results).all():
        return Quantity(np.nan, errors[0] * np.nan, "It is not finite at these weights.")
    return Quantity(float(results[0]), np.subtract(*results[1:].reshape(2, -1)) / (2 * steps) @ errors)


def joint(quantities: list[Quantity], fit: Fit) -> Test:
    """Equations that follow from the others do not count. If they contradict them, there is no test."""
    values, errors = np.array([own.value for own in quantities]), np.array([own.errors for own in quantities])
    sizes = np.linalg.norm(errors, axis=1)
    if not (np.isfinite(values + sizes).all() and sizes.all()):
        return test(np.nan, [], np.nan)
    directions, spreads, mixtures = np.linalg.svd(errors / sizes[:, None], full_matrices=False)
    is_real, scaled = spreads > _REDUNDANT, values / sizes
    along = scaled @ directions[:, is_real]
    if np.linalg.norm(scaled - directions[:, is_real] @ along) > 1e-4 * (1 + np.linalg.norm(scaled)):
        return test(np.nan, [], np.nan)
    statistic, n = float(np.sum((along / spreads[is_real]) ** 2)), int(is_real.sum())
    return (
        chi_squared(statistic, n) if (df := fit.joint_df(mixtures[is_real])) is None else f_test(statistic / n, n, df)
    )
