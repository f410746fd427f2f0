"""Scoring: one row at a time, beside other work, in bulk, and for a long while."""

import io
import random
import resource
import selectors
import socket
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from multiprocessing import get_context

import numpy as np
import orjson
import polars as pl
from glum import GeneralizedLinearRegressor

from benchmarks import report, timing
from benchmarks.client import ARROW, HOST, Client, Json, Request, json_request
from benchmarks.context import Context
from benchmarks.data import generate, to_arrow
from benchmarks.peers import with_mlserver
from benchmarks.rate import rate
from benchmarks.server import free_port
from benchmarks.summary import Result
from benchmarks.workloads import POISSON_FACTORS, TARGET

GROUP, SOAK_MINUTES = "Scoring and load", 10
_IDLE_CONNECTIONS = 2000
_ASYNC = (("Prefer", "respond-async"),)


def _one_row(model: Json, frame: pl.DataFrame) -> Request:
    return json_request("/predict", {"model_id": model["model_id"], "data": frame.drop(TARGET).head(1).to_dicts()})


def _in_bulk(model: Json, frame: pl.DataFrame) -> Request:
    return Request(
        "POST", f"/predict?model_id={model['model_id']}", to_arrow(frame.drop(TARGET)), ARROW, (("Accept", ARROW),)
    )


def scoring(context: Context) -> Iterator[Result]:
    client, frame = context.client, generate(POISSON_FACTORS, context.rows)
    fit = json_request("/fit", context.stored_fit(POISSON_FACTORS, frame))
    model = client.send(fit)
    one_row, health = _one_row(model, frame), Request("GET", "/health")
    ours, idle = np.max([[rate(client.port, request) for request in (one_row, health)] for _ in range(2)], axis=0)
    upload = json_request("/datasets", {"data": frame.head(250_000).to_dict(as_series=False)})
    slowest = _latency_beside(client, one_row, [fit, upload])
    bulk = _in_bulk(model, frame)
    scored = timing.best(lambda: pl.read_ipc(io.BytesIO(client.exchange(bulk)[1])))
    shown = f"{ours:,.0f} a second"
    yield Result(GROUP, "One row of 13 inputs", shown, f"0.3 × {idle:,.0f} a second for `/health`", ours / idle / 0.3)
    yield Result(GROUP, "Its p99 beside large fits and JSON uploads", report.duration(slowest), "50 ms", 0.05 / slowest)
    in_csv = Request(
        "POST",
        f"/predict?model_id={model['model_id']}&interval=prediction",
        frame.drop(TARGET).head(1).write_csv().encode(),
        "text/csv",
        (("Accept", "text/csv"),),
    )
    with _hostile_callers(client, context.stored_fit(POISSON_FACTORS, frame)):
        for case, request in (("One row", one_row), ("One row in CSV, with an interval", in_csv)):
            slowest = _latency_beside(client, request, [])
            beside = f"p99 beside endless jobs, stalled uploads and {_IDLE_CONNECTIONS:,} idle connections"
            yield Result(GROUP, f"{case}: {beside}", report.duration(slowest), "50 ms", 0.05 / slowest)
    if context.field.enabled:
        theirs = with_mlserver.one_row_rate(POISSON_FACTORS, frame.head(50_000), context.folder / "mlserver")
        yield Result(GROUP, "One row, against MLServer", shown, f"{theirs:,.0f} a second", ours / theirs, 15)
        in_process, echo = _glum_seconds(frame), _echo_seconds(bulk, len(to_arrow(scored.value)))
        against = f"2 × ({report.duration(in_process)} glum + {report.duration(echo)} for an echo)"
        ratio = 2 * (in_process + echo) / scored.seconds
        yield Result(GROUP, f"{context.rows:,} rows, Arrow in and out", report.duration(scored.seconds), against, ratio)


def _latency_beside(client: Client, request: Request, load: list[Request]) -> float:
    stop, seconds = threading.Event(), []

    def repeat(heavy: Request) -> None:
        own = Client(client.port)
        while not stop.is_set():
            own.send(heavy)
            own.delete_created()

    with ThreadPoolExecutor(len(load) + 1) as pool:
        loads, until = [pool.submit(repeat, heavy) for heavy in load], time.monotonic() + 10
        while time.monotonic() < until:
            seconds.append(timing.once(lambda: client.succeed(request)).seconds)
            time.sleep(0.005)
        stop.set()
    for running in loads:
        running.result()
    return float(np.quantile(seconds, 0.99))


@contextmanager
def _hostile_callers(client: Client, fit: Json) -> Iterator[None]:
    """More jobs than there are workers, and connections that are opened again as the server closes them."""
    solver = {"type": "gradient_descent", "learning_rate": 1e-12, "max_iterations": 1_000_000}
    endless = Request("POST", "/fit", orjson.dumps({**fit, "solver": solver}), headers=_ASYNC)
    jobs = [orjson.loads(client.exchange(endless)[1])["job_id"] for _ in range(8)]
    holder = get_context("fork").Process(target=_hold_connections, args=(client.port,))
    holder.start()
    try:
        time.sleep(2)
        yield
    finally:
        holder.kill()
        for job in jobs:
            client.exchange(Request("DELETE", f"/jobs/{job}"))


def _hold_connections(port: int) -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    stalled = b"POST /datasets HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9000000\r\n\r\n" + b"1,2\n" * 50_000
    with selectors.DefaultSelector() as selector:

        def connect(greeting: bytes) -> None:
            (connection := socket.create_connection((HOST, port))).sendall(greeting)
            selector.register(connection, selectors.EVENT_READ, greeting)

        for greeting in [stalled] * 50 + [b""] * _IDLE_CONNECTIONS:
            connect(greeting)
        while True:
            for key, _ in selector.select():
                selector.unregister(key.fileobj).fileobj.close()
                connect(key.data)


def _glum_seconds(frame: pl.DataFrame) -> float:
    """Its factors are coded beforehand, while glmserve is sent text."""
    inputs = frame.drop(TARGET).to_pandas().astype(dict.fromkeys(POISSON_FACTORS.factors, "category"))
    model = GeneralizedLinearRegressor(family="poisson", alpha=0, drop_first=True).fit(inputs, frame[TARGET].to_numpy())
    return timing.best(lambda: model.predict(inputs)).seconds


class _Echo(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))[: int(self.path[1:])]
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))


def _echo_seconds(request: Request, reply_size: int) -> float:
    with HTTPServer((HOST, port := free_port()), _Echo) as server:
        process = get_context("fork").Process(target=server.serve_forever)
        process.start()
        try:
            client = Client(port)
            return timing.best(lambda: client.exchange(Request("POST", f"/{reply_size}", request.body))).seconds
        finally:
            process.kill()


def soak(context: Context) -> Iterator[Result]:
    frame, statuses = generate(POISSON_FACTORS, 100_000), Counter[int]()
    spec, small = POISSON_FACTORS.request(), frame.head(2000)
    stored = context.stored_fit(POISSON_FACTORS, frame)
    model = context.client.send(json_request("/fit", stored))
    named = {"model_id": model["model_id"]}
    mix = [
        *[_one_row(model, frame)] * 20,
        _in_bulk(model, frame),
        json_request("/fit", stored),
        json_request("/fit", {**spec, "data": small.to_dict(as_series=False)}),
        json_request("/fit", {**stored, "target": "missing"}),
        json_request("/diagnostics", named),
        Request("POST", "/datasets", frame.write_csv().encode(), "text/csv"),
        Request("POST", "/diagnostics", orjson.dumps(named), headers=_ASYNC),
        Request("POST", "/diagnostics", orjson.dumps({**named, "bias_variance": {}}), headers=_ASYNC),
        Request("GET", "/models"),
        Request("GET", "/metrics"),
    ]
    until, memory = time.monotonic() + 60 * SOAK_MINUTES, []
    with ThreadPoolExecutor(4) as pool:
        users = [
            pool.submit(_user, Client(context.client.port), mix, seed, lambda: time.monotonic() < until)
            for seed in range(4)
        ]
        while time.monotonic() < until:
            memory.append(context.server.private_memory())
            time.sleep(1)
    for user in users:
        statuses += user.result()
    early, late = (int(np.median(part)) for part in np.array_split(memory, 5)[1::3])
    faults = sum(count for status, count in statuses.items() if status >= 500)
    case = f"A soak of {SOAK_MINUTES} minutes"
    yield Result(
        GROUP, f"{case}: 5xx replies", f"{faults} in {statuses.total():,} requests", "none", 0 if faults else None
    )
    yield Result(
        GROUP,
        f"{case}: private memory at the end",
        report.size(late),
        f"1.1 × {report.size(early)} early on",
        1.1 * early / late,
    )


def _user(client: Client, mix: list[Request], seed: int, goes_on: Callable[[], bool]) -> Counter[int]:
    """Whatever it makes it soon deletes, which cancels a job."""
    rng, statuses = random.Random(seed), Counter[int]()
    while goes_on():
        status, body = client.exchange(rng.choice(mix))
        statuses[status] += 1
        if status in (201, 202):
            made = orjson.loads(body)
            kind = next(kind for kind in ("job", "model", "dataset") if f"{kind}_id" in made)
            time.sleep(rng.uniform(0, 0.2))
            statuses[client.exchange(Request("DELETE", f"/{kind}s/{made[f'{kind}_id']}"))[0]] += 1
    return statuses


SECTIONS, SOAK = (scoring,), (soak,)
