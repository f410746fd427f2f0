"""Keeping a table."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from glmserve.core import progress
from glmserve.core.columns import Column
from glmserve.core.design.design import Need
from glmserve.core.errors import Notice, RefusalError, listing, notice, quote
from glmserve.schemas.data import ColumnInfo, Dataset, DatasetRequest
from glmserve.store.folder import make_durable
from glmserve.store.interface import NewDataset, new_id, now
from glmserve.tables.column_types import is_nested
from glmserve.tables.sources import read_source
from glmserve.tables.stored_rows import write_dataset
from glmserve.tables.table import Table
from glmserve.workflows.context import Context

# Up to this many cells the rows are kept in the database itself, which saves two syncs to disk.
_MOST_CELLS_INLINE = 50_000


def upload(request: DatasetRequest, sent: Table | None, context: Context) -> Dataset:
    if request.source is not None and sent is None:
        sent = read_source(request.source, context.limits.sources, context.limits)
    elif sent is None or request.source is not None:
        raise RefusalError(
            "invalid_request", "Send either `data` (in a JSON body, as a file, or as the raw body) or a `source`."
        )
    context.reserve(Need(for_rows=16 * sent.n_rows * len(sent.raw)), "The data")
    progress.reached(0.3)
    sent = sent.spelled_as([request.where, *request.types], context.limits)
    filters = sent.columns_for([], request, context.limits)
    sent.typed(filters, request)  # what `where` reads cannot be left as text
    whole, notices = _readable(sent, [*sent.raw, *filters], request)
    progress.reached(0.7)
    frame = whole.frame(request, context.limits)
    whole.refuse_subtotals(frame, request)
    if not (frame.n_rows and whole.raw and sent.n_rows > len(sent.empty_rows)):
        raise RefusalError("invalid_data", "The data has no rows.")
    notices += [
        notice(
            "doubtful_column",
            f"{quote(name)} was read as {c.type}: {quote(c.doubt.value)} {c.doubt.reason}",
            columns=[name],
        )
        for name, c in frame.columns.items()
        if c.doubt is not None
    ]
    texts = replace(whole, raw={name: raw for name, raw in whole.raw.items() if name not in frame.columns})
    for name in texts.raw:
        message = (
            f"{quote(name)} has too many different texts to be an input within the `memory_limit`, and is kept as text."
        )
        notices.append(notice("doubtful_column", message, columns=[name]))
    columns = texts.at_rows(frame.origin) | frame.columns
    empty = whole.empty_rows if frame.origin is None else np.flatnonzero(np.isin(frame.origin, whole.empty_rows))
    raw = {name: columns[name] for name in sent.raw if name in columns}
    table = replace(whole, raw=raw, n_rows=frame.n_rows, notices=sent.notices + notices, empty_rows=empty)
    with saving(table, context, listed=True, tags=request.tags) as saved:
        context.keep(saved.result(), None)
    return saved.result().about


def _readable(sent: Table, names: list[str], request: DatasetRequest) -> tuple[Table, list[Notice]]:
    """The typed table, without any column of lists or the like, which no model could use."""
    nested = [name for name in names if is_nested(sent.raw[name]) and name not in request.types]
    message = (
        f"Only numbers, dates and text are kept, so {listing(nested)} {'is' if len(nested) == 1 else 'are'} left out."
    )
    whole = sent.typed([name for name in names if name not in nested], request, is_kept=True)
    return whole, [notice("column_left_out", message, columns=nested)] * bool(nested)


@contextmanager
def saving(table: Table, context: Context, *, listed: bool, tags: Sequence[str] = ()) -> Iterator[Future[NewDataset]]:
    """Write a typed table while the body runs. The store removes the file unless a record comes to name it."""
    columns = [ColumnInfo(name=name, type=c.type if isinstance(c, Column) else "text") for name, c in table.raw.items()]
    n_rows = table.n_rows - len(table.empty_rows)
    about = Dataset(dataset_id=new_id("data"), created_at=now(), n_rows=n_rows, columns=columns, warnings=table.notices)
    if tags:
        about["tags"] = list(tags)
    if table.n_rows * len(columns) <= _MOST_CELLS_INLINE:
        sink, done = pa.BufferOutputStream(), Future[NewDataset]()
        write_dataset(table, sink)
        done.set_result(NewDataset(about, sink.getvalue().to_pybytes(), listed))
        yield done
        return
    path = context.store.dataset_path(about["dataset_id"])
    with ThreadPoolExecutor(1) as writer:
        yield writer.submit(copy_context().run, lambda: NewDataset(about, _written(table, path), listed))


def _written(table: Table, path: Path) -> Path:
    with pa.OSFile(str(path), "wb") as file:
        write_dataset(table, file)
    make_durable(path)
    return path
