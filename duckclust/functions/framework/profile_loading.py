"""Reads labelled rows into what `cluster_profile` and `cluster_crosstab` report."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from duckclust.dataset.profile_moments import ProfileMoments
from duckclust.functions.framework import output
from duckclust.functions.framework.labelled_rows import resolve_noise_label
from duckclust.functions.framework.loading import read_settings_texts, resolve_options
from duckclust.functions.framework.specs import FunctionCall
from duckclust.ingest.collector import Table
from duckclust.runtime.arrays import Array
from duckclust.runtime.context import ExecutionContext
from duckclust.schema.column_arguments import resolve_column_names
from duckclust.schema.settings import read_fitted_columns


class Profile(NamedTuple):
    moments: ProfileMoments
    fitted: list[bool | None]  # Of each row.
    weights: str | None
    noise_mask: Array  # bool[cell]

    @property
    def tested_rows(self) -> Array:
        return np.flatnonzero([not is_fitted for is_fitted in self.fitted])

    def make_row_columns(self, repeat_count: int) -> dict[str, output.ColumnReader]:
        """Return the columns that describe the rows, for a result that lists all rows `repeat_count` times."""
        rows = self.moments.rows
        texts = {name: [getattr(row, name) for row in rows] for name in ("variable", "label", "level", "statistic")}
        arrays = {name: pa.array(values, pa.string()) for name, values in texts.items()}
        arrays["fitted"] = pa.array(self.fitted, pa.bool_())
        arrays["weights"] = pa.repeat(pa.scalar(self.weights, pa.string()), len(rows))
        indices = np.tile(np.arange(len(rows)), repeat_count)
        return {name: output.make_dictionary_column(indices, values) for name, values in arrays.items()}


def load_profile(call: FunctionCall, table: Table, context: ExecutionContext, is_crosstab: bool) -> Profile:
    options = resolve_options(call, table, with_columns=False)
    moments = ProfileMoments(table, options, context, is_crosstab)
    fitted: list[Mapping[str, bool | None]]
    if call["fitted"] is not None:
        fitted = [dict.fromkeys(resolve_column_names(call["fitted"], call.schema, "fitted"), True)]
    else:
        fitted = [read_fitted_columns(text, call.schema) for text in read_settings_texts(call, table)]
    row_flags = ({flags.get(row.column, False) for flags in fitted} for row in moments.rows)
    return Profile(
        moments,
        [True if True in flags else None if None in flags else False for flags in row_flags],
        call.schema.get_field(options.weights, "weights").name if options.weights else None,
        moments.cells.find_noise_cells(resolve_noise_label(call, table)),
    )
