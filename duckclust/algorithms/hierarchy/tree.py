"""A binary tree as arrays, and its cuts. Nothing here recurses."""

from typing import NamedTuple

import numpy as np

from duckclust.algorithms.neighbors.union_find import find_root
from duckclust.algorithms.result import rank_clusters
from duckclust.runtime.arrays import Array, invert_permutation
from duckclust.runtime.errors import ClusterError
from duckclust.runtime.jit import kernel


class Tree(NamedTuple):
    """Leaves are nodes 0..n − 1, and merge i makes node n + i."""

    children: Array  # [merge, left or right]
    heights: Array

    @classmethod
    def from_pairs(cls, pairs: Array, heights: Array, rows: Array) -> Tree:
        """From merges in order, each naming a leaf of both of its parts."""
        return cls(_compute_children(pairs), heights).orient_children(rows)

    def orient_children(self, rows: Array) -> Tree:
        """A copy with the child that has the lexicographically smallest row on the left of each merge."""
        children = self.children.copy()
        _orient_children(children, rows)
        return Tree(children, self.heights)

    def expand_duplicates(self, leaf: Array) -> Tree:
        """The tree over items, where item i is at leaf[i]. Items of the same leaf merge first, at height 0."""
        n = len(leaf)
        if n == self.leaf_count:
            nodes = np.append(invert_permutation(leaf), np.arange(n, 2 * n - 1))
            return Tree(nodes.take(self.children), self.heights)
        order = np.argsort(leaf, kind="stable")
        is_duplicate = np.append(False, np.diff(leaf[order]) == 0)
        ancestor = np.where(is_duplicate, n + np.cumsum(is_duplicate) - 1, order)  # node of the duplicates so far
        duplicate_merges = np.column_stack([ancestor[:-1], order[1:]])[is_duplicate[1:]]
        nodes = np.append(ancestor[np.append(~is_duplicate[1:], True)], np.arange(n + len(duplicate_merges), 2 * n - 1))
        return Tree(
            np.vstack([duplicate_merges, nodes[self.children]]),
            np.append(np.zeros(len(duplicate_merges)), self.heights),
        )

    def compute_parents(self) -> Array:
        """For each node; −1 for the root."""
        parent = np.full(2 * self.leaf_count - 1, -1)
        parent[self.children] = self.leaf_count + np.arange(self.leaf_count - 1)[:, None]
        return parent

    @property
    def leaf_count(self) -> int:
        return len(self.heights) + 1

    def sum_subtrees(self, leaf_values: Array) -> Array:
        """For each node, the sum over its leaves."""
        total = np.zeros(2 * self.leaf_count - 1)
        total[: self.leaf_count] = leaf_values
        _accumulate_subtrees(self.children, total)
        return total

    def compute_positions(self) -> Array:
        """For each node, how many leaves lie left of it."""
        size = self.sum_subtrees(np.ones(self.leaf_count)).astype(np.int64)
        return _compute_positions(self.children, size)

    def count_clusters_at(self, height: float) -> int:
        """How many clusters are left when the merges at or below a height are kept."""
        if (np.diff(self.heights) < -1e-12 * self.heights[1:]).any():
            raise ClusterError(
                "this tree has inversions (a merge below an earlier one), so it cannot be cut "
                f"at height = {height:g}. Give k instead."
            )
        return 1 + int((self.heights > height * (1 + 1e-12)).sum())

    def cut(self, k: int, weight: Array) -> Array:
        """Leaf labels after all but the last k − 1 merges, numbered by descending weight, then left to right."""
        n = self.leaf_count
        ancestor = _find_subtree_roots(self.children[: n - k], n)[:n]
        is_root = np.bincount(ancestor) > 0
        roots, label = np.flatnonzero(is_root), (np.cumsum(is_root) - 1)[ancestor]
        order = rank_clusters(np.bincount(label, weight, k), np.argsort(self.compute_positions()[roots]))
        return np.argsort(order).astype(np.int32)[label]


@kernel
def _compute_children(pairs: Array) -> Array:
    n = len(pairs) + 1
    children = np.empty((n - 1, 2), np.int64)
    parent, node = np.empty(n, np.int64), np.empty(n, np.int64)
    for i in range(n):
        parent[i] = node[i] = i
    for step in range(n - 1):
        a, b = find_root(parent, pairs[step, 0]), find_root(parent, pairs[step, 1])
        children[step, 0], children[step, 1] = node[a], node[b]
        if node[a] < node[b]:  # the later merge is usually the larger set
            a, b = b, a
        parent[b], node[a] = a, n + step
    return children


@kernel
def _orient_children(children: Array, rows: Array) -> None:
    n = len(rows)
    min_row, first_value = np.empty(2 * n - 1, np.int64), np.empty(2 * n - 1)  # a row, and its first value
    for i in range(n):
        min_row[i], first_value[i] = i, rows[i, 0]
    for step in range(n - 1):
        left, right = children[step, 0], children[step, 1]
        a, b, j = first_value[left], first_value[right], 1
        while j < rows.shape[1] and (a == b or (np.isnan(a) and np.isnan(b))):
            a, b, j = rows[min_row[left], j], rows[min_row[right], j], j + 1
        swap = (right - left) * ((b < a) | (np.isnan(a) & (b == b)))  # avoids an unpredictable branch
        children[step, 0], children[step, 1] = left + swap, right - swap
        min_row[n + step], first_value[n + step] = min_row[left + swap], first_value[left + swap]


@kernel
def _accumulate_subtrees(children: Array, total: Array) -> None:
    n = len(children) + 1
    for step in range(n - 1):
        total[n + step] = total[children[step, 0]] + total[children[step, 1]]


@kernel
def _compute_positions(children: Array, size: Array) -> Array:
    n = len(children) + 1
    position = np.zeros(2 * n - 1, np.int64)
    for step in range(n - 2, -1, -1):
        left, right = children[step, 0], children[step, 1]
        position[left] = position[n + step]
        position[right] = position[n + step] + size[left]
    return position


@kernel
def _find_subtree_roots(children: Array, n: int) -> Array:
    """Each node's highest ancestor under these merges."""
    ancestor = np.empty(n + len(children), np.int64)
    for node in range(len(ancestor)):
        ancestor[node] = node
    for step in range(len(children) - 1, -1, -1):
        ancestor[children[step, 0]] = ancestor[children[step, 1]] = ancestor[n + step]
    return ancestor
