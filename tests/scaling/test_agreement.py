"""In memory, spilled to disk and on Dask, the answers are the same."""

import gzip
import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pytest

from harness import Server, column, eventually, free_port, statistics

POISSON = {"formula": "y ~ ns(x, 5) + z + g + day", "family": "poisson", "exposure": "years"}


@pytest.fixture(scope="module")
def spilling(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("spilling"), memory_limit="16MiB", workers=1) as server:
        yield server.api


@pytest.fixture(scope="module")
def clustered(tmp_path_factory, dask):
    folder = tmp_path_factory.mktemp("clustered")
    with Server(folder, dask=dask.address, dask_min_rows=100_000, workers=1) as server:
        yield server.api
        eventually(lambda: not list(folder.glob("scratch/*/*.draft")))  # a job is stored before its files are removed


@pytest.fixture(scope="module")
def places(server, spilling, clustered, policies):
    file = policies.to_parquet()
    return [(api, api.upload(file)["dataset_id"]) for api in (server.api, spilling, clustered)]


def numbers(reply):
    if isinstance(reply, dict | list):
        return [number for item in (reply.values() if isinstance(reply, dict) else reply) for number in numbers(item)]
    return [] if isinstance(reply, str) else [np.nan if reply is None else reply]


@pytest.mark.parametrize(
    "fields",
    [
        POISSON,
        {"formula": "cbind(y, z) ~ poly(x, 3) * g + I(2 * x)", "weights": "years", "covariance": {"type": "HC3"}},
        {"formula": "y ~ s(x) + log(years)", "family": "negative_binomial", "where": "g != 'a'"},
        {
            "formula": "I(y > 0 & g != 'late') ~ x + g",
            "family": "binomial",
            "covariance": {"type": "cluster", "by": "day"},
        },
        {"formula": "y ~ pca(x, z, components=1) + g", "penalty": {"type": "lasso", "strength": 0.01}},
        {"formula": "g ~ z + y", "family": "multinomial"},
        {"formula": "y ~ x + g", "family": "poisson", "zero_model": {"type": "hurdle", "formula": "~ g + log(years)"}},
        {"formula": "z ~ x + y", "family": "quantile", "quantile": 0.8},
    ],
    ids=lambda fields: fields["formula"],
)
def test_fits_and_diagnostics_agree(places, fields):
    fits, checks = [], []
    for api, dataset_id in places:
        model = api.fit(dataset_id=dataset_id, **fields)
        fits.append(
            [
                [row[name] for row in fit["coefficients"]]
                for fit in model["fits"].values()
                for name in ("estimate", "std_error")
            ]
        )
        result = api.diagnose(model, dataset_id=dataset_id, where="x > 0")
        checks.append([statistics(model) if len(model["fits"]) == 1 else [], result["holdout"], result["vif"]])
        checks[-1] += [check["effect"] for check in result["checks"].values()]
    for other in (1, 2):
        np.testing.assert_allclose(numbers(fits[other]), numbers(fits[0]), rtol=1e-10, atol=1e-13)
        np.testing.assert_allclose(numbers(checks[other]), numbers(checks[0]), rtol=1e-7, atol=1e-9)


def compressed_arrow(frame):
    pyarrow.feather.write_feather(frame, sink := pa.BufferOutputStream(), compression="lz4")
    return sink.getvalue().to_pybytes()


def untidy_csv(frame):
    lines = frame.to_csv(index=False, sep=";", decimal=",", na_rep="NA").splitlines()
    return "\r\n".join(
        ["Policies", "", *lines[:270_000], ";;;;;", lines[0], *lines[270_000:], "", "Source: simulated"]
    ).encode()


@pytest.mark.parametrize(
    "write",
    [untidy_csv, lambda frame: gzip.compress(frame.to_csv().encode(), 1), compressed_arrow],
    ids=["untidy csv", "gzip", "arrow"],
)
def test_a_streamed_file_gives_the_same_model(places, spilling, policies, write):
    api, dataset_id = places[0]
    assert column(spilling.fit(write(policies), **POISSON)) == pytest.approx(
        column(api.fit(dataset_id=dataset_id, **POISSON)), rel=1e-10
    )


def test_a_columns_type_comes_from_every_slice(spilling):
    rows = b"a,b,c,y\n" + b"1,1.234,01/02/2024,1\n2,2.000,03/04/2024,2\n" * 150_000 + b'007,"1.234,5",04/13/2024,3\n'
    dataset = spilling.upload(rows)
    assert [item["type"] for item in dataset["columns"]] == ["text", "number", "datetime", "number"]
    model = spilling.fit(dataset_id=dataset["dataset_id"], formula="cbind(b, month(c)) ~ 1", where="y == 1")
    assert [fit["coefficients"][0]["estimate"] for fit in model["fits"].values()] == [1234, 1]


def test_predictions_agree_in_every_format_and_keep_their_ids(places, spilling, policies):
    rows = policies.assign(id=[f"policy {row}" for row in range(len(policies))]).to_parquet()
    replies = []
    for api in (places[0][0], spilling):
        dataset_id = api.upload(rows, where="x > -2")["dataset_id"]
        fields = {
            "dataset_id": dataset_id,
            "interval": "confidence",
            "keep": ["id", "g", "day"],
            "where": "years > 0.2",
        }
        model = api.fit(dataset_id=dataset_id, **POISSON)
        as_json = api.predict(model, **fields)
        files = [
            api.send_data("/predict", None, {"Accept": kind}, model_id=model["model_id"], **fields).content
            for kind in ("text/csv", "application/vnd.apache.parquet")
        ]
        replies.append((as_json["predictions"], as_json["keep"], files[0], pd.read_parquet(io.BytesIO(files[1]))))
    assert replies[0][:3] == replies[1][:3]
    pd.testing.assert_frame_equal(replies[0][3], replies[1][3])
    assert "different texts" in spilling.refusal("/fit", dataset_id=dataset_id, formula="y ~ factor(id)")["detail"]


def test_varied_amounts_and_dates_are_read_when_rows_spill(places):
    rng, n_rows = np.random.default_rng(1), 150_000
    frame = pd.DataFrame({"cost": rng.uniform(0, 9000, n_rows).round(2), "minutes": np.arange(n_rows) * 7})
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(frame.minutes, "min")
    texts = pd.DataFrame({"cost": frame.cost.map("${:,.2f}".format), "time": times.dt.strftime("%d/%m/%Y %H:%M")})
    file = texts.assign(y=2 * frame.cost + frame.minutes / 1440).to_csv(index=False).encode()
    api = places[1][0]
    for fields in ({"data": file, "types": {"cost": "number"}}, {"dataset_id": api.upload(file)["dataset_id"]}):
        rows = api.fit(formula="y ~ cost + time", **fields)["fits"]["y"]["coefficients"]
        assert [row["estimate"] for row in rows[1:]] == pytest.approx([2, 1])
    assert "'oops', which is not a number" in api.refusal("/fit", file + b"oops,,1\n", formula="y ~ cost")["detail"]


def test_small_fits_stay_local_and_large_ones_use_every_worker(places, dask):
    api, dataset_id = places[2]
    before = dask.tasks_done()
    api.fit(dataset_id=dataset_id, where="x > 1", **POISSON)
    assert dask.tasks_done() == before
    api.fit(dataset_id=dataset_id, **POISSON)
    assert all(now > then for now, then in zip(dask.tasks_done(), before, strict=True))


def test_losing_a_worker_changes_nothing(places, dask):
    api, dataset_id = places[2]
    fields = {"dataset_id": dataset_id, **POISSON, "solver": {"type": "gradient_descent", "tolerance": 1e-4}}
    expected, before = api.fit(**fields), sum(dask.tasks_done())
    job = api.begin("/fit", **fields)
    eventually(lambda: sum(dask.tasks_done()) > before + 6)
    dask.processes[1].kill()
    assert api.get(job).json()["status"] == "running"
    assert api.ended(job)["result"]["fits"] == expected["fits"]


@pytest.mark.slow
def test_a_scheduler_that_cannot_be_reached_is_named(tmp_path, policies):
    address = f"tcp://127.0.0.1:{free_port()}"
    with Server(tmp_path, dask=address, dask_min_rows=1000, workers=1) as server:
        assert server.api.fit(policies[:500].to_parquet(), formula="y ~ x")
        problem = server.api.expect(503, "/fit", policies[:5000].to_parquet(), formula="y ~ x")
    assert problem["code"] == "cluster_unavailable" and address in problem["detail"]
