"""Union-find state of the clusters that merge during one pass."""

from typing import NamedTuple

import numpy as np

from duckclust.algorithms.hierarchy.clusters import Clusters
from duckclust.algorithms.hierarchy.linkages import WARD, LinkageRule, compute_merge_fraction
from duckclust.distances.tiles import pack_panels
from duckclust.runtime.arrays import Array, compute_offsets
from duckclust.runtime.jit import inner_kernel


class Forest(NamedTuple):
    """Arrays of length m. A merged cluster keeps the slot of its first member."""

    parent: Array
    next_slot: Array  # next member of the same merged cluster, or −1
    last_slot: Array
    point_counts: Array
    fractions: Array  # each member's fraction of its merged cluster
    weight: Array
    spread: Array
    merge_step: Array  # step of the slot's last merge
    refresh_step: Array  # step at which its neighbor list was last refreshed

    @classmethod
    def from_clusters(cls, clusters: Clusters) -> Forest:
        m = len(clusters.weight)
        links = np.arange(m), np.full(m, -1), np.arange(m), np.diff(clusters.starts)
        steps = np.zeros(m, np.int64), np.zeros(m, np.int64)
        return cls(*links, np.ones(m), clusters.weight.copy(), clusters.spread.copy(), *steps)


def regroup_clusters(clusters: Clusters, forest: Forest) -> tuple[Array, Clusters]:
    """The root slots, and their merged clusters laid out for the next pass."""
    root = forest.parent
    while (root != (grandparent := root[root])).any():
        root = grandparent
    roots = np.flatnonzero(root == np.arange(len(root)))
    # A pass reduces over the earlier cluster's points in SIMD, so the largest go first.
    roots = roots[np.argsort(-forest.point_counts[roots], kind="stable")]
    new_labels = np.zeros(len(root), np.int64)
    new_labels[roots] = np.arange(len(roots))
    new_labels = new_labels[root]
    order = np.argsort(new_labels[clusters.labels], kind="stable")
    old_labels = clusters.labels[order]
    rows, fractions = clusters.rows[order], clusters.fractions[order] * forest.fractions[old_labels]
    starts, weight = compute_offsets(forest.point_counts[roots]), forest.weight[roots]
    layout = fractions, new_labels[old_labels], starts, weight, forest.spread[roots]
    return roots, Clusters(clusters.distance_kernel, rows, pack_panels(rows), *layout)


@inner_kernel
def merge_slots(rule: LinkageRule, forest: Forest, a: int, b: int, height: float, step_count: int) -> None:
    wa, wb = forest.weight[a], forest.weight[b]
    pa, pb = compute_merge_fraction(rule, wa, wb), compute_merge_fraction(rule, wb, wa)
    for first, fraction in ((a, pa), (b, pb)):
        slot = first
        while slot >= 0:
            forest.fractions[slot] *= fraction
            slot = forest.next_slot[slot]
    if rule.family == WARD:
        between_spread = height / (2 * (wa + wb))
        forest.spread[a] = pa * forest.spread[a] + pb * forest.spread[b] + between_spread
    forest.next_slot[forest.last_slot[a]], forest.last_slot[a] = b, forest.last_slot[b]
    forest.point_counts[a] += forest.point_counts[b]
    forest.parent[b], forest.weight[a], forest.merge_step[a] = a, wa + wb, step_count


@inner_kernel
def gather_cluster(clusters: Clusters, forest: Forest, slot: int, gathered: Clusters, c: int) -> None:
    """Copy the points of the merged cluster at `slot` into `gathered` as cluster c, after clusters 0..c − 1."""
    offset = gathered.starts[c] if c else 0
    gathered.starts[c], gathered.weight[c], gathered.spread[c] = offset, forest.weight[slot], forest.spread[slot]
    while slot >= 0:
        for i in range(clusters.starts[slot], clusters.starts[slot + 1]):
            destination, source = np.uintp(offset), np.uintp(i)
            for j in range(clusters.rows.shape[1]):
                gathered.rows[destination, j] = clusters.rows[source, j]
            gathered.fractions[destination] = clusters.fractions[source] * forest.fractions[slot]
            gathered.labels[destination] = c
            offset += 1
        slot = forest.next_slot[slot]
    gathered.starts[c + 1] = offset
