"""A stored basis holds all that it learned, so a model predicts alike on every processor."""

import json
import os
import platform
import subprocess
import sys

import numpy as np
import pytest

from exports.test_scoring import BASES, TRAINING
from glmserve.core.bases.pinning import pinned

# Two sets of OpenBLAS kernels that round differently from each other and from those of a recent processor.
CORE_TYPES = ["Nehalem", "Sandybridge"] if platform.machine() == "x86_64" else ["ARMV8", "CORTEXA57"]
RELOAD = """
import json, sys
import numpy as np
from glmserve.core.design.design import Design
from glmserve.core.limits import Limits
from glmserve.exports.portable import from_json
from glmserve.schemas.exports import ExportedModel

def predictions(export):
    model, _ = from_json(ExportedModel.model_validate(export), Limits())
    grid, first_level = np.linspace(-1, 7, 30), np.zeros(30, np.int32)
    inputs = [[first_level if basis.has_levels else grid for _ in basis.inputs] for basis in model.terms.bases]
    return Design(model.terms.layout, inputs, 30).times(model.fits["y"].coefficients).tolist()

json.dump([predictions(export) for export in json.load(sys.stdin)], sys.stdout)
"""
SMOOTH = {"kind": "smooth", "inputs": ["x"], "knots": [[0, 1, 2]], "period": None, "shape": None, "means": [0, 0]}
SPLINE = {"kind": "spline", "inputs": ["x"], "space": "natural_spline", "degree": 3, "knots": [1], "ends": [0, 2]}


def exported(api, basis):
    model = api.fit(TRAINING.to_parquet(), target="y", basis=[basis])
    return api.get(f"/models/{model['model_id']}/export").json()


def test_a_model_of_each_basis_predicts_alike_with_other_blas_kernels(api):
    exports = json.dumps([exported(api, basis) for basis in BASES])

    def reloaded(**variables):
        command, environment = [sys.executable, "-c", RELOAD], os.environ | variables
        return json.loads(subprocess.check_output(command, input=exports, env=environment, text=True))

    expected = reloaded()
    for core_type in CORE_TYPES:
        np.testing.assert_allclose(reloaded(OPENBLAS_CORETYPE=core_type), expected, rtol=1e-10)


@pytest.mark.parametrize("basis", BASES, ids=lambda basis: basis["type"])
def test_pinning_restores_what_format_1_left_out(api, basis):
    for learned in exported(api, basis)["model"]["terms"]["bases"]:
        earlier = {name: value for name, value in learned.items() if name not in ("margins", "reflections")}
        assert json.loads(json.dumps(pinned(earlier))) == learned


@pytest.mark.parametrize(
    "basis",
    [
        [],
        {"kind": "smooth"},
        {**SMOOTH, "knots": []},
        {**SMOOTH, "knots": [], "inputs": [], "means": []},
        {**SMOOTH, "knots": [[0, 2, 1]]},
        {**SMOOTH, "knots": [[-1e308, 0, 1e308]]},
        {**SMOOTH, "knots": [[0, 1e-300, 1]]},
        {**SMOOTH, "knots": [list(range(50_000))], "means": [0] * 49_999},
        {**SMOOTH, "period": -1},
        {**SMOOTH, "other": 1},
        {**SPLINE, "degree": 10**9},
        {**SPLINE, "ends": [2, 0]},
        {**SPLINE, "ends": [-1e308, 1e308], "knots": []},
        {**SPLINE, "knots": "many"},
    ],
)
def test_pinning_refuses_a_malformed_basis(basis):
    with pytest.raises(ValueError):
        pinned(basis)


@pytest.mark.parametrize(
    ("basis", "path"),
    [
        ({"type": "natural_spline", "df": 4}, ["reflections"]),
        ({"type": "natural_spline", "df": 4}, ["reflections", 1]),
        ({"type": "smooth"}, ["margins"]),
        ({"type": "smooth"}, ["margins", 0, "sequence"]),
        ({"type": "smooth"}, ["margins", 0, "weights"]),
        ({"type": "smooth"}, ["margins", 0, "weights", 3]),
        ({"type": "smooth"}, ["margins", 0, "roughness"]),
    ],
)
def test_an_import_with_a_short_array_is_refused(api, basis, path):
    export = exported(api, {"inputs": ["x"], **basis})
    array = export["model"]["terms"]["bases"][0]
    for step in path:
        array = array[step]
    array.pop()
    assert api.post("/models", json=export).status_code == 422
