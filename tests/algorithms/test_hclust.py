import numpy as np
import pytest
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform

from duckclust.algorithms.hierarchy.clusters import Clusters
from duckclust.algorithms.hierarchy.condensing import condense_clusters
from duckclust.algorithms.hierarchy.missing_patterns import MissingPatterns
from duckclust.algorithms.hierarchy.ward_bounds import WardBounds
from duckclust.distances.points import PackedPoints
from duckclust.functions.hclust import LINKAGES
from duckclust.runtime.context import ExecutionContext

import naive
from helpers import add_missing_values, generate_answers, generate_blobs, is_same_partition

R_LINKAGES = [*LINKAGES[:3], "mcquitty", *LINKAGES[4:6], "ward.D2", *LINKAGES[7:]]
SCIPY_LINKAGES = LINKAGES[:7]
MISSING_PATTERNS = [
    "scattered", "by row", "by column", "skipped block", "one cell", "narrow", "wide",
    "separated", "heavy tails", "offset", "tiny", "huge", "column subsets", "block and scattered",
    "break-offs", "split ballot",
]  # fmt: skip


def fetch_heights(db, source, linkage, extra_arguments=""):
    tree = f"hclust_tree({source}, '{linkage}', columns := '^x'{extra_arguments})"
    return db.fetch_array(f"SELECT height FROM {tree} WHERE id IS NULL ORDER BY height")


@pytest.mark.parametrize("linkage", R_LINKAGES)
@pytest.mark.parametrize("case", ["euclidean", "manhattan", "smooth_missing"])
def test_heights_and_cuts_match_r(db, r, linkage, case):
    source, metric = ("smooth_missing", "euclidean") if case == "smooth_missing" else ("smooth", case)
    expected = r["trees"][case][linkage]
    assert fetch_heights(db, source, linkage, f", metric := '{metric}'") == pytest.approx(expected["height"])
    fit = f"hclust({source}, 4, columns := '^x', metric := '{metric}', linkage := '{linkage}')"
    assert is_same_partition(db.fetch_column(f"SELECT cluster FROM {fit}"), expected["cut"])


@pytest.mark.parametrize("linkage", SCIPY_LINKAGES)
@pytest.mark.parametrize(("width", "metric"), [(2, "euclidean"), (30, "euclidean"), (6, "cityblock")])
def test_large_trees_match_scipy(db, linkage, width, metric):
    rows = generate_blobs(4500, width, 5)[0]
    db.create_table("t", rows)
    expected = hierarchy.linkage(pdist(rows, metric), linkage)
    extra_arguments = f", scale := 'none', metric := '{metric}'"
    assert fetch_heights(db, "t", linkage, extra_arguments) == pytest.approx(np.sort(expected[:, 2]), rel=1e-9)
    expected[:, 2] = np.arange(len(expected))
    label = db.fetch_column(f"SELECT cluster FROM hclust(t, 900, linkage := '{linkage}'{extra_arguments})")
    assert is_same_partition(label, hierarchy.fcluster(expected, 900, "maxclust"))


@pytest.mark.parametrize("linkage", ["ward", "average"])
def test_large_weighted_trees_with_missing_values_match_the_matrix_algorithm(db, monkeypatch, linkage):
    weight = np.random.default_rng(0).lognormal(size=4000)
    for rows in (generate_blobs(4000, 20)[0], add_missing_values(generate_blobs(4000, 20)[0], 0.1)):
        db.create_table("t", rows, w=weight)
        actual = fetch_heights(db, "t", linkage, ", weights := 'w'")
        with monkeypatch.context() as patch:
            patch.setattr("duckclust.algorithms.hierarchy.reducible.MAX_MATRIX_CLUSTERS", 10**6)
            assert actual == pytest.approx(fetch_heights(db, "t", linkage, ", weights := 'w'"), rel=1e-9)


def _generate_incomplete_rows(pattern, rng):
    n, width = 900, {"narrow": 3, "wide": 90}.get(pattern, 24)
    rows = generate_blobs(n, width, 4, rng.integers(99), 8.0 if pattern == "separated" else 0.5)[0]
    rows *= rng.lognormal(0, 1.5, (n, 1)) if pattern == "heavy tails" else 1.0
    rows = {"offset": rows + 1e7, "tiny": rows * 1e-60, "huge": rows * 1e60}.get(pattern, rows)
    probabilities = {
        "by row": rng.beta(0.3, 4, (n, 1)),
        "by column": rng.beta(0.5, 6, width),
        "skipped block": np.outer(rng.random(n) < 0.3, np.arange(width) > 15),
        "column subsets": (rng.random((n, 3)) < [0, 0.4, 0.2]).repeat(width // 3, axis=1),
        "block and scattered": np.outer(rng.random(n) < 0.3, np.arange(width) > 15) + 0.02,
        "break-offs": np.arange(width) > rng.integers(8, 90, (n, 1)),
        "split ballot": np.arange(width) % 3 == rng.integers(3, size=(n, 1)),
        "one cell": np.pad([[1]], [(0, n - 1), (width - 1, 0)]),
    }
    missing_mask = rng.random(rows.shape) < probabilities.get(pattern, 0.04)
    missing_mask[:, 0] = False
    return np.where(missing_mask, np.nan, rows)


@pytest.mark.parametrize("pattern", MISSING_PATTERNS)
@pytest.mark.parametrize("linkage", ["ward", "average", "complete"])
def test_passes_match_scipy_for_every_missing_pattern(db, monkeypatch, linkage, pattern):
    monkeypatch.setattr("duckclust.algorithms.hierarchy.reducible.MAX_MATRIX_CLUSTERS", 8)
    rows = _generate_incomplete_rows(pattern, np.random.default_rng(0))
    db.create_table("t", rows)
    expected = hierarchy.linkage(squareform(naive.compute_distances(rows)), linkage)[:, 2]
    actual = fetch_heights(db, "t", linkage, ", scale := 'none', min_answered := 0.01")
    assert actual == pytest.approx(expected, rel=1e-9, abs=0)


def _make_clusters(pattern, starts):
    rng = np.random.default_rng(1)
    rows, sizes, m = _generate_incomplete_rows(pattern, rng), np.diff(starts), len(starts) - 1
    labels, fractions = np.arange(m).repeat(sizes), rng.lognormal(size=len(rows))
    fractions /= np.bincount(labels, fractions)[labels]
    return Clusters(None, rows, None, fractions, labels, starts, sizes * 1.0, np.zeros(m))


def _compute_mean_squares(clusters):
    mixing = (clusters.labels == np.arange(len(clusters.weight))[:, None]) * clusters.fractions
    return mixing @ naive.compute_distances(clusters.rows) ** 2 @ mixing.T


def _compute_bounds_and_means(clusters):
    ward_bounds = WardBounds.from_rows(clusters.rows, MissingPatterns.from_rows(clusters.rows))
    summaries, means = (
        ward_bounds.summarize_clusters(clusters, ExecutionContext(1, 1 << 30, "")),
        _compute_mean_squares(clusters),
    )
    return PackedPoints(summaries.distance_kernel, summaries.rows, summaries.panels, summaries.weight).compute_strip(
        0, len(means)
    ), means


# The eight column subsets of "break-offs" need too many terms for bounds on this many clusters.
@pytest.mark.parametrize("pattern", [pattern for pattern in MISSING_PATTERNS if pattern != "break-offs"])
def test_summary_distances_are_lower_bounds(pattern):
    bounds, means = _compute_bounds_and_means(_make_clusters(pattern, np.r_[0:300, 300:901:4]))
    assert (bounds <= means).all()
    if pattern in ("scattered", "one cell", "wide", "offset", "tiny", "huge"):
        assert np.median(bounds[means > 0] / means[means > 0]) > 0.99


@pytest.mark.parametrize("pattern", MISSING_PATTERNS)
def test_bounds_of_larger_clusters_are_tight_for_every_column_subset(pattern):
    bounds, means = _compute_bounds_and_means(_make_clusters(pattern, np.r_[0:60, 60:901:10]))
    assert (bounds <= means).all()
    if pattern not in ("by row", "by column", "narrow", "separated", "heavy tails", "break-offs"):
        assert np.quantile(bounds[means > 0] / means[means > 0], 0.2) > 0.97


@pytest.mark.parametrize("pattern", MISSING_PATTERNS)
def test_condensing_preserves_distances_with_fewer_points(pattern):
    clusters = _make_clusters(pattern, np.r_[0:10, 10:60:2, 60:901:140])
    condensed = condense_clusters(clusters)
    assert len(condensed.rows) < len(clusters.rows) * (0.2 if pattern == "column subsets" else 1)
    assert np.diff(condensed.starts).tolist() == np.bincount(condensed.labels).tolist()
    assert _compute_mean_squares(condensed) == pytest.approx(_compute_mean_squares(clusters), rel=1e-8, abs=0)


def test_ward_on_disjoint_column_subsets_matches_the_matrix_algorithm(db, monkeypatch):
    rows = generate_blobs(900, 12)[0]
    rows[:300, :6] = rows[300:600, 6:] = np.nan
    db.create_table("t", rows)
    expected = fetch_heights(db, "t", "ward")
    monkeypatch.setattr("duckclust.algorithms.hierarchy.reducible.MAX_MATRIX_CLUSTERS", 8)
    assert fetch_heights(db, "t", "ward") == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("seed", range(6))
def test_ward_merges_a_closest_pair_among_ties_and_uneven_weights(db, monkeypatch, seed):
    monkeypatch.setattr("duckclust.algorithms.hierarchy.reducible.MAX_MATRIX_CLUSTERS", 2)
    rng = np.random.default_rng(seed)
    rows = np.unique(rng.integers(3 + seed, size=(300, 5 - seed // 2)), axis=0) * 1.0
    db.create_table("t", rows, w=rng.choice([1, 1, 2, 50], len(rows)) ** (seed % 2))
    tree = "hclust_tree(t, 'ward', scale := 'none', weights := 'w')"
    nodes = db.con.sql(f"SELECT node, parent, height, weight FROM {tree} ORDER BY node").fetchall()
    active = {node: (row, weight) for (node, _, _, weight), row in zip(nodes, rows, strict=False)}
    for node, _, height, weight in nodes[len(rows) :]:
        centers, sizes = map(np.array, zip(*active.values(), strict=True))
        factors = 2 * np.outer(sizes, sizes) / np.add.outer(sizes, sizes)
        min_distance = (pdist(centers, "sqeuclidean") * squareform(factors, checks=False)).min()
        (a, wa), (b, wb) = (active.pop(child) for child, parent, _, _ in nodes if parent == node)
        assert height**2 == pytest.approx(min_distance)
        assert 2 * wa * wb / weight * ((a - b) ** 2).sum() == pytest.approx(min_distance)
        active[node] = (wa * a + wb * b) / weight, weight


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("linkage", ["ward", "average", "complete"])
def test_passes_merge_a_closest_pair_among_ties(db, monkeypatch, linkage, seed):
    monkeypatch.setattr("duckclust.algorithms.hierarchy.reducible.MAX_MATRIX_CLUSTERS", 2)
    rows = add_missing_values(np.random.default_rng(seed).integers(2, size=(300, 30)) * 1.0, 0.01)
    db.create_table("t", rows)
    nodes = db(f"SELECT parent, height FROM hclust_tree(t, '{linkage}', scale := 'none') ORDER BY node")
    n, power = len(rows), 2 if linkage == "ward" else 1
    distances, size = np.full((len(nodes),) * 2, np.inf), np.ones(len(nodes))
    distances[:n, :n] = naive.compute_distances(rows) ** power + np.diag([np.inf] * n)
    for new_node in range(n, len(nodes)):
        a, b = (child for child, (parent, _) in enumerate(nodes) if parent == new_node + 1)
        assert [distances[a, b], nodes[new_node][1] ** power] == pytest.approx([distances.min()] * 2)
        size[new_node] = size[a] + size[b]
        sums = size[a] * distances[a] + size[b] * distances[b]
        distances[new_node] = distances[:, new_node] = {
            "complete": np.maximum(distances[a], distances[b]),
            "average": sums / size[new_node],
            "ward": (sums + size * (distances[a] + distances[b] - distances[a, b])) / (size[new_node] + size),
        }[linkage]
        distances[[a, b]] = distances[:, [a, b]] = np.inf


@pytest.mark.parametrize("linkage", ["complete", "average", "ward"])
def test_unbalanced_trees_match_scipy(db, linkage):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(2600, 60)) * rng.lognormal(size=(2600, 1))
    db.create_table("t", rows)
    assert fetch_heights(db, "t", linkage, ", scale := 'none'") == pytest.approx(hierarchy.linkage(rows, linkage)[:, 2])


@pytest.mark.parametrize("width", [1, 3, 8])
def test_single_linkage_with_ties_matches_scipy(db, width):
    rows = np.random.default_rng(0).integers(round(40000 ** (1 / width)), size=(6000, width)) * 1.0
    db.create_table("t", rows)
    assert fetch_heights(db, "t", "single", ", scale := 'none'") == pytest.approx(hierarchy.linkage(rows)[:, 2])


@pytest.mark.parametrize("linkage", [name for name in LINKAGES if name != "diana"])
def test_duplicate_rows_match_jittered_rows(db, linkage):
    rows = generate_blobs(25, 3)[0].repeat([1, 2, 1, 2, 1] * 5, axis=0)
    db.create_table("t", rows)
    db.create_table("jittered", rows + np.random.default_rng(1).normal(0, 1e-10, rows.shape))
    assert fetch_heights(db, "t", linkage) == pytest.approx(fetch_heights(db, "jittered", linkage), abs=1e-7)


@pytest.mark.parametrize("linkage", ["average", "centroid", "ward", "ward.D"])
def test_weights_match_repeated_rows(db, linkage):
    rows, weight = generate_blobs(30, 3)[0], np.arange(30) % 3 + 1
    db.create_table("t", rows, w=weight)
    db.create_table("repeated", rows.repeat(weight, axis=0))
    actual = fetch_heights(db, "t", linkage, ", weights := 'w', scale := 'none'")
    expected = fetch_heights(db, "repeated", linkage, ", scale := 'none'")[30:]
    assert actual / actual[-1] == pytest.approx(expected / expected[-1])


def test_diana_matches_the_naive_implementation(db):
    rows = generate_blobs(700, 5, 6)[0].repeat([1, 1, 1, 1, 2] * 140, axis=0)
    db.create_table("t", rows)
    assert fetch_heights(db, "t", "diana", ", scale := 'none'") == pytest.approx(
        naive.compute_diana_heights(squareform(pdist(rows)))
    )
    assert db("SELECT cluster FROM diana(t, 5)") == db("SELECT cluster FROM hclust(t, 5, linkage := 'diana')")


@pytest.mark.parametrize("linkage", LINKAGES)
def test_ties_and_inversions_give_exactly_k_clusters(db, linkage):
    db.create_table("t", generate_answers(5000, 7))
    fit = f"hclust(t, 11, scale := 'none', linkage := '{linkage}')"
    sizes = db.fetch_column(f"SELECT count(*) FROM {fit} GROUP BY cluster ORDER BY cluster")
    assert len(sizes) == 11
    assert (np.diff(sizes) <= 0).all()


def test_height_cut_keeps_merges_up_to_the_height_and_rejects_inversions(db):
    query = "SELECT cluster FROM hclust('SELECT unnest([0, 0, 1, 5]) x', height := {}, scale := 'none')"
    assert db.fetch_column(query.format(1)) == [1, 1, 1, 2]
    assert db.fetch_column(query.format(0)) == [1, 1, 2, 3]
    inverted = "'VALUES (0, 0), (2, 0), (1, 1.8)', linkage := 'centroid', scale := 'none'"
    db.assert_query_error(f"FROM hclust({inverted}, height := 1.9)", "inversions.*Give k")


@pytest.mark.parametrize("linkage", LINKAGES)
def test_one_or_two_rows_can_be_clustered(db, linkage):
    assert db.fetch_column(f"SELECT cluster FROM hclust('SELECT 1 x', 1, linkage := '{linkage}')") == [1]
    assert db.fetch_column(f"SELECT cluster FROM hclust('VALUES (2), (1)', 2, linkage := '{linkage}')") == [2, 1]


@pytest.mark.parametrize("metric", ["euclidean", "correlation", "gower", "kendall"])
@pytest.mark.parametrize("missing_fraction", [0, 0.05])
def test_prototypes_recover_the_true_clusters(db, metric, missing_fraction):
    rows, true_labels = generate_blobs(20_000, 12, 4, spread=10.0)
    db.create_table("t", add_missing_values(rows, missing_fraction))
    fit = f"hclust(t, 4, prototypes := 200, linkage := 'ward', metric := '{metric}', max_rows := 500)"
    assert np.mean(db.fetch_array(f"SELECT cluster FROM {fit}") == 4 - true_labels) > 0.999


def test_one_prototype_per_row_gives_the_exact_result(db):
    assert db("SELECT cluster FROM hclust(smooth, 5, prototypes := 60)") == db("SELECT cluster FROM hclust(smooth, 5)")
    db.assert_query_error("FROM hclust(smooth, 5, prototypes := 4)", "prototypes must be at least k = 5, got 4")


def test_matrix_above_the_memory_limit_raises_an_error(db):
    db("SET memory_limit = '200MB'")
    source = "'SELECT random() x FROM range(30000)'"
    db.assert_query_error(f"FROM hclust({source}, 2, linkage := 'flexible')", r"3\.6 GB.*200 MB.*prototypes")


@pytest.mark.parametrize(("n", "width"), [(4097, 1), (5003, 3), (8200, 7)])
@pytest.mark.parametrize("decimals", [1, 9])
def test_kdtree_spanning_tree_matches_all_pairs(db, monkeypatch, n, width, decimals):
    db.create_table("t", generate_blobs(n, width, 9, spread=4.0)[0].round(decimals + 3 * (width == 1)))
    actual = fetch_heights(db, "t", "single", "")
    monkeypatch.setattr("duckclust.algorithms.neighbors.kdtree.is_faster_than_all_pairs", lambda n, width: False)
    assert actual == pytest.approx(fetch_heights(db, "t", "single", ""), rel=1e-12)
