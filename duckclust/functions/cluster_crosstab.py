"""`cluster_crosstab`: the banner table, with the total, a map entry for each cluster and significance letters."""

import json
from itertools import count, islice, product
from string import ascii_uppercase

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from duckclust.functions.framework import profile_arguments, validators
from duckclust.functions.framework.specs import Argument, FunctionCall, FunctionSpec, OutputColumn
from duckclust.runtime.arrays import Array, compute_offsets
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.errors import ClusterError
from duckclust.schema.fields import Field
lazy from duckclust.dataset.profile_moments import GroupBatch, ProfileMoments
lazy from duckclust.functions.framework import output
lazy from duckclust.functions.framework.profile_loading import load_profile
lazy from duckclust.ingest.collector import Table
lazy from duckclust.stats.hypothesis_tests import find_greater_means
lazy from duckclust.stats.survey_means import MeanEstimate

_MAX_PAIR_TESTS = 5_000_000  # In one group. Their p-values are sorted in one step, which cannot be interrupted.
_BYTES_PER_PAIR_TEST = 80
_STATISTIC_TYPES = {"value": float, "base": np.int64, "weighted_base": float, "effective_base": float}


def _run_crosstab(call: FunctionCall, table: Table, context: ExecutionContext) -> output.ResultTable:
    profile = load_profile(call, table, context, is_crosstab=True)
    moments, tested_rows = profile.moments, profile.tested_rows
    cells, row_count, group_count = moments.cells, len(moments.rows), len(moments.groups)
    _check_pair_count(call["cluster"], int(moments.cluster_counts.max()), len(tested_rows), context)
    ranks = _rank_cell_labels(moments, call.schema.get_field(call["cluster"], "cluster"))
    letter_ranks = np.full(cells.cell_count, -1)  # −1 for noise, which has no letter.
    letter_ranks[~profile.noise_mask] = np.unique(ranks[~profile.noise_mask], return_inverse=True)[1]
    letters = _list_letters(int(letter_ranks.max()) + 1)
    shape = cells.cell_count, row_count
    statistics: dict[str, Array] = {name: np.empty(shape, dtype) for name, dtype in _STATISTIC_TYPES.items()}
    statistics |= {"small_base": np.empty(shape, bool), "letters": np.full(shape, None)}
    statistics["letter"] = np.broadcast_to(np.array([*letters.to_pylist(), None], object)[letter_ranks, None], shape)
    totals = {name: np.empty((group_count, row_count), dtype) for name, dtype in _STATISTIC_TYPES.items()}

    def list_statistics(estimate: MeanEstimate) -> list[Array]:
        return [estimate.mean, estimate.row_count, estimate.weight / moments.weight_factor, estimate.effective_size]

    def tabulate_batch(batch: GroupBatch) -> None:
        clusters = MeanEstimate.from_moments(batch.moments, batch.sample_sizes)
        total = MeanEstimate.from_moments(batch.moments.pool_clusters(), batch.sample_sizes)
        for name, values, total_values in zip(totals, list_statistics(clusters), list_statistics(total), strict=True):
            statistics[name][batch.cell_indices], totals[name][batch.group_indices] = values, total_values
        statistics["small_base"][batch.cell_indices] = clusters.has_small_base
        if len(tested_rows):
            # A NaN mean removes the pairs with noise from the tests, and so from the false discovery rate.
            means = np.where(profile.noise_mask[batch.cell_indices, None], np.nan, clusters.mean)
            tested = clusters._replace(mean=means).select_entries((..., tested_rows))
            greater_mask = find_greater_means(tested, call["alpha"], context)
            texts = _join_letters(greater_mask, letter_ranks[batch.cell_indices], letters)
            statistics["letters"][batch.cell_indices[..., None], tested_rows] = texts

    moments.map_batches(tabulate_batch, "testing")
    statistics["letters"][profile.noise_mask] = None
    keys = pa.array([f"{json.dumps(str(label))}:" for label in cells.levels[0].to_pylist()]).take(cells.labels[0])
    cell_order = np.lexsort((ranks, cells.groups))
    result = {name: _make_map_column(values, keys, cell_order, moments) for name, values in statistics.items()}
    for name, values in totals.items():
        result["total" if name == "value" else f"total_{name}"] = output.make_number_column(values.ravel())
    result |= profile.make_row_columns(group_count)
    result |= output.make_group_columns(cells.grouping, moments.groups.repeat(row_count))
    return output.ResultTable(group_count * row_count, result)


def _check_pair_count(label_column: str, cluster_count: int, row_count: int, context: ExecutionContext) -> None:
    test_count = cluster_count * (cluster_count - 1) // 2 * row_count
    if test_count > _MAX_PAIR_TESTS:
        raise ClusterError(
            f"the {cluster_count:,} labels of {label_column} and {row_count:,} rows of the table need {test_count:,} "
            f"pairwise tests; the limit is {_MAX_PAIR_TESTS:,}. Use fewer columns, or cluster_profile."
        )
    byte_count = _BYTES_PER_PAIR_TEST * test_count * context.executor.thread_count
    context.memory.require(byte_count, f"{test_count:,} pairwise tests", "Use fewer columns")


def _rank_cell_labels(moments: ProfileMoments, label_field: Field) -> Array:
    """Return each cell's index among the labels of all groups, in their SQL order."""
    indices, levels = moments.cells.labels[0], moments.cells.levels[0]
    if label_field.kind == "enum":
        indices = pc.index_in(levels, pa.array(label_field.levels, levels.type)).to_numpy()[indices]
    elif label_field.kind == "number" and not pa.types.is_primitive(levels.type):  # Wide numbers arrive as text.
        indices = np.argsort(levels.cast(pa.float64()).to_numpy(), kind="stable").argsort()[indices]
    return np.unique(indices, return_inverse=True)[1]


def _list_letters(cluster_count: int) -> pa.Array:
    """Return A to Z, then AA, AB and so on."""
    letters = ("".join(item) for length in count(1) for item in product(ascii_uppercase, repeat=length))
    return pa.array(islice(letters, cluster_count), pa.string())


def _join_letters(greater_mask: Array, ranks: Array, letters: pa.Array) -> Array:
    """greater_mask bool[cluster, group, row, other cluster], ranks int[cluster, group] -> str[cluster, group, row]."""
    order = np.argsort(ranks.T, axis=1)
    greater_mask = np.take_along_axis(greater_mask, order[None, :, None, :], axis=3)
    _, groups, _, others = np.nonzero(greater_mask)
    exceeded = letters.take(np.sort(ranks.T, axis=1)[groups, others])
    lists = pa.LargeListArray.from_arrays(np.append(0, greater_mask.sum(axis=3).cumsum()), exceeded)
    texts = pc.binary_join(lists, " " * (len(letters) > len(ascii_uppercase)))
    return texts.to_numpy(zero_copy_only=False).reshape(greater_mask.shape[:3])


def _make_map_column(values: Array, keys: pa.Array, cell_order: Array, moments: ProfileMoments) -> output.ColumnReader:
    """Return values[cell, row] as a JSON object for each group and row. keys[cell] is a JSON key with its colon."""

    def read_maps(start: int, stop: int) -> pa.Array:
        groups, rows = np.divmod(np.arange(start, stop), values.shape[1])
        sizes = moments.cluster_counts[groups]
        offsets = compute_offsets(sizes)
        cells = cell_order[np.arange(offsets[-1]) + (moments.cell_offsets[groups] - offsets[:-1]).repeat(sizes)]
        texts = pa.array(values[cells, rows.repeat(sizes)], from_pandas=True).cast(pa.string())
        if values.dtype == object:  # Letters need no escaping.
            texts = pc.binary_join_element_wise('"', texts, '"', "")
        entries = pc.binary_join_element_wise(keys.take(cells), texts.fill_null("null"), "")
        return pc.binary_join_element_wise(
            "{", pc.binary_join(pa.LargeListArray.from_arrays(offsets, entries), ","), "}", ""
        )

    return read_maps


def _declare_map(name: str, value_type: str, description: str) -> OutputColumn:
    return OutputColumn(name, f"MAP(label, {value_type})", description, f"MAP(VARCHAR, {value_type})")


def _resolve_columns(call: FunctionCall) -> list[OutputColumn]:
    key_type = call.schema.get_field(call["cluster"], "cluster").type
    return [
        column._replace(type=column.type.replace("MAP(label,", f"MAP({key_type},")) for column in call.function.columns
    ]


FUNCTION = FunctionSpec(
    "cluster_crosstab",
    "The banner table: the total and each cluster's value, base and significance letters",
    "cluster_crosstab(segments)",
    [
        *profile_arguments.PROFILE_ARGUMENTS,
        Argument(
            "alpha", validators.make_number_validator(0, 0.5, exclusive=True), "The letters' false discovery rate", 0.05
        ),
    ],
    [
        OutputColumn("variable", "VARCHAR"),
        profile_arguments.QUESTION_OUTPUT,
        OutputColumn("level", "VARCHAR", "A level or option, or the two levels of a top-two box"),
        OutputColumn("statistic", "VARCHAR", "mean, share or top_two_box"),
        profile_arguments.FITTED_OUTPUT,
        OutputColumn("total", "DOUBLE", "The weighted mean or share over all labelled rows"),
        OutputColumn("total_base", "BIGINT", "The labelled rows that answer"),
        OutputColumn("total_weighted_base", "DOUBLE", "The sum of their weights"),
        OutputColumn("total_effective_base", "DOUBLE", "Kish's effective sample size"),
        _declare_map("value", "DOUBLE", "Each cluster's weighted mean or share"),
        _declare_map("base", "BIGINT", "Each cluster's rows that answer"),
        _declare_map("weighted_base", "DOUBLE", "The sum of their weights"),
        _declare_map("effective_base", "DOUBLE", "Kish's effective sample size"),
        _declare_map("small_base", "BOOLEAN", "Whether effective_base is below 30"),
        _declare_map("letter", "VARCHAR", "Each cluster's column letter. NULL for noise"),
        _declare_map("letters", "VARCHAR", "The clusters that it significantly exceeds. NULL for a fitted column"),
        profile_arguments.WEIGHTS_OUTPUT,
    ],
    _run_crosstab,
    inherits_settings=True,
    resolve_columns=_resolve_columns,
    plan_transfer=profile_arguments.plan_profile_transfer,
)
