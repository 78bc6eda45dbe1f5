"""What the user asks a report to describe."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from duckclust.functions.framework.method_spec import MethodSpec

# These define the distances between rows, so they belong to the fit.
DISTANCE_ARGUMENTS = ("columns", "transform", "column_weights", "metric", "p", "scale", "row_scale", "missing")


class ModelSource(NamedTuple):
    name: str  # For display.
    source: str  # The SQL that follows FROM.


@dataclass
class ReportRequest:
    """The segments come from `model`, from the column `label_column`, or else from a fit of `method` with `k`."""

    source: str  # The SQL that follows FROM.
    k: int | None
    method: MethodSpec
    resamples: int | None  # None for a default that falls as the resamples grow.
    arguments: dict[str, Any]  # The explicit common and method arguments.
    is_survey_file: bool = False  # `source` calls read_survey, whose metadata a copy of the rows lacks.
    model: ModelSource | None = None
    label_column: str | None = None
    noise_label: str | None = None  # The text of the label in `label_column` that marks noise.

    def select_arguments(self, *names: str) -> dict[str, Any]:
        return {name: self.arguments[name] for name in names if name in self.arguments}
