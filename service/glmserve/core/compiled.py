"""How the few numba kernels are compiled: serial, free of the GIL, at import, and cached on disk."""

import re
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from glmserve.caches import find_cache_folders

find_cache_folders()
numba.core.config.reload_config()  # numba read its variables when it was imported.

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


def _add_four(context: Any, out: Any, at: Any, factor: Any, source: Any, start: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        four = ir.VectorType(ir.DoubleType(), 4)

        def pointer(position: int) -> Any:
            array = cgutils.create_struct_proxy(signature.args[position])(context, builder, arguments[position])
            return builder.bitcast(builder.gep(array.data, [arguments[position + 1]]), four.as_pointer())

        factors = four(ir.Undefined)
        for lane in range(4):
            factors = builder.insert_element(factors, arguments[2], ir.IntType(32)(lane))
        target, flags = pointer(0), ["contract"]
        addend = builder.fmul(factors, builder.load(pointer(3), align=8), flags=flags)
        builder.store(builder.fadd(builder.load(target, align=8), addend, flags=flags), target, align=8)

    return types.void(out, types.intp, types.float64, source, types.intp), generate


# add_four(out, at, factor, source, start) is out.flat[at : at + 4] += factor * source.flat[start : start + 4],
# as one vector instruction. numba will not find this by itself where the positions come from data.
add_four: Callable[[Any, Any, float, Any, Any], None] = intrinsic(_add_four)
