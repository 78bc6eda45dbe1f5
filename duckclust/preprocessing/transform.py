"""The interface of a preprocessing step."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from duckclust.distances.blocks import Block
from duckclust.preprocessing.column_spec import ColumnSpec
from duckclust.preprocessing.sql_parameters import SqlParameters
from duckclust.runtime.arrays import Array
from duckclust.runtime.backend import Backend
from duckclust.runtime.context import ExecutionContext
from duckclust.schema.options import Options
from duckclust.stats.moments import Moments, compute_moments, merge_moments

type Stored = dict[str, Any]  # JSON values by their key in a stored model.
type Transformed = tuple[Block, Array | None]  # If rows were dropped, the array indexes the remaining ones.


@dataclass(frozen=True)
class TrainingRows:
    """The rows that a transform is fitted to."""

    blocks: Backend[Block]
    specs: list[ColumnSpec]
    options: Options
    row_count: int

    @cached_property
    def roles(self) -> Array:
        """The role of each feature column."""
        return self.repeat_by_feature([spec.role for spec in self.specs])

    @cached_property
    def indicator_mask(self) -> Array:
        return self.repeat_by_feature([spec.has_indicators for spec in self.specs])

    @cached_property
    def column_weights(self) -> Array:
        """The user's multiplier of each feature column."""
        return self.repeat_by_feature([self.options.column_weights.get(spec.name, 1.0) for spec in self.specs])

    def repeat_by_feature(self, values: list[Any]) -> Array:
        """From one value for each spec to one for each feature column."""
        return np.repeat(values, [spec.width for spec in self.specs])

    @cached_property
    def moments(self) -> Moments:
        return self.blocks.map_reduce(_compute_block_moments, merge_moments)

    @property
    def has_missing(self) -> bool:
        return bool((self.moments.row_count < self.row_count).any())


def _compute_block_moments(block: Block, context: ExecutionContext) -> Moments:
    return compute_moments([block], context)


class Transform(ABC):
    """`fit` and `from_stored` return None if the step does not apply."""

    @classmethod
    @abstractmethod
    def fit(cls, rows: TrainingRows) -> Self | None:
        """Accumulate statistics for each block, merge them in block order, and finalize the parameters."""

    @classmethod
    @abstractmethod
    def from_stored(cls, stored: Stored, options: Options) -> Self | None: ...

    def to_stored(self) -> Stored:
        """Return the parameters that the options do not determine."""
        return {}

    @abstractmethod
    def apply(self, block: Block) -> Transformed:
        """Leaves `block` unchanged."""

    @abstractmethod
    def to_sql(self, parameters: SqlParameters) -> list[str]:
        """Return expressions that each map the row __x to the next, or NULL. Numbers go through `parameters`."""


def dump_array(values: Array) -> Any:
    """Return nested lists, with NaN as None."""
    return np.where(np.isnan(values), None, values).tolist()  # type: ignore[call-overload]


def load_array(values: Any) -> Array:
    return np.array(values, np.float64)
