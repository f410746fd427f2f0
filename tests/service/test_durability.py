"""Full disks, damaged records, deletes, backups, and stores of earlier formats."""

import json
import os
import sqlite3
import subprocess
import sys
import tarfile
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from glmserve.core.errors import RefusalError
from glmserve.settings import Settings
from glmserve.store.database import Database
from glmserve.store.schema import metadata
from harness import Server, eventually

SMALL = {"x": [1, 2, 3, 4], "y": [1, 3, 2, 5]}
LARGE = {"x": np.arange(30_000) % 7, "y": np.arange(30_000) % 5}  # kept in a file of its own


@pytest.fixture
def small_disk(tmp_path):
    if subprocess.run(f"mount -t tmpfs -o size=12m tmpfs '{tmp_path}'", shell=True, capture_output=True).returncode:
        pytest.skip("mounting a small disk needs root")
    yield tmp_path
    subprocess.run(["umount", "-l", tmp_path], check=True)


def fill(disk):
    with (disk / "filler").open("ab", buffering=0) as filler, suppress(OSError):
        while True:
            filler.write(os.urandom(4096))


@pytest.mark.slow
def test_a_full_disk_fails_requests_clearly_and_loses_nothing(small_disk):
    with Server(small_disk / "store", workers=1) as server:
        api = server.api
        models = [api.fit(data, target="y") for data in (SMALL, LARGE)]
        dataset_id = api.upload(LARGE)["dataset_id"]
        fill(small_disk)
        padded = b"x,y\n" + b"1,2\n3,5\n" * 100_000
        for route, data, fields in [
            ("/fit", SMALL, {"target": "y"}),
            ("/fit", None, {"target": "y", "dataset_id": dataset_id}),
            ("/datasets", LARGE, {}),
            ("/datasets", padded, {}),
        ]:
            assert api.expect(507, route, data, **fields)["code"] == "store_full"
        assert len(list(small_disk.glob("store/datasets/*"))) == 2
        assert all(api.predict(model, SMALL) and api.diagnose(model) for model in models)
        assert api.delete(f"/datasets/{dataset_id}").status_code == 204
    fill(small_disk)
    with Server(small_disk / "store", workers=1) as server:
        assert server.api.predict(models[1], SMALL)
        (small_disk / "filler").unlink()
        models.append(server.api.fit(LARGE, target="y"))
        listed = [item["model_id"] for item in server.api.get("/models").json()["items"]]
        assert [server.api.get(f"/models/{model_id}").json() for model_id in listed] == models[::-1]


def test_a_full_memory_store_refuses_rather_than_forgets(tmp_path):
    with Server(tmp_path, workers=1, store="memory", max_memory_store_size="1300KiB") as server:
        first, second = (server.api.fit(LARGE, target="y") for _ in range(2))
        assert "max_memory_store_size" in server.api.expect(507, "/fit", LARGE, target="y")["detail"]
        assert server.api.diagnose(first) == server.api.diagnose(second)
        server.api.delete(f"/models/{first['model_id']}")
        server.api.fit(LARGE, target="y")


def test_a_damaged_record_affects_only_itself(tmp_path):
    with Server(tmp_path, workers=1) as server, closing(sqlite3.connect(tmp_path / "glmserve.sqlite")) as database:
        api = server.api
        sound, flipped, wrecked, cut = (api.fit(data, target="y") for data in (SMALL, SMALL, SMALL, LARGE))
        (stored,) = database.execute("SELECT model FROM models WHERE id = ?", [flipped["model_id"]]).fetchone()
        with database:
            changed = stored[:-3] + bytes([stored[-3] ^ 1]) + stored[-2:]
            database.execute("UPDATE models SET model = ? WHERE id = ?", [changed, flipped["model_id"]])
            database.execute(
                "UPDATE models SET about = '{', reply = x'00', model = 'a' WHERE id = ?", [wrecked["model_id"]]
            )
        os.truncate(tmp_path / "datasets" / f"{cut['dataset_id']}.arrow", 1000)
        for route, data, model in [
            ("/predict", SMALL, flipped),
            ("/predict", SMALL, wrecked),
            ("/diagnostics", None, cut),
        ]:
            assert "damaged" in api.expect(409, route, data, model_id=model["model_id"])["detail"]
        assert api.get(f"/models/{wrecked['model_id']}").status_code == 409
        assert len(api.get("/models").json()["items"]) == 3
        assert api.predict(cut, SMALL) and api.diagnose(sound)
        assert {api.delete(f"/models/{model['model_id']}").status_code for model in (flipped, wrecked, cut)} == {204}


def test_deleting_removes_the_rows_from_the_disk(tmp_path):
    def is_on_disk():
        return any(b"confidential" in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())

    with Server(tmp_path, workers=1) as server:
        for data in (SMALL, LARGE):
            rows = {**data, "g": np.resize(["confidential", "other"], len(data["x"]))}
            model = server.api.fit(rows, target="y")
            job = server.api.begin("/predict", rows, model_id=model["model_id"], keep="g")
            assert server.api.ended(job) and is_on_disk()
            for address in (f"/models/{model['model_id']}", job):
                server.api.delete(address)
            eventually(lambda: not is_on_disk())


@pytest.mark.slow
def test_a_backup_made_in_use_restores_everything(tmp_path):
    with Server(tmp_path / "live", workers=1) as live:
        models = [live.api.fit(data, target="y") for data in (SMALL, LARGE)]
        live.api.put("/aliases/current", json={"model_id": models[1]["model_id"]})
        expected = [live.api.diagnose(model) for model in models]
        command = [sys.executable, "-m", "glmserve", "backup", tmp_path / "copy", "--data-dir", tmp_path / "live"]
        backup = subprocess.Popen(command)
        while backup.poll() is None:
            live.api.delete(f"/models/{live.api.fit(LARGE, target='y')['model_id']}")
        assert backup.returncode == 0
    with Server(tmp_path / "copy", workers=1) as restored:
        assert [restored.api.diagnose(model) for model in (models[0], {"model_id": "current"})] == expected
        assert all(restored.api.diagnose(model) for model in restored.api.get("/models").json()["items"])


def test_a_store_of_format_1_opens_whole(tmp_path):
    with tarfile.open(Path(__file__).parent / "stored/format-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    expected = json.loads((tmp_path / "expected.json").read_text())
    with Server(tmp_path / "store", workers=1) as server:
        api = server.api
        assert api.get("/datasets").json()["items"] == expected["datasets"][::-1]
        assert api.get("/models/live").json() == expected["models"][0]
        assert len(api.get("/models?tag=kept").json()["items"]) == 1
        for model, before in zip(expected["models"], expected["predictions"], strict=True):
            assert api.get(f"/models/{model['model_id']}").json() == model
            assert api.ended(api.begin("/diagnostics", model_id=model["model_id"]))["status"] == "succeeded"
            ((then,), (now,)) = (
                reply["predictions"].values() for reply in (before, api.predict(model, expected["rows"]))
            )
            means = [result.get("mean") or list(result["probabilities"].values()) for result in (now, then)]
            np.testing.assert_allclose(*means, rtol=1e-10)


def test_the_migrations_give_the_declared_tables(context):
    with context.store.connections.reading() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_a_later_format_is_refused(tmp_path):
    with closing(Database(Settings(data_dir=tmp_path))) as store, store.connections.writing() as connection:
        connection.exec_driver_sql("UPDATE store_format SET version = 99")
    with pytest.raises(RefusalError, match="later glmserve"):
        Database(Settings(data_dir=tmp_path))
