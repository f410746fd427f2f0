"""The named tests for least squares, on all rows, as R's `lmtest` gives them. Residuals are weighted by √k."""

from typing import Any

import numpy as np

from glmserve.core.arrays import Floats, product
from glmserve.core.design.block import Block
from glmserve.core.diagnostics.auxiliary import rough_root, whitening
from glmserve.core.diagnostics.check import Test, chi_squared, f_test, test
from glmserve.core.diagnostics.subject import Subject

NAMES = {
    "linearity": ("reset",),
    "independence": ("durbin_watson", "breusch_godfrey"),
    "constant_variance": ("breusch_pagan",),
    "distribution": ("jarque_bera",),
}


def classical_tests(subject: Subject) -> dict[str, Test]:
    """One pass gives the sums for every auxiliary regression, since all share the fit's own Gram matrix."""
    response, eta, e = subject.response, subject.residuals.eta, subject.residuals.pearson
    n, df, frequency = response.n_rows, subject.df_residual, response.frequency
    squares = subject.pearson_dispersion * df
    lag, in_order = np.empty(len(e)), e if subject.order is None else e[subject.order]
    lag[slice(None) if subject.order is None else subject.order] = np.append(0.0, in_order[:-1])
    # With a constant in the model, the powers of the fitted values span the same once centred, and lose no digits.
    center = response.mean if subject.terms.constant is not None and response.offset is None else 0.0
    spread = float(np.abs(subject.sample.residuals.eta - center).max())
    spread = spread if spread > 1e-10 * abs(center) else np.inf

    def of_block(block: Block) -> list[Any]:
        f, k = (None if values is None else values[block.rows] for values in (frequency, response.prior))
        own, before, u = e[block.rows], lag[block.rows], (eta[block.rows] - center) / spread
        powers, weight, square = np.array([u * u, u * u * u]), product(f, k), own * own
        weighted = powers if weight is None else powers * weight
        lags = before if f is None else before + (f - 1) * own  # a row's later copies follow itself
        excess = square - squares / n
        counted = np.array([own, square, excess]) if f is None else np.array([own, square, excess]) * f
        vectors = (*weighted, lags if k is None else lags * np.sqrt(k), counted[2])
        residual = own if k is None else own / np.sqrt(k)
        moments = [counted[0].sum(), counted[0] @ square, counted[1] @ square, own @ lags]
        return [
            np.array([block.sums(v) for v in vectors]).T,
            weighted @ powers.T,
            weighted @ residual,
            np.array(moments),
        ]

    sums, power_gram, power_score, (first, third, fourth, lagged) = subject.design.sum(of_block, last=True)
    sums = subject.design.layout.to_functions(sums)
    along: Floats = subject.fit.root.T @ sums

    directions = whitening(power_gram - along[:, :2].T @ along[:, :2], power_gram.diagonal())
    added, gain = directions.shape[1], np.sum((directions.T @ power_score) ** 2)
    reset = f_test(gain / added / ((squares - gain) / (df - added)), added, df - added)

    lag_squares = squares - in_order[-1] ** 2
    durbin_watson = (squares + lag_squares - in_order[0] ** 2 - 2 * lagged) / squares
    godfrey = n * lagged**2 / (lag_squares - along[:, 2] @ along[:, 2]) / squares

    root = subject.fit.root if response.prior is None else rough_root(subject.design.gram(frequency))
    pagan = n * np.sum((root.T @ sums[:, 3]) ** 2) / (fourth - squares**2 / n)

    m1, m2, m3, m4 = np.array([first, squares, third, fourth]) / n
    variance = m2 - m1**2
    skewness = (m3 - 3 * m1 * m2 + 2 * m1**3) / variance**1.5
    kurtosis = (m4 - 4 * m1 * m3 + 6 * m1**2 * m2 - 3 * m1**4) / variance**2
    return {
        "reset": reset,
        "durbin_watson": test(durbin_watson, [], np.nan),
        "breusch_godfrey": chi_squared(godfrey, 1),
        "breusch_pagan": chi_squared(pagan, subject.rank - (subject.terms.constant is not None)),
        "jarque_bera": chi_squared(n * (skewness**2 / 6 + (kurtosis - 3) ** 2 / 24), 2),
    }
