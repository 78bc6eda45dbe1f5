"""A wave is the new rows. They are encoded as a model's features, and sorted so that no sum depends on their order."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from duckclust.dataset.canonical_order import CanonicalOrder, RowPartition, SortInput
from duckclust.dataset.grouping import Grouping
from duckclust.distances.blocks import Block
from duckclust.ingest.collector import Table
from duckclust.models.centroid import CentroidModel
from duckclust.models.density import DensityModel
from duckclust.models.drift.columns import ColumnReader, ColumnReport
from duckclust.models.mixture import MixtureClassifier
from duckclust.models.model import Model
from duckclust.models.reference import Sample, compute_design_effects
from duckclust.models.stored_model import StoredModel
from duckclust.preprocessing.column_spec import ColumnSpec
from duckclust.preprocessing.preprocessor import Preprocessor
from duckclust.preprocessing.reserved_columns import read_weight_column
from duckclust.preprocessing.row_transforms import Logarithm
from duckclust.preprocessing.rows import ASSIGNABLE, RowAssembler, RowRequirements
from duckclust.preprocessing.typed_column import TypedColumn
from duckclust.runtime.arrays import Array, split_range
from duckclust.runtime.context import ExecutionContext

_BLOCK_CELLS = 1 << 18


@dataclass
class WaveGroup:
    index: int
    row_count: int
    design_effect: float
    reports: list[ColumnReport]  # By variable, for all groups.
    partitions: list[RowPartition]
    requirements: RowRequirements

    def split_blocks(self) -> Iterator[Block]:
        """Yield all distinct rows, in blocks whose boundaries depend only on the data."""
        for values, weights, row_counts, *_ in self.partitions:
            for start, stop in split_range(len(values), max(_BLOCK_CELLS // values.shape[1], 256)):
                yield Block.from_values(values[start:stop], weights[start:stop], row_counts[start:stop])

    @cached_property
    def sample(self) -> Sample | None:
        """Of the rows with positive weight and enough answers, with weights that sum to 1. None if there are none."""
        blocks = [
            Block.from_values(part.values, part.weights * self._find_assignable(part), part.row_counts)
            for part in self.partitions
        ]
        if not (blocks := [block for block in blocks if block.weights.any()]):
            return None
        sample = Sample.from_blocks(blocks)
        return sample._replace(weights=sample.weights / sample.weights.sum())

    def _find_assignable(self, partition: RowPartition) -> Array:
        return self.requirements.classify_rows(partition.values) == ASSIGNABLE


def read_wave(
    table: Table, stored: StoredModel, grouping: Grouping, weights_name: str, context: ExecutionContext
) -> list[WaveGroup]:
    """Consumes `table`, so that each chunk is freed once it is sorted."""
    weights = read_weight_column(table, weights_name, context) if weights_name else None
    preprocessor = get_preprocessor(next(iter(stored.groups.values())))
    steps = preprocessor.row_steps if preprocessor else []
    logarithmic_names = {name for step in steps if isinstance(step, Logarithm) for name in step.names.values()}

    def read_column(spec: ColumnSpec) -> tuple[TypedColumn, ColumnReport]:
        min_value = -1.0 if spec.name in logarithmic_names else -np.inf
        values, report = ColumnReader(spec, table, grouping, min_value, context).read_column()
        return TypedColumn(ColumnSpec(spec.name, "DOUBLE", "number", spec.width), values), report

    columns, reports = map(list, zip(*context.map(read_column, stored.column_specs, "reading columns"), strict=True))
    assembler = RowAssembler(columns)
    for collection in (columns, table.numbers, table.texts):
        collection.clear()
    all_rows = RowRequirements(0, False, False)
    order = CanonicalOrder(SortInput(table.chunk_offsets, assembler, all_rows, grouping, weights, None), context)
    sizes, requirements = grouping.sizes.tolist(), stored.row_requirements
    return [
        WaveGroup(index, sizes[index], design_effect, reports, [*order.get_group_parts(index).values()], requirements)
        for index, design_effect in enumerate(compute_design_effects(weights, grouping).tolist())
    ]


def get_preprocessor(model: Model) -> Preprocessor | None:
    return model.preprocessor if isinstance(model, CentroidModel | MixtureClassifier | DensityModel) else None
