"""The indices of `choose_k` against k."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from duckclust.plot import figures, relations
from duckclust.plot.colors import FOREGROUND_COLOR, NULL_COLOR
from duckclust.plot.labels import format_label
from duckclust.runtime.errors import ClusterError, format_names

_REQUIRED_COLUMNS = ["k", "index", "value", "se", "best", "exact"]
_DEFAULT_INDICES = ("vote", "silhouette", "gap", "withinss", "calinski_harabasz", "davies_bouldin")
_BEST_COLOR = "#B2182B"


@relations.translate_errors
def choose_k(
    result: relations.Relation, indices: str | Sequence[str] | None = None, *, ax: Axes | None = None
) -> Figure:
    """Plot one panel per index, with its best k marked. With `ax`, plot one index: the vote by default."""
    rows = relations.read_columns(result, _REQUIRED_COLUMNS, "choose_k").to_pylist()
    if len({(row["k"], row["index"]) for row in rows}) < len(rows):
        raise relations.make_multiple_groups_error([name for name in result.columns if name not in _REQUIRED_COLUMNS])
    available_indices = list(dict.fromkeys(row["index"] for row in rows if row["value"] is not None))
    if indices is None:
        default_indices = [name for name in _DEFAULT_INDICES if name in available_indices]
        other_indices = [name for name in available_indices if name not in default_indices]
        indices = (default_indices + other_indices)[: 1 if ax else len(_DEFAULT_INDICES)]
    names = [indices] if isinstance(indices, str) else list(indices)
    if not names or not set(names) <= set(available_indices):
        raise ClusterError(
            f"the result has no values for {format_names(set(names) - set(available_indices)) or 'any index'}. "
            f"It has {format_names(available_indices, 40) or 'none: try a wider range of k'}."
        )
    if ax and len(names) > 1:
        raise ClusterError(f"ax holds one index, but indices has {len(names)}. Pass one index, or omit ax.")
    column_count = min(3, len(names)) if len(names) != 4 else 2
    row_count = -(-len(names) // column_count)
    if ax:
        figure, panels = figures.prepare_axes(ax, 0, 0)[0], [ax]
    else:
        figure = figures.create_figure(max(4.5, 3 * column_count), 2.4 * row_count + 0.4)
        panels = [figure.add_subplot(row_count, column_count, i + 1) for i in range(len(names))]
    k_values = sorted({row["k"] for row in rows})
    for panel, name in zip(panels, names, strict=True):
        index_rows = sorted((row for row in rows if row["index"] == name), key=lambda row: row["k"])
        k, value, se = (np.array([row[column] for row in index_rows], float) for column in ("k", "value", "se"))
        best_mask = np.array([bool(row["best"]) for row in index_rows])
        if name == "vote":
            panel.bar(k, value, color=[_BEST_COLOR if is_best else NULL_COLOR for is_best in best_mask])
            panel.yaxis.set_major_locator(MaxNLocator(5, integer=True))
        else:
            panel.plot(k, value, "o-", color=FOREGROUND_COLOR, markersize=3, lw=1.2)
            panel.vlines(k, value - se, value + se, color=FOREGROUND_COLOR, lw=1)
            panel.plot(k[best_mask], value[best_mask], "o", color=_BEST_COLOR, markersize=8)
        is_sampled = not all(row["exact"] for row in index_rows)
        panel.set(xlabel="k", ylabel=format_label(name) + " (sampled)" * is_sampled)
        panel.set_xlim(k_values[0] - 0.6, k_values[-1] + 0.6)
        panel.set_xticks(k_values[:: -(-len(k_values) // 12)])
        panel.tick_params(labelsize=8)
        panel.spines[["top", "right"]].set_visible(False)
    figures.add_note(ax or figure, "Red marks the k that an index picks.")
    return figure
