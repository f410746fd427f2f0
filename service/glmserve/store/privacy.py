"""Keeping the store's files from the machine's other users, whatever the mode of the folder that holds them."""

import logging
import os
import stat
from contextlib import suppress
from pathlib import Path

_SHARED = stat.S_IRWXG | stat.S_IRWXO


def create_private(file: Path) -> None:
    """A file that exists is not opened, since closing it would drop the locks that this process has on it."""
    with suppress(FileExistsError):
        file.touch(mode=0o600, exist_ok=False)


def make_private(*paths: Path) -> None:
    """Some mounts allow no change of mode, and nor does another user's file. That is no reason not to serve."""
    for path in paths if os.name == "posix" else ():
        try:
            if (mode := stat.S_IMODE(path.stat().st_mode)) & _SHARED:
                path.chmod(mode & ~_SHARED)
        except FileNotFoundError:
            continue
        except OSError as error:
            message = "Other users may be able to read %s, whose mode cannot be changed: %s."
            logging.getLogger("glmserve.store").warning(message, path, error.strerror)
