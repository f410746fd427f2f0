"""Text that could be labels or something else is refused, and the field that the message names settles it."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from fitting.reference import scored
from harness import column, statistics

X = [3, 8, 15, 21, 40, 41]
DAYS = pd.Timestamp("2021-03-01") + pd.to_timedelta(X, "D")


def table(cells, ys=None):
    ys = ys or [2 * X[row % len(X)] for row in range(len(cells))]
    return pd.DataFrame({"x": cells, "y": ys}).to_csv(index=False).encode()


@pytest.mark.parametrize(
    ("cells", "field", "value"),
    [
        *(([*X, *[mark] * 9], "missing_values", [mark]) for mark in (":", ".a", "..", "not asked")),
        ([*X, ".a", ".b"], "missing_values", [".a", ".b"]),
        *(([spelling.format(x) for x in X], "types", {"x": "number"}) for spelling in ("{}.00 EUR", "CHF {}", "{} kg")),
        ([f"R$ {x},00" for x in X], "types", {"x": "number"}),
        (DAYS.strftime("%Y年%m月%d日"), "date_format", "%Y年%m月%d日"),
        (DAYS.strftime("%a %b %d 00:00:00 UTC %Y"), "date_format", "%a %b %d %T %Z %Y"),
        (DAYS.strftime("%y-%m-%d"), "date_order", "year_first"),
        (DAYS.strftime("%y/%m/%d"), "date_order", "year_first"),
    ],
)
def test_the_named_field_settles_a_doubt_for_the_fit_and_for_new_rows(api, cells, field, value):
    file = table(list(cells))
    detail = api.refusal("/fit", file, formula="y ~ x")["detail"]
    assert f"`{field}`" in detail
    assert any(f"'x' is '{cell}' in row" in detail for cell in cells)
    plain, settled = (api.upload(file, **fields)["dataset_id"] for fields in ({}, {field: value}))
    for fields in ({"data": file, field: value}, {"dataset_id": plain, field: value}, {"dataset_id": settled}):
        model = api.fit(formula="y ~ x", **fields)
        assert (column(model)["x"], statistics(model)["n_rows"]) == (pytest.approx(2), len(X))
        last = np.nan if len(cells) > len(X) else 2 * X[-1]
        assert_allclose([scored(api.predict(model, table([cell])))[0] for cell in (cells[1], cells[-1])], [16, last])
    assert len(column(api.fit(file, formula="y ~ factor(x)"))) == len(set(cells))


@pytest.mark.parametrize(
    "cells",
    [
        ["25-29", "30-34", "65+"],
        ["0", "1", "2-5", "6+"],
        ["0", "1", "2", "3+"],
        ["$10-$20", "$20-$30", "$30-$40"],
        ["2011-12", "2012-13", "2013-14"],
        ["1990-1999", "2000-2009", "2010-2019"],
        ["01", "02", "10"],
        ["1st", "2nd", "3rd"],
        ["1A", "2A", "3A"],
        ["Zone 1", "Zone 2", "Zone 3"],
        ["36 months", "60 months"],
        ["Q1", "Q2", "Q3"],
        ["none", "some", "1"],
    ],
)
def test_bands_and_codes_stay_factors(api, cells):
    assert len(column(api.fit(table(cells * 3), formula="y ~ x"))) == len(cells)


@pytest.mark.parametrize("spelling", ["%Y-%m", "%m/%Y", "%b %Y", "%Ym%m"])
def test_months_are_labels_or_dates_as_declared(api, spelling):
    months = pd.date_range("2020-11-01", periods=4, freq="MS")
    file = table([*months.strftime(spelling)] * 2, [*(months - months[0]).days] * 2)
    assert "looks like a date" in api.refusal("/fit", file, formula="y ~ x")["detail"]
    assert column(api.fit(file, formula="y ~ x", types={"x": "datetime"}))["x"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("spelling", "fields"),
    [("%d%b%Y", {}), ("%d%b%y:%H:%M:%S", {}), *((own, {"date_format": own}) for own in ("%Y%m%d", "%d%m%Y", "%Y.%j"))],
)
def test_other_spellings_of_a_date(api, spelling, fields):
    model = api.fit(table(DAYS.strftime(spelling).str.upper()), formula="y ~ x", **fields)
    assert_allclose(scored(api.predict(model, {"x": ["2021-03-02"]})), [2])


def test_a_date_format_that_cannot_work_is_refused(api):
    for pattern, words in (("%d %m", "needs a year"), ("%Y %Q", "'%Q'"), ("%Y %y", "at most once")):
        assert words in api.refusal("/fit", table(X), target="y", date_format=pattern)["detail"]
    detail = api.refusal("/fit", table(["28.02.2021", "01.03.2021", "31.02.2021"]), target="y", date_format="%d.%m.%Y")
    assert "'31.02.2021' in row 2" in detail["detail"]


def test_a_number_that_marks_a_gap_is_one_in_every_format(api):
    frame = pd.DataFrame({"x": [*X, -999.0], "y": [*np.multiply(X, 2), 5]})
    for sent in (frame.to_csv().encode(), frame.to_parquet(), frame.to_dict("list")):
        model = api.fit(sent, formula="y ~ x", missing_values=[-999])
        assert_allclose(scored(api.predict(model, {"x": [-999, 1]})), [np.nan, 2])
        assert np.isnan(scored(api.predict(model, {"x": -999})))


def test_strings_that_repeat_like_codes_are_refused_only_bare(api):
    data = {"x": ["4", "9", "12"] * 3, "y": [1, 5, 2] * 3}
    for source in (
        {"data": data},
        {"data": pd.DataFrame(data).to_parquet()},
        {"dataset_id": api.upload(data)["dataset_id"]},
    ):
        assert "repeats like a code" in api.refusal("/fit", formula="y ~ x", **source)["detail"]
        ways = [("log(x)", {}), ("factor(x)", {}), ("x", {"x": "number"}), ("x", {"x": "text"})]
        assert [len(column(api.fit(formula=f"y ~ {x}", types=types, **source))) for x, types in ways] == [2, 3, 2, 3]


def test_a_list_of_choices_is_no_decimal_beside_numbers_with_points(api):
    file = table(["1", "1,3", "2,3", "2"], [0.5, 1.25, 2.5, 3.75])
    assert "'1,3' in row 1" in api.refusal("/fit", file, formula="y ~ x")["detail"]
    assert len(column(api.fit(file, formula="y ~ x", types={"x": "number"}))) == 2


@pytest.mark.parametrize("n_copies", [1, 4000], ids=["small", "large"])
def test_rows_of_units_under_the_header(api, n_copies):
    file = ("Trial 7\n\nx,y\nDose,Response\nmg,%\n" + "1,2\n2,4\n3,6\n4,8\n5,10\n" * n_copies).encode()
    assert "`skip_rows`" in api.refusal("/fit", file, formula="y ~ x")["detail"]
    model = api.fit(file, formula="y ~ x", skip_rows=2)
    assert (column(model)["x"], statistics(model)["n_rows"]) == (pytest.approx(2), 5 * n_copies)
    assert_allclose(scored(api.predict(model, b"x\n1\n2\n3\n")), [2, 4, 6])
    assert "`skip_rows` applies only" in api.refusal("/fit", {"y": [1]}, target="y", skip_rows=1)["detail"]


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("a,1,2\na,2,4\nSubtotal,3,6\nb,3,6\nb,5,10\nSubtotal,8,16\nTotal,11,22", "2, 5, 6"),
        ("a,1,2\na,2,4\na total,3,6\nb,3,6\nb,5,10\nb total,8,16", "2, 5"),
        ("Total a,3,6\na,1,2\na,2,4\nTotal b,8,16\nb,3,6\nb,5,10", "0, 3"),
        ("a,1,2\na,2,4\na Ergebnis,3,6\nb,3,6\nb,5,10\nb Ergebnis,8,16", "2, 5"),
        ("a,1,2\na,2,4\nSubtotal,1.5,3\nb,3,6\nb,5,10", "2"),
        ("a,1,2\na,2,4\nSub-total,,\nb,3,6\nb,5,10", "2"),
    ],
)
def test_subtotals_are_refused_with_the_condition_that_leaves_them_out(api, text, rows):
    file = f"group name,x,y\n{text}\n".encode()
    detail = api.refusal("/fit", file, formula="y ~ x")["detail"]
    assert f"Rows {rows} " in detail
    assert api.refusal("/datasets", file)["detail"] == detail
    where = detail.partition("`where`: ")[2].partition(". If")[0]
    assert statistics(api.fit(file, formula="y ~ x", where=where))["n_rows"] == 4
    assert api.upload(file, where=where)["n_rows"] == 4


def test_a_header_in_another_letter_case_is_the_same_header(api):
    file = b"PRICE,Unit Cost,Y\n1,5,2\n2,3,4\n3,9,6\n4,1,8\n"
    for source in ({"data": file}, {"dataset_id": api.upload(file)["dataset_id"]}):
        model = api.fit(formula="y ~ price + .", where="`unit cost` > 0", types={"price": "number"}, **source)
        assert column(model) == pytest.approx({"intercept": 0, "price": 2, "unit cost": 0}, abs=1e-9)
        reply = api.predict(model, b"Price,UNIT COST,ID\n5,1,a\n", keep="id")
        assert (reply["predictions"]["y"]["mean"], reply["keep"]) == (pytest.approx([10]), {"id": ["a"]})
        assert api.diagnose(model, file)["holdout"]["n_rows"] == 4
    assert list(column(api.fit(file, formula="Y ~ .", where="y > 0"))) == ["intercept", "PRICE", "Unit Cost"]


def test_names_that_differ_only_in_letter_case_never_stand_for_each_other(api):
    data = {"t": [1, 2, 4, 5], "T": [3, 1, 2, 9], "ab": [0] * 4, "AB": [1] * 4, "y": [1, 2, 3, 5]}
    assert api.refusal("/fit", data, formula="y ~ Ab")["code"] == "unknown_column"
    model = api.fit(data, formula="y ~ t + T")
    assert api.refusal("/predict", {"t": [1]}, model_id=model["model_id"])["code"] == "unknown_column"


@pytest.mark.parametrize(
    "start", [b"%PDF-1.7\n%\xe2\xe3", b"\x89PNG\r\n\x1a\n\0\0", b"\xff\xd8\xff\xe0\0\x10JFIF", b"<!DOCTYPE html>"]
)
def test_a_picture_or_a_document_is_not_a_table(api, start):
    assert "not a table" in api.refusal("/fit", start + bytes(range(256)), target="y")["detail"]


def test_a_dataset_whose_decimal_mark_was_assumed_is_refused_under_the_other(api):
    model, dataset = api.fit(b"x;y\n0,5;1\n2.000;4000\n", target="y"), api.upload(b"x,y\n1.500,1\n2.000,2\n")
    for route, fields in (("/predict", {"model_id": model["model_id"]}), ("/fit", {"target": "y", "decimal": ","})):
        assert "Upload it again" in api.refusal(route, dataset_id=dataset["dataset_id"], **fields)["detail"]


@pytest.mark.parametrize(
    "cells",
    [
        ["$5", "€6", "$7"],
        ["1.5k", "2k", "300", "4k"],
        ["$1.2M", "$3.4B", "$7.1K"],
        ["12.3*", "4.5**", "6.1*"],
        ["12.3 (1.2)", "4.5 (0.2)", "2.1 ± 0.3"],
        ["5'11\"", "6'0\"", "5'4\""],
        ["1 days 02:00:00", "0 days 13:10:00", "2 days 00:00:00"],
        ["2024-W01", "2024-W02", "2024-W03"],
    ],
)
def test_figures_that_are_not_alike_are_neither_numbers_nor_a_factor(api, cells):
    for types in ({}, {"x": "number"}):
        assert "'x' is" in api.refusal("/fit", table(cells * 2), formula="y ~ x", types=types)["detail"]


def test_new_rows_are_in_the_currency_of_the_training_rows(api):
    model = api.fit(table([f"${x}" for x in X]), target="y")
    assert_allclose(scored(api.predict(model, {"x": ["$5", "6"]})), [10, 12])
    assert "one currency" in api.refusal("/predict", {"x": ["€5"]}, model_id=model["model_id"])["detail"]


def test_a_level_that_is_called_subtotal_is_data(api):
    file = b"surgery,y\nbiopsy,3.5\nsubtotal,9.1\ngross,7.7\nbiopsy,2.2\nsubtotal,8.3\ngross,6.1\n"
    model = api.fit(file, formula="y ~ 1", types={"surgery": "text"})
    assert statistics(api.fit(file, target="y"))["n_rows"] == statistics(model)["n_rows"] == 6
    assert api.diagnose(model)
