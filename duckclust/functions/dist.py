"""`dist`: the distance of every pair of rows."""

import numpy as np

from duckclust.functions.framework.common_arguments import FEATURE_ARGUMENTS, PAIR_OUTPUTS, check_common_arguments
from duckclust.functions.framework.specs import FunctionCall, FunctionSpec
from duckclust.runtime.context import ExecutionContext
lazy from duckclust.distances.points import PackedPoints
lazy from duckclust.functions.framework import output
lazy from duckclust.functions.framework.loading import load_dataset
lazy from duckclust.functions.framework.pair_output import PairGroup, PairReader
lazy from duckclust.ingest.collector import Table


def _run_dist(call: FunctionCall, table: Table, context: ExecutionContext) -> output.ResultTable:
    dataset = load_dataset(call, table, context)
    byte_count = dataset.item_count * (24 * dataset.groups[0].points.column_count + 300)
    context.memory.require(byte_count, "holding the rows", "Use fewer rows")
    groups = []
    for group, members in zip(dataset.groups, dataset.list_members(), strict=True):
        blocks = group.points.blocks + (group.zero_weight_points.blocks if group.zero_weight_points else [])
        rows = np.vstack([block.load_coordinates() for block in blocks])[members.point_indices]
        packed = PackedPoints.from_rows(group.points.distance_kernel, rows, np.empty(0))
        groups.append(PairGroup(group.index, members.item_indices, packed.compute_strip))
    return PairReader(groups).build_result(dataset.make_id_lookup(), dataset.grouping.keys)


FUNCTION = FunctionSpec(
    "dist",
    "The distance of every pair of rows, streamed",
    "dist('sites', 'name', metric := 'bray')",
    sorted(FEATURE_ARGUMENTS, key=lambda argument: argument.name != "id"),
    PAIR_OUTPUTS,
    _run_dist,
    checks=[check_common_arguments],
)
