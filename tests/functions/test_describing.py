"""cluster_summary, cluster_profile, cluster_compare and sampled silhouettes."""

import numpy as np
import pytest

from helpers import generate_answers, generate_blobs, is_close


def test_summary_matches_r(db, r):
    actual = db.fetch_array("SELECT diameter, separation, silhouette FROM cluster_summary(smooth, 'g')")
    assert actual.T == pytest.approx(
        np.array([r["summary"][name] for name in ("diameter", "separation", "silhouette")])
    )
    db(
        f"CREATE TABLE t AS FROM (SELECT * EXCLUDE (g) FROM smooth) POSITIONAL JOIN (SELECT unnest({r['clusinfo']['cluster']}) AS c)"
    )
    actual = db.fetch_array("SELECT n, max_diss, avg_diss, diameter, separation FROM cluster_summary(t, 'c')")
    assert actual == pytest.approx(np.array(r["clusinfo"]["table"]))


def test_weighted_summary_matches_known_values(db):
    source = "VALUES (0, 'a', 1), (1, 'a', 2), (3, 'a', 1), (11, 'b', 4), (50, 'b', 0), (9, NULL, 1)"
    query = "SELECT cluster, n, share, withinss, max_diss, isolation FROM cluster_summary(?, 'col1', weights := 'col2', scale := 'none')"
    assert is_close(db(query, source), [("a", 3, 0.5, 4.75 / 2, 2.0, 0.2), ("b", 2, 0.5, 0.0, 0.0, 0.0)])


def test_a_sampled_summary_keeps_small_clusters(db):
    rows, labels = generate_blobs(30_000, 3, spread=6.0)
    labels[:4] = 7
    db.create_table("t", rows, cluster=labels)
    query = "SELECT n, avg_diss, silhouette, exact FROM cluster_summary(t, sample := {})"
    sampled, exact = db.fetch_array(query.format(2000)), db.fetch_array(query.format(30_000))
    assert sampled[:, :3] == pytest.approx(exact[:, :3], abs=0.03)
    assert not sampled[:, 3].any() and exact[:, 3].all()


def test_sampled_silhouette_covers_every_row(db):
    rows, labels = generate_blobs(8000, 4)
    db.create_table("t", rows, cluster=labels)
    query = "SELECT silhouette FROM silhouette(t{})"
    sampled = db.fetch_array(query.format(", sample := 1000, max_rows := 10"))
    assert sampled == pytest.approx(db.fetch_array(query.format("")), abs=0.06)
    assert db(query.format(", sample := 8000")) == db(query.format(""))


@pytest.mark.parametrize(
    "call", ["cluster_summary(s", "cluster_validity(s", "cluster_profile(s", "cluster_compare(s, b := 'sex'"]
)
def test_groups_are_not_pooled_silently(db, call):
    db(
        "CREATE TABLE s AS FROM kmeans('SELECT * EXCLUDE (species) FROM penguins', 2, by := 'island', weights := 'year')"
    )
    db.assert_query_error(f"FROM {call})", "by island.*by := ")
    grouped = db(f"SELECT * EXCLUDE (island) FROM {call}, by := 'island') WHERE island = 'Dream'")
    db("DELETE FROM s WHERE island <> 'Dream'")
    separate = db(f"FROM {call}, by := [], weights := 'year')")
    assert is_close(grouped, [row for row in separate if "island" not in row])


def test_profile_matches_group_by(db):
    db("CREATE TABLE s AS FROM kmeans(penguins, 3, columns := '_mm$')")
    for name, level, expression in (
        ("body_mass_g", "IS NULL", "body_mass_g"),
        ("sex", "= 'male'", "(sex = 'male')::INT"),
    ):
        reference_query = f"""
            SELECT cluster, count({expression}), avg({expression}), stddev({expression}), any_value(m), (avg({expression}) - any_value(m)) / any_value(d)
            FROM s, (SELECT avg({expression}) m, stddev({expression}) d FROM s WHERE cluster > 0)
            WHERE cluster > 0 GROUP BY 1 ORDER BY 1"""
        profile_query = f"SELECT cluster, n, mean, sd, overall, z FROM cluster_profile(s) WHERE variable = '{name}' AND level {level}"
        assert is_close(db(profile_query), db(reference_query))


def test_profile_inherits_weights_over_many_chunks(db):
    row_count = 300_000
    db.create_table(
        "t",
        generate_answers(row_count, 3, missing_fraction=0.1),
        w=np.arange(row_count) % 4 * 1.0,
        code=np.arange(row_count) % 3,
    )
    db("CREATE TABLE s AS FROM kmeans(t, 2, columns := ['x1', 'x2'], weights := 'w')")
    profile_query = "SELECT mean FROM cluster_profile(s, categorical := ['code']) WHERE variable = 'x3' OR level = '2'"
    reference_query = "SELECT unnest([sum(w * x3) / sum(w * sign(x3)), sum(w * (code = 2)::INT) / sum(w)]) FROM s GROUP BY cluster ORDER BY cluster"
    assert db.fetch_array(profile_query) == pytest.approx(db.fetch_array(reference_query))


def test_profile_selects_columns_by_type_and_cardinality(db):
    db("""CREATE TABLE t AS SELECT i AS id, i % 2 AS cluster, 'note ' || i AS remark, [i % 3, 1] v, i < 9 b,
          ['top', 'low'][1 + i % 2]::ENUM('top', 'mid', 'low') e, today() d FROM range(200) r(i)""")
    rows = db("SELECT variable, level, mean FROM cluster_profile(t) WHERE cluster = 0")
    levels = [("e", "top", 1.0), ("e", "mid", 0.0), ("e", "low", 0.0)]
    assert is_close(rows, [("v[1]", None, 0.99), ("v[2]", None, 1.0), ("b", None, 0.05), *levels])
    assert db.fetch_value("SELECT count(*) FROM cluster_profile(t, columns := ['remark'])") == 400


def test_compare_matches_r_and_known_values(db, r):
    db(f"CREATE TABLE t AS FROM smooth POSITIONAL JOIN (SELECT unnest({r['clusinfo']['cluster']}) AS cluster)")
    assert db.fetch_value("SELECT ari FROM cluster_compare(t, b := 'g')") == pytest.approx(r["ari"])
    source = "VALUES (1, 'it''s'), (1, 'it''s'), (2, 'b, \"c\"'), (2, 'it''s'), (2, 'b, \"c\"'), (3, NULL)"
    [(nmi, agreement, matching)] = db(
        "SELECT nmi, agreement, matching FROM cluster_compare(?, 'col0', b := 'col1')", source
    )
    entropy = -(0.4 * np.log(0.4) + 0.6 * np.log(0.6))
    assert nmi == pytest.approx(2 + (0.8 * np.log(0.4) + 0.2 * np.log(0.2)) / entropy)
    assert (agreement, matching) == (0.8, {1: "it's", 2: 'b, "c"'})
    assert db("SELECT ari, nmi FROM cluster_compare('SELECT 1 a, true b', 'a', b := 'b')") == [(1, 1)]


def test_compare_applies_weights(db):
    source = "'VALUES (1, 1, 6), (1, 2, 1), (2, 2, 3), (3, 3, 0)'"
    assert is_close(
        db(f"SELECT agreement, matching FROM cluster_compare({source}, 'col0', b := 'col1', weights := 'col2')"),
        [(0.9, {1: 1, 2: 2})],
    )
