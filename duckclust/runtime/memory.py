"""Allocates arrays whose size depends on the row count: in memory within a budget, memory-mapped beyond it.

Both kinds are plain NumPy arrays. The files are anonymous, so the operating system reclaims them when their last
array is freed, however the process exits.
"""

import contextlib
import ctypes
import math
import mmap
import os
import sys
import tempfile
import threading
import weakref
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from duckclust.runtime.arrays import Array, split_range
from duckclust.runtime.errors import ClusterError

_SLAB_BYTES = 256 << 20  # arrays share a file, to limit the number of file descriptors
# Linux caches a file in units as large as the writes, and maps a whole unit to read one byte of it.
_WRITE_BYTES = 128 << 10

_memory_maps: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()
_maps_lock = threading.RLock()


def release_mapped_pages() -> None:
    """Evict the resident pages of all memory-mapped files. Their contents are preserved."""
    if _memory_maps and hasattr(mmap, "MADV_DONTNEED"):
        with _maps_lock:
            maps = list(_memory_maps)
        for memory_map in maps:
            memory_map.madvise(mmap.MADV_DONTNEED)


def shrink_heap() -> None:
    """Return freed heap memory to the system: glibc retains freed arrays, which can add up to the budget."""
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)


def format_bytes(byte_count: float) -> str:
    return f"{byte_count / 1e9:,.1f} GB" if byte_count >= 1e9 else f"{byte_count / 1e6:,.0f} MB"


def _get_base_array(array: Array) -> Array:
    return array.base if isinstance(array.base, np.ndarray) else array


class _Slab(NamedTuple):
    file: IO[bytes]
    memory_map: mmap.mmap


class MemoryBudget:
    def __init__(self, limit: int, spill_directory: str) -> None:
        self.limit = limit
        self.budget = limit // 2  # The other half is for working memory.
        self._spill_directory = spill_directory
        self._tracked_arrays: dict[int, tuple[Any, int]] = {}
        self._used_bytes = 0
        self._lock = threading.RLock()
        self._idle_slabs: list[_Slab] = []  # one per writing thread, because writes to a file serialize

    @property
    def used_bytes(self) -> int:
        return self._used_bytes

    def fits(self, byte_count: float) -> bool:
        """Return whether `byte_count` more bytes of working memory are within the limit."""
        return byte_count + self._used_bytes <= self.limit

    def require(self, byte_count: float, purpose: str, advice: str) -> None:
        """Reject work that needs more working memory than the limit allows."""
        if not self.fits(byte_count):
            raise ClusterError(
                f"{purpose} would take {format_bytes(byte_count + self._used_bytes)}, but memory_limit is "
                f"{format_bytes(self.limit)}. {advice}, or raise memory_limit."
            )

    def retain(self, array: Array) -> Array:
        """Return `array` counted against the budget, or a memory-mapped copy if it does not fit."""
        base_array = _get_base_array(array)
        if id(base_array) in self._tracked_arrays or self.is_spilled(array):
            return array
        if self._try_reserve(base_array.nbytes):
            self._track_array(base_array)
            return array
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        return self._spill_chunks(
            [data[start:stop] for start, stop in split_range(len(data), _WRITE_BYTES)], array.shape, array.dtype
        )

    def is_spilled(self, array: Array) -> bool:
        return isinstance(_get_base_array(array).base, mmap.mmap)

    def can_retain(self, array: Array) -> bool:
        """Return whether `retain` would leave `array` in memory."""
        return id(_get_base_array(array)) in self._tracked_arrays or self._used_bytes + array.nbytes <= self.budget

    def allocate_zeros(self, shape: int | tuple[int, ...], dtype: Any) -> Array:
        item_count = math.prod(shape) if isinstance(shape, tuple) else shape
        byte_count = int(item_count) * np.dtype(dtype).itemsize
        if self._try_reserve(byte_count):
            array = np.zeros(shape, dtype)
            self._track_array(array)
            return array
        zeros = np.zeros(_WRITE_BYTES, np.uint8)
        return self._spill_chunks(
            [zeros[: stop - start] for start, stop in split_range(byte_count, _WRITE_BYTES)], shape, dtype
        )

    def release(self, array: Array) -> None:
        """Free the disk space of `array`, a contiguous view that is never read again."""
        memory_map = _get_base_array(array).base
        if isinstance(memory_map, mmap.mmap) and hasattr(mmap, "MADV_REMOVE"):
            offset = array.ctypes.data - np.frombuffer(memory_map, np.uint8, 1).ctypes.data
            start, stop = (
                -(-offset // _WRITE_BYTES) * _WRITE_BYTES,
                (offset + array.nbytes) // _WRITE_BYTES * _WRITE_BYTES,
            )
            with contextlib.suppress(OSError):  # some file systems do not support hole punching
                if start < stop:
                    memory_map.madvise(mmap.MADV_REMOVE, start, stop - start)

    def close(self) -> None:
        """Close the spill files. Existing arrays stay valid."""
        with self._lock:
            while self._idle_slabs:
                self._idle_slabs.pop().file.close()

    def _try_reserve(self, byte_count: int) -> bool:
        with self._lock:
            fits = byte_count == 0 or self._used_bytes + byte_count <= self.budget
            if fits:
                self._used_bytes += byte_count
            return fits

    def _track_array(self, array: Array) -> None:
        key = id(array)
        self._tracked_arrays[key] = weakref.ref(array, lambda _: self._untrack_array(key)), array.nbytes

    def _untrack_array(self, key: int) -> None:
        with self._lock:
            self._used_bytes -= self._tracked_arrays.pop(key)[1]

    def _spill_chunks(self, chunks: list[Array], shape: Any, dtype: Any) -> Array:
        # Write through the file, not the mapping, so that a full disk raises OSError instead of SIGBUS.
        byte_count = sum(len(chunk) for chunk in chunks)
        with self._lock:
            slab = self._idle_slabs.pop() if self._idle_slabs else None
        try:
            if slab is None or slab.file.tell() + byte_count > len(slab.memory_map):
                if slab:
                    slab.file.close()
                slab = self._create_slab(max(byte_count, _SLAB_BYTES))
            offset = slab.file.tell()
            slab.file.writelines(chunk.data for chunk in chunks)
            slab.file.flush()
            slab.file.seek(-byte_count % 64, os.SEEK_CUR)
        except OSError as error:
            if slab:
                with contextlib.suppress(OSError):
                    slab.file.close()
            raise ClusterError(
                f"the rows do not fit in memory_limit, and writing them to '{self._spill_directory}' "
                f"failed: {error.strerror}. Free some space, or SET temp_directory or memory_limit."
            ) from None
        with self._lock:
            self._idle_slabs.append(slab)
        return np.ndarray(shape, dtype, buffer=slab.memory_map, offset=offset)

    def _create_slab(self, byte_count: int) -> _Slab:
        if not self._spill_directory:
            raise ClusterError(
                "the rows do not fit in memory_limit, and there is no temp_directory to spill to. "
                "SET temp_directory, or raise memory_limit."
            )
        # DuckDB creates and removes temp_directory on demand, so fall back to its parent.
        directory = Path(self._spill_directory).absolute()
        file = tempfile.TemporaryFile(dir=directory if directory.is_dir() else directory.parent)  # noqa: SIM115
        file.truncate(byte_count)
        memory_map = mmap.mmap(file.fileno(), byte_count)
        with _maps_lock:
            _memory_maps.add(memory_map)
        return _Slab(file, memory_map)
