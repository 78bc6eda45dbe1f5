"""Scores batches of new rows with a stored model of any kind."""

from functools import cache

import numpy as np
import pyarrow as pa

from duckclust.models.inputs import BatchReader
from duckclust.models.model import Prediction
from duckclust.models.stored_model import StoredModel
from duckclust.preprocessing.rows import ASSIGNABLE
from duckclust.runtime.arrays import Array, compute_offsets
from duckclust.runtime.context import ExecutionContext
from duckclust.runtime.jit import gil_kernel
from duckclust.schema.fields import Schema
from duckclust.schema.transfer import Batch, TransferPlan


class Scorer:
    def __init__(self, stored: StoredModel, schema: Schema, plan: TransferPlan, context: ExecutionContext) -> None:
        self.reader = BatchReader(stored, schema, plan, context.memory)
        self._requirements, self._cancel_flag = stored.row_requirements, context.cancellation.flag
        self._models = models = list(stored.groups.values())
        for model in models:
            model.bind_context(context)
        self._offsets = compute_offsets([len(model.centers) for model in models]).tolist()
        self._max_k = max(len(model.centers) for model in models)
        self._cluster_numbers = np.array([number for model in models for number in model.cluster_numbers], np.int32)
        self._names = pa.array(stored.cluster_names, pa.string())
        self._get_null_names = cache(lambda count: pa.nulls(count, pa.string()))
        self._score_buffers = None
        if (inputs := self.reader.buffer_inputs).source_indices.min() >= 0:
            min_count = self._requirements.min_observed_count
            self._score_buffers = models[0].make_buffer_scorer(models, inputs, min_count, self._cancel_flag)

    def score_batch(self, batch: Batch) -> dict[str, pa.Array]:
        """Return `cluster`, `cluster_name` and the model's columns. The latter are absent if no row is assigned."""
        group_indices = self.reader.read_group_indices(batch)
        prediction = self._score_buffers(self.reader.get_buffers(batch), group_indices) if self._score_buffers else None
        labels, columns = prediction or self._predict_rows(self.reader.read_rows(batch), group_indices)
        # NumPy's and Arrow's own conversions would each release the GIL.
        numbers, validity = np.empty(len(labels), np.int32), np.empty(-(-len(labels) // 8), np.uint8)
        _number_clusters(labels, self._cluster_numbers, numbers, validity)

        def wrap_values(arrow_type: pa.DataType, values: Array) -> pa.Array:
            return pa.Array.from_buffers(arrow_type, len(labels), [pa.py_buffer(validity), pa.py_buffer(values)])

        def wrap_lists(matrix: Array) -> pa.Array:
            offsets = np.arange(len(matrix) + 1, dtype=np.int32) * matrix.shape[1]
            return pa.ListArray.from_arrays(offsets, matrix.ravel(), mask=pa.array(labels < 0))

        result = {
            name: wrap_values(pa.float64(), values) if values.ndim == 1 else wrap_lists(values)
            for name, values in columns.items()
        }
        has_names = self._names.null_count < len(self._names)
        names = self._names.take(wrap_values(pa.int32(), labels)) if has_names else self._get_null_names(len(labels))
        return result | {"cluster": wrap_values(pa.int32(), numbers), "cluster_name": names}

    def _predict_rows(self, rows: Array, group_indices: Array) -> Prediction:
        """The labels count through all groups. A list is padded with 0 for a group that has fewer clusters."""
        labels = np.full(len(rows), -1, np.int32)
        columns: dict[str, Array] = {}
        eligible = np.flatnonzero((self._requirements.classify_rows(rows) == ASSIGNABLE) & (group_indices >= 0))
        eligible = eligible[np.argsort(group_indices[eligible], kind="stable")]
        for indices in np.split(eligible, np.flatnonzero(np.diff(group_indices[eligible], prepend=-1)))[1:]:
            group = group_indices[indices[0]]
            result = self._models[group].predict(
                rows if len(indices) == len(rows) else rows[indices], self._cancel_flag
            )
            labels[indices] = np.where(result.labels < 0, -1, result.labels + self._offsets[group])
            for name, values in result.columns.items():
                if name not in columns:
                    columns[name] = np.zeros((len(rows), self._max_k)[: values.ndim])
                target = columns[name] if values.ndim == 1 else columns[name][:, : values.shape[1]]
                target[indices] = values
        return Prediction(labels, columns)


@gil_kernel
def _number_clusters(labels: Array, cluster_numbers: Array, numbers: Array, validity: Array) -> None:
    """From labels int32[row], fill numbers int32[row] (the clusters' own) and Arrow's bitmap validity."""
    for byte in range(len(validity)):
        bits = 0
        for i in range(8 * byte, min(8 * byte + 8, len(labels))):
            index = np.uintp(i)
            numbers[index] = cluster_numbers[np.uintp(max(labels[index], 0))]
            bits |= (labels[index] >= 0) << (i & 7)
        validity[byte] = bits
