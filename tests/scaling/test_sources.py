"""Datasets from Parquet files that the operator has allowed."""

import pandas as pd
import pytest

from harness import Server, column

ROWS = pd.DataFrame(
    {
        "x": range(12),
        "y": [3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8],
        "area": ["a b", "c"] * 6,
        "year": [2023] * 6 + [2024] * 6,
    }
)


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    top = tmp_path_factory.mktemp("sources")
    for name in ("lake", "lake-private", "lake/mixed", "lake/linked", "lake/empty"):
        (top / name).mkdir()
    ROWS.to_parquet(top / "lake/parts", partition_cols=["area", "year"])
    (top / "lake/parts/_SUCCESS").write_text("done")
    ROWS.to_parquet(top / "lake-private/rows.parquet")
    (top / "lake/linked/rows.parquet").symlink_to(top / "lake-private/rows.parquet")
    (top / "lake/door").symlink_to(top / "lake-private")
    ROWS.to_parquet(top / "lake/mixed/1.parquet")
    ROWS.drop(columns="x").to_parquet(top / "lake/mixed/2.parquet")
    with Server(top / "store", workers=1, allowed_sources=f"{top}/lake/") as server:
        yield server.api, f"{top}/lake"


def test_a_folder_of_parts_is_one_dataset(lake):
    api, root = lake
    dataset = api.ended(api.begin("/datasets", source=f"{root}/parts"))["result"]
    formula = "y ~ x + area + year"
    assert column(api.fit(dataset_id=dataset["dataset_id"], formula=formula)) == pytest.approx(
        column(api.fit(ROWS.to_parquet(), formula=formula))
    )
    assert api.post("/datasets", json={"source": f"{root}/mixed/1.parquet", "where": "x < 5"}).json()["n_rows"] == 5


@pytest.mark.parametrize(
    "rest", ["-private", "/../lake-private", "/parts/../..", "/linked", "/door", "/door/rows.parquet", "/\0"]
)
def test_nothing_outside_can_be_named(lake, rest):
    api, root = lake
    assert "allowed_sources" in api.refusal("/datasets", source=root + rest)["detail"]


def test_nothing_is_allowed_by_default(api, lake):
    assert "allowed_sources" in api.refusal("/datasets", source=f"{lake[1]}/parts")["detail"]


def test_parts_that_are_missing_or_do_not_match_are_named(lake):
    api, root = lake
    assert all(name in api.refusal("/datasets", source=f"{root}/mixed")["detail"] for name in ("'2.parquet'", "'x'"))
    assert api.expect(404, "/datasets", source=f"{root}/empty")
