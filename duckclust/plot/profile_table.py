"""The result of `cluster_profile` as matrices of the variables that differ most between clusters."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from duckclust.functions.framework import validators
from duckclust.plot import colors, figures, relations
from duckclust.plot.cluster_names import Names, read_names
from duckclust.plot.question_axis import QuestionAxis
from duckclust.runtime.arrays import Array

_REQUIRED_COLUMNS = ["cluster", "variable", "level", "mean", "z"]
_OPTIONAL_COLUMNS = ["n", "overall", "label", "statistic", "small_base", "q_value", "weights", "noise"]

type _Key = tuple[str, str | None]  # Variable and level.


@dataclass
class ProfileTable:
    """The matrices are float64[variable, cluster], with NaN for NULL, unless noted."""

    palette: colors.Palette
    axis: QuestionAxis
    mean: Array
    overall: Array
    z: Array
    q_value: Array
    row_count: Array
    is_small_base: Array  # bool[variable, cluster]
    is_share: Array  # bool[variable]
    notes: list[str]

    @property
    def small_base_note(self) -> str:
        return "* Small base." * bool(self.is_small_base.any())

    def format_value(self, variable_index: int, value: float) -> str:
        if np.isnan(value):
            return "–"
        return f"{value:.0%}" if self.is_share[variable_index] else figures.format_number(value)

    def format_cell(self, variable_index: int, cluster_index: int) -> str:
        text = self.format_value(variable_index, self.mean[variable_index, cluster_index])
        return text + "*" * bool(self.is_small_base[variable_index, cluster_index])


def read_profile(
    result: relations.Relation, names: Names, max_variables: int, scale_levels: bool, requires_overall: bool = False
) -> ProfileTable:
    max_variables = validators.make_integer_validator(1)("max_variables", max_variables)
    schema = relations.read_schema(result, ["overall"] * requires_overall, "cluster_profile")
    columns = _REQUIRED_COLUMNS + [name for name in _OPTIONAL_COLUMNS if name in schema]
    rows = relations.read_columns(result, columns, "cluster_profile").to_pylist()
    cells = {(row["variable"], row["level"], row["cluster"]): row for row in rows}
    if len(cells) < len(rows):
        raise relations.make_multiple_groups_error(result.columns[: schema.get_index("cluster")])
    noise_label = next((row["cluster"] for row in rows if row.get("noise") is True), None)
    palette = colors.build_palette((row["cluster"] for row in rows), read_names(names), noise_label)
    clusters = colors.list_clusters(palette)
    variables: dict[_Key, dict[str, Any]] = {(row["variable"], row["level"]): row for row in rows}
    scales = {name for name, level in variables if level is not None and (name, None) in variables}
    candidates = [key for key in variables if scale_levels or key[1] is None or key[0] not in scales]

    def build_matrix(column: str, keys: list[_Key]) -> Array:
        return np.array([[cells.get((*key, label), {}).get(column) for label in clusters] for key in keys], float)

    is_cluster = [label != noise_label for label in clusters]
    max_abs_z = np.abs(np.nan_to_num(build_matrix("z", candidates))).max(axis=1, where=is_cluster, initial=0)
    keys = [candidates[i] for i in np.sort(np.argsort(-max_abs_z, kind="stable")[:max_variables])]
    questions = _choose_question_texts({name: variables[name, level].get("label") for name, level in keys})
    mean_level = dict.fromkeys(scales if scale_levels else [], "mean")
    mean = build_matrix("mean", keys)
    is_small_base = (build_matrix("small_base", keys) == 1) & ~np.isnan(mean)
    return ProfileTable(
        palette,
        QuestionAxis.from_rows(
            [(questions[name], mean_level.get(name) if level is None else level) for name, level in keys]
        ),
        mean,
        build_matrix("overall", keys),
        build_matrix("z", keys),
        build_matrix("q_value", keys),
        build_matrix("n", keys),
        is_small_base,
        np.array([key[1] is not None or variables[key].get("statistic") == "share" for key in keys]),
        [
            f"The {len(keys)} of {len(candidates):,} variables that differ most." * (len(keys) < len(candidates)),
            f"Weighted by {rows[0].get('weights')}." * bool(rows[0].get("weights")),
        ],
    )


def _choose_question_texts(labels: dict[str, str | None]) -> dict[str, str]:
    """Return each variable's label, or its name if it has none. A label that several share is followed by the name."""
    counts = Counter(labels.values())
    return {
        name: f"{label} ({name})" if label and counts[label] > 1 else label or name for name, label in labels.items()
    }
