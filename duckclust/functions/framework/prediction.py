"""Binds a stored model to a call of `cluster_predict`."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from duckclust.functions.framework.loading import load_model, make_group_mismatch_error
from duckclust.functions.framework.specs import DENSITY_OUTPUTS, FunctionCall, OutputColumn, find_density_kind
from duckclust.models.scoring import Scorer
from duckclust.preprocessing.column_spec import declare_column_types
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.errors import ClusterError
from duckclust.schema import settings
from duckclust.schema.transfer import Batch


class Predictor:
    """Computes the columns that `cluster_predict` adds to each batch."""

    def __init__(self, call: FunctionCall, columns: Sequence[OutputColumn], context: ExecutionContext) -> None:
        stored = load_model(call, "model")
        options, kind = stored.options, next(iter(stored.groups.values())).kind
        if find_density_kind(call.table_schemas["model"]) != (kind if kind in DENSITY_OUTPUTS else None):
            raise ClusterError("the model's columns were reordered or added to. Pass them as cluster_fit gave them.")
        if len(by := call["by"] or options.by) != len(options.by):
            raise make_group_mismatch_error(stored)
        options = replace(options, by=by, weights=options.weights if options.weights in call.schema else "")
        if call["min_answered"] is not None:
            # 'drop' requires every value, and is otherwise the same as 'pairwise'.
            missing = "pairwise" if options.missing == "drop" else options.missing
            options = replace(options, min_answered=call["min_answered"], missing=missing)
        groups = {key: model.replace_options(options) for key, model in stored.groups.items()}
        stored = replace(stored, options=options, groups=groups)
        self._scorer = Scorer(stored, call.schema, call.transfer_plan, context)
        self._column_names = [column.name for column in columns]
        specs = dict(zip(self._scorer.reader.fields, stored.column_specs, strict=True))
        missing_codes = {field.name: specs[field].missing_codes for field in call.schema if field in specs}
        recorded_options = declare_column_types(options, specs)
        self.settings = settings.format_settings(call.schema, recorded_options, missing_codes)
        self.settings += settings.format_method(stored.method_arguments)

    def __call__(self, batch: Batch) -> list[pa.Array]:
        columns, row_count = self._scorer.score_batch(batch), len(batch.others)
        return [columns[name] if name in columns else pa.nulls(row_count) for name in self._column_names]
