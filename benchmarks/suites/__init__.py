"""A suite is a module with `SECTIONS`: functions that take the run's context and yield tables."""

from collections.abc import Callable, Iterator

from benchmarks.context import Context
from benchmarks.report import Table
from benchmarks.suites import diagnostics, fit, ingest, load, penalised

Section = Callable[[Context], Iterator[Table]]

SUITES: dict[str, tuple[Section, ...]] = {
    "fit": fit.SECTIONS,
    "ingest": ingest.SECTIONS,
    "diagnostics": diagnostics.SECTIONS,
    "penalised": penalised.SECTIONS,
    "load": load.SECTIONS,
    "soak": load.SOAK,
}
