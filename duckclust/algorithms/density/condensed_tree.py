"""HDBSCAN's condensed tree, and its most stable clusters (Campello, Moulavi, Zimek and Sander 2015).

A level is a mutual reachability distance, and its density is 1 / level. Edges of equal level are removed together, so
the tree does not depend on which of several minimum spanning trees was found.
"""

from typing import NamedTuple

import numpy as np

from duckclust.algorithms.neighbors.union_find import find_root
from duckclust.distances.points import TIE_TOLERANCE
from duckclust.runtime.arrays import Array
from duckclust.runtime.jit import kernel


class CondensedTree(NamedTuple):
    """Node 0 is the root, and a parent precedes its children."""

    parent: Array  # int64[node], −1 for the root
    weight: Array  # float64[node]
    birth_level: Array  # float64[node], ∞ for the root
    death_level: Array  # float64[node]: where it splits, or loses its last point
    stability: Array  # float64[node]: the integral of its weight over density
    point_node: Array  # int64[point]: the last node that has it
    point_level: Array  # float64[point]: where it leaves that node


def build_condensed_tree(
    pairs: Array, heights: Array, core_distances: Array, weights: Array, min_size: float
) -> CondensedTree:
    """`pairs` int64[n − 1, 2] and ascending `heights` are a minimum spanning tree of the mutual reachabilities.

    Identical rows have level 0, and so infinite density. They count as being at the smallest positive level.
    """
    is_new_level = np.diff(heights, prepend=-np.inf) > TIE_TOLERANCE * heights
    levels = np.concatenate([core_distances, np.maximum.accumulate(np.where(is_new_level, heights, 0.0))])
    parent, node_weights = _link_nodes(pairs, weights)
    tree = CondensedTree(*_condense_nodes(parent, node_weights, levels, min_size))
    resolution = levels.min(where=levels > 0, initial=levels.max() or 1.0)
    for values in (tree.birth_level, tree.point_level):
        np.maximum(values, resolution, out=values)
    exit_nodes = np.concatenate([tree.point_node, tree.parent[1:]])
    exit_levels = np.concatenate([tree.point_level, tree.birth_level[1:]])
    lifetimes = 1 / exit_levels - 1 / tree.birth_level[exit_nodes]
    tree.stability[:] = np.bincount(
        exit_nodes, lifetimes * np.concatenate([weights, tree.weight[1:]]), len(tree.parent)
    )
    np.minimum.at(tree.death_level, exit_nodes, exit_levels)
    return tree


@kernel
def _link_nodes(pairs: Array, weights: Array) -> tuple[Array, Array]:
    """Return the parent and the weight of each node: the n points, then the n − 1 merges."""
    point_count, node_count = len(weights), 2 * len(weights) - 1
    parent, node_weights = np.arange(node_count), np.empty(node_count)
    set_parent, set_node = np.arange(point_count), np.arange(point_count)
    for i in range(point_count):
        node_weights[i] = weights[i]
    for edge in range(len(pairs)):
        a, b, node = find_root(set_parent, pairs[edge, 0]), find_root(set_parent, pairs[edge, 1]), point_count + edge
        a, b = (a, b) if node_weights[set_node[a]] >= node_weights[set_node[b]] else (b, a)
        parent[set_node[a]] = parent[set_node[b]] = node
        node_weights[node] = node_weights[set_node[a]] + node_weights[set_node[b]]
        set_parent[b], set_node[a] = a, node
    return parent, node_weights


@kernel
def _condense_nodes(parent: Array, weights: Array, levels: Array, min_size: float) -> tuple[Array, ...]:
    """Return the fields of `CondensedTree`, without the death levels and stabilities. All arrays are by merge node.

    `parent` is overwritten, so that nodes skip their ancestors that tie with a later one.
    """
    root, point_count = len(parent) - 1, (len(parent) + 1) // 2
    is_tied, large_child_count = np.zeros(len(parent), np.bool_), np.zeros(len(parent), np.int64)
    for node in range(root - 1, -1, -1):
        is_tied[node] = levels[node] >= levels[parent[node]] * (1 - TIE_TOLERANCE)
        parent[node] = parent[parent[node]] if is_tied[parent[node]] else parent[node]
        large_child_count[parent[node]] += not is_tied[node] and weights[node] >= min_size
    cluster, exit_level = np.zeros(len(parent), np.int64), np.full(len(parent), np.nan)
    cluster_parent, cluster_node, cluster_count = np.full(len(parent), -1), np.full(len(parent), root), 1
    birth_level = np.full(len(parent), np.inf)
    for node in range(root - 1, -1, -1):
        ancestor = parent[node]
        cluster[node], exit_level[node] = cluster[ancestor], exit_level[ancestor]
        if not np.isnan(exit_level[node]):
            continue
        if is_tied[node] or weights[node] < min_size:
            exit_level[node] = levels[ancestor]
        elif large_child_count[ancestor] > 1:
            cluster_parent[cluster_count], cluster_node[cluster_count] = cluster[node], node
            cluster[node], birth_level[cluster_count] = cluster_count, levels[ancestor]
            cluster_count += 1
    for i in range(point_count):  # A point that outweighs `min_size` stays until its own core distance.
        exit_level[i] = levels[i] if np.isnan(exit_level[i]) else exit_level[i]
    cluster_weights = np.empty(cluster_count)
    for c in range(cluster_count):
        cluster_weights[c] = weights[cluster_node[c]]
    return (
        cluster_parent[:cluster_count],
        cluster_weights,
        birth_level[:cluster_count],
        np.full(cluster_count, np.inf),
        np.zeros(cluster_count),
        cluster[:point_count],
        exit_level[:point_count],
    )


@kernel
def select_clusters(tree: CondensedTree) -> tuple[Array, Array]:
    """Select the disjoint nodes of the largest total stability, other than the root. A tie goes to the parent.

    Returns int64[node]: the selected node that contains it, or −1; and float64[node]: the lowest level in its subtree.
    """
    node_count = len(tree.parent)
    child_stability, peak_level = np.zeros(node_count), tree.death_level.copy()
    for node in range(node_count - 1, 0, -1):
        parent = tree.parent[node]
        child_stability[parent] += max(tree.stability[node], child_stability[node])
        peak_level[parent] = min(peak_level[parent], peak_level[node])
    selected = np.full(node_count, -1)
    for node in range(1, node_count):
        selected[node] = selected[tree.parent[node]]
        if selected[node] < 0 and tree.stability[node] >= child_stability[node] * (1 - 1e-9):
            selected[node] = node
    return selected, peak_level
