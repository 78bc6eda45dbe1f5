"""The interface of one group's fitted model. A new kind is a subclass and an entry in `registry`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from duckclust.algorithms.result import FitResult
from duckclust.dataset.groups import Group
from duckclust.distances.blocks import Block
from duckclust.ingest.buffers import ColumnBuffers
from duckclust.models.estimates import Estimate, list_center_estimates
from duckclust.preprocessing.column_spec import ColumnSpec
from duckclust.preprocessing.sql_parameters import SqlParameters
from duckclust.preprocessing.transform import Stored
from duckclust.runtime.arrays import Array
from duckclust.runtime.context import ExecutionContext
from duckclust.schema.options import Options


class Prediction(NamedTuple):
    labels: Array  # int32[row], from 0. −1 for a row that cannot be assigned, whose other values are undefined.
    columns: dict[str, Array]  # By output column name: float64[row], or float64[row, cluster] for a list.


class BufferInputs(NamedTuple):
    """How to read a model's features from a batch's numeric buffers."""

    source_indices: Array  # int64[feature]: the index in `TransferPlan.numbers`, or −1 if it needs an encoder.
    missing_codes: Array  # float64[feature, code], padded with NaN.


# Scores a batch in Arrow's memory, given each row's group index. Labels count through all groups.
# Returns None if the batch holds an invalid value.
type BufferScorer = Callable[[ColumnBuffers, Array], Prediction | None]


class Model(ABC):
    kind: ClassVar[str]  # The value of `MethodSpec.model_kind`.
    selects_columns: ClassVar[bool] = False  # Each group reads its own columns, and applies min_answered to them.
    first_cluster_number: ClassVar[int] = 1  # 0 if the first cluster is noise.
    has_scores: ClassVar[bool] = True  # Whether a prediction has a distance or a log-likelihood.
    centers: Array  # float64[cluster, feature], before preprocessing.

    @classmethod  # noqa: B027
    def check_size(cls, groups: Sequence[Group], context: ExecutionContext) -> None:
        """Before the fit, reject groups whose models would be too large to store."""

    @classmethod
    def complete_result(cls, group: Group, result: FitResult, context: ExecutionContext) -> FitResult:
        """Add what `from_fit` needs and the method did not compute."""
        return result

    @classmethod
    def from_fit(cls, group: Group, result: FitResult, specs: Sequence[ColumnSpec], context: ExecutionContext) -> Self:
        """Required of a kind that a `MethodSpec` names."""
        raise TypeError(f"no clustering method fits a model of kind {cls.kind}")

    @classmethod
    @abstractmethod
    def from_dict(cls, stored: Stored, options: Options) -> Self: ...

    @abstractmethod
    def to_dict(self) -> Stored:
        """Return JSON values. The key 'clusters' holds a dict for each cluster, which includes 'center'."""

    @abstractmethod
    def predict(self, rows: Array, cancel_flag: Array) -> Prediction:
        """`rows` is float64[row, feature], before preprocessing, and meets the stored model's row requirements."""

    @abstractmethod
    def to_sql(self, parameters: SqlParameters) -> str:
        """Return SQL for the cluster, from 1, of such a row __x.

        Whatever can differ between groups goes through `parameters`: groups with equal SQL share one expression.
        """

    @property
    def table_values(self) -> dict[str, Any]:
        """The values of the model table's columns that only this kind has."""
        return {}

    def get_cluster_values(self, index: int) -> dict[str, Any]:
        """Return `table_values`, and the values of the kind's columns that differ by cluster."""
        return self.table_values

    @property
    def cluster_numbers(self) -> list[int]:
        """The value of `cluster` for each of `centers`, ascending."""
        return list(range(self.first_cluster_number, self.first_cluster_number + len(self.centers)))

    def bind_context(self, context: ExecutionContext) -> None:  # noqa: B027
        """Give `predict` the call's threads and memory budget. A kind that builds an index needs them."""

    @property
    def share_margins(self) -> Array:
        """float64[2, cluster]: how far below and above the fit's the shares of new rows may be, without drift."""
        return np.zeros((2, len(self.centers)))

    def replace_options(self, options: Options) -> Self:
        """Return the model under the options that `cluster_predict` has overridden."""
        return self

    def list_estimates(self, specs: Sequence[ColumnSpec]) -> Iterator[Estimate]:
        """Yield the rows of `cluster_parameters`."""
        return list_center_estimates(self.centers, specs)

    @classmethod
    def make_buffer_scorer(
        cls, models: Sequence[Self], inputs: BufferInputs, min_observed_count: int, cancel_flag: Array
    ) -> BufferScorer | None:
        """Return a faster equivalent of `predict` for all groups, if there is one."""
        return None


def make_block(rows: Array) -> Block:
    """Prediction reads neither weights nor row counts."""
    return Block.from_values(rows, np.empty(len(rows)), np.empty(len(rows), np.int64))
