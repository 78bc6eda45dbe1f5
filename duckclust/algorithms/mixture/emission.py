"""The parameters of a mixture, and the interface of a distribution over some of its columns.

Every array has a leading axis of starts, which are fitted together so that they share the cost of each Python call.
Kernels see only components: the (start, class) pairs in row-major order.
"""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from duckclust.algorithms.mixture.chunks import Chunk
from duckclust.algorithms.mixture.layout import ColumnLayout
from duckclust.runtime.arrays import Array

MIN_WEIGHT = 1e-200  # The divisor that replaces the weight of an empty class.


class Parameters(NamedTuple):
    """Means and covariances are of z-scores."""

    proportions: Array  # [start, class]
    means: Array  # [start, class, dimension]
    # [start, class, dimension, dimension] if full, with one class if tied; otherwise [start, class, dimension].
    covariances: Array
    probabilities: Array  # [start, class, level]

    def take_starts(self, selection: Any) -> Parameters:
        return Parameters(*(array[selection] for array in self))

    def average_classes(self, values: Array) -> Array:
        """Return the mean of values[start, class, ...] by `proportions`, with a class axis of length 1."""
        weights = self.proportions.reshape(self.proportions.shape + (1,) * (values.ndim - 2))
        return (weights * values).sum(axis=1, keepdims=True)


class Emission[Tables](ABC):
    """Emissions are independent within a class. `Tables` is the form of the parameters that the kernels read."""

    def __init__(self, layout: ColumnLayout, k: int) -> None:
        self.layout, self.k = layout, k

    @property
    @abstractmethod
    def parameter_count(self) -> int: ...

    @property
    @abstractmethod
    def row_cost(self) -> float:
        """The approximate nanoseconds per row of one pass, which size the search."""

    @abstractmethod
    def build_tables(self, parameters: Parameters) -> Tables: ...

    @abstractmethod
    def add_log_densities(self, tables: Tables, chunk: Chunk, out: Array) -> None:
        """Add the log density of each point's observed values to out[tile, component, lane]."""

    @abstractmethod
    def accumulate_statistics(self, tables: Tables, chunk: Chunk, responsibilities: Array) -> list[Array]:
        """Return sufficient statistics that merge by addition. responsibilities[tile, component, lane] is weighted."""

    @abstractmethod
    def update_parameters(self, parameters: Parameters, statistics: list[Array], sizes: Array) -> Parameters:
        """The M-step of this emission's fields. sizes[start, class] is the total responsibility."""

    @abstractmethod
    def constrain_parameters(self, parameters: Parameters) -> Parameters:
        """Project extrapolated values of this emission's fields onto the valid ones."""

    def compute_variance_ratios(self, parameters: Parameters, include_between: bool) -> Array:
        """Return [start, class]: the minimum over directions of the class's variance over the pooled or total one."""
        return np.ones(parameters.proportions.shape)
