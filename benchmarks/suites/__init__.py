"""A suite is a module with `SECTIONS`: functions that take the run's context and yield results and tables of detail."""

from collections.abc import Callable, Iterator

from benchmarks.context import Context
from benchmarks.report import Table
from benchmarks.suites import diagnostics, effects, families, fit, groups, ingest, interfaces, load, penalised, scale
from benchmarks.summary import Result

Section = Callable[[Context], Iterator[Table | Result]]

SUITES: dict[str, tuple[Section, ...]] = {
    "fit": fit.SECTIONS,
    "ingest": ingest.SECTIONS,
    "diagnostics": diagnostics.SECTIONS,
    "penalised": penalised.SECTIONS,
    "families": families.SECTIONS,
    "groups": groups.SECTIONS,
    "effects": effects.SECTIONS,
    "interfaces": interfaces.SECTIONS,
    "scale": scale.SECTIONS,
    "load": load.SECTIONS,
    "soak": load.SOAK,
}
