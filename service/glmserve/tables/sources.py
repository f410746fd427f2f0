"""Parquet files that lie where the operator has allowed: under a folder, or an object store's prefix."""

from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.fs

from glmserve.core.errors import RefusalError, listing, quote
from glmserve.core.limits import Limits
from glmserve.tables.columnar import read_parquet_files
from glmserve.tables.table import Table

_MOST_FILES = 100_000


def read_source(source: str, allowed: Sequence[str], limits: Limits) -> Table:
    """Only the operator's text chooses the file system, so a request cannot name a host, a bucket or an option."""
    for root in allowed:
        prefix = root.partition("?")[0].rstrip("/")
        if f"{source}/".startswith(f"{prefix}/"):
            steps = [step for step in source.removeprefix(prefix).split("/") if step]
            if not any(step in (".", "..") or "\\" in step or "\0" in step for step in steps):
                return _read(root, steps, source, limits)
    raise _not_allowed(source)


def _not_allowed(source: str) -> RefusalError:
    return RefusalError("invalid_request", f"{quote(source)} is not under any of the server's `allowed_sources`.")


def _read(root: str, steps: list[str], source: str, limits: Limits) -> Table:
    is_local = "://" not in root

    def checked(path: str) -> str:
        if is_local and not Path(path).resolve().is_relative_to(base):  # a link may lead out
            raise _not_allowed(source + path.removeprefix(top))
        return path

    try:
        system, base = (
            (pa.fs.LocalFileSystem(), Path(root).resolve().as_posix()) if is_local else pa.fs.FileSystem.from_uri(root)
        )
        top = "/".join([base.rstrip("/"), *steps])
        paths = [checked(path) for path in _files(system, checked(top))]
    except OSError as error:
        raise RefusalError("data_unavailable", f"{quote(source)} cannot be listed ({type(error).__name__}).") from None
    if not paths:
        raise RefusalError("not_found", f"There is no Parquet file at or under {quote(source)}.")
    if len(paths) > _MOST_FILES:
        raise RefusalError("too_large", f"{quote(source)} has over {_MOST_FILES:,} files. Name a part of it.")
    names = [path.removeprefix(top).lstrip("/") for path in paths]
    labels = [dict(_partition(name)) for name in names]
    if odd := [name for name, own in zip(names, labels, strict=True) if own.keys() != labels[0].keys()]:
        raise RefusalError("invalid_data", f"{listing(odd)} and {quote(names[0])} lie in folders of different keys.")
    return read_parquet_files(paths, system.open_input_file, names, labels, limits)


def _files(system: pa.fs.FileSystem, top: str) -> list[str]:
    """In the order of their names. Writers keep their own notes under names that begin with a dot or an underscore."""
    if system.get_file_info(top).is_file:
        return [top]
    found = system.get_file_info(pa.fs.FileSelector(top, allow_not_found=True, recursive=True))
    return sorted(
        item.path
        for item in found
        if item.is_file and item.size and item.extension.lower() in ("parquet", "parq", "pq", "")
        if not any(step[0] in "._" for step in PurePosixPath(item.path).relative_to(top or "/").parts)
    )


def _partition(name: str) -> Iterator[tuple[str, str]]:
    """A folder such as `year=2024` gives a column."""
    for step in name.split("/")[:-1]:
        key, equals, value = step.partition("=")
        if equals:
            yield unquote(key), "" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
