"""`cluster_compare`: the agreement of two label columns."""

import json
from dataclasses import replace

import numpy as np
import pyarrow as pa

from duckclust.functions.framework import validators
from duckclust.functions.framework.common_arguments import NOISE_ARGUMENT, select_common_arguments
from duckclust.functions.framework.specs import Argument, FunctionCall, FunctionSpec, OutputColumn, Record
from duckclust.runtime.context import ExecutionContext
from duckclust.schema.transfer import TransferPlan, plan_label_transfer
lazy from duckclust.dataset.contingency import ContingencyIndex
lazy from duckclust.functions.framework import output
lazy from duckclust.functions.framework.labelled_rows import resolve_noise_label
lazy from duckclust.functions.framework.loading import resolve_options
lazy from duckclust.ingest.collector import Table
lazy from duckclust.validation.agreement import compute_agreement


def _run_compare(call: FunctionCall, table: Table, context: ExecutionContext) -> output.ResultTable:
    index = ContingencyIndex(table, resolve_options(call, table, with_columns=False), [call["a"], call["b"]], context)
    weights, row_counts = np.zeros((2, index.cell_count + 1))  # Entry 0 collects the unlabelled rows.
    for chunk in index.chunk_indices:
        cells, chunk_weights = index.get_cell_indices(chunk) + 1, index.get_weights(chunk)
        weights += np.bincount(cells, chunk_weights, len(weights))
        row_counts += np.bincount(cells, chunk_weights > 0, len(row_counts))
    a_names, b_names = (levels.cast(pa.large_string()) for levels in index.levels)
    a_noise, b_noise = (
        index.find_noise_cells(resolve_noise_label(call, table, name), i) for i, name in enumerate("ab")
    )
    noise_mask = a_noise | b_noise

    def compare_group(group_index: int) -> list[Record]:
        cells = np.flatnonzero(index.groups == group_index)
        if not (total_weight := weights[cells + 1].sum()):
            return [{}]
        record = {"noise_share": weights[cells[noise_mask[cells]] + 1].sum() / total_weight}
        cells = cells[~noise_mask[cells]]
        (a, rows), (b, columns) = (np.unique(labels[cells], return_inverse=True) for labels in index.labels)
        context.memory.require(
            40 * len(a) * len(b), f"matching {len(a):,} labels with {len(b):,}", "Name columns of clusters"
        )
        counts = np.zeros((len(a), len(b)))
        counts[rows, columns] = weights[cells + 1]
        if not counts.any():
            return [record]
        agreement = compute_agreement(counts * (row_counts[cells + 1].sum() / counts.sum()))
        matching = {a_names[a[i]].as_py(): b_names[b[j]].as_py() for i, j in agreement.matching}
        return [record | agreement._asdict() | {"matching": json.dumps(matching)}]

    groups = np.unique(index.groups).tolist()
    return output.build_record_result(call, index.grouping, groups, context.map(compare_group, groups))


def _plan_transfer(call: FunctionCall) -> TransferPlan:
    fields = [call.schema.get_field(call[name], name) for name in ("a", "b")]
    return plan_label_transfer(call.schema, fields, call.options, call.inherits_settings)


def _resolve_columns(call: FunctionCall) -> list[OutputColumn]:
    a_type, b_type = (call.schema.get_field(call[name], name).type for name in ("a", "b"))
    matching = OutputColumn("matching", f"MAP({a_type}, {b_type})", json_type="MAP(VARCHAR, VARCHAR)")
    return [matching if column.name == matching.name else column for column in call.function.columns]


FUNCTION = FunctionSpec(
    "cluster_compare",
    "How well two columns of labels agree",
    "cluster_compare(segments, 'cluster', b := 'region')",
    [
        Argument("a", validators.validate_name, "One column of labels", "cluster"),
        Argument("b", validators.validate_name, "The other column", default_text="required", required=True),
        replace(NOISE_ARGUMENT, description="The label that marks noise in both columns, or [] for none"),
        *select_common_arguments("weights", "by"),
    ],
    [
        OutputColumn("ari", "DOUBLE", "Adjusted Rand index: 0 by chance, 1 when equal"),
        OutputColumn("nmi", "DOUBLE", "Mutual information over the mean of the two entropies"),
        OutputColumn("agreement", "DOUBLE", "The fraction of rows that agree under the best matching"),
        OutputColumn("matching", "MAP", "That matching, from a's labels to b's"),
        OutputColumn("noise_share", "DOUBLE", "The share of the weight that is noise in a or b, and is left out"),
    ],
    _run_compare,
    inherits_settings=True,
    resolve_columns=_resolve_columns,
    plan_transfer=_plan_transfer,
)
