"""What a file declares is kept: categories and their order, zones, precision, quotes, and which sheet is visible."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest
import xlsxwriter
from numpy.testing import assert_allclose, assert_array_equal

from fitting.reference import scored
from glmserve.tables.singles import as_written
from harness import codes, column, statistics

GRADES = ["poor", "fair", "good"]
Y = [1.0, 2, 4, 3, 4, 6]


def saved(write, **options):
    write(buffer := io.BytesIO(), **options)
    return buffer.getvalue()


def both_ways(api, file, **fields):
    """A fit of the file, which a fit of its dataset must equal."""
    model = api.fit(file, **fields)
    assert column(api.fit(dataset_id=api.upload(file)["dataset_id"], **fields)) == pytest.approx(column(model))
    return model


def categories(values, order, ordered=False):
    return pd.DataFrame({"g": pd.Categorical(values, order, ordered), "y": Y})


@pytest.mark.parametrize(
    "file",
    [
        categories(GRADES * 2, GRADES).to_parquet(),
        categories(GRADES * 2, [*GRADES, "superb"], ordered=True).to_parquet(row_group_size=2),
        saved(categories(GRADES * 2, GRADES).to_feather),
        saved(pl.DataFrame({"g": pl.Series(GRADES * 2, dtype=pl.Enum(GRADES)), "y": Y}).write_parquet),
    ],
)
def test_a_declared_order_gives_the_reference_the_codes_and_comparisons(api, file):
    assert column(both_ways(api, file, target="y")) == pytest.approx({"intercept": 2, "g[fair]": 1, "g[good]": 3})
    model = both_ways(api, file, formula="y ~ as.numeric(g) + I(g > 'poor')")
    reordered = pd.DataFrame({"g": pd.Categorical(["good", "poor"], ["good", "poor"], ordered=True)}).to_parquet()
    for rows in ({"g": ["good", "poor"]}, b"g\ngood\npoor\n", reordered):
        assert_allclose(scored(api.predict(model, rows)), [5, 2])
    assert "no place in the order" in api.refusal("/fit", file, formula="y ~ I(g > 'Poor')")["detail"]


def test_a_dictionary_in_the_order_of_the_rows_declares_none(api):
    table = pa.table({"g": pa.array(GRADES * 2).dictionary_encode(), "y": Y})
    polars = pl.DataFrame({"g": pl.Series(GRADES * 2, dtype=pl.Categorical), "y": Y})
    for file in (saved(lambda sink: pyarrow.parquet.write_table(table, sink)), saved(polars.write_ipc)):
        assert list(column(api.fit(file, target="y"))) == ["intercept", "g[good]", "g[poor]"]


@pytest.mark.parametrize("write", ["to_parquet", "to_feather"])
def test_categories_of_whole_numbers_are_a_factor(api, write):
    file = saved(getattr(categories([3, 10, 20] * 2, [3, 10, 20]), write))
    model = both_ways(api, file, target="y")
    assert column(model) == pytest.approx({"intercept": 2, "g[10]": 1, "g[20]": 3})
    for rows in ({"g": [20, 3]}, b"g\n20.0\n3.0\n"):
        assert_allclose(scored(api.predict(model, rows)), [5, 2])
    assert statistics(api.fit(file, formula="y ~ 1", where="g == 3 | g > 10"))["n_rows"] == 4
    assert list(column(both_ways(api, file, target="y", types={"g": "number"}))) == ["intercept", "g"]


def test_the_event_and_the_classes_follow_the_declared_order(api):
    file = categories(["well", "well", "ill"] * 2, ["well", "ill"], ordered=True).to_parquet()
    model = both_ways(api, file, formula="g ~ 1", family="binomial")
    assert (model["spec"]["positive"], column(model)["intercept"]) == ("ill", pytest.approx(np.log(1 / 2)))
    classes = api.fit(categories(GRADES * 2, GRADES).to_parquet(), formula="g ~ 1", family="multinomial")
    assert list(api.predict(classes, {"y": [0]})["predictions"]["g"]["probabilities"]) == GRADES


@pytest.mark.parametrize("zone", ["Asia/Tokyo", "America/Los_Angeles"])
def test_the_calendar_is_that_of_the_times_own_zone(api, zone):
    times = pd.Series(pd.date_range("2023-12-25", periods=60, freq="103h", tz=zone))
    parts = times.dt.month + 0.1 * times.dt.hour + 0.01 * times.dt.day_of_year + 0.001 * times.dt.isocalendar().week
    frame = pd.DataFrame({"t": times, "y": parts.astype(float)})
    spelled = frame.assign(t=times.dt.strftime("%d %b %Y %H:%M %z"))
    for file in (frame.to_parquet(), saved(frame.to_csv), saved(spelled.to_csv)):
        model = both_ways(api, file, formula="y ~ month(t) + hour(t) + yday(t) + week(t)")
        assert_allclose([*column(model).values()], [0, 1, 0.1, 0.01, 0.001], atol=1e-9)
        before = {"2023-12-25T01:00": 1, "2023-12-25": 0, "2023-12-25T01:00Z": int(zone == "Asia/Tokyo")}
        for moment, n_rows in before.items():
            assert statistics(api.fit(file, formula="y ~ 1", where=f"t >= '{moment}'"))["n_rows"] == 60 - n_rows
    model = api.fit(frame.to_parquet(), formula="y ~ month(t) + hour(t) + yday(t) + week(t) + t")
    for rows in (
        frame.to_json(orient="records", date_format="iso"),
        frame.assign(t=times.dt.tz_localize(None)).to_csv(),
    ):
        assert_allclose(scored(api.predict(model, rows.encode())), frame.y, atol=1e-7)
    alone = scored(api.predict(model, {"t": ["2024-02-01T18:00"]}))
    for company in ("2024-02-01T18:00Z", "2024-02-01T18:00+03:00"):
        assert_allclose(scored(api.predict(model, {"t": ["2024-02-01T18:00", company]}))[:1], alone)
    for where in ("t == min(t)", "t >= max(t)"):
        assert statistics(api.fit(frame.to_parquet(), formula="y ~ 1", where=where))["n_rows"] == 1
    assert "own zone" in api.get(f"/models/{model['model_id']}/export?format=sql").json()["detail"]
    assert api.get(f"/models/{model['model_id']}/report").status_code == 200


def test_a_single_is_the_decimal_that_it_was_written_as(rng):
    decimals = np.array(
        [
            f"{m}e{e}"
            for m, e in zip(rng.integers(-999_999, 999_999, 50_000), rng.integers(-15, 1, 50_000), strict=True)
        ],
        float,
    )
    assert_array_equal(as_written(decimals.astype(np.float32)), decimals)
    anything = rng.integers(0, 2**32, 50_000, np.uint32).view(np.float32)
    with np.errstate(invalid="ignore"):
        assert_array_equal(as_written(anything).astype(np.float32), anything)


def test_singles_compare_and_match_as_written(api):
    file = pd.DataFrame({"dose": np.float32([0.1, 0.3, 0.7] * 2), "y": Y}).to_parquet()
    assert statistics(both_ways(api, file, formula="y ~ 1", where="dose <= 0.3"))["n_rows"] == 4
    assert_allclose(scored(api.predict(api.fit(file, formula="y ~ factor(dose)"), {"dose": [0.7]})), [5])


def test_far_timestamps_of_spark_do_not_wrap_round(api):
    table = pa.table({"t": pa.array(np.array(["0001-01-01", "2020-05-05", "9999-12-31"], "M8[us]")), "y": Y[:3]})
    file = saved(lambda sink: pyarrow.parquet.write_table(table, sink, use_deprecated_int96_timestamps=True))
    model = api.fit(file, formula="y ~ factor(year(t))")
    assert list(column(model)) == ["intercept", "year(t)[2020]", "year(t)[9999]"]


@pytest.mark.parametrize("n_copies", [1, 5000], ids=["small", "large"])
@pytest.mark.parametrize(
    ("header", "cells", "levels"),
    [
        ("g,y", ["red", "NA", "blue"], ["blue", "red"]),
        ("g,y", ["M", "NA", "F"], ["F", "M"]),
        ("g,y", ["YES", "NA", "NO"], ["NO", "YES"]),
        ("g,y", ["DE", "NA", "US"], ["DE", "NA", "US"]),
        ("g,y", ["EMEA", "NA", "APAC"], ["APAC", "EMEA", "NA"]),
        ("g,y", ["red", '"NA"', '"say ""NA"", twice"'], ["NA", "red", 'say "NA", twice']),
        ('"g","y"', ['"DE"', "NA", '"US"'], ["DE", "US"]),
        ('"g","y"', ['"NA"', "NA", '"US"'], ["NA", "US"]),
    ],
)
def test_a_bare_na_is_a_gap_unless_it_is_a_code(api, header, cells, levels, n_copies):
    file = "\n".join([header, *[f"{cell},{y}" for cell, y in zip(cells * 2, Y, strict=True)] * n_copies]).encode()
    model = both_ways(api, file, target="y")
    assert model["terms"][0]["learned"]["levels"] == levels
    assert np.isnan(scored(api.predict(model, file))[:3]).sum() == 3 - len(levels)
    alone = scored(api.predict(model, f"{header}\n{cells[1]},0\n".encode()))
    assert_allclose(alone, scored(api.predict(model, file))[1])


def test_text_keeps_its_spelling(api):
    versions = {"v": ["3.1", "3.10", "3.9"] * 2, "y": Y}
    file = pd.DataFrame(versions).to_csv(index=False).encode()
    assert "one number but two labels" in api.refusal("/fit", file, formula="y ~ factor(v)")["detail"]
    stored = {"dataset_id": api.upload(file)["dataset_id"], "formula": "y ~ factor(v)"}
    assert "when you upload it" in api.refusal("/fit", **stored, types={"v": "text"})["detail"]
    for data, types in [(versions, {}), (file, {"v": "text"}), (file.replace(b"3.9", b"next"), {})]:
        model = api.fit(data, formula="y ~ factor(v)", types=types)
        assert_allclose(scored(api.predict(model, b"v\n3.10\n3.1\n")), [3, 2])
        assert_allclose(scored(api.predict(model, dataset_id=api.upload(b"v\n3.10\n")["dataset_id"])), [3])
        assert api.refusal("/predict", {"v": ["3.100"]}, model_id=model["model_id"])["code"] == "unseen_level"


def test_ids_that_have_lost_digits_are_refused_as_levels(api):
    body = '{"formula": "y ~ factor(id)", "data": {"y": [1, 2], "id": [100000000000000000001, 100000000000000000002]}}'
    assert "Send such IDs as text" in api.post("/fit", content=body).json()["detail"]


def test_the_first_visible_sheet_with_a_table_is_read(api):
    with xlsxwriter.Workbook(file := io.BytesIO()) as book:
        sheets = {name: book.add_worksheet(name) for name in ("old", "blank", "about", "2024", "2025")}
        for name, slope in (("old", 9), ("2024", 2), ("2025", 3)):
            for row, cells in enumerate([["x", "y"], *([x, slope * x] for x in range(4))]):
                sheets[name].write_row(row, 0, cells)
        for row, cells in enumerate([["Field", "Meaning"], ["x", "The dose"], ["y", "The response"], ["Version", 2]]):
            sheets["about"].write_row(row, 0, cells)
        sheets["about"].activate()
        sheets["old"].hide()
    for sheet, slope in (({}, 2), ({"sheet": "2025"}, 3), ({"sheet": "OLD"}, 9)):
        assert column(api.fit(file.getvalue(), target="y", **sheet))["x"] == pytest.approx(slope)
    assert "'2025'" in api.refusal("/fit", file.getvalue(), target="y", sheet="next")["detail"]
    assert "`sheet` applies only" in api.refusal("/fit", b"x,y\n1,2\n", target="y", sheet="2024")["detail"]


def test_a_nested_column_does_not_spoil_an_upload(api):
    data = {"x": [1, 2], "tags": [["a"], []], "y": [2, 4]}
    for sent in (data, pd.DataFrame(data).to_parquet()):
        dataset = api.upload(sent)
        assert ([own["name"] for own in dataset["columns"]], codes(dataset)) == (["x", "y"], {"column_left_out"})
