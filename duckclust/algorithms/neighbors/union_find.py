"""Disjoint sets stored as an array of parent indices."""

from duckclust.runtime.arrays import Array
from duckclust.runtime.jit import inner_kernel


@inner_kernel
def find_root(parent: Array, node: int) -> int:
    """The root of `node` in `parent` int64[n], with path halving."""
    while parent[node] != node:
        parent[node] = parent[parent[node]]
        node = parent[node]
    return node
