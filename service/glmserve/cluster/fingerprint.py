"""What a Dask worker must share with the server, if it is to read its messages and give the same answers."""

import sys
from importlib.metadata import version
from pathlib import Path

import xxhash

# These do the arithmetic, or define how the objects in a message are pickled.
_LIBRARIES = ("numpy", "scipy", "numba", "llvmlite", "pydantic", "cloudpickle")


class MismatchError(Exception):
    """A worker's software is not the server's. Its text names the differences."""


def _source_digest() -> str:
    """Two checkouts may differ under one version number. Where they lie, and how their lines end, does not matter."""
    package, digest = Path(__file__).parents[1], xxhash.xxh3_64()
    for name in sorted(file.relative_to(package).as_posix() for file in package.rglob("[!.]*.py")):
        digest.update(f"{name}\0{(package / name).read_text(encoding='utf-8')}\0".encode())
    return digest.hexdigest()


# It is taken at import, since the files may be replaced while the process still runs what it loaded.
FINGERPRINT = {
    "glmserve source": _source_digest(),
    "Python": f"{sys.version_info.major}.{sys.version_info.minor}",
    **{library: version(library) for library in _LIBRARIES},
}


def require_same(server: object) -> None:
    """A server of an earlier release sends only its version number."""
    wanted = server if isinstance(server, dict) else {}
    differences = [
        f"{name} {own} in place of {wanted.get(name)}" for name, own in FINGERPRINT.items() if own != wanted.get(name)
    ]
    if differences:
        raise MismatchError(", ".join(differences))
