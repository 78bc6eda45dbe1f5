"""The interface between getting segments and describing them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Literal

from duckclust.functions.framework.method_spec import MethodSpec
from duckclust.report.columns import SourceTyping
from duckclust.report.queries import Row, Script

type Origin = Literal["fit", "model", "column"]

MAX_SEGMENTS = 50  # Of a label column or a density method.


@dataclass(kw_only=True)
class Segmentation:
    """What only the origin of one group's segments knows about them."""

    origin: Origin
    origin_name: str = ""  # Of the model or the label column.
    method: MethodSpec | None = None  # The method that found the segments, if it is known.
    noise_label: int | None = None  # The label that is no segment. No row need have it.
    user_names: dict[int, str] = field(default_factory=dict)  # By label. A segment need not have a name, or rows.
    known_labels: list[int] = field(default_factory=list)  # The model's, whether or not they have rows.
    choice: list[Row] = field(default_factory=list)  # The result of choose_k, for a new fit.
    choice_row_count: int = 0
    density_function: str = ""  # The function whose result is the table `density`, for a new density fit.
    parameters: list[Row] = field(default_factory=list)  # The result of cluster_parameters, for a mixture model.
    is_converged: bool = True
    absent_weights: str = ""  # The weight column of a model, if the source lacks it.
    drift: list[Row] = field(default_factory=list)  # The result of cluster_drift, for a model.

    @property
    def is_density_based(self) -> bool:
        return self.method is not None and self.method.k_argument is None

    @property
    def noise_arguments(self) -> dict[str, int]:
        """For a function that reads the labels of the table `segments`."""
        return {} if self.noise_label is None else {"noise": self.noise_label}


class NoSegmentsError(Exception):
    """A group has no segments that a report can show. The message completes 'N rows, ...'."""


class Segmenter(ABC):
    """The constructor loads the source, and creates `table`."""

    table: str  # Has every row, and the group columns.
    typing: SourceTyping

    @abstractmethod
    def create_segments(self, script: Script, table: str, condition: str) -> Segmentation:
        """Create the table `segments` from `table`, which has the rows that meet the SQL `condition`.

        It has an integer label in `cluster`. If there is a basis, it also has `cluster_settings`, without `by`.
        """
