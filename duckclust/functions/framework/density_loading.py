"""Builds the dataset of a function that describes densities, with the parameters that it inherits."""

from typing import Any

from duckclust.dataset.builder import Dataset
from duckclust.functions.framework.density_arguments import DENSITY_ROW_LIMIT
from duckclust.functions.framework.loading import check_row_limit, load_dataset, read_settings_texts
from duckclust.functions.framework.specs import FunctionCall
from duckclust.ingest.collector import Table
from duckclust.runtime.context import ExecutionContext
from duckclust.schema.settings import read_method_arguments


def load_density_dataset(call: FunctionCall, table: Table, context: ExecutionContext) -> tuple[Dataset, dict[str, Any]]:
    """Also return `min_size` and `min_points`, where the call or else the source's `cluster_settings` has them."""
    stored = read_method_arguments(read_settings_texts(call, table))
    validate_count = call.function.arguments_by_name["min_points"].validator
    parameters = {
        name: validate_count(name, value)
        for name, value in (stored | call.explicit_arguments).items()
        if name in ("min_size", "min_points")
    }
    dataset, limit = load_dataset(call, table, context), DENSITY_ROW_LIMIT
    advice = "Pass a sample, or use fewer columns"
    check_row_limit(dataset, call["max_rows"], advice, lambda group: limit.is_exempt(group.points))
    return dataset, parameters
