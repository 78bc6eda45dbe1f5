"""Results with a row for each pair of items, computed as DuckDB requests them."""

import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from duckclust.functions.framework.output import ColumnReader, ResultTable
from duckclust.runtime.arrays import Array, compute_offsets
from duckclust.simd.lanes import LANES

_STRIP_PAIR_COUNT = 1 << 17


class PairGroup(NamedTuple):
    group_index: int
    items: Array
    # Given start and stop, returns a matrix whose [i, j] is the distance of items start + i and start + j.
    compute_strip: Callable[[int, int], Array]


class _Strip(NamedTuple):
    """The pairs of a few consecutive items with all later items of their group."""

    first_pair: int
    group: Array
    a: Array
    b: Array
    distance: Array


class PairReader:
    def __init__(self, groups: list[PairGroup]) -> None:
        self._groups = groups
        self._offsets = compute_offsets([len(group.items) * (len(group.items) - 1) // 2 for group in groups])
        self._cached_strips: list[_Strip] = []
        self._lock = threading.Lock()

    def build_result(self, lookup_ids: Callable[[Array], pa.Array], keys: dict[str, pa.Array]) -> ResultTable:
        def make_column(field: str, convert: Callable[[Array], pa.Array]) -> ColumnReader:
            return lambda start, stop: convert(self._read_field(field, start, stop))

        columns = {name: make_column("group", values.take) for name, values in keys.items()}
        columns |= {"a": make_column("a", lookup_ids), "b": make_column("b", lookup_ids)}
        return ResultTable(int(self._offsets[-1]), columns | {"distance": make_column("distance", pa.array)})

    def _read_field(self, field: str, start: int, stop: int) -> Array:
        """Every column requests the same range in turn, so the strips that cover it are cached."""
        with self._lock:
            strips = [strip for strip in self._cached_strips if start < strip.first_pair + len(strip.a)]
            if not strips or strips[0].first_pair > start:
                strips = [self._compute_strip(start)]
            while (end := strips[-1].first_pair + len(strips[-1].a)) < stop:
                strips.append(self._compute_strip(end))
            self._cached_strips = strips
        parts = [getattr(s, field)[max(start - s.first_pair, 0) : max(stop - s.first_pair, 0)] for s in strips]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _compute_strip(self, pair_index: int) -> _Strip:
        """Compute the strip that starts with the first item of this pair."""
        position = int(np.searchsorted(self._offsets, pair_index, "right")) - 1
        group_index, items, compute_strip = self._groups[position]
        count = len(items)
        item_offsets = self._offsets[position] + compute_offsets(np.arange(count - 1, 0, -1))
        start = int(np.searchsorted(item_offsets, pair_index, "right")) - 1
        stop = min(count - 1, start + max(LANES, _STRIP_PAIR_COUNT // (count - start)))
        matrix = compute_strip(start, stop)
        a = items[start:stop].repeat(count - 1 - np.arange(start, stop))
        b = np.concatenate([items[i + 1 :] for i in range(start, stop)])
        distance = np.concatenate([matrix[i, i + 1 : count - start] for i in range(stop - start)])
        return _Strip(int(item_offsets[start]), np.broadcast_to(group_index, len(a)), a, b, distance)
