"""A store and exports of version 0.1.0 open whole, and predict as they did. stored/make_format_2.py made them."""

import json
import tarfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fitting.reference import scored
from glmserve.settings import Settings
from glmserve.store.database import Database
from harness import Server


def unpacked(folder):
    with tarfile.open(Path(__file__).parent / "stored/format-2.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return json.loads((folder / "expected.json").read_text())


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    kept = unpacked(folder)
    with Server(folder / "store", workers=1) as server:
        yield server.api, folder, kept


@pytest.mark.parametrize("index", range(18))
def test_a_released_model_predicts_as_before(released, index):
    api, folder, kept = released
    own = kept[index]
    model, file = own["model"], (folder / own["file"]).read_bytes()
    assert api.get(f"/models/{model['model_id']}").json() == model
    imported = api.post("/models", json=own["export"]).raise_for_status().json()
    sources = [{"data": file}, {"dataset_id": own["dataset_id"]}]
    if "period = 1" in model["spec"]["formula"]:
        # Its functions depended on the processor, and are whichever this one found when the store was opened.
        assert_allclose(scored(api.predict(imported, file)), scored(api.predict(model, file)), rtol=1e-10)
        return
    for scorer in (model, imported):
        for source in sources:
            assert_allclose(scored(api.predict(scorer, **source)), scored(own), rtol=1e-9)
    assert_allclose(np.array(api.diagnose(model, include="rows")["rows"]["fitted"], float), own["fitted"], rtol=1e-9)
    assert api.get(f"/models/{model['model_id']}/report").status_code == 200


def test_opening_a_store_rewrites_its_models_once(tmp_path):
    kept = unpacked(tmp_path)
    with closing(Database(Settings(data_dir=tmp_path / "store"))) as store:
        assert all(b'{"format":2' in store.model(own["model"]["model_id"])[:30] for own in kept)
