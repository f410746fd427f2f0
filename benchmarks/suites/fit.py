"""`POST /fit` on an uploaded dataset, against the peers in process."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import geometric_mean

import polars as pl

from benchmarks import deviance, report, timing
from benchmarks.client import deviance_of, json_request
from benchmarks.context import Context
from benchmarks.peers.field import Entry, fastest
from benchmarks.report import Table
from benchmarks.workloads import Workload

TARGET_WITH_ERRORS = 3
TARGET_ESTIMATES = 1
MEMORY_ALLOWANCE = 2**30


@dataclass(frozen=True)
class Result:
    workload: Workload
    seconds: float
    deviance: float
    peak_bytes: int
    dataset_bytes: int
    with_errors: list[Entry]
    estimates_alone: list[Entry]

    @property
    def entries(self) -> list[Entry]:
        return self.with_errors + self.estimates_alone

    def speed_up(self, entries: list[Entry]) -> float | None:
        return report.ratio(fastest(entries).outcome.seconds, self.seconds)


def large_fits(context: Context) -> Iterator[Table]:
    results = [_measure(context, workload, frame) for workload, frame in context.workloads()]
    yield _summary(results, context.rows)
    yield _every_peer(results)


def _measure(context: Context, workload: Workload, frame: pl.DataFrame) -> Result:
    request = json_request("/fit", context.stored_fit(workload, frame))
    ours = context.client.best(request)
    peak = context.server.peak_memory(lambda: context.client.send(request))
    reached = deviance_of(ours.value)
    with_errors = context.field.race(workload, frame, reached, standard_errors=True)
    estimates_alone = context.field.race(workload, frame, reached, standard_errors=False)
    return Result(workload, ours.seconds, reached, peak, int(frame.estimated_size()), with_errors, estimates_alone)


def _summary(results: list[Result], rows: int) -> Table:
    table = Table(
        f"Fitting {rows:,} rows",
        "glmserve's time includes HTTP, standard errors and storing the model. The deviance gap is the largest "
        "relative difference from a counted peer. Memory is the peak PSS of the server's processes; its limit is the "
        "dataset's size in memory plus 1 GiB.",
        [
            *("Workload", "glmserve", "Fastest with errors", f"Ratio (≥ {TARGET_WITH_ERRORS}×)"),
            *("Fastest estimates", f"Ratio (≥ {TARGET_ESTIMATES}×)", "Deviance gap", "Memory / limit"),
        ],
        [_summary_row(result) for result in results],
    )
    if len(results) > 1:
        with_errors = _mean([result.speed_up(result.with_errors) for result in results])
        estimates = _mean([result.speed_up(result.entries) for result in results])
        ours = report.duration(geometric_mean(result.seconds for result in results))
        table.rows.append(["geometric mean", ours, "", with_errors, "", estimates, "", ""])
    return table


def _summary_row(result: Result) -> list[str]:
    counted = [entry.outcome.deviance for entry in result.entries if entry.outcome.fault is None]
    limit = result.dataset_bytes + MEMORY_ALLOWANCE
    return [
        result.workload.name,
        report.duration(result.seconds),
        str(fastest(result.with_errors)),
        report.at_least(result.speed_up(result.with_errors), TARGET_WITH_ERRORS),
        str(fastest(result.entries)),
        report.at_least(result.speed_up(result.entries), TARGET_ESTIMATES),
        deviance.agreement(counted, result.deviance),
        report.judged(f"{report.size(result.peak_bytes)} / {report.size(limit)}", result.peak_bytes <= limit),
    ]


def _mean(ratios: list[float | None]) -> str:
    return report.times(None if None in ratios else geometric_mean(ratios))


def _every_peer(results: list[Result]) -> Table:
    return Table(
        "Every peer",
        f"Each peer runs at the loosest tolerance that comes within {deviance.TOLERANCE:.0e} of glmserve's deviance. "
        f"A time above {timing.REPEAT_BUDGET_SECONDS:.0f} s comes from one cold run.",
        ["Workload", "Library", "Settings", "Errors", "Time", "Tolerance", "Excess deviance", "Not counted"],
        [
            [
                result.workload.name,
                entry.peer.library,
                entry.peer.settings,
                "yes" if entry.peer.standard_errors else "no",
                report.duration(entry.outcome.seconds),
                report.difference(entry.outcome.tolerance),
                report.difference(deviance.excess(entry.outcome.deviance, result.deviance)),
                entry.outcome.fault or "",
            ]
            for result in results
            for entry in result.entries
        ],
    )


SECTIONS = (large_fits,)
