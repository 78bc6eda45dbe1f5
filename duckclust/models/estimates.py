"""The rows of `cluster_parameters`, and the names and units of a model's features in them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from duckclust.preprocessing.column_spec import ColumnSpec, format_level
from duckclust.runtime.arrays import Array


class Estimate(NamedTuple):
    cluster: int
    variable: str | None
    level: str | None
    parameter: str
    value: float


class Feature(NamedTuple):
    spec: ColumnSpec
    name: str  # As in the column `center`.
    variable: str
    level: str | None  # Of an indicator.

    def decode_number(self, value: float) -> float:
        """Convert a mean level index to the scale's numbering, in which words count from 1."""
        levels = None if self.spec.has_indicators else self.spec.levels
        if not levels or self.spec.typing_version == 1:
            return value
        return float(np.interp(value, np.arange(len(levels)), self.spec.scale_numbers))

    def format_value(self, value: float) -> str:
        """Return the label of an encoded value."""
        spec = self.spec
        is_level = bool(spec.levels) and not spec.has_indicators and value.is_integer()
        number = self.decode_number(value)
        if spec.is_boolean and number in (0, 1):
            return "true" if number else "false"
        if is_level:
            return spec.level_labels[int(value)]
        return dict(spec.value_labels).get(number, format_level(number))


def list_features(specs: Sequence[ColumnSpec]) -> list[Feature]:
    return [
        Feature(spec, name, spec.name, spec.level_labels[j]) if spec.has_indicators else Feature(spec, name, name, None)
        for spec in specs
        for j, name in enumerate(spec.feature_names)
    ]


def list_center_estimates(centers: Array, specs: Sequence[ColumnSpec], first_number: int = 1) -> Iterator[Estimate]:
    """A nominal column has the value 1 for its center's level."""
    features = list_features(specs)
    for cluster, center in enumerate(centers.tolist(), first_number):
        for feature, value in zip(features, center, strict=True):
            if feature.spec.role == "category" and not np.isnan(value):
                yield Estimate(cluster, feature.variable, feature.format_value(value), "center", 1.0)
            else:
                yield Estimate(cluster, feature.variable, feature.level, "center", feature.decode_number(value))
