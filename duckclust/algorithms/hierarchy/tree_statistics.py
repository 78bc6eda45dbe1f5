"""Statistics of a tree: cophenetic distances, agglomerative or divisive coefficient, Newick text."""

from collections.abc import Callable

import numpy as np

from duckclust.algorithms.hierarchy.tree import Tree
from duckclust.runtime.arrays import Array
from duckclust.runtime.jit import kernel


def make_cophenetic_function(tree: Tree) -> Callable[[int, int], Array]:
    """A function of (start, end): the cophenetic distances from leaves start..end to leaves start..n."""
    n, position = tree.leaf_count, tree.compute_positions()
    separating_merges = np.empty(n - 1, np.int64)  # merge between each two adjacent leaves
    separating_merges[position[tree.children[:, 1]] - 1] = np.arange(n - 1)
    return lambda start, end: _compute_cophenetic_block(separating_merges, tree.heights, position[start:n], end - start)


@kernel
def _compute_cophenetic_block(separating_merges: Array, height: Array, position: Array, count: int) -> Array:
    """float64[count, len(position)]. Two leaves join at the latest merge that lies between them."""
    out, distances = np.empty((count, len(position))), np.zeros(len(separating_merges) + 1)
    for i in range(count):
        latest = 0
        for index in range(position[i], len(separating_merges)):
            latest = max(latest, separating_merges[index])
            distances[index + 1] = height[latest]
        latest = 0
        for index in range(position[i] - 1, -1, -1):
            latest = max(latest, separating_merges[index])
            distances[index] = height[latest]
        for j in range(len(position)):
            out[i, j] = distances[position[j]]
    return out


def compute_coefficient(tree: Tree, weight: Array) -> float:
    """The mean of 1 − (a leaf's first merge height / the highest), as agnes and diana give it."""
    if not tree.heights.any():
        return np.nan
    subtree_weights, parent = tree.sum_subtrees(weight), tree.compute_parents()
    node = np.flatnonzero(weight)
    leaves, ancestor = node, parent[node]
    # A merge with leaves of no weight does not count.
    while (skip_mask := (subtree_weights[ancestor] == subtree_weights[node]) & (parent[ancestor] >= 0)).any():
        ancestor = np.where(skip_mask, parent[ancestor], ancestor)
    first_heights = tree.heights[ancestor - tree.leaf_count]
    return float(np.average(1 - first_heights / tree.heights.max(), weights=weight[leaves]))


def format_newick(tree: Tree, labels: list[str]) -> str:
    """A branch is half the rise in height, as in ape's as.phylo. Every label is quoted."""
    n, children = tree.leaf_count, tree.children.tolist()
    height = np.append(np.zeros(n), tree.heights)
    branch = [f":{length:.15g}" for length in ((height[tree.compute_parents()] - height) / 2).tolist()]
    branch[-1] = ""
    out = ["("] * (n == 1)
    stack: list[int | str] = [");" if n == 1 else ";", 2 * n - 2]
    while stack:
        node = stack.pop()
        if isinstance(node, str):
            out.append(node)
        elif node < n:
            out.append("'" + labels[node].replace("'", "''") + "'" + branch[node])
        else:
            left, right = children[node - n]
            out.append("(")
            stack += [")" + branch[node], right, ",", left]
    return "".join(out)
