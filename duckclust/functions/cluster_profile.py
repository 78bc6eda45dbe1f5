"""`cluster_profile`: each cluster's mean or level shares on every column, tested against the other clusters'."""

import numpy as np
import pyarrow as pa

from duckclust.functions.framework import profile_arguments
from duckclust.functions.framework.common_arguments import LABEL_OUTPUT, NOISE_OUTPUT
from duckclust.functions.framework.specs import FunctionCall, FunctionSpec, OutputColumn
from duckclust.runtime.arrays import Array
from duckclust.runtime.context import ExecutionContext
lazy from duckclust.dataset.profile_moments import GroupBatch
lazy from duckclust.functions.framework import output
lazy from duckclust.functions.framework.profile_loading import load_profile
lazy from duckclust.ingest.collector import Table
lazy from duckclust.stats.hypothesis_tests import compare_means, compute_q_values
lazy from duckclust.stats.survey_means import MeanEstimate, subtract_moments

_TEST_NAMES = ["design", "pooled"]  # By the flag that `compare_means` returns.


def _run_profile(call: FunctionCall, table: Table, context: ExecutionContext) -> output.ResultTable:
    profile = load_profile(call, table, context, is_crosstab=False)
    cells, tested_rows = profile.moments.cells, profile.tested_rows
    shape = cells.cell_count, len(profile.moments.rows)
    names = "mean", "sd", "overall", "z", "effective_n", "se", "p_value", "q_value"
    statistics: dict[str, Array] = {name: np.full(shape, np.nan) for name in names}
    statistics |= {"n": np.empty(shape, np.int64), "small_base": np.empty(shape, bool), "test": np.full(shape, -1)}

    def describe_batch(batch: GroupBatch) -> None:
        total = batch.moments.pool_clusters()
        clusters, overall = (MeanEstimate.from_moments(item, batch.sample_sizes) for item in (batch.moments, total))
        for name, values in _describe_clusters(clusters, overall).items():
            statistics[name][batch.cell_indices] = values
        if len(tested_rows):
            rest = MeanEstimate.from_moments(subtract_moments(total, batch.moments), batch.sample_sizes)
            p_values, is_pooled = compare_means(*(item.select_entries((..., tested_rows)) for item in (clusters, rest)))
            entries = batch.cell_indices[..., None], tested_rows
            statistics["p_value"][entries], statistics["q_value"][entries] = p_values, compute_q_values(p_values)
            statistics["test"][entries] = np.where(np.isnan(p_values), -1, is_pooled)

    profile.moments.map_batches(describe_batch, "testing")
    result = {"test": output.make_dictionary_column(statistics.pop("test").ravel(), pa.array(_TEST_NAMES))}
    result |= {name: output.make_number_column(values.ravel()) for name, values in statistics.items()}
    result["cluster"] = output.make_dictionary_column(cells.labels[0].repeat(shape[1]), cells.levels[0])
    result["noise"] = output.make_number_column(profile.noise_mask.repeat(shape[1]))
    result |= profile.make_row_columns(cells.cell_count)
    result |= output.make_group_columns(cells.grouping, cells.groups.repeat(shape[1]))
    return output.ResultTable(shape[0] * shape[1], result)


def _describe_clusters(clusters: MeanEstimate, overall: MeanEstimate) -> dict[str, Array]:
    overall_sd = overall.sd
    with np.errstate(all="ignore"):
        constant_z = np.where(np.isnan(clusters.mean), np.nan, 0.0)
        z_scores = np.where(overall_sd > 0, (clusters.mean - overall.mean) / overall_sd, constant_z)
    return {
        "n": clusters.row_count,
        "mean": clusters.mean,
        "sd": clusters.sd,
        "overall": overall.mean,
        "z": z_scores,
        "effective_n": clusters.effective_size,
        "small_base": clusters.has_small_base,
        "se": np.sqrt(clusters.variance),
    }


FUNCTION = FunctionSpec(
    "cluster_profile",
    "What each cluster is like, on every column, in its own units",
    "cluster_profile(segments)",
    profile_arguments.PROFILE_ARGUMENTS,
    [
        LABEL_OUTPUT,
        OutputColumn("variable", "VARCHAR"),
        OutputColumn("level", "VARCHAR", "A level of a nominal column or a scale, or an option of a multi-select"),
        OutputColumn("n", "BIGINT", "The cluster's rows that answer"),
        OutputColumn("mean", "DOUBLE", "Weighted; for a level, its share"),
        OutputColumn("sd", "DOUBLE"),
        OutputColumn("overall", "DOUBLE", "The mean over all labelled rows"),
        OutputColumn("z", "DOUBLE", "(mean − overall) / the overall SD"),
        profile_arguments.QUESTION_OUTPUT,
        OutputColumn("statistic", "VARCHAR", "mean or share. A boolean is a share without a level"),
        profile_arguments.FITTED_OUTPUT,
        OutputColumn("effective_n", "DOUBLE", "Kish's effective sample size"),
        OutputColumn("small_base", "BOOLEAN", "Whether effective_n is below 30"),
        OutputColumn("se", "DOUBLE", "The design-based standard error of mean"),
        OutputColumn("p_value", "DOUBLE", "Of the cluster against the rest, two-sided. NULL for a fitted column"),
        OutputColumn("q_value", "DOUBLE", "p_value after Benjamini-Hochberg adjustment within the group"),
        OutputColumn("test", "VARCHAR", "design, or pooled for a small base, a rare level or a constant cluster"),
        profile_arguments.WEIGHTS_OUTPUT,
        NOISE_OUTPUT,
    ],
    _run_profile,
    inherits_settings=True,
    plan_transfer=profile_arguments.plan_profile_transfer,
)
