"""Least squares in closed form. Targets that share their rows share one pass and one factorisation."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from glmserve.core.arrays import EPSILON, Floats
from glmserve.core.design.block import Block
from glmserve.core.design.design import Design
from glmserve.core.errors import RefusalError
from glmserve.core.families.registry import AnyFamily
from glmserve.core.families.response import Response
from glmserve.core.solvers.rank import Factoriser
from glmserve.core.solvers.solution import Solution


def least_squares(
    design: Design, constant: Floats | None, responses: Sequence[Response], family: AnyFamily
) -> list[Solution]:
    """The responses differ only in `y`. `constant` holds any coefficients that make the function 1."""
    weight, offset, layout = responses[0].weight, responses[0].offset, design.layout
    # A target far from zero would otherwise lose its digits in the sums of squares.
    centers = np.array([0.0 if constant is None else response.mean for response in responses])

    def row_weights(block: Block) -> Floats | None:
        return None if weight is None else weight[block.rows]

    def residual_sums(block: Block, stored: Floats | None) -> list[Any]:
        own, sums, squares = row_weights(block), [], []
        for index, response in enumerate(responses):
            residual = response.y[block.rows] - centers[index]
            if stored is not None:
                residual -= block.times(stored[index], offset)
            elif offset is not None:
                residual -= offset[block.rows]
            weighted = residual if own is None else residual * own
            sums.append(block.sums(weighted))
            squares.append(weighted @ residual)
        return [np.array(sums).T, np.array(squares)]

    half, sums, squares = design.sum(
        lambda block: [block.half_gram(row_weights(block)), *residual_sums(block, None)], last=True
    )
    factoriser = Factoriser(design, responses[0].present)
    gram = design.whole_gram(half)
    cholesky = factoriser(gram, row_weights) if np.isfinite(half.sum() + squares.sum()) else None
    cholesky = cholesky and factoriser.sharpened(cholesky, gram, row_weights)
    if cholesky is None:
        raise RefusalError(
            "invalid_data", "The sums of squares overflow. Rescale the target, the inputs or the weights."
        )

    coefficients = np.zeros((layout.n_functions, len(responses)))
    for _ in range(6):
        score = layout.to_functions(sums)
        step = cholesky.solve(score)
        coefficients += step
        explained = np.einsum("kt,kt->t", step, score)
        deviance = np.maximum(squares - explained, 0)
        # Both the subtraction and an ill-conditioned solve lose digits in proportion to what the step explained.
        if (explained * EPSILON * (10 + cholesky.worst_inflation) <= 1e-11 * deviance).all():
            break
        stored = np.ascontiguousarray(layout.to_stored(coefficients).T)
        sums, squares = design.sum(lambda block: residual_sums(block, stored))  # noqa: B023

    if constant is not None:
        coefficients += np.outer(constant, centers)
    return [
        Solution(family, np.array(column), cholesky, float(rss), float(rss), 1, factoriser.null)
        for column, rss in zip(coefficients.T, deviance, strict=True)
    ]
