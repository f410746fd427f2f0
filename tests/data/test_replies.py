"""Predictions as CSV, Arrow and Parquet."""

import csv
import io
from datetime import date

import orjson
import pyarrow as pa
import pyarrow.parquet
import pytest

READERS = {
    "application/vnd.apache.arrow.file": lambda source: pa.ipc.open_file(source).read_all(),
    "application/vnd.apache.arrow.stream": lambda source: pa.ipc.open_stream(source).read_all(),
    "application/vnd.apache.parquet": pyarrow.parquet.read_table,
}


@pytest.fixture
def score(api):
    model = api.fit({"x": [0, 1, 2, 3], "y": [1, 3, 5, 7]}, target="y")

    def reply(accept, data, **fields):
        response = api.send_data("/predict", data, {"Accept": accept}, model_id=model["model_id"], **fields)
        assert response.headers["content-type"].startswith(accept), response.text
        return response

    return reply


@pytest.mark.parametrize("accept", READERS)
def test_binary_replies_keep_types_gaps_and_warnings(score, accept):
    data = {"id": ["007", "=A1"], "day": ["2024-02-29", None], "ok": [True, False], "x": [1, None]}
    table = READERS[accept](pa.BufferReader(score(accept, data, keep=["id", "day", "ok"]).content))
    assert table.to_pylist() == [
        {"id": "007", "day": date(2024, 2, 29), "ok": True, "y.mean": pytest.approx(3)},
        {"id": "=A1", "day": None, "ok": False, "y.mean": None},
    ]
    assert [item["code"] for item in orjson.loads(table.schema.metadata[b"warnings"])] == ["missing_inputs"]


def test_text_in_a_csv_reply_is_never_a_formula(score):
    texts = ["=1+1", "+A1", "-A1", "@SUM(A1)", " =A1"]
    reply = score("text/csv", {"=name": texts, "x": [-1] * 5}, keep=["=name", "x"])
    header, *rows = csv.reader(io.StringIO(reply.text))
    assert header == ["'=name", "x", "y.mean"]
    assert [row[:2] for row in rows] == [["'" + text.strip(), "-1"] for text in texts]


def test_a_csv_reply_numbers_its_rows_when_a_reader_could_lose_count(score):
    gap = score("text/csv", {"x": [None, 2]})
    assert gap.text.splitlines()[:2] == ['"row","y.mean"', "0,"]
    assert gap.headers["Glmserve-Warnings"] == "missing_inputs;count=1"
    (row,) = csv.DictReader(io.StringIO(score("text/csv", {"x": [0, 2]}, where="x > 1").text))
    assert (row["row"], float(row["y.mean"])) == ("1", pytest.approx(5))
