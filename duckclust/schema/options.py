"""The arguments shared by every function that reads features."""

from dataclasses import dataclass, field, fields
from typing import Any

from duckclust.distances.catalog import METRICS, MetricTraits
from duckclust.runtime.errors import ClusterError

COLUMN_MAP_OPTIONS = ("levels", "missing_values", "transform", "column_weights")  # Each can be a dict by column.
OPTION_CHOICES = {
    "transform": ("none", "log"),
    "metric": tuple(METRICS),
    "scale": ("auto", "zscore", "range", "mad", "none"),
    "row_scale": ("none", "center", "zscore"),
    "missing": ("pairwise", "drop", "mean", "error"),
}


@dataclass(frozen=True)
class Options:
    columns: list[str] | str | None = None  # names, a regular expression, or automatic
    exclude: list[str] = field(default_factory=list)
    categorical: list[str] = field(default_factory=list)
    ordinal: list[str] = field(default_factory=list)
    levels: list[str] | dict[str, list[str]] | None = None  # for every column that they cover, or by column
    missing_values: list[float] | dict[str, list[float]] | None = None  # for all columns, or by column
    transform: str | dict[str, str] = "none"  # for all amounts, or by column
    column_weights: dict[str, float] = field(default_factory=dict)
    metric: str = "euclidean"
    p: float = 2.0
    scale: str = "auto"
    row_scale: str = "none"
    missing: str = "pairwise"
    min_answered: float = 0.5
    weights: str = ""
    by: list[str] = field(default_factory=list)
    transpose: bool = False
    id: str = ""
    cluster: str = ""  # the label column, for validation functions
    is_metric_explicit: bool = False
    typing_version: int = 2  # 1 for settings and models of format 1, which predate the survey typing rules

    def __post_init__(self) -> None:
        # These metrics either cancel a column's multiplier, or compare the values within a row.
        ignores_weights = self.metric in ("canberra", "binary", "mahalanobis", "precomputed")
        if self.column_weights and (self.transpose or ignores_weights or self.metric_traits.is_centered):
            cause = "transpose" if self.transpose else f"metric '{self.metric}'"
            raise ClusterError(
                f"column_weights has no meaning with {cause}. Change that, or pass column_weights := MAP {{}}."
            )

    @classmethod
    def from_arguments(cls, arguments: dict[str, Any]) -> Options:
        option_names = {member.name for member in fields(cls)} & arguments.keys()
        return cls(**{name: arguments[name] for name in option_names}, is_metric_explicit="metric" in option_names)

    @property
    def metric_traits(self) -> MetricTraits:
        return METRICS[self.metric]

    @property
    def roles(self) -> list[tuple[str, str]]:
        """(argument, column) for each non-feature column."""
        single_roles = [("weights", self.weights), ("id", self.id), ("cluster", self.cluster)]
        return [("by", name) for name in self.by] + [role for role in single_roles if role[1]]

    def resolve_scale(self, is_vector: bool) -> str:
        """The scaling of a scalar or a vector column."""
        if self.metric == "gower":
            return "range"
        if self.metric in ("hamming", "precomputed"):
            return "none"
        if self.scale == "auto":
            return "zscore" if self.metric_traits.standardizes and not is_vector else "none"
        return self.scale
