"""cluster_stability: resampling, lists of k, existing labels and the significance test."""

import duckdb
import numpy as np
import pytest

from helpers import add_missing_values, generate_answers, generate_blobs

NULL_GENERATORS = {
    "binary": lambda rng: (rng.random((600, 10)) < np.linspace(0.1, 0.7, 10)).astype(float),
    "likert": lambda rng: add_missing_values(rng.choice(5, (300, 6), p=[0.35, 0.1, 0.1, 0.1, 0.35]) + 1.0, 0.1),
    "skewed": lambda rng: rng.lognormal(size=(300, 4)),
    "zero_inflated": lambda rng: rng.lognormal(2, 0.3, (300, 4)) * (rng.random((300, 4)) < 0.5),
    "correlated": lambda rng: rng.normal(size=(300, 8)) + 2 * rng.normal(size=(300, 1)),
    "correlated_likert": lambda rng: np.rint(rng.normal(3, 0.7, (300, 8)) + rng.normal(size=(300, 1))).clip(1, 5),
}


@pytest.mark.parametrize("method", ["kmeans", "pam", "hclust", "fanny"])
def test_separated_clusters_are_stable_and_significant(db, method):
    db.create_table("t", generate_blobs(200, 3, 3, spread=9.0)[0])
    actual = db.fetch_array(
        "SELECT cluster, jaccard, dissolved, recovered, p_value "
        f"FROM cluster_stability(t, 3, method := '{method}', resamples := 12)"
    )
    assert actual[:, :4] == pytest.approx(np.array([[c, 1, 0, 12] for c in (1, 2, 3)]), abs=0.02)
    assert (actual[:, 4] < 0.01).all()


def test_split_of_one_gaussian_is_unstable_and_not_significant(db):
    p_values = []
    for seed in range(3):
        db.create_table("t", np.random.default_rng(seed).normal(size=(300, 6)))
        actual = db.fetch_array("SELECT jaccard, p_value FROM cluster_stability(t, 2, resamples := 20)")
        assert (actual[:, 0] < 0.9).all()
        p_values.append(actual[0, 1])
    assert np.median(p_values) > 0.2


def test_p_value_is_null_for_one_cluster_or_precomputed_distances(db):
    assert db("SELECT p_value FROM cluster_stability(smooth, 1, resamples := 2)") == [(None,)]
    db.create_table("t", np.abs(np.subtract.outer(np.arange(8.0), np.arange(8.0))))
    call = "cluster_stability(t, 2, method := 'pam', metric := 'precomputed', resamples := 2)"
    assert db(f"SELECT count(jaccard), count(p_value) FROM {call}") == [(2, 0)]


@pytest.mark.parametrize(
    "arguments",
    ["method := 'latent_class'", *(f"method := 'pam', metric := '{name}'" for name in ("gower", "correlation"))],
)
def test_p_value_supports_other_metrics(db, arguments):
    query = f"SELECT p_value FROM cluster_stability(t, 3, {arguments}, resamples := 1)"
    db.create_table("t", generate_answers(150, 20))
    assert max(db.fetch_column(query)) < 0.05
    db.create_table("t", NULL_GENERATORS["likert"](np.random.default_rng(1)))
    assert min(db.fetch_column(query)) > 0.05


def test_p_value_supports_mixed_columns_with_missing_values(db):
    call = "cluster_stability(penguins, 2, method := 'clara', metric := 'gower', resamples := 2, sample := 50)"
    assert db(f"SELECT count(jaccard), count(p_value) FROM {call}") == [(2, 2)]


@pytest.mark.parametrize("name", NULL_GENERATORS)
def test_data_without_clusters_are_not_significant(db, name):
    db.create_table("t", NULL_GENERATORS[name](np.random.default_rng(1)))
    p_values = db.fetch_column("SELECT p_value FROM cluster_stability(t, [2, 4], resamples := 1)")
    assert len(p_values) == 6 and min(p_values) > 0.05


def test_independent_one_hot_questions_are_not_significant(db):
    columns = ", ".join(f"['red', 'green', 'blue'][1 + (hash(i * 7 + {j}, 1) % 3)::INT] AS q{j}" for j in range(4))
    db(f"CREATE TABLE t AS SELECT {columns} FROM range(400) r(i)")
    assert (
        db.fetch_value("SELECT min(p_value) FROM cluster_stability(t, 3, columns := 'q0..q3', resamples := 1)") > 0.05
    )


@pytest.mark.parametrize(
    "rows",
    [generate_answers(400, 20, missing_fraction=0.1), np.random.default_rng(0).normal(np.arange(300) % 3 * 9)[:, None]],
    ids=["likert", "one_column"],
)
def test_planted_clusters_are_significant(db, rows):
    db.create_table("t", rows)
    assert db.fetch_value("SELECT max(p_value) FROM cluster_stability(t, 3, resamples := 1)") < 0.05


def test_list_of_k_equals_separate_calls(db):
    query = "SELECT * EXCLUDE (parent_shares, parent_purity) FROM cluster_stability(smooth, {}, resamples := 5)"
    assert db(query.format([4, 2])) == db(query.format(2)) + db(query.format(4))


def test_quartiles_are_ordered_and_ari_is_highest_at_the_planted_k(db):
    db.create_table("t", generate_blobs(200, 3, 3, spread=9.0)[0])
    db("CREATE TABLE result AS FROM cluster_stability(t, [3, 6], resamples := 10)")
    assert db.fetch_value("SELECT bool_and(jaccard_median BETWEEN jaccard_q1 AND jaccard_q3) FROM result")
    planted_ari, excess_ari = db.fetch_column("SELECT DISTINCT ON (k) ari FROM result ORDER BY k")
    assert planted_ari == 1 and excess_ari < 0.9


def test_parent_shares_are_the_weighted_contingency_table(db):
    db("CREATE TABLE t AS SELECT x, 1 + (x = 0)::INT AS w FROM unnest([0, 1, 10, 11, 100]) u(x)")
    actual = db(
        "SELECT k, parent_shares, parent_purity FROM cluster_stability(t, [2, 3], weights := 'w', resamples := 1)"
    )
    assert [np.rint(np.multiply(row[1], 6)).tolist() for row in actual] == [[5], [1], [3, 0], [2, 0], [0, 1]]
    assert [row[2] for row in actual] == [None, None, 1, 1, 1]


@pytest.mark.parametrize("method", ["kmeans", "pam", "hclust"])
def test_labelled_rows_need_no_k_or_method(db, method):
    db.create_table("t", generate_answers(100))
    db(f"CREATE TABLE s AS FROM {method}(t, 3)")
    expected = db(f"FROM cluster_stability(t, 3, method := '{method}', resamples := 3)")
    assert db("FROM cluster_stability(s, resamples := 3)") == expected


def test_edited_labels_are_tested_as_they_are(db):
    db.create_table("t", generate_blobs(200, 3, 3, spread=9.0)[0])
    db("CREATE TABLE s AS FROM kmeans(t, 3)")
    db("CREATE TABLE renamed AS SELECT * REPLACE (['c', 'b', 'a'][cluster] AS cluster) FROM s")
    db("CREATE TABLE shuffled AS SELECT * REPLACE (rowid % 3 AS cluster) FROM s")
    query = "SELECT cluster, jaccard, p_value FROM cluster_stability({}, resamples := 5)"
    assert [row[:2] for row in db(query.format("renamed"))] == [("a", 1), ("b", 1), ("c", 1)]
    assert all(jaccard < 0.5 and p_value > 0.5 for _, jaccard, p_value in db(query.format("shuffled")))


def test_labels_without_settings_are_compared_with_kmeans(db):
    call = "cluster_stability(penguins, cluster := 'species', columns := '_mm$|_g$', resamples := 5)"
    assert db(f"SELECT cluster, k FROM {call} WHERE jaccard > 0.95") == [("Gentoo", 3)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("smooth", "k is missing, and the source has no column named cluster"),
        ("penguins, 3, cluster := 'species'", "Pass only one of them"),
        ("smooth, transpose := true", "transpose := true needs it"),
        ("smooth, [100, 200]", "k is 100, but the source has only 60 distinct rows"),
    ],
)
def test_invalid_partition_arguments_are_rejected(db, arguments, message):
    with pytest.raises(duckdb.Error, match=message):
        db(f"FROM cluster_stability({arguments})")
