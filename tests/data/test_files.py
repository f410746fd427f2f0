"""One small table, saved in everyday ways, gives the fit that numpy finds for it."""

import gzip
import io
import unicodedata
from decimal import Decimal

import numpy as np
import orjson
import pandas as pd
import pyarrow as pa
import pytest

from harness import codes, column, statistics

N = 24
rng = np.random.default_rng(3)
TABLE = pd.DataFrame(
    {
        "region": rng.choice(["São Paulo", "Zürich", "north"], N),
        "income": rng.normal(2000, 3000, N).round(2),
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 360, N), "D"),
        "member": rng.random(N) < 0.5,
        "zip": rng.choice(["01234", "90210"], N),
        "y": rng.normal(5, 4, N).round(2),
    }
)
TABLE.loc[4, "income"] = np.nan
PLAIN = TABLE.assign(day=TABLE.day.dt.strftime("%Y-%m-%d"))
TOTALS = f"{TABLE.income.sum():.2f},,,,{TABLE.y.sum():.2f}\n"


def expected():
    rows = TABLE.dropna()
    design = {
        "intercept": np.ones(N - 1),
        "region[Zürich]": rows.region == "Zürich",
        "region[north]": rows.region == "north",
        "income": rows.income,
        "day": (rows.day - pd.Timestamp("1970-01-01")).dt.days,
        "member[true]": rows.member,
        "zip[90210]": rows.zip == "90210",
    }
    matrix = np.column_stack([*design.values()]).astype(float)
    return dict(zip(design, np.linalg.lstsq(matrix, rows.y)[0], strict=True))


def csv(table=PLAIN, **options):
    return table.to_csv(**{"index": False, "lineterminator": "\n"} | options)


def incomes(write, **options):
    return csv(PLAIN.assign(income=PLAIN.income.map(write, na_action="ignore")), **options)


def dates(spelling):
    return csv(TABLE, date_format=spelling)


def saved(write, **options):
    buffer = io.BytesIO()
    write(buffer, **options)
    return buffer.getvalue()


def arrow(new=pa.ipc.new_file, compression=None, **types):
    table = pa.Table.from_pandas(TABLE)
    for name, kind in types.items():
        table = table.set_column(table.column_names.index(name), name, table[name].cast(kind))
    sink = pa.BufferOutputStream()
    with new(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
        writer.write_table(table, max_chunksize=10)
    return sink.getvalue().to_pybytes()


def workbook(table=TABLE, **options):
    return saved(table.to_excel, **{"index": False, "engine": "xlsxwriter"} | options)


CSV = csv()
TEXTS = {
    "plain": CSV,
    "crlf": csv(lineterminator="\r\n"),
    "cr": csv(lineterminator="\r"),
    "bom": "\ufeff" + CSV,
    "no last line end": CSV.rstrip(),
    "tabs": csv(sep="\t"),
    "bars": csv(sep="|"),
    "semicolons": csv(sep=";"),
    "stated separator": "sep=;\n" + csv(sep=";"),
    "decimal commas": csv(sep=";", decimal=","),
    "quoted decimal commas": csv(decimal=","),
    "all quoted": csv(quoting=1),
    "spaces": CSV.replace(",", " , "),
    "spaces before quotes": csv(quoting=1).replace(",", ", "),
    "trailing separators": CSV.replace("\n", ",\n"),
    "row labels": csv(index=True),
    "title": "Claims, 2024\n\n" + CSV,
    "padded title": "Claims,,,,,\n,,,,,\n" + CSV,
    "comments": "# exported\n# by a script\n" + CSV,
    "double spacing": CSV.replace("\n", "\n\n"),
    "blank rows": CSV + ",,,,,\n" * 3,
    "markdown fence": f"```csv\n{CSV}```\n",
    "note": CSV + "\nFigures are provisional\n",
    "source": CSV + "Source: a survey, 2024\n",
    "row count": CSV + f"({N} rows)\n",
    "total": f"{CSV}Total,{TOTALS}",
    "total in French": f"{CSV}Total général,{TOTALS}",
    "total with no label": f"{CSV},{TOTALS}",
    "total, mean and note": f"{CSV}Total,{TOTALS}Average,{TABLE.income.mean():.2f},,,,\n\nProvisional\n",
    "joined files": csv(PLAIN[:9]) + csv(PLAIN[9:]),
    "NA": csv(na_rep="NA"),
    "#N/A": csv(na_rep="#N/A"),
    "thousands": incomes("{:,.2f}".format),
    "German thousands": incomes(lambda v: f"{v:,.2f}".translate(str.maketrans(",.", ".,")), sep=";", decimal=","),
    "spaced thousands": incomes(lambda v: f"{v:,.2f}".replace(",", "\u202f")),
    "currency": incomes("${:,.2f}".format),
    "brackets": incomes(lambda v: f"({-v})" if v < 0 else str(v)),
    "trailing minus": incomes(lambda v: f"{-v}-" if v < 0 else str(v)),
    "typeset minus": incomes(lambda v: str(v).replace("-", "−")),
    "exponents": incomes("{:.8E}".format),
    "day first": dates("%d/%m/%Y"),
    "month first": dates("%m/%d/%y"),
    "dotted dates": dates("%d.%m.%Y"),
    "month names": dates("%B %d, %Y"),
    "short month names": dates("%d-%b-%y"),
    "midnight": dates("%Y-%m-%d 00:00:00"),
    "zone": dates("%Y-%m-%dT02:00:00+02:00"),
    "capital truth": CSV.replace("True", "TRUE").replace("False", "FALSE"),
    "decomposed accents": CSV.replace("Zürich", unicodedata.normalize("NFD", "Zürich"), 2),
    "invisible characters": CSV.replace("o P", "o\u00a0P", 1).replace("north", "north\u200b", 1),
    "json rows": PLAIN.to_json(orient="records"),
    "json lines": PLAIN.to_json(orient="records", lines=True),
    "json columns": orjson.dumps(PLAIN.to_dict("list")).decode(),
    "json with numbers as text": PLAIN.astype({"y": str}).to_json(orient="records"),
}
FILES = {name: text.encode() for name, text in TEXTS.items()} | {
    "gzip": gzip.compress(CSV.encode()),
    "xlsx": workbook(),
    "xlsx away from the corner": workbook(startrow=3, startcol=2),
    "xlsx with row labels": workbook(index=True),
    "xlsx of text": workbook(PLAIN.astype(str)),
    "xlsx with merged labels": workbook(TABLE.sort_values("region").set_index(["region", "zip"]), index=True),
    "parquet": TABLE.to_parquet(),
    "parquet with an index": TABLE.sample(frac=1, random_state=0).to_parquet(),
    "parquet with categories": TABLE.astype({"region": "category", "zip": "category"}).to_parquet(),
    "parquet with nullable types": TABLE.convert_dtypes().to_parquet(),
    "parquet with decimals": TABLE.assign(y=TABLE.y.map(str).map(Decimal)).to_parquet(),
    "feather": saved(TABLE.to_feather),
    "arrow stream": arrow(pa.ipc.new_stream, "zstd"),
    "arrow with views": arrow(region=pa.string_view(), day=pa.date32()),
    "arrow with bytes": arrow(region=pa.binary(), day=pa.timestamp("ns", "UTC")),
}


@pytest.mark.parametrize("name", FILES)
def test_every_way_of_saving_gives_the_same_fit(api, name):
    model = api.fit(FILES[name], target="y")
    assert column(model) == pytest.approx(expected(), rel=1e-7)
    assert (statistics(model)["n_rows"], statistics(model)["n_dropped"]) == (N - 1, 1)
    assert ("total_row" in codes(model)) == name.startswith("total")


@pytest.mark.parametrize("name", ["plain", "decimal commas", "day first", "json lines", "xlsx", "parquet", "gzip"])
def test_every_way_in_gives_the_same_fit_and_predictions(api, name):
    raw = api.post("/fit", params={"target": "y"}, content=FILES[name]).json()
    dataset_id = api.post("/datasets", content=FILES[name]).json()["dataset_id"]
    stored = api.fit(dataset_id=dataset_id, target="y")
    assert column(raw) == column(stored) == pytest.approx(expected(), rel=1e-7)
    means = api.predict(raw, PLAIN.to_dict("list"))["predictions"]["y"]["mean"]
    assert [row for row, mean in enumerate(means) if mean is None] == [4]
    assert api.predict(raw, FILES[name])["predictions"]["y"]["mean"] == pytest.approx(means)
    assert api.predict(raw, dataset_id=dataset_id)["predictions"]["y"]["mean"] == pytest.approx(means)


def test_json_under_a_comment_is_refused_as_json(api):
    assert "not valid JSON" in api.refusal("/fit", b"// exported\n" + FILES["json rows"], target="y")["detail"]


def test_a_dataset_lists_its_types(api):
    listed = [item["type"] for item in api.upload(FILES["plain"])["columns"]]
    assert listed == ["text", "number", "datetime", "boolean", "text", "number"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_has_to_be_named(api, encoding):
    file = CSV.encode(encoding)
    assert "`encoding`" in api.refusal("/fit", file, target="y")["detail"]
    assert column(api.fit(file, target="y", encoding=encoding)) == pytest.approx(expected(), rel=1e-7)
    headers = {"Content-Type": f"text/csv; charset={encoding}"}
    assert "region[Zürich]" in column(api.post("/fit?target=y", content=file, headers=headers).json())


@pytest.mark.parametrize("name", ["gzip", "xlsx", "parquet", "feather", "arrow stream", "json rows"])
def test_a_file_cut_short_is_refused(api, name):
    file = FILES[name]
    assert api.refusal("/fit", file[: len(file) // 2], target="y")["code"] in ("invalid_data", "invalid_request")


@pytest.mark.parametrize("values", [pd.cut(TABLE.y, 3), TABLE.y.map(lambda v: [v])], ids=["intervals", "lists"])
def test_a_column_that_cannot_be_read_matters_only_when_used(api, values):
    file = saved(TABLE.assign(odd=values).to_feather)
    assert statistics(api.fit(file, formula="y ~ income"))["n_rows"] == N - 1
    assert "'odd' has the type" in api.refusal("/fit", file, formula="y ~ odd")["detail"]
