"""What each cell and row is taken to be, seen through `keep` or through the fit."""

import io

import pandas as pd
import pytest

from harness import codes, column, statistics


@pytest.fixture(scope="module")
def read(server):
    """Columns as the service reads them, and its warnings' codes."""
    model = server.api.fit({"constant": [1.0, 2.0]}, formula="constant ~ 1")

    def columns(text, *names):
        reply = server.api.predict(model, text.encode(), keep=names)
        return *(reply["keep"][name] for name in names), codes(reply)

    return columns


def table(cells, separator=","):
    rows = (f'"{cell}"{separator}{y}\n' for cell, y in zip(cells, (1, 3), strict=True))
    return (f"x{separator}y\n" + "".join(rows)).encode()


@pytest.mark.parametrize(
    ("cells", "separator", "field", "steps"),
    [
        (["1,500", "2,500"], ",", "decimal", {".": 1000, ",": 1}),
        (["1.500", "2.500"], ";", "decimal", {".": 1, ",": 1000}),
        (["01/02/2024", "01/03/2024"], ",", "date_order", {"day_first": 29, "month_first": 1}),
        (["1.2.24", "1.3.24"], ",", "date_order", {"day_first": 29, "month_first": 1}),
    ],
)
def test_an_ambiguous_column_is_refused_until_its_field_settles_it(api, cells, separator, field, steps):
    file = table(cells, separator)
    detail = api.refusal("/fit", file, target="y")["detail"]
    assert f"'x' is '{cells[0]}' in row 0" in detail
    assert f"`{field}`" in detail
    dataset = api.upload(file)
    assert codes(dataset) == {"doubtful_column"}
    for value, step in steps.items():
        for source in ({"data": file}, {"dataset_id": dataset["dataset_id"]}):
            assert column(api.fit(**source, target="y", **{field: value}))["x"] == pytest.approx(2 / step)


def test_levels_that_differ_by_case_are_settled_by_letter_case(api):
    data = {"g": ["North", "north", "south", "south"], "y": [1, 3, 7, 9]}
    assert "`letter_case`" in api.refusal("/fit", data, target="y")["detail"]
    model = api.fit(data, target="y", letter_case="lower")
    assert column(model) == pytest.approx({"intercept": 2, "g[south]": 6})
    assert api.predict(model, {"g": ["SOUTH"]})["predictions"]["y"]["mean"] == pytest.approx([8])
    kept = api.fit(data, target="y", letter_case="keep")
    assert column(kept) == pytest.approx({"intercept": 1, "g[north]": 2, "g[south]": 7})


def test_decimal_leaves_true_numbers_alone(api):
    data, workbook = {"x": [1.125, "2,125"], "y": [1.125, 3.125]}, io.BytesIO()
    pd.DataFrame(data).to_excel(workbook, index=False, engine="xlsxwriter")
    for sent in (data, workbook.getvalue()):
        assert column(api.fit(sent, target="y", decimal=",")) == pytest.approx({"intercept": -1.125, "x": 2})


def test_the_wrong_decimal_mark_does_not_make_a_factor(api):
    assert "`decimal`" in api.refusal("/fit", table(["1.5", "2.5"]), target="y", decimal=",")["detail"]


def test_types_override_what_the_values_suggest(api):
    assert column(api.fit(table(["7", "9"]), target="y", types={"x": "text"}))["x[9]"] == pytest.approx(2)
    assert column(api.fit(table(["007", "009"]), target="y", types={"x": "number"}))["x"] == pytest.approx(1)
    assert column(api.fit(table(["no", "yes"]), target="y", types={"x": "boolean"}))["x[true]"] == pytest.approx(2)
    dated = api.fit({"x": [20240131, 20240202], "y": [1, 3]}, target="y", types={"x": "datetime"})
    assert column(dated)["x"] == pytest.approx(1)
    serials = api.refusal("/fit", {"x": [45000, 45001], "y": [1, 3]}, target="y", types={"x": "datetime"})
    assert "'45000' in row 0, which is not a date" in serials["detail"]


def test_stray_text_among_numbers_is_named_and_where_leaves_it_out(api):
    data = {"x": [*range(11), "oops"], "y": [*range(0, 22, 2), 99]}
    assert "'x' is 'oops' in row 11" in api.refusal("/fit", data, target="y")["detail"]
    assert column(api.fit(data, formula="y ~ x", where="x != 'oops'"))["x"] == pytest.approx(2)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["NA", "EU"], ["NA", "EU"]),
        (["NA", "2"], [None, 2]),
        (["5%", "1"], [0.05, 1]),
        (["007", "12"], ["007", "12"]),
        (["9007199254740993", "1"], [9007199254740993, 1]),
        (["123456789012345678901", "1"], ["123456789012345678901", "1"]),
        (["1/13/2024 2:30 PM", "2/1/2024"], ["2024-01-13T14:30:00", "2024-02-01"]),
    ],
)
def test_cells(read, cells, values):
    assert read(table(cells).decode(), "x") == (values, set())


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ('"","y"\n"1",5\n"2",6\n', [5, 6]),
        ("g,y\n\na,NA\n\nb,5\n\nc,6\n", [None, 5, 6]),
        ("Claims, 2024\nx,y\n1,5\n2,6\n", [5, 6]),
        ("# made by a script, v1\n# units: m, kg\nx,y\n1,5\n2,6\n", [5, 6]),
        ('y\n5\n""\n\n6\n', [5, None, None, 6]),
        ("g,y\na,5\n\nb,6\n\na,\n", [5, 6, None]),
        ("g,y\nSource: mail,5\nSource: web,6\n", [5, 6]),
        ("g,y\nmedian,1\nmode,2\nmax,3\nmean,7\n", [1, 2, 3, 7]),
        ("g,y\nTotal,4\nShell,1\nBP,2\nTotal,9\n", [4, 1, 2, 9]),
    ],
)
def test_every_row_of_data_is_kept(read, text, values):
    assert read(text, "y") == (values, set())


@pytest.mark.parametrize(
    ("text", "values", "code"),
    [
        ("g,y\nShell,1\nBP,2\nEsso,3\nTotal,4\n", [1, 2, 3, 4], "possible_total_row"),
        ("g,y\npoor,1\ngood,3\nAverage,2\n", [1, 3, 2], "possible_total_row"),
        ("x,y\n1,1\n1,0\n1,2\n2,1\n5,4\n", [1, 0, 2, 1, 4], "possible_total_row"),
        ("g,y\na,1\na,2\nTotal,3\nb,3\nb,4\nTotal,7\n", [1, 2, 3, 3, 4, 7], "possible_total_row"),
        ("g,y\na,1\nb,2\nc,4\nAll,7\n", [1, 2, 4], "total_row"),
        ("g,y\na,-1\nb,-2\nTotal,(3)\nAverage,(1.5)\n", [-1, -2], "total_row"),
        ("x,y\n1,1\n2,2\nTotal,\n", [1, 2], "total_row"),
        ("g,y\na,1\nb,2\n\nProvisional\n", [1, 2], "notes_ignored"),
        ('g,y\n"a,1\nb,2\n"c,3\nd,4\n', [3, 4], "stray_quote"),
        ("x\ty\n1\t7\t5\n2\t7\t6\n", [5, 6], "row_labels"),
    ],
)
def test_a_row_in_doubt_or_left_out_is_reported(read, text, values, code):
    assert read(text, "y") == (values, {code})


ROWS = 4000
ENDINGS = {
    "nothing": "",
    "blank rows": ",,\n , , \n\n",
    "a fraction": "a,0.5,1\n",
    "a gap": "a,NA,1\n",
    "a code": "a,007,1\n",
    "thousands": 'a,"1,234.5",1\n',
    "a quoted line break": '"a\nb",1,1\n',
    "a header": "g,x,y\n",
    "a total": "Total,,\n",
    "padding": "a\0,1,1\n",
    "a note": "\nProvisional\n",
    "a short row": "a,1\n",
    "an open quote": 'a,1,"1\n',
}


@pytest.mark.parametrize("after", [0, ROWS], ids=["at the end", "in the middle"])
@pytest.mark.parametrize("oddity", ENDINGS)
def test_a_large_file_reads_like_a_small_one(api, oddity, after):
    """The same rows, with and without enough trailing spaces to pass the size at which the reader changes."""
    model = api.fit({"y": [1, 2]}, formula="y ~ 1")
    rows = [f"{'ab'[row % 2]},{row % 7},{row % 5}" for row in range(ROWS)]
    replies = []
    for end in ("\n", " " * 30 + "\n"):
        text = "g,x,y\n" + end.join([*rows, ""]) + ENDINGS[oddity] + end.join([*rows[:after], ""])
        assert (len(text) > 2**16) == (end != "\n")
        replies.append(
            api.send_data("/predict", text.encode(), model_id=model["model_id"], keep=["g", "x", "y"]).json()
        )
    assert replies[0] == replies[1]
    if "keep" in replies[0]:
        assert replies[0]["keep"]["y"][:ROWS] == [row % 5 for row in range(ROWS)]
    else:
        assert oddity in ("a note", "a short row", "an open quote")
        assert f"ine {ROWS + 2 + (oddity == 'a note')} " in replies[0]["detail"]


def test_a_large_file_of_quoted_line_breaks_keeps_its_rows(api):
    text = "x,y,remark\n" + "".join(f'{row},{2 * row},"one\ntwo\nthree\nfour"\n' for row in range(ROWS))
    for padding in range(0, 30, 5):
        model = api.fit((text + "\n" * padding).encode(), formula="y ~ x")
        assert (statistics(model)["n_rows"], column(model)["x"]) == (ROWS, pytest.approx(2))
