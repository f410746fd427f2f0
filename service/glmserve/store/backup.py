"""A consistent copy of an SQLite store, made while it is in use. The copy is itself a data folder."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from glmserve.core.errors import RefusalError
from glmserve.store.connections import SQLITE_FILE
from glmserve.store.folder import KEY_FILE, make_durable
from glmserve.store.privacy import create_private

_NAMED_FILES = """
    SELECT 'datasets/' || id || '.arrow' FROM datasets WHERE rows IS NULL
    UNION SELECT 'results/' || id FROM jobs WHERE status = 'succeeded' AND model_id IS NULL
"""


def back_up(source: Path, copy: Path) -> list[str]:
    """Returns the files that the store names but has lost. The database arrives last, so a copy with one is whole."""
    if not (source / SQLITE_FILE).exists():
        raise RefusalError("not_found", f"There is no SQLite store in {source}. Name its folder with --data-dir.")
    if copy.exists() and any(copy.iterdir()):
        raise RefusalError("in_use", f"{copy} is not empty. Back up to a new folder.")
    for folder in (copy, copy / "datasets", copy / "results"):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft, lost, before = copy / "unfinished.sqlite", list[str](), None
    create_private(draft)
    while lost != before:  # a file that has gone was deleted meanwhile, if a new snapshot no longer names it
        try:
            with closing(sqlite3.connect(source / SQLITE_FILE)) as live, closing(sqlite3.connect(draft)) as snapshot:
                live.backup(snapshot)
                names = [name for (name,) in snapshot.execute(_NAMED_FILES)]
        except sqlite3.Error as error:
            raise RefusalError("store_unavailable", f"The database was not copied: {error}. Delete {copy}.") from None
        before, lost = lost, [name for name in names if not _copied(source / name, copy / name)]
    for stale in {*copy.glob("*/*")} - {copy / name for name in names}:
        stale.unlink()
    _copied(source / KEY_FILE, copy / KEY_FILE)
    make_durable(draft.rename(copy / SQLITE_FILE))
    return lost


def _copied(file: Path, copy: Path) -> bool:
    """The store's files never change."""
    try:
        if not copy.exists():
            with file.open("rb") as original:
                create_private(copy)
                with copy.open("wb") as written:
                    shutil.copyfileobj(original, written)
            make_durable(copy)
    except FileNotFoundError:
        return False
    return True
