"""Small files that unpack to large tables are refused from what they state, before they are unpacked."""

import gzip
import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
import xlsxwriter

from harness import Server

ZEROS = pa.table({"x": np.zeros(2**20)})


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    limits = {"max_body_size": "100KiB", "max_file_size": "200KiB", "max_decompressed_size": "1MiB", "max_columns": 50}
    with Server(tmp_path_factory.mktemp("strict"), **limits) as server:
        yield server.api


def arrow(new):
    sink = pa.BufferOutputStream()
    with new(sink, ZEROS.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_table(ZEROS)
    # A reader that unpacked the batch before judging its size would report damage instead.
    return sink.getvalue().to_pybytes().replace(b"\x28\xb5\x2f\xfd", b"torn")


def parquet():
    sink = io.BytesIO()
    pyarrow.parquet.write_table(ZEROS, sink)
    return sink.getvalue()


def workbook(far_value):
    sink = io.BytesIO()
    with xlsxwriter.Workbook(sink) as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["x", 1, 2])
        sheet.write("XFD1048576", far_value, book.add_format({"bold": True}))
    return sink.getvalue()


LARGE = {
    "gzip": lambda: gzip.compress(b"x\n" + b"1\n" * 2**20),
    "gzip in parts": lambda: gzip.compress(b"1\n" * 2**18) * 8,
    "parquet": parquet,
    "arrow file": lambda: arrow(pa.ipc.new_file),
    "arrow stream": lambda: arrow(pa.ipc.new_stream),
    "sparse sheet": lambda: workbook(1),
}


@pytest.mark.parametrize("name", LARGE)
def test_what_unpacks_too_far_is_refused(strict, name):
    problem = strict.refusal("/datasets", LARGE[name]())
    assert problem["code"] == "too_large"
    assert "`max_decompressed_size`" in problem["detail"]


def test_a_far_cell_with_only_a_format_does_not_count(strict):
    assert strict.upload(workbook(None))["n_rows"] == 2


def test_too_many_columns_are_refused(strict):
    names = [f"c{index}" for index in range(51)]
    for data in ({name: [1] for name in names}, f"{','.join(names)}\n{'1,' * 50}1\n".encode()):
        assert "51 columns" in strict.refusal("/datasets", data)["detail"]


def test_a_file_may_be_larger_than_json(strict):
    assert strict.upload(b"x\n" + b"1\n" * 60_000)["n_rows"] == 60_000


@pytest.mark.parametrize(
    "body", [b"x\n" + b"1\n" * 110_000, b'{"x": [' + b"1," * 60_000 + b"1]}"], ids=["file", "json"]
)
def test_a_body_over_the_limit_is_413_whether_or_not_it_states_its_length(strict, body):
    for content in (body, iter([body])):
        response = strict.post("/datasets", content=content)
        assert (response.status_code, response.json()["code"]) == (413, "too_large")
