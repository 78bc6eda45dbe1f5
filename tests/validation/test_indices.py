from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist, pdist

import naive
from helpers import add_missing_values, generate_answers, generate_blobs, is_close

NBCLUST = pd.read_csv(Path(__file__).parent.parent / "r" / "nbclust.csv", index_col=0).rename(columns=str.lower)
NBCLUST = NBCLUST.rename(columns={"ch": "calinski_harabasz", "tracew": "withinss"})
NBCLUST_INDICES = ["kl", "calinski_harabasz", "ccc", "scott", "marriot", "trcovw", "withinss", "silhouette", "duda",
              "pseudot2", "ratkowsky", "ball", "frey", "dunn", "sdindex", "sdbw"]  # fmt: skip
CHOOSE_K_CALL = "choose_k(smooth, range(2, 8), method := 'hclust', linkage := 'ward', columns := '^x')"


def fetch_validity(db, call):
    return dict(db(f"SELECT index, value FROM cluster_validity({call})"))


@pytest.mark.parametrize("name", NBCLUST_INDICES)
def test_index_matches_nbclust(db, name):
    actual = db.fetch_array(f"SELECT value FROM {CHOOSE_K_CALL} WHERE index = '{name}'")
    assert actual == pytest.approx(NBCLUST[name].to_numpy()[:6], abs=1e-4, rel=1e-6)


def test_best_k_matches_nbclust(db):
    best = dict(db(f"SELECT index, k FROM {CHOOSE_K_CALL} WHERE best"))
    for name in {*NBCLUST_INDICES, "hartigan", "beale", "ptbiserial"} - {"withinss", "frey"}:
        assert best[name] == NBCLUST[name]["best"], name
    assert not {"hubert", "dindex"} & set(best)


def test_indices_match_fpc(db, r):
    actual = fetch_validity(db, "smooth, 'g'")
    for name, value in r["validity"].items():
        if name != "cindex":  # fpc's G3 differs from the published definition
            assert actual[name] == pytest.approx(value), name


def test_single_partition_indices_match_their_definitions(db):
    rows, labels = generate_blobs(90, 3)
    db.create_table("t", rows, cluster=labels)
    actual, centers = fetch_validity(db, "t, scale := 'none'"), naive.compute_centers(rows, labels)
    residuals, centered = rows - centers[labels], rows - rows.mean(axis=0)
    within, total = residuals.T @ residuals, centered.T @ centered
    residual_norms, center_distances, sizes = (
        np.linalg.norm(residuals, axis=1),
        cdist(centers, centers),
        np.bincount(labels),
    )
    radii = np.bincount(labels, residual_norms) / sizes
    distances, within_mask = pdist(rows), pdist(labels[:, None]) == 0
    sorted_distances, within_count = np.sort(distances), within_mask.sum()
    between_distance = np.linalg.norm(centers - rows.mean(axis=0), axis=1) @ sizes / (90 * 3)
    expected = {
        "totss": np.trace(total),
        "betweenss": np.trace(total - within),
        "davies_bouldin": (np.add.outer(radii, radii) / np.where(center_distances, center_distances, np.inf))
        .max(axis=1)
        .mean(),
        "maulik_bandyopadhyay": (
            np.linalg.norm(centered, axis=1).sum() / residual_norms.sum() * center_distances.max() / 3
        )
        ** 2,
        "saitta": 1 - 1 / np.exp(np.exp(between_distance - radii.sum())),
        "friedman": np.trace(np.linalg.solve(within, total - within)),
        "rubin": np.linalg.det(total) / np.linalg.det(within),
        "cindex": (distances[within_mask].sum() - sorted_distances[:within_count].sum())
        / (sorted_distances[-within_count:].sum() - sorted_distances[:within_count].sum()),
        "mcclain": distances[within_mask].mean() / distances[~within_mask].mean(),
        "hubert": np.corrcoef(distances, pdist(centers[labels]))[0, 1],
        "dindex": radii.mean(),
    }
    assert {name: actual[name] for name in expected} == pytest.approx(expected)


def test_adjacent_partition_indices_match_their_definitions(db):
    value = {(k, name): x for k, name, x in db(f"SELECT k, index, value FROM {CHOOSE_K_CALL}")}
    withinss = {k: value[k, "withinss"] for k in range(2, 8)}
    assert value[3, "hartigan"] == pytest.approx((withinss[3] / withinss[4] - 1) * (60 - 3 - 1))
    assert value[4, "elbow"] == pytest.approx((withinss[2] - withinss[4]) / (withinss[2] - withinss[7]) - 2 / 5)
    gain = 1 / value[3, "duda"] - 1
    rows = value[3, "pseudot2"] / gain + 2
    assert value[3, "beale"] == pytest.approx(gain / ((rows - 1) / (rows - 2) * 2 ** (2 / 5) - 1))


def test_duplicates_count_as_rows(db):
    rows = generate_answers(300, 3)
    db.create_table("t", rows, cluster=rows[:, 0] > 3)
    db.create_table("jittered", rows + np.random.default_rng(0).normal(0, 1e-10, rows.shape), cluster=rows[:, 0] > 3)
    actual, expected = fetch_validity(db, "t"), fetch_validity(db, "jittered")
    assert actual.pop("gap") == pytest.approx(expected.pop("gap"), abs=0.05)
    for name, value in expected.items():
        assert actual[name] is value or actual[name] == pytest.approx(value, rel=1e-5, abs=1e-6), name


def test_indices_account_for_weights_and_missing_values(db):
    rows, labels = generate_blobs(200, 4)
    rows, weights = add_missing_values(rows, 0.2), np.random.default_rng(0).lognormal(size=200)
    db.create_table("t", rows, cluster=labels, w=weights)
    actual = fetch_validity(db, "t, scale := 'none', weights := 'w'")
    squares = np.nansum((rows - naive.compute_centers(rows, labels, weights)[labels]) ** 2, axis=1)
    assert actual["withinss"] == pytest.approx(squares @ weights / weights.mean())
    widths = naive.compute_silhouette(naive.compute_distances(rows), labels, weights)
    assert actual["silhouette"] == pytest.approx(np.average(widths, weights=weights))


def test_each_group_has_the_indices_of_a_separate_call(db):
    row_indices = np.arange(90)
    db.create_table("t", generate_answers(90, 5), cluster=row_indices % 3, g=row_indices // 30)
    db("CREATE TABLE last_group AS SELECT * EXCLUDE g FROM t WHERE g = 2")
    actual = dict(db("SELECT index, value FROM cluster_validity(t, by := 'g') WHERE g = 2"))
    assert actual == pytest.approx(fetch_validity(db, "last_group"))


def test_pair_indices_match_their_definitions_across_strips_with_a_singleton_cluster(db):
    rows, labels = generate_blobs(300, 3)
    labels[-1] = 3
    db.create_table("t", rows, cluster=labels)
    actual = fetch_validity(db, "t, scale := 'none', indices := ['dunn', 'ptbiserial', 'silhouette']")
    distances, between_mask = pdist(rows), pdist(labels[:, None]) > 0
    expected = {
        "dunn": distances[between_mask].min() / distances[~between_mask].max(),
        "ptbiserial": np.corrcoef(distances, between_mask)[0, 1],
        "silhouette": naive.compute_silhouette(cdist(rows, rows), labels, np.ones(300)).mean(),
    }
    assert actual == pytest.approx(expected)


def test_euclidean_indices_are_null_under_gower(db):
    actual = fetch_validity(db, "penguins, 'species', metric := 'gower'")
    assert {name for name, value in actual.items() if value is not None} == {
        "silhouette",
        "dunn",
        "cindex",
        "ptbiserial",
        "mcclain",
    }


def test_partition_coefficient_is_mean_squared_membership_norm(db):
    db("CREATE TABLE s AS FROM fanny(smooth, 3, columns := '^x', fuzziness := 1.5)")
    expected = db.fetch_value("SELECT avg(list_dot_product(cluster_membership, cluster_membership)) FROM s")
    assert fetch_validity(db, "s")["partition_coefficient"] == pytest.approx(expected)
    call = "choose_k(smooth, [3], method := 'fanny', columns := '^x', fuzziness := 1.5)"
    assert db.fetch_value(f"SELECT value FROM {call} WHERE index = 'partition_coefficient'") == pytest.approx(expected)


def test_sampled_indices_are_close_and_flagged_inexact(db):
    rows, labels = generate_blobs(6000, 4, spread=1.5)
    db.create_table("t", rows, cluster=labels)
    query = "SELECT value, exact FROM cluster_validity(t, indices := ['silhouette', 'ptbiserial', 'withinss']{})"
    exact, sampled = db.fetch_array(query.format("")), db.fetch_array(query.format(", sample := 1500"))
    assert sampled[:, 0] == pytest.approx(exact[:, 0], abs=0.03)
    assert (exact[:, 1].tolist(), sampled[:, 1].tolist()) == ([1, 1, 1], [0, 0, 1])


@pytest.mark.parametrize("method", ["kmeans", "pam", "clara", "hclust", "diana", "fanny"])
def test_choose_k_evaluates_the_same_fit_as_the_method(db, method):
    db.create_table("t", generate_blobs(200, 3, 3, spread=9.0)[0])
    db(f"CREATE TABLE sweep AS FROM choose_k(t, 5, method := '{method}', nref := 5)")
    assert db.fetch_value("SELECT k FROM sweep WHERE best AND index = 'vote'") == 3
    assert db.fetch_value("SELECT arg_max(k, value) FROM sweep WHERE index = 'gap'") == 3
    single_fit_query = f"WITH s AS (FROM {method}(t, 4)) SELECT value FROM cluster_validity(s, indices := ['dunn'])"
    assert is_close(db("SELECT value FROM sweep WHERE k = 4 AND index = 'dunn'"), db(single_fit_query))
    assert (db.fetch_value("SELECT count(value) FROM sweep WHERE index = 'duda'") > 0) == (
        method in ("hclust", "diana")
    )


@pytest.mark.parametrize(
    ("row_count", "extra_arguments"), [(500, ""), (30_000, ""), (400, ", method := 'pam', metric := 'manhattan'")]
)
def test_gap_selects_one_cluster_for_unclustered_data(db, row_count, extra_arguments):
    db.create_table("t", np.random.default_rng(1).normal(size=(row_count, 3)))
    query = (
        f"SELECT k, se > 0, exact FROM choose_k(t, 4, indices := ['gap']{extra_arguments}) WHERE best AND index = 'gap'"
    )
    assert db(query) == [(1, True, row_count < 2000)]


def test_infeasible_k_yields_null_values(db):
    rows = db("SELECT k, value FROM choose_k('VALUES (0), (0), (4), (9)', [2, 3, 50]) WHERE index = 'explained'")
    assert is_close(rows, [(2, pytest.approx(0.8051724, abs=1e-3)), (3, 1.0), (50, None)])
    assert db("SELECT count(value) FROM choose_k('SELECT 1 x', [2]) WHERE index <> 'vote'") == [(0,)]


def test_vote_ties_are_broken_by_silhouette(db):
    call = CHOOSE_K_CALL[:-1] + ", indices := ['dunn', 'kl', 'sdbw'])"
    assert db(f"SELECT k, value FROM {call} WHERE index = 'vote' AND best") == [(3, 1.0)]


def test_inapplicable_argument_and_unknown_index_are_rejected(db):
    db.assert_query_error("DESCRIBE FROM choose_k(smooth, linkage := 'ward')", "method := 'hclust'")
    db.assert_query_error("DESCRIBE FROM choose_k(smooth, indices := ['silhuette'])", "Did you mean silhouette")
