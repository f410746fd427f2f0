"""One model through every interface at three sizes, and what the client, the command line and the report add."""

import io
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import httpx
import orjson
import polars as pl

import glmserve
from benchmarks import report, timing
from benchmarks.client import ARROW, HOST, Request, deviance_of, json_request, raw_request
from benchmarks.context import Context
from benchmarks.data import generate, to_arrow
from benchmarks.peers import matrices
from benchmarks.peers.field import fastest
from benchmarks.report import Table
from benchmarks.summary import Result
from benchmarks.workloads import TARGET, Workload

GROUP = "The client, the command line and the report"
MIXED = Workload("mixed", "Logistic, 9 numbers and 3 factors", "binomial", 9, (3, 6, 10))
COMMAND = Path(sys.executable).with_name("glmserve")
CLAIMS = Path(__file__).parents[2] / "examples/claims.csv"
SCRIPTS = {
    "Poisson": ("poisson", "import statsmodels.api as sm; model = smf.glm(f, rows, family=sm.families.Poisson())"),
    "least squares": ("gaussian", "model = smf.ols(f, rows)"),
}


def _run(*command: object) -> Callable[[], object]:
    return partial(subprocess.run, list(map(str, command)), check=True, capture_output=True)


def _files(frame: pl.DataFrame) -> dict[str, tuple[bytes, str, Callable[[bytes], object]]]:
    frame.write_parquet(parquet := io.BytesIO())
    return {
        "JSON": (
            orjson.dumps(frame.to_dict(as_series=False)),
            "application/json",
            lambda text: pl.DataFrame(orjson.loads(text)),
        ),
        "CSV": (frame.write_csv().encode(), "text/csv", pl.read_csv),
        "Parquet": (parquet.getvalue(), "application/vnd.apache.parquet", pl.read_parquet),
        "Arrow": (to_arrow(frame), ARROW, pl.read_ipc),
    }


def every_interface(context: Context) -> Iterator[Table | Result]:
    client, url, fields = context.client, f"http://{HOST}:{context.client.port}", MIXED.request()
    formula = f"{TARGET} ~ {' + '.join(MIXED.numbers + MIXED.factors)}"
    table = Table(
        f"{MIXED.title}, through every interface",
        "Each call carries its rows. The peer reads the same bytes with polars, codes the factors, and fits with "
        "standard errors.",
        ["Rows", "Interface", "Fit", "Peer's read and fit", "Ratio", "Predict", "Hold-out diagnostics"],
    )
    for rows in (100, 10_000, context.rows):
        frame, results = generate(MIXED, rows), []
        model = client.send(json_request("/fit", context.stored_fit(MIXED, frame)))
        named, path = {"model_id": model["model_id"]}, context.folder / "rows.parquet"
        peer = fastest(context.field.race(MIXED, frame, deviance_of(model), standard_errors=True))
        coding = timing.best(partial(matrices.dense, MIXED, frame, "F", intercept=True)).seconds
        calls: dict[str, tuple[list[Callable[[], object]], Callable[[], object]]] = {}
        for name, (file, kind, read) in _files(frame).items():
            requests = [
                raw_request(route, own, file, kind)
                for route, own in (("/fit", fields), ("/predict", named), ("/diagnostics", named))
            ]
            requests[1] = Request("POST", requests[1].path, file, kind, (("Accept", kind),))
            calls[name] = (
                [partial(client.send, requests[0]), *(partial(client.exchange, r) for r in requests[1:])],
                partial(read, file),
            )
        python = glmserve.Client(url)
        calls["client"] = (
            [
                partial(python.fit, frame, **fields),
                *(partial(f, model["model_id"], frame) for f in (python.predict, python.diagnose)),
            ],
            int,
        )
        frame.write_parquet(path)
        arguments = (
            ("fit", path, formula, "--family", "binomial"),
            ("predict", model["model_id"], path),
            ("diagnose", model["model_id"], path),
        )
        calls["command line"] = [_run(COMMAND, *own, "--url", url) for own in arguments], partial(pl.read_parquet, path)
        for name, (ours, read) in calls.items():
            fit, *others = (timing.best(call).seconds for call in ours)
            theirs = peer.outcome.seconds and peer.outcome.seconds + coding + timing.best(read).seconds
            ratio = report.ratio(theirs, fit)
            table.rows.append(
                [
                    f"{rows:,}",
                    name,
                    *map(report.duration, (fit, theirs)),
                    report.times(ratio),
                    *map(report.duration, others),
                ]
            )
            if theirs and name != "command line":  # its peer would have to start Python too
                against = f"{report.duration(theirs)} polars and {peer.peer.library}"
                results.append(
                    Result(
                        "The worst interface for sending rows with a fit",
                        f"{rows:,} rows, by {name}",
                        report.duration(fit),
                        against,
                        ratio,
                        None,
                    )
                )
        for made in list(python.models()):
            python.delete(made["model_id"])
        client.forget_models()
        client.delete_created()
        yield from sorted(results, key=lambda result: result.ratio)[:1]
    yield table


def overheads(context: Context) -> Iterator[Result]:
    url, frame = f"http://{HOST}:{context.client.port}", generate(MIXED, context.rows)
    model_id, rows = (
        context.client.send(json_request("/fit", context.stored_fit(MIXED, frame)))["model_id"],
        frame.drop(TARGET),
    )
    with glmserve.Client(url) as python, httpx.Client(base_url=url, trust_env=False, timeout=60) as http:

        def raw() -> pl.DataFrame:
            reply = http.post(
                "/predict", params={"model_id": model_id}, content=to_arrow(rows), headers={"Accept": ARROW}
            )
            return pl.read_ipc(reply.content)

        ours, theirs = (timing.best(call).seconds for call in (partial(python.predict, model_id, rows), raw))
    yield Result(
        GROUP,
        f"`Client.predict` of {context.rows:,} rows",
        report.duration(ours),
        f"1.2 × {report.duration(theirs)} for a raw Arrow call",
        1.2 * theirs / ours,
    )
    seconds = timing.best(_run(COMMAND, "--help")).seconds
    yield Result(GROUP, "`glmserve --help`", report.duration(seconds), "0.3 s", 0.3 / seconds)
    for name, (family, line) in SCRIPTS.items():
        formula = "claims ~ age + region"
        script = (
            f"import pandas, statsmodels.formula.api as smf; f, rows = {formula!r}, "
            f"pandas.read_csv({str(CLAIMS)!r}); {line}"
        )
        ours = timing.best(
            _run(COMMAND, "fit", CLAIMS, formula, "--family", family, "--data-dir", context.folder / "command")
        ).seconds
        theirs = timing.best(_run(sys.executable, "-c", f"{script}; print(model.fit().summary())")).seconds
        yield Result(
            GROUP,
            f"`glmserve fit` of 2,000 rows, {name}",
            report.duration(ours),
            f"{report.duration(theirs)} a statsmodels script",
            theirs / ours,
        )


def reports(context: Context) -> Iterator[Result]:
    extras, sizes = [], []
    for workload, frame in context.workloads():
        model_id = context.client.send(json_request("/fit", context.stored_fit(workload, frame)))["model_id"]
        checks = context.client.best(json_request("/diagnostics", {"model_id": model_id})).seconds
        page = timing.best(partial(context.client.exchange, Request("GET", f"/models/{model_id}/report")))
        extras.append(page.seconds - checks)
        sizes.append(len(page.value[1]) / 1e6)
    if extras:
        case = f"The report of {context.rows:,} rows, at worst"
        yield Result(GROUP, f"{case}: time beyond diagnostics", report.duration(max(extras)), "2 s", 2 / max(extras))
        yield Result(GROUP, f"{case}: size", f"{max(sizes):.2f} MB", "2 MB", 2 / max(sizes))


SECTIONS = (every_interface, overheads, reports)
