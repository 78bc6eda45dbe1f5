"""The probability of each categorical answer in each class of a latent class model."""

from collections import defaultdict

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from duckclust.functions.framework import validators
from duckclust.plot import colors, figures, relations
from duckclust.plot.cluster_names import Names, read_names
from duckclust.plot.question_axis import QuestionAxis
from duckclust.runtime.arrays import Array
from duckclust.runtime.errors import ClusterError

_REQUIRED_COLUMNS = ["cluster", "variable", "level", "parameter", "value"]

type _Item = dict[str, Array]  # float64[cluster] of probabilities, by level.


@relations.translate_errors
def item_probabilities(
    parameters: relations.Relation, *, names: Names = None, max_levels: int = 60, ax: Axes | None = None
) -> Figure:
    """Plot the result of `cluster_parameters` for a `latent_class` model: a row per answer, a marker per class."""
    max_levels = validators.make_integer_validator(1)("max_levels", max_levels)
    items, proportions = _read_items(parameters)
    variables = _select_variables(items, max_levels)
    axis = QuestionAxis.from_rows([(variable, level) for variable in variables for level in items[variable]])
    palette = colors.build_palette(proportions, read_names(names))
    figure, ax = figures.prepare_axes(ax, 6 + axis.width_inches, 1.1 + axis.height_inches)
    start = 0
    for variable_index, variable in enumerate(variables):
        probabilities = np.array(list(items[variable].values()))
        rows, start = slice(start, start + len(probabilities)), start + len(probabilities)
        positions, half_heights = axis.centers[rows], axis.heights[rows] / 2
        if variable_index % 2 == 0:
            ax.axhspan(positions[0] - half_heights[0], positions[-1] + half_heights[-1], color="#F2F2F2", lw=0)
        for index, cluster in enumerate(proportions):
            offset = 0.7 * ((index + 0.5) / len(proportions) - 0.5)  # Equal probabilities must not hide each other.
            ax.plot(probabilities[:, index], positions + offset, "o-", color=palette[cluster].color, ms=4.5, lw=1)
    ax.set(xlim=(-0.02, 1.02), xlabel="probability of the answer within the class")
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    axis.draw(ax)
    entries = [
        (palette[cluster].name + ("" if proportion is None else f" ({proportion:.0%})"), palette[cluster].color)
        for cluster, proportion in proportions.items()
    ]
    figures.add_legend(ax, entries, "class")
    figures.add_note(
        ax,
        f"The {len(variables)} of {len(items):,} items that differ most." * (len(variables) < len(items)),
        colors.describe_repeated_colors(palette),
    )
    return figure


def _read_items(parameters: relations.Relation) -> tuple[dict[str, _Item], dict[int, float | None]]:
    """Return the items by variable, and each cluster's proportion. An item of two complementary levels has the last."""
    rows = relations.read_columns(parameters, _REQUIRED_COLUMNS, "cluster_parameters").to_pylist()
    values = {(row["parameter"], row["variable"], row["level"], row["cluster"]): row["value"] for row in rows}
    if len(values) < len(rows):
        raise relations.make_multiple_groups_error(parameters.columns[: parameters.columns.index("cluster")])
    clusters = colors.sort_labels(row["cluster"] for row in rows)
    items: dict[str, _Item] = defaultdict(dict)
    for key in dict.fromkeys(key[:3] for key in values if key[0] == "probability"):
        items[key[1]][key[2]] = np.array([values.get((*key, cluster)) for cluster in clusters], float)
    if not items:
        raise ClusterError("no row has parameter 'probability'. Pass a latent_class model with categorical columns.")
    for item in items.values():
        if len(item) == 2 and np.allclose(sum(item.values()), 1):
            del item[next(iter(item))]
    return items, {cluster: values.get(("proportion", None, None, cluster)) for cluster in clusters}


def _select_variables(items: dict[str, _Item], max_levels: int) -> list[str]:
    """Return, in their order, the variables that differ most between classes: at least one, within `max_levels`."""
    ranges = {variable: np.ptp(np.nan_to_num(list(item.values())), axis=1).max() for variable, item in items.items()}
    ranked = sorted(items, key=lambda variable: -ranges[variable])
    count = np.searchsorted(np.cumsum([len(items[variable]) for variable in ranked]), max_levels, "right")
    selected = set(ranked[: max(1, int(count))])
    return [variable for variable in items if variable in selected]
