"""How the few numba kernels are compiled: serial, free of the GIL, at import, and cached on disk."""

import re
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba import types

Function = TypeVar("Function", bound=Callable[..., Any])

_ARGUMENT = re.compile(r"(out )?(list of )?(f8|u4|i8)(\[[:,]+\])?")


def _numba_type(out: str, listed: str, scalar: str, shape: str) -> Any:
    item = getattr(types, scalar)
    if shape:
        item = types.Array(item, shape.count(":"), "C", readonly=not out)
    return types.ListType(item) if listed else item


COLUMN = _numba_type("", "", "f8", "[:]")
MATRIX = _numba_type("", "", "f8", "[:,:]")


def kernel(arguments: str, *, reorder: bool = False) -> Callable[[Function], Function]:
    """Compile for exactly these arguments. Arrays are contiguous, and read-only unless marked `out`.

    `reorder` lets the compiler regroup a sum over rows, which it must do to use vector instructions.
    """
    signature = tuple(_numba_type(*parts) for parts in _ARGUMENT.findall(arguments))
    flags = {"contract", "reassoc", "nsz"} if reorder else {"contract"}
    compile_for = numba.njit(signature, nogil=True, cache=True, fastmath=flags, error_model="numpy")
    return cast(Callable[[Function], Function], compile_for)
