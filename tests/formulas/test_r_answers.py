"""Formulas as R users write them give R's fit, and each row its own prediction. r/answers.R made the answers."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fitting.reference import numbers, scored
from glmserve.core.expressions.functions import NUMERIC
from harness import statistics

ROWS = (Path(__file__).parent / "r/rows.csv").read_bytes()
ANSWERS = json.loads((Path(__file__).parent / "r/answers.json").read_text())


@pytest.mark.parametrize("answer", ANSWERS["fits"], ids=lambda answer: answer["formula"])
def test_a_formula_gives_rs_fit(api, answer):
    model = api.fit(ROWS, formula=answer["formula"])
    assert statistics(model)["rank"] == answer["rank"]
    assert statistics(model)["deviance"] == pytest.approx(answer["deviance"], rel=1e-9)
    if "poly" not in answer["formula"]:  # the first weight shows the reference level, or the centre
        assert numbers(model)[0] == pytest.approx(answer["first"], rel=1e-7, abs=1e-10)
    header, *lines = ROWS.splitlines(keepends=True)
    imported = api.post("/models", content=api.get(f"/models/{model['model_id']}/export").content).json()
    fitted = np.array(answer["fitted"], float)
    assert_allclose(scored(api.predict(imported, header + b"".join(lines[:12]))), fitted, atol=1e-9)
    assert_allclose([scored(api.predict(model, header + line))[0] for line in lines[:4]], fitted[:4], atol=1e-9)
    assert api.diagnose(model, ROWS, cross_validation={"folds": 2})["holdout"]["n_rows"] == statistics(model)["n_rows"]


@pytest.mark.parametrize(("digits", "name"), [(1, "to_1"), (2, "to_2"), (-1, "to_tens")])
def test_rounding_is_rs(digits, name):
    rounded = ANSWERS["rounded"]
    assert_array_equal(NUMERIC["round"](np.array(rounded["x"]), np.array([float(digits)])), rounded[name])
