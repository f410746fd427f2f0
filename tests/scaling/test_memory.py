"""Rows that far outgrow the memory limit."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

from glmserve.core import spill
from glmserve.core.limits import Limits
from harness import Server

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="rows spill only on Linux")


def test_spilled_arrays_keep_their_values(tmp_path, rng):
    def work():
        assert spill.make_room(2, "Rows")
        live = []
        for turn in range(60):
            array = np.zeros(rng.integers(1, 2_000_000))
            assert not array.any()
            array += turn
            array.resize(rng.integers(1, 2_000_000), refcheck=False)
            live.append((array, array.sum()))
            live = [item for item in live if rng.random() < 0.8]
        return live

    outlasting = spill.within(tmp_path, Limits(memory_limit=1), work)
    assert outlasting and all(array.sum() == total for array, total in outlasting)


def memory_added(folder, limit, steps):
    with Server(folder, memory_limit=limit, workers=1) as server, ThreadPoolExecutor(1) as pool:
        workers, private = server.workers(), []
        running = pool.submit(steps, server.api)
        while not running.done():
            private.append(sum((memory := worker.memory_info()).rss - memory.shared for worker in workers))
            time.sleep(0.005)
        running.result()
    return max(private) - private[0]


@pytest.mark.slow
def test_every_step_stays_within_the_limit(tmp_path, policies):
    limit, header, *body = 2**27, *policies.to_csv(index=False).encode().partition(b"\n")
    file = header + body[0] + body[1] * 15

    def steps(api):
        dataset_id = api.upload(file)["dataset_id"]
        model = api.fit(dataset_id=dataset_id, formula="y ~ bs(x, 8) + z + g", family="poisson", exposure="years")
        api.diagnose(model, dataset_id=dataset_id)
        fields = {"model_id": model["model_id"], "dataset_id": dataset_id}
        scores = api.send_data("/predict", None, {"Accept": "text/csv"}, **fields)
        assert scores.content.count(b"\n") == 15 * len(policies) + 1

    assert memory_added(tmp_path, limit, steps) < limit


@pytest.mark.slow
def test_long_ids_and_a_stray_quote_stay_within_the_limit(tmp_path):
    limit, n_rows = 2**27, 600_000
    notes = pd.DataFrame({"note": [f"{row:0400}x" for row in range(n_rows)], "y": range(n_rows)}).to_parquet()
    unclosed = b"x,g,y\n" + b"0.5,b,1\n" * 1000 + b'1,"b,1\n' + b"0.5,b,1\n" * 7_000_000

    def steps(api):
        (warning,) = api.upload(notes)["warnings"]
        assert (warning["code"], warning["columns"]) == ("doubtful_column", ["note"])
        assert "line 1002 is never closed" in api.post("/datasets", content=unclosed).json()["detail"]

    assert memory_added(tmp_path, limit, steps) < limit


@pytest.mark.slow
def test_one_long_text_in_every_row_stays_one_text(tmp_path):
    limit, n_rows, file = 2**27, 3_000_000, pa.BufferOutputStream()
    note = pa.DictionaryArray.from_arrays(np.zeros(n_rows, np.int8), ["a" * 6_000_000])
    table = pa.table({"note": note, "y": np.arange(n_rows)})
    pyarrow.parquet.write_table(table, file, store_schema=False, dictionary_pagesize_limit=2**24)

    def steps(api):
        assert api.fit(file.getvalue().to_pybytes(), formula="y ~ 1")["fits"]["y"]["statistics"]["n_rows"] == n_rows

    assert memory_added(tmp_path, limit, steps) < limit
