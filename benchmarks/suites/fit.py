"""`POST /fit` on an uploaded dataset, against the peers in process."""

from collections.abc import Iterator
from dataclasses import replace
from statistics import geometric_mean

import numpy as np

from benchmarks import deviance, report, timing
from benchmarks.client import deviance_of, json_request
from benchmarks.context import Context
from benchmarks.data import generate
from benchmarks.peers.field import Entry, fastest
from benchmarks.report import Table
from benchmarks.summary import Result
from benchmarks.workloads import POISSON_FACTORS, SHAPES, WORKLOADS, Workload

TARGET_EACH, TARGET_MEAN, TARGET_TENFOLD = 3, 5, 12
MEMORY_ALLOWANCE = 2**30


def large_fits(context: Context) -> Iterator[Table | Result]:
    fits, estimates, memory = [], [], []
    peers = Table(
        "Every peer",
        f"Each runs at the loosest tolerance that comes within {deviance.TOLERANCE:.0e} of glmserve's deviance. "
        f"A time above {timing.REPEAT_BUDGET_SECONDS:.0f} s comes from one cold run.",
        ["Workload", "Library", "Settings", "Errors", "Time", "Tolerance", "Excess deviance", "Not counted"],
    )
    for workload, frame in context.workloads(WORKLOADS + SHAPES):
        request = json_request("/fit", context.stored_fit(workload, frame))
        ours = context.client.best(request)
        reached, title = (
            deviance_of(ours.value),
            f"{workload.title}, {frame.height:,} rows" if workload.share != 1 else workload.title,
        )
        entries = context.field.race(workload, frame, reached, standard_errors=True)
        fits.append(
            _against(f"Fits of {context.rows:,} rows, with standard errors", title, ours.seconds, entries, TARGET_EACH)
        )
        if workload.is_plain():
            matrix = frame.select(workload.numbers).to_numpy(order="c")
            fits[-1] = replace(fits[-1], floor=report.duration(timing.best(lambda x=matrix: x.T @ x).seconds))
        if workload in WORKLOADS:
            entries = entries + context.field.race(workload, frame, reached, standard_errors=False)
            estimates.append(
                _against("The same, where the peer may skip standard errors", title, ours.seconds, entries, 1)
            )
            peak, limit = (
                context.server.peak_memory(lambda r=request: context.client.send(r)),
                int(frame.estimated_size()) + MEMORY_ALLOWANCE,
            )
            memory.append(
                Result(
                    "Peak memory of all processes",
                    title,
                    report.size(peak),
                    f"{report.size(limit)}, the data and 1 GiB",
                    limit / peak,
                )
            )
        peers.rows += [_row(workload, entry, reached) for entry in entries]
    yield peers
    yield from fits
    if len(ratios := [fit.ratio for fit in fits if fit.ratio]) > 1:
        yield Result(fits[0].group, "Geometric mean", "", "", geometric_mean(ratios), TARGET_MEAN)
    yield from estimates + memory


def _against(group: str, case: str, seconds: float, entries: list[Entry], target: float) -> Result:
    best = fastest(entries)
    return Result(group, case, report.duration(seconds), str(best), report.ratio(best.outcome.seconds, seconds), target)


def _row(workload: Workload, entry: Entry, reached: float) -> list[str]:
    peer, outcome = entry.peer, entry.outcome
    return [
        *(workload.name, peer.library, peer.settings, "yes" if peer.standard_errors else "no"),
        *(report.duration(outcome.seconds), report.difference(outcome.tolerance)),
        *(report.difference(deviance.excess(outcome.deviance, reached)), outcome.fault or ""),
    ]


def tenfold(context: Context) -> Iterator[Result]:
    for workload in (SHAPES[0], POISSON_FACTORS, WORKLOADS[-1]):
        if workload.name in context.selected:
            sizes = np.array([1, 10]) * context.rows // 2
            requests = (json_request("/fit", context.stored_fit(workload, generate(workload, rows))) for rows in sizes)
            few, many = (context.client.best(request).seconds for request in requests)
            context.client.delete_created()
            against = f"{TARGET_TENFOLD} × {report.duration(few)} for a tenth of the rows"
            yield Result(
                f"Fits of {sizes[1]:,} rows",
                workload.title,
                report.duration(many),
                against,
                TARGET_TENFOLD * few / many,
            )


SECTIONS = (large_fits, tenfold)
