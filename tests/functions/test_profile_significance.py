"""The standard errors, tests and letters of cluster_profile and cluster_crosstab."""

import json
from pathlib import Path

import numpy as np
import pytest

from helpers import is_close

R_DIRECTORY = Path(__file__).parent.parent / "r"
R_RESULTS = json.loads((R_DIRECTORY / "survey.json").read_text())
HAS_LETTERS = "array_to_string(map_values(letters), '') <> ''"
parametrize_by_weights = pytest.mark.parametrize(("design", "weights"), [("weighted", "'w'"), ("unweighted", "[]")])


@pytest.fixture
def survey(db):
    db(f"CREATE TABLE t AS FROM read_csv('{R_DIRECTORY / 'survey.csv'}')")


def create_binary_table(db, *clusters):
    """Each of `clusters` is (rows, rows for which the column `flag` is true)."""
    labels = np.repeat(np.arange(1, len(clusters) + 1), [size for size, _ in clusters])
    flags = np.concatenate([np.arange(size) < true_count for size, true_count in clusters])
    db.create_table("t", np.empty((0, 0)), cluster=labels, flag=flags)


@pytest.mark.usefixtures("survey")
@parametrize_by_weights
def test_profile_matches_r(db, design, weights):
    names = ["wave", "cluster", "mean", "se", "overall", "effective_n", "p_value", "q_value"]
    call = f"cluster_profile(t, weights := {weights}, by := 'wave', columns := 'age..region')"
    expected = np.array([R_RESULTS[design]["clusters"][name] for name in names]).T
    np.testing.assert_allclose(db.fetch_array(f"SELECT {', '.join(names)} FROM {call}"), expected, rtol=1e-8)
    assert db(f"SELECT DISTINCT test, small_base FROM {call}") == [("design", False)]


@pytest.mark.usefixtures("survey")
@parametrize_by_weights
@pytest.mark.parametrize("alpha", [0.001, 0.05, 0.2, 0.5])
def test_letters_match_r(db, design, weights, alpha):
    pairs = R_RESULTS[design]["pairs"]
    expected = {
        (wave, name, *((b, "ABC"[a - 1]) if difference > 0 else (a, "ABC"[b - 1])))
        for wave, name, a, b, difference, _, q_value in zip(*pairs.values(), strict=True)
        if q_value <= alpha
    }
    # Halving keeps the rating from being read as a scale, whose levels would join the family of tests.
    rows = db(f"""
        WITH s AS (SELECT * REPLACE (rating / 2 AS rating) FROM t) SELECT wave, coalesce(level, variable), letters
        FROM cluster_crosstab(s, weights := {weights}, by := 'wave', columns := 'age..region', alpha := {alpha})""")
    actual = {
        (wave, name, cluster, letter) for wave, name, texts in rows for cluster in texts for letter in texts[cluster]
    }
    assert actual == expected and expected


@pytest.mark.usefixtures("survey")
@pytest.mark.parametrize(
    "source",
    [
        "SELECT * REPLACE (w * 1e90 AS w) FROM t",
        "SELECT * REPLACE (w * 1e-90 AS w) FROM t",
        "SELECT * REPLACE (age + 1e7 + 0.5 AS age) FROM t",
        "FROM t ORDER BY hash(w, age)",
        "FROM t UNION ALL SELECT * REPLACE (0 AS w) FROM t UNION ALL SELECT * REPLACE (NULL AS cluster) FROM t",
    ],
)
def test_tests_ignore_weight_scale_offset_row_order_and_absent_rows(db, source):
    query = "SELECT n, effective_n, se, p_value, q_value FROM cluster_profile(?, weights := 'w', ordinal := 'rating')"
    assert is_close(db(query, source), db(query, "t"))


@pytest.mark.parametrize("cluster_count", [2, 1500])
def test_statistics_of_several_chunks_match_sql(db, cluster_count):
    rng, row_count = np.random.default_rng(0), 300_000
    values, weights = rng.integers(1, 6, row_count), rng.lognormal(size=row_count)
    db.create_table("t", np.empty((0, 0)), a=values, b=values, w=weights, cluster=np.arange(row_count) % cluster_count)
    expected = db(f"""
        SELECT sqrt({row_count} / {row_count - 1} * sum((w * (a - m)) ** 2)) / sum(w), sum(w) ** 2 / sum(w * w)
        FROM (SELECT cluster, weighted_avg(a, w) AS m FROM t GROUP BY 1) JOIN t USING (cluster)
        GROUP BY cluster ORDER BY cluster""")
    query = "SELECT se, effective_n FROM cluster_profile(t, weights := 'w', ordinal := 'b') WHERE level IS NULL"
    assert is_close(db(query), [row for row in expected for _ in "ab"])


@pytest.mark.parametrize("clusters", [[(4, 0), (2000, 600)], [(2, 2), (2000, 100)], [(200, 0), (5000, 50)]])
def test_a_share_of_zero_or_one_by_chance_is_not_significant(db, clusters):
    create_binary_table(db, *clusters)
    assert db("SELECT DISTINCT p_value > 0.05, test FROM cluster_profile(t)") == [(True, "pooled")]
    assert not db.fetch_value(f"SELECT {HAS_LETTERS} FROM cluster_crosstab(t)")


@pytest.mark.parametrize("clusters", [[(20, 0), (2000, 1400)], [(200, 0), (2000, 200)], [(40, 0), (40, 40)]])
def test_a_share_of_zero_beyond_chance_is_significant(db, clusters):
    create_binary_table(db, *clusters)
    assert db.fetch_value("SELECT max(q_value) FROM cluster_profile(t)") < 1e-4
    assert db.fetch_value("SELECT letters FROM cluster_crosstab(t)") == {1: "", 2: "A"}


def test_a_constant_cluster_is_tested_with_the_pooled_variance(db):
    db("CREATE TABLE t AS SELECT i < 40 AS cluster, if(i < 40, 3.2, 1 + i % 5) AS x FROM range(5000) r(i)")
    assert db("SELECT DISTINCT p_value > 0.3, test FROM cluster_profile(t)") == [(True, "pooled")]


@pytest.mark.parametrize("clusters", [[(1, 1), (100, 5)], [(50, 0), (50, 0)], [(100, 30)]])
def test_no_test_for_one_row_a_constant_column_or_one_cluster(db, clusters):
    create_binary_table(db, *clusters)
    assert db("SELECT DISTINCT p_value, q_value, test FROM cluster_profile(t)") == [(None, None, None)]
    assert not db.fetch_value(f"SELECT {HAS_LETTERS} FROM cluster_crosstab(t)")


def test_small_base_is_decided_by_the_effective_size(db):
    db("""CREATE TABLE t AS SELECT len(list_filter([29, 59], lambda n: i >= n)) AS cluster, sin(i) AS x,
          if(i = 99, 5, 0.1) AS w FROM range(100) r(i)""")
    rows = db("SELECT n, small_base FROM cluster_profile(t, weights := 'w')")
    assert rows == [(29, True), (30, False), (41, True)]
    small_bases = db.fetch_value("SELECT small_base FROM cluster_crosstab(t, weights := 'w')")
    assert small_bases == {0: True, 1: False, 2: True}


@pytest.mark.parametrize("sizes", [[300, 250, 200], [300, 100, 34, 12, 4]])
def test_error_rates_under_the_null_hypothesis(db, sizes):
    """Each group is one simulated survey, in which no column depends on the cluster."""
    rng, group_count = np.random.default_rng(0), 400
    labels = np.tile(np.repeat(np.arange(len(sizes)), sizes), group_count)
    row_count = len(labels)
    columns = {f"flag{i}": rng.random(row_count) < p for i, p in enumerate([0.005, 0.02, 0.05, 0.2, 0.5])}
    columns |= {"normal": rng.normal(size=row_count), "rating": rng.integers(1, 6, row_count)}
    columns |= {"spend": rng.lognormal(size=row_count) * (rng.random(row_count) < 0.1)}
    groups, weights = np.arange(row_count) // sum(sizes), rng.lognormal(0, 0.5, row_count)
    db.create_table("t", np.empty((0, 0)), cluster=labels, g=groups, w=weights, **columns)
    db("CREATE TABLE p AS FROM cluster_profile(t, by := 'g', weights := 'w')")
    rejection_rate = "avg((p_value < 0.05)::INT)"
    assert 0.03 < db.fetch_value(f"SELECT {rejection_rate} FROM p WHERE test = 'design'") < 0.065
    assert db.fetch_array(f"SELECT {rejection_rate} FROM p GROUP BY variable, small_base").max() < 0.07
    crosstab = "cluster_crosstab(t, by := 'g', weights := 'w')"
    for discoveries in ("p WHERE q_value <= 0.05", f"{crosstab} WHERE {HAS_LETTERS}"):
        assert db.fetch_value(f"SELECT count(DISTINCT g) FROM {discoveries}") / group_count < 0.07
