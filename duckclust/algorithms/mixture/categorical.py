"""Independent categorical items. A pass costs points × items × classes table look-ups."""

import numpy as np

from duckclust.algorithms.mixture.chunks import TILE_SIZE, Chunk, allocate_aligned_zeros
from duckclust.algorithms.mixture.emission import MIN_WEIGHT, Emission, Parameters
from duckclust.runtime.arrays import Array
from duckclust.runtime.jit import inner_kernel, kernel
from duckclust.simd.lanes import LANES
from duckclust.simd.registers import broadcast_scalar, load_lanes, store_lanes

_PANEL_WIDTH = 2 * LANES  # Components per panel of a table.
_MIN_PROBABILITY = 1e-15  # Keeps the log density of every response pattern finite.


class CategoricalEmission(Emission[Array]):
    """Its table is float64[panel, level + 1, component] of log probabilities. The last level, missing, has 0."""

    @property
    def parameter_count(self) -> int:
        return self.k * int((self.layout.level_counts - 1).sum())

    @property
    def row_cost(self) -> float:
        return self.k * (2 + 0.4 * len(self.layout.categorical_columns))

    def build_tables(self, parameters: Parameters) -> Array:
        component_count, level_count = parameters.proportions.size, len(self.layout.levels)
        table = np.zeros((-(-component_count // _PANEL_WIDTH) * _PANEL_WIDTH, level_count + 1))
        table[:component_count, :-1] = np.log(parameters.probabilities).reshape(component_count, level_count)
        panels = allocate_aligned_zeros(len(table) // _PANEL_WIDTH, level_count + 1, _PANEL_WIDTH)
        panels[:] = table.reshape(-1, _PANEL_WIDTH, level_count + 1).transpose(0, 2, 1)
        return panels

    def add_log_densities(self, tables: Array, chunk: Chunk, out: Array) -> None:
        _add_log_probabilities(chunk.codes, tables, out)

    def accumulate_statistics(self, tables: Array, chunk: Chunk, responsibilities: Array) -> list[Array]:
        counts = allocate_aligned_zeros(*tables.shape)
        _count_levels(chunk.codes, responsibilities, counts)
        return [counts]

    def update_parameters(self, parameters: Parameters, statistics: list[Array], sizes: Array) -> Parameters:
        counts = statistics[0][:, :-1].transpose(0, 2, 1).reshape(-1, len(self.layout.levels))[: sizes.size]
        return self.constrain_parameters(parameters._replace(probabilities=counts.reshape(*sizes.shape, -1)))

    def constrain_parameters(self, parameters: Parameters) -> Parameters:
        counts = parameters.probabilities + MIN_WEIGHT
        totals = np.add.reduceat(counts, self.layout.level_offsets[:-1], axis=2)
        probabilities = counts / totals.repeat(self.layout.level_counts, axis=2)
        return parameters._replace(probabilities=np.maximum(probabilities, _MIN_PROBABILITY))


@kernel
def _add_log_probabilities(codes: Array, table: Array, out: Array) -> None:
    """Add the sum over items of table[panel, codes[point, item], component] to out[tile, component, lane]."""
    _sum_table_entries(codes, table, out, np.empty(_PANEL_WIDTH))


@inner_kernel
def _sum_table_entries(codes: Array, table: Array, out: Array, sums: Array) -> None:
    """As an inner kernel, it counts no references to the table's rows. `sums` is scratch."""
    assert table.shape[2] == len(sums) == _PANEL_WIDTH  # Removes the bounds checks of loads and stores.
    for panel in range(len(table)):
        first_component = panel * _PANEL_WIDTH
        for i in range(len(codes)):
            low = high = broadcast_scalar(0.0)
            for j in range(codes.shape[1]):
                entry = table[panel, codes[i, j]]
                low, high = low + load_lanes(entry, 0, 0.0), high + load_lanes(entry, LANES, 0.0)
            store_lanes(sums, 0, low)
            store_lanes(sums, LANES, high)
            for c in range(min(_PANEL_WIDTH, out.shape[1] - first_component)):
                out[np.uintp(i // TILE_SIZE), np.uintp(first_component + c), np.uintp(i % TILE_SIZE)] += sums[c]


@kernel
def _count_levels(codes: Array, responsibilities: Array, counts: Array) -> None:
    """Add responsibilities[tile, component, lane] to counts[panel, codes[point, item], component]."""
    _add_to_table_entries(codes, responsibilities, counts, np.zeros((TILE_SIZE, _PANEL_WIDTH)))


@inner_kernel
def _add_to_table_entries(codes: Array, responsibilities: Array, counts: Array, transposed: Array) -> None:
    """transposed[lane, component] is scratch."""
    assert counts.shape[2] == transposed.shape[1] == _PANEL_WIDTH
    for panel in range(len(counts)):
        first_component = panel * _PANEL_WIDTH
        for tile in range(len(responsibilities)):
            for c in range(min(_PANEL_WIDTH, responsibilities.shape[1] - first_component)):
                for lane in range(TILE_SIZE):
                    transposed[lane, c] = responsibilities[tile, np.uintp(first_component + c), lane]
            for lane in range(min(TILE_SIZE, len(codes) - tile * TILE_SIZE)):
                low, high = load_lanes(transposed[lane], 0, 0.0), load_lanes(transposed[lane], LANES, 0.0)
                for j in range(codes.shape[1]):
                    entry = counts[panel, codes[np.uintp(tile * TILE_SIZE + lane), j]]
                    store_lanes(entry, 0, load_lanes(entry, 0, 0.0) + low)
                    store_lanes(entry, LANES, load_lanes(entry, LANES, 0.0) + high)
