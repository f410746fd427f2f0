"""A row predicts the same alone and in any batch, in every format, whatever convention the training rows had."""

import io
from itertools import product

import numpy as np
import orjson
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from fitting.reference import scored

FORMULA = "y ~ scale(area) + day + month(day) + factor(kind) + I(area > median(area))"
NUMBERS = {
    "point": lambda value: f"{value:,}".removesuffix(".0"),
    "comma": lambda value: NUMBERS["point"](value).translate(str.maketrans(",.", ".,")),
}
DATES = {"iso": "%Y-%m-%d", "day first": "%d/%m/%Y", "month first": "%m/%d/%y", "year first": "%y-%m-%d"}
CONVENTIONS = [*product(NUMBERS, DATES)]

rng = np.random.default_rng(8)
TRAINING = pd.DataFrame(
    {
        "area": np.append([0.5, 1200.25], rng.uniform(0, 3000, 38).round(1)),
        "day": pd.to_datetime(
            ["1999-12-31", "2024-01-13", *pd.date_range("2020-01-01", periods=38, freq="37D").astype(str)]
        ),
        "kind": rng.choice(["3.1", "3.10", "beta", None], 40),
        "y": rng.normal(size=40).round(2),
    }
)
# Most of these can be read in two ways when they stand alone.
rows = st.fixed_dictionaries(
    {
        "area": st.sampled_from([1500.0, 1.125, 2.5, 12.0, 2750.5, None]),
        "day": st.sampled_from([*pd.to_datetime(["2024-01-02", "2024-02-01", "2011-12-10", "2023-05-31"]), None]),
        "kind": st.sampled_from(["3.1", "3.10", "beta", None]),
    }
)


def as_texts(frame, numbers, dates):
    areas = frame.area.map(NUMBERS[numbers], na_action="ignore")
    return frame.assign(area=areas, day=frame.day.dt.strftime(DATES[dates]))


def saved(write, **options):
    write(buffer := io.BytesIO(), **options)
    return buffer.getvalue()


FORMATS = {
    "csv": lambda frame, texts: saved(texts.to_csv, index=False),
    "csv with semicolons": lambda frame, texts: saved(texts.to_csv, index=False, sep=";"),
    "csv with NA": lambda frame, texts: saved(texts.to_csv, index=False, na_rep="NA"),
    "json of texts": lambda frame, texts: texts.to_json(orient="records").encode(),
    "json lines": lambda frame, texts: frame.to_json(orient="records", lines=True, date_format="iso").encode(),
    "parquet": lambda frame, texts: saved(frame.astype({"area": "float32", "kind": "category"}).to_parquet),
    "arrow of texts": lambda frame, texts: saved(texts.astype(object).to_feather),
    "xlsx": lambda frame, texts: saved(frame.assign(id=1).to_excel, index=False, engine="xlsxwriter"),
    "xlsx of texts": lambda frame, texts: saved(texts.assign(id=1).to_excel, index=False, engine="xlsxwriter"),
}


def as_frame(batch):
    return pd.DataFrame(batch).astype({"area": float, "day": "M8[s]", "kind": object})


@pytest.fixture(scope="module")
def models(server):
    """For each convention a model of a file that shows it, and so needs no field. None is for typed values."""
    files = {own: saved(as_texts(TRAINING, *own).to_csv, index=False, sep=";") for own in CONVENTIONS}
    files[None] = TRAINING.to_parquet()
    return {own: server.api.fit(file, formula=FORMULA) for own, file in files.items()}


@pytest.mark.parametrize("file_format", FORMATS)
@settings(max_examples=12, deadline=None, derandomize=True, database=None)
@given(batch=st.lists(rows, min_size=1, max_size=4), convention=st.sampled_from(CONVENTIONS))
def test_a_row_alone_equals_the_row_in_a_batch(server, models, file_format, batch, convention):
    def predictions(own):
        frame = as_frame(own)
        return scored(server.api.predict(models[convention], FORMATS[file_format](frame, as_texts(frame, *convention))))

    truth = scored(server.api.predict(models[None], as_frame(batch).to_parquet()))
    assert_allclose(predictions(batch), truth, rtol=1e-9)
    assert_allclose([predictions([row]).item() for row in batch], truth, rtol=1e-9)


@pytest.mark.parametrize("trained", [None, *CONVENTIONS[::3]], ids=str)
def test_company_in_another_convention_never_changes_a_rows_answer(api, models, trained):
    def first(areas, days):
        data = {"area": areas, "day": days, "kind": ["beta"] * len(areas)}
        reply = orjson.loads(api.send_data("/predict", data, model_id=models[trained]["model_id"]).content)
        assert "predictions" in reply or "`decimal`" in reply["detail"] or "`date_order`" in reply["detail"]
        return scored(reply)[0] if "predictions" in reply else None

    for area, day in [("1.500", "2024-01-02"), ("1,500", "2024-01-02"), ("7", "01/02/2024"), ("7", "11-12-10")]:
        if (alone := first([area], [day])) is not None:
            company = [("2,5", day), ("2.5", day), ("1.234,5", day), (area, "31/01/2024"), (area, "01/31/2024")]
            assert {first([area, a], [day, d]) for a, d in company} <= {None, alone}


@pytest.mark.parametrize("end", ["", "\n" + "7,a\n" * 20_000], ids=["small", "large"])
def test_an_empty_row_keeps_its_place(api, end):
    model = api.fit({"x": [1, 2], "y": [2, 4]}, formula="y ~ x")
    for text, means in [("x,g\n,\n1,a\n,\n\n3,b\n,\n", [None, 2, None, 6, None]), ("x\n1\n\n3\n", [2, None, 6])]:
        file = (text + (end if "g" in text else end.replace(",a", ""))).encode()
        for source in ({"data": file}, {"dataset_id": api.upload(file)["dataset_id"]}):
            assert_allclose(scored(api.predict(model, **source))[: len(means)], np.array(means, float))
