"""One table gives R's model whichever program wrote it. r/write.R simulated it, and wrote R's files and answer."""

import io
import json
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

from fitting.reference import scored
from harness import codes, column

FOLDER = Path(__file__).parent / "r"
ANSWER = json.loads((FOLDER / "answer.json").read_text())
TABLE = pd.DataFrame(ANSWER["rows"]).astype({"joined": "M8[s]"})
POLARS = pl.from_pandas(TABLE).with_columns(pl.col("joined").dt.date())


def saved(write, **options):
    write(buffer := io.BytesIO(), **options)
    return buffer.getvalue()


def by_duckdb(suffix, folder):
    with duckdb.connect() as database:
        database.register("rows", TABLE)
        database.execute(f"COPY rows TO '{folder / suffix}'")
    return (folder / suffix).read_bytes()


WRITERS = {
    **{path.name: lambda _, path=path: path.read_bytes() for path in sorted(FOLDER.glob("*.csv"))},
    "pandas csv": lambda _: saved(TABLE.to_csv),
    "pandas json": lambda _: saved(TABLE.to_json, orient="records", date_format="iso"),
    "pandas parquet": lambda _: saved(TABLE.astype({"job": "category", "share": "float32"}).to_parquet),
    "pandas feather": lambda _: saved(TABLE.convert_dtypes().to_feather),
    "pandas xlsx": lambda _: saved(TABLE.to_excel, index=False, engine="xlsxwriter"),
    "polars csv": lambda _: saved(POLARS.write_csv),
    "polars json lines": lambda _: saved(POLARS.write_ndjson),
    "polars parquet": lambda _: saved(POLARS.cast({"job": pl.Categorical}).write_parquet),
    "polars arrow": lambda _: saved(POLARS.cast({"country": pl.Categorical, "share": pl.Float32}).write_ipc),
    "polars xlsx": lambda _: saved(POLARS.write_excel),
    **{
        f"duckdb {kind}": lambda folder, kind=kind: by_duckdb(f"rows.{kind}", folder)
        for kind in ("csv", "parquet", "json")
    },
    "excel csv": lambda _: saved(
        TABLE.assign(member=TABLE.member.astype(str).str.upper()).to_csv,
        index=False,
        encoding="utf-8-sig",
        lineterminator="\r\n",
        date_format="%m/%d/%Y",
    ),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_each_writer_gives_rs_model(api, writer, tmp_path):
    file, plain = WRITERS[writer](tmp_path), api.fit(ANSWER["rows"], target="y")
    for model in (api.fit(file, target="y"), api.fit(dataset_id=api.upload(file)["dataset_id"], target="y")):
        assert column(model) == pytest.approx(column(plain), rel=1e-9)
        assert "country[NA]" in column(model)
        assert codes(model) <= {"rows_dropped", "na_is_level"}
    for own, rows in ((model, ANSWER["rows"]), (model, file), (plain, file)):
        assert_allclose(scored(api.predict(own, rows)), np.array(ANSWER["fitted"], float), atol=1e-9)
