"""The block kernels against the dense matrix, at several block sizes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from glmserve.core.columns import Column
from glmserve.core.design import design as design_module
from glmserve.core.design.design import Design
from glmserve.core.design.terms import learn_terms, plan_terms
from glmserve.core.families.registry import make_family
from glmserve.core.families.response import Response
from glmserve.core.formulas.atoms import TrainingRows
from glmserve.core.formulas.formula import read_formula
from glmserve.core.frame import Frame
from glmserve.core.limits import Limits
from glmserve.core.solvers.glm_objective import GlmObjective
from glmserve.core.solvers.iteration import iterate

N_ROWS = 1031
TERMS = [
    "1",
    "x + z + I(x * z) + sin(x) + cos(x) + exp(z)",
    "g + h - 1",
    "x + g + h + factor(round(x)) + factor(round(z)) + bins(x * z, count = 3)",
    "bs(x, 7) + ns(z, 4) + hat(x + z, count = 5) + bs(x * z, 6, degree = 5)",
    "poly(x, 3) * g + bs(z, 5) * h + z",
    "bs(x, 4):ns(z, 3):h + x:g:h - 1",
]


def learned(rng, right_side):
    columns = {name: Column("number", rng.uniform(1, 4, N_ROWS)) for name in "xzy"}
    for name, levels in (("g", "abcde"), ("h", "uv")):
        columns[name] = Column("text", rng.integers(0, len(levels), N_ROWS, np.int32), list(levels))
    frame = Frame(columns, N_ROWS, Limits())
    formula = read_formula(f"y ~ {right_side}", list(columns), [], False, frame.limits)
    return learn_terms(
        plan_terms(formula.basis(TrainingRows(frame, None)), frame.limits), frame, None, formula.intercept
    ), frame


@pytest.mark.parametrize("block_rows", [7, 300, N_ROWS])
@pytest.mark.parametrize("right_side", TERMS)
def test_products_equal_those_of_the_dense_matrix(rng, monkeypatch, right_side, block_rows):
    terms, frame = learned(rng, right_side)
    matrix = Design.of(terms.layout, frame).unconditioned().dense().T @ terms.reporting
    monkeypatch.setattr(design_module, "block_rows", lambda *_: block_rows)
    design, size = Design.of(terms.layout, frame), matrix.shape[1]
    weights, root, vector = rng.normal(size=size), rng.normal(size=(size, size)), rng.uniform(size=N_ROWS)

    assert_allclose(design.dense().T, matrix, atol=1e-11)
    assert_allclose(design.times(weights, vector), matrix @ weights + vector, atol=1e-10)
    assert_allclose(design.sums(vector)[:, 0], vector @ matrix, atol=1e-9)
    assert_allclose(design.gram(vector), matrix.T * vector @ matrix, atol=1e-9)
    assert_allclose(design.gram(None), matrix.T @ matrix, atol=1e-9)
    for well_conditioned in (True, False):
        norms = design.per_row(design.squared_norms(root, well_conditioned=well_conditioned))
        assert_allclose(norms, ((matrix @ root) ** 2).sum(axis=1), rtol=1e-10)


@pytest.mark.parametrize("family", ["gaussian", "gamma"])
def test_block_size_and_caching_change_no_fit(rng, monkeypatch, family):
    terms, frame = learned(rng, "poly(x, 3) * g + bs(z, 5)")

    def solution():
        response = Response(frame.numbers("y"), frame.numbers("z"))
        with np.errstate(all="ignore"):
            return iterate(GlmObjective(Design.of(terms.layout, frame), response, make_family(family)), terms.constant)[
                1
            ]

    whole = solution()
    monkeypatch.setattr(design_module, "block_rows", lambda *_: 50)
    monkeypatch.setattr(design_module, "CACHE_BYTES", 0)
    pieces = solution()
    assert_allclose(pieces.coefficients, whole.coefficients, atol=1e-10)
    assert_allclose(pieces.cholesky.root, whole.cholesky.root, atol=1e-10)
