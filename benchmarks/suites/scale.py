"""More rows than the memory limit holds, and a Dask cluster."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil
import pyarrow.parquet
from distributed import Client

from benchmarks import report, timing
from benchmarks.client import HOST, Request, deviance_of, json_request
from benchmarks.context import Context
from benchmarks.data import generate
from benchmarks.peers import with_dask_glm
from benchmarks.server import free_port, serve, stop
from benchmarks.summary import Result
from benchmarks.workloads import Workload

GROUP = "Beyond memory, and on Dask"
SPLINES = Workload(
    "splines-and-factors", "Poisson, 4 splines and 3 factors", "poisson", 4, (6, 12, 24), basis="bspline"
)
# dask-glm needs its design dense, and the splines' would not fit in two workers.
LINEAR = Workload("numbers-and-factors", "Poisson, 4 numbers and 3 factors", "poisson", 4, (6, 12, 24))
MOST_PRIVATE = 1.4 * 2**30


def out_of_core(context: Context) -> Iterator[Result]:
    """The large file is copies of a fifth of it, which is fitted in memory for comparison."""
    frame, file = generate(SPLINES, 10 * context.rows), context.folder / "lake/rows.parquet"
    in_memory = context.client.best(json_request("/fit", context.stored_fit(SPLINES, frame.head(context.rows)))).seconds
    file.parent.mkdir()
    with pyarrow.parquet.ParquetWriter(file, (part := frame.to_arrow()).schema) as writer:
        for _ in range(5):
            writer.write_table(part)
    del frame, part
    with serve(context.folder / "spilling", "--memory-limit", "1GiB") as server, file.open("rb") as body:
        client, made = server.client, {}

        def everything() -> None:
            upload = Request(
                "POST",
                "/datasets",
                body,
                "application/vnd.apache.parquet",
                (("Content-Length", str(file.stat().st_size)),),
            )
            made["fit"] = json_request("/fit", {**SPLINES.request(), "dataset_id": client.send(upload)["dataset_id"]})
            client.send(json_request("/diagnostics", {"model_id": client.send(made["fit"])["model_id"]}))

        peak = server.peak_memory(everything, private=True)
        seconds = timing.once(lambda: client.send(made["fit"])).seconds
        client.delete_created()
    file.unlink()
    case = f"{SPLINES.title}, {50 * context.rows:,} rows, in 1 GiB"
    against = f"2.5 × 50 × {report.duration(in_memory)} for {context.rows:,} rows in memory"
    yield Result(GROUP, case, report.duration(seconds), against, 125 * in_memory / seconds)
    yield Result(GROUP, "Private memory to upload, fit and check it", report.size(peak), "1.4 GiB", MOST_PRIVATE / peak)


@contextmanager
def _cluster(folder: Path) -> Iterator[str]:
    address, shared = (
        f"tcp://{HOST}:{(port := free_port())}",
        ["--host", HOST, "--no-dashboard", "--dashboard-address", f"{HOST}:0"],
    )
    commands = (
        ["scheduler", "--port", str(port)],
        ["worker", address, "--nworkers", "2", "--nthreads", "1", "--local-directory", str(folder)],
    )
    processes = [
        psutil.Popen([sys.executable, "-m", "dask", *command, *shared], stderr=subprocess.DEVNULL)
        for command in commands
    ]
    try:
        with Client(address, timeout=60) as client:
            client.wait_for_workers(2, timeout=60)
        yield address
    finally:
        for process in reversed(processes):
            stop(process)


def _traffic(address: str) -> tuple[int, int]:
    """The tasks that the workers have run, and the bytes that have crossed loopback."""
    with Client(address) as client:
        tasks = sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
    return tasks, psutil.net_io_counters(pernic=True)["lo"].bytes_sent


def on_dask(context: Context) -> Iterator[Result]:
    rows = 10 * context.rows
    with _cluster(context.folder) as address, serve(context.folder / "clustered", "--dask", address) as server:
        for workload in (SPLINES, LINEAR):
            frame = generate(workload, rows)
            local = context.client.best(json_request("/fit", context.stored_fit(workload, frame))).seconds
            context.client.delete_created()
            request = json_request("/fit", {**workload.request(), "dataset_id": server.client.upload(frame)})
            ours, before = server.client.best(request), _traffic(address)
            steps = server.client.send(request)["fits"]["y"]["statistics"]["iterations"]
            tasks, moved = (after - first for after, first in zip(_traffic(address), before, strict=True))
            server.client.delete_created()
            case, shown = f"{workload.title}, {rows:,} rows, on 2 workers", report.duration(ours.seconds)
            detail = f"{shown}: {steps} steps, {tasks} tasks, {moved / 1e6:.1f} MB moved"
            yield Result(GROUP, case, detail, f"1.5 × {report.duration(local)} locally", 1.5 * local / ours.seconds)
        if context.field.enabled:
            frame.write_ipc(file := context.folder / "rows.arrow")
            theirs = with_dask_glm.fastest(address, file, LINEAR, deviance_of(ours.value)).seconds
            file.unlink()
            yield Result(
                GROUP,
                "The same, against dask-glm",
                shown,
                f"{report.duration(theirs)} dask-glm",
                report.ratio(theirs, ours.seconds),
                3,
            )


SECTIONS = (out_of_core, on_dask)
