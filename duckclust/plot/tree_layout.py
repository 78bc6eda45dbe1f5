"""The geometry of a dendrogram, optionally truncated to its highest merges."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from duckclust.plot import relations
from duckclust.plot.colors import FOREGROUND_COLOR, color
from duckclust.runtime.arrays import Array
from duckclust.runtime.errors import ClusterError


@dataclass
class TreeLayout:
    """A tip is a drawn leaf or collapsed subtree. Nodes are the tips from left to right, then the merges."""

    leaf_tips: Array  # (leaves,): the tip that contains each leaf, in node order
    children: Array  # (merges, 2)
    height: Array

    @property
    def tip_count(self) -> int:
        return len(self.children) + 1

    @classmethod
    def from_table(cls, tree: pa.Table, max_tips: int) -> TreeLayout:
        """Lay out at most `max_tips` tips of `tree`, which is sorted by `node`."""
        node, parent, height, position = (
            relations.to_floats(tree[name]) for name in ("node", "parent", "height", "position")
        )
        node_count, leaf_count = len(node), (len(node) + 1) // 2
        parent_index = np.nan_to_num(parent, nan=node_count).astype(np.int64) - 1
        is_complete = node_count % 2 and np.array_equal(node, np.arange(1, node_count + 1))
        if (
            not is_complete
            or (parent_index[:-1] <= np.arange(node_count - 1)).any()
            or parent_index.max() >= node_count
        ):
            raise ClusterError("the tree has nodes missing. Pass all the rows of hclust_tree.")
        first_merge = node_count - (min(max_tips, leaf_count) - 1)  # The lowest merge that is drawn.
        # Pointer doubling maps each node to its tip in log(depth) passes.
        tip_node = np.where(parent_index >= first_merge, np.arange(node_count), parent_index)
        while not np.array_equal(ancestor := tip_node[tip_node], tip_node):
            tip_node = ancestor
        min_position = np.full(node_count, np.inf)
        np.minimum.at(min_position, tip_node[:leaf_count], position[:leaf_count])
        tip_nodes = np.flatnonzero(np.isfinite(min_position))
        drawn_nodes = np.append(tip_nodes[np.argsort(min_position[tip_nodes])], np.arange(first_merge, node_count))
        layout_index = np.zeros(node_count, np.int64)
        layout_index[drawn_nodes] = np.arange(len(drawn_nodes))
        children = np.argsort(parent_index[drawn_nodes[:-1]], kind="stable").reshape(-1, 2)
        heights = np.append(np.zeros(len(tip_nodes)), height[first_merge:])
        return cls(layout_index[tip_node[:leaf_count]], children, heights)

    def draw(self, ax: Axes, horizontal: bool, tip_clusters: Array | None = None) -> None:
        """Color each branch by its cluster. `tip_clusters` is 0 for a tip that spans several clusters."""
        x = np.arange(len(self.height), dtype=float)
        cluster = np.zeros(len(x), int)
        if tip_clusters is not None:
            cluster[: self.tip_count] = tip_clusters
        lines: list[Any] = []
        line_colors = []
        for merge, (left, right) in enumerate(self.children, self.tip_count):
            x[merge] = (x[left] + x[right]) / 2
            cluster[merge] = cluster[left] * (cluster[left] == cluster[right])
            for child in (left, right):
                merge_height = self.height[merge]
                line = np.array([(x[child], self.height[child]), (x[child], merge_height), (x[merge], merge_height)])
                lines.append(line[:, ::-1] if horizontal else line)
                line_colors.append(color(int(cluster[child])) if cluster[child] else FOREGROUND_COLOR)
        line_width = float(np.clip(180 / self.tip_count, 0.4, 1.3))
        ax.add_collection(LineCollection(lines, colors=line_colors, linewidths=line_width))

    @property
    def height_limit(self) -> float:
        return float(self.height.max()) * 1.04 or 1.0
