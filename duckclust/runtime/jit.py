"""Decorators for compiled kernels. Kernels are serial and release the GIL; `ExecutionContext.map` runs them."""

import gc
import sys
from collections.abc import Callable
from typing import Any

import numba
from numba.core import ccallback, cgutils, event, sigutils
from numba.extending import intrinsic

from duckclust.runtime.kernel_cache import KernelCache


def _make_decorator(**options: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    options = {"nogil": True, "no_cfunc_wrapper": True, "error_model": "numpy"} | options

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        dispatcher = numba.njit(**options)(function)
        dispatcher._cache = KernelCache(function)
        return dispatcher

    return decorate


# Compiled on first use, with IEEE arithmetic in the order written.
kernel = _make_decorator(fastmath=False, forceinline=False, _nrt=True)
# For microseconds of work inside a UDF, where reacquiring the GIL would cost more than the work.
gil_kernel = _make_decorator(fastmath=False, forceinline=False, _nrt=True, nogil=False)
# Sums may be reassociated into SIMD lanes, identically on every call.
reduction_kernel = _make_decorator(fastmath={"reassoc", "nsz"}, forceinline=False, _nrt=True)
# For inner loops: no allocation, and therefore no reference counting. They have no Python wrapper,
# which shortens compilation, so only other kernels can call them.
_INNER_OPTIONS = {"forceinline": True, "_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
inner_kernel = numba.njit(fastmath=False, error_model="numpy", **_INNER_OPTIONS)
inner_reduction_kernel = numba.njit(fastmath={"reassoc", "nsz"}, error_model="numpy", **_INNER_OPTIONS)


def compile_callback(function: Callable[..., Any], signature: Any) -> Any:
    """Compile `function` eagerly, as a C function that kernels call by address."""
    options = {"error_model": "numpy"}
    compiled = ccallback.CFunc(function, sigutils.normalize_signature(signature), {}, options)
    compiled._cache = KernelCache(function)
    compiled.compile()
    return compiled


@intrinsic
def copy_bytes(typing_context: Any, target: Any, source: Any, size: Any) -> Any:
    """`memcpy` between two addresses, for kernels that read from many arrays."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointers = (builder.inttoptr(address, cgutils.voidptr_t) for address in args[:2])
        cgutils.raw_memcpy(builder, *pointers, args[2], 1)

    return numba.void(target, source, size), generate


@intrinsic
def view_memory(typing_context: Any, address: Any, count: Any, dtype: Any) -> Any:
    """Return a non-owning 1-D array of `count` items of `dtype` at `address`."""
    array_type = numba.types.Array(dtype.instance_type, 1, "C")

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array, item_type = context.make_array(array_type)(context, builder), context.get_data_type(array_type.dtype)
        item_size = context.get_constant(numba.intp, context.get_abi_sizeof(item_type))
        data = builder.inttoptr(args[0], item_type.as_pointer())
        layout = {"shape": [args[1]], "strides": [item_size], "itemsize": item_size}
        context.populate_array(array, data=data, meminfo=None, **layout)
        return array._getvalue()

    return array_type(numba.intp, numba.intp, dtype), generate


class _CompileListener(event.Listener):
    """Prints a notice at the first compilation in a process, and disables garbage collection while compiling.

    Collections over the compiler's objects would add an eighth to the compile time. numba compiles under one lock,
    so the events nest.
    """

    notice_printed = gc_was_enabled = False
    depth = 0

    def on_start(self, compile_event: Any) -> None:
        if not self._is_duckclust_event(compile_event):
            return
        if not self.depth:
            self.gc_was_enabled = gc.isenabled()
            gc.disable()
        self.depth += 1
        if not self.notice_printed and sys.stderr:
            self.notice_printed = True
            print("duckclust: compiling for this machine (first use only)...", file=sys.stderr)

    def on_end(self, compile_event: Any) -> None:
        if self._is_duckclust_event(compile_event):
            self.depth -= 1
            if not self.depth and self.gc_was_enabled:
                gc.enable()

    def _is_duckclust_event(self, compile_event: Any) -> bool:
        return (compile_event.data["dispatcher"].py_func.__module__ or "").startswith("duckclust.")


event.register("numba:compile", _CompileListener())
