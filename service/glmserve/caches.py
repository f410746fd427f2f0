"""A place for numba's and matplotlib's caches where neither the installation nor the home folder can be written."""

import os
import stat
import tempfile
from contextlib import suppress
from pathlib import Path


def find_cache_folders(data_dir: Path | None = None) -> None:
    """Call it before those libraries load. Child processes inherit the choice, and so compile nothing again."""
    if os.name != "posix":
        return
    home_cache, home_config = _in_home("XDG_CACHE_HOME", ".cache"), _in_home("XDG_CONFIG_HOME", ".config")
    has_own_place = {
        "NUMBA_CACHE_DIR": _is_writable(Path(__file__).parent / "__pycache__") or _is_writable(home_cache / "numba"),
        "MPLCONFIGDIR": _is_writable(home_cache / "matplotlib") and _is_writable(home_config / "matplotlib"),
    }
    for variable, is_served in has_own_place.items():
        if not (_is_writable(Path(given).absolute()) if (given := os.environ.get(variable)) else is_served):
            os.environ[variable] = str(_spare_folder(data_dir))


def _in_home(variable: str, name: str) -> Path:
    """The path is relative if the user has no home."""
    return Path(os.environ.get(variable) or os.path.expanduser(f"~/{name}"))  # noqa: PTH111


def _is_writable(folder: Path) -> bool:
    """A folder that does not exist yet counts if it could be made."""
    nearest = next((place for place in (folder, *folder.parents) if os.access(place, os.F_OK)), folder)
    return folder.is_absolute() and nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)


def _spare_folder(data_dir: Path | None) -> Path:
    """numba runs what it finds in its cache, so the folder must be one that no other user can have written to."""
    parents = [] if data_dir is None else [data_dir.absolute()]
    with suppress(FileNotFoundError):
        parents.insert(0, Path(tempfile.gettempdir()))
    for parent in parents:
        with suppress(OSError):
            parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            (folder := parent / f"glmserve-cache-{os.getuid()}").mkdir(mode=0o700, exist_ok=True)
            found = folder.lstat()
            is_own = stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid()
            if is_own and not found.st_mode & (stat.S_IWGRP | stat.S_IWOTH) and _is_writable(folder):
                return folder
    raise OSError("There is nowhere to cache compiled code. Set TMPDIR to a folder that this user can write to.")
