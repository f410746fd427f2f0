"""Times with a zone: the instant that each stands for, and what its own clock showed."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from glmserve.core.arrays import Floats
from glmserve.core.columns import SECONDS_PER_DAY, Column
from glmserve.core.convention import OWN_OFFSETS, Convention
from glmserve.tables.spooling import converted

_UTC = ("UTC", "utc", "Etc/UTC", "Z", "+00:00", "GMT", "Etc/GMT")
_MILLISECONDS_PER_DAY = 1000 * SECONDS_PER_DAY


def days_of(moments: pa.ChunkedArray) -> Floats:
    """Arrow dates or timestamps as days since 1970. A timestamp with a zone counts in UTC."""
    ticks = moments.to_numpy(zero_copy_only=False)
    days: Floats = ticks.view(np.int64) / np.datetime64("1970-01-02").astype(ticks.dtype).view(np.int64)
    if moments.null_count:
        days[np.isnat(ticks)] = np.nan
    return days


def from_moments(moments: pa.ChunkedArray) -> Column:
    days, zone = converted(moments, days_of), getattr(moments.type, "tz", None)
    if zone is None or zone in _UTC:
        return Column("datetime", days, convention=Convention(zone=zone and "UTC"))
    local = converted(moments, lambda part: days_of(pc.local_timestamp(part)))
    return Column("datetime", days, convention=Convention(zone=zone), local=local)


def with_offsets(days: Floats, local: Floats | None, convention: Convention) -> Column:
    """Times that each state an offset from UTC. `local` is None if all offsets are known to be 0."""
    if local is None or np.array_equal(days, local, equal_nan=True):
        return Column("datetime", days, convention=replace(convention, zone="UTC"))
    return Column("datetime", days, convention=replace(convention, zone=OWN_OFFSETS), local=local)


def named_zone(convention: Convention) -> str | None:
    return None if convention.zone in ("UTC", OWN_OFFSETS) else convention.zone


def _as_moments(days: Floats, zone: str | None) -> pa.ChunkedArray:
    in_range = np.abs(days) < 1e7
    ticks = np.rint(np.where(in_range, days, 0) * _MILLISECONDS_PER_DAY).astype(np.int64)
    return pa.chunked_array([pa.array(ticks, pa.timestamp("ms", zone), mask=~in_range)])


def instants(clock: Floats, zone: str) -> Floats:
    """When a zone's clocks showed these times. Of an hour that they showed twice, the first."""
    choices = {"ambiguous": "earliest", "nonexistent": "latest"}
    return converted(_as_moments(clock, None), lambda part: days_of(pc.assume_timezone(part, zone, **choices)))


def in_zone_of(column: Column, remembered: Convention) -> Column:
    """New rows for a model that was fitted in a named zone: a time with no zone, or in UTC, is put into that one."""
    if remembered.is_from_format_1:
        return replace(column, local=None)
    if (zone := named_zone(remembered)) is None or named_zone(column.convention) is not None:
        return column
    convention = replace(column.convention, zone=zone)
    if column.convention.zone is None:
        return Column("datetime", instants(column.values, zone), convention=convention, local=column.values)
    local = np.where(column.clock == column.values, from_moments(_as_moments(column.values, zone)).clock, column.clock)
    return Column("datetime", column.values, convention=convention, local=local)
