from pathlib import Path

import duckdb
import numpy as np
import pytest

from duckclust.bridge import jobs
from duckclust.distances.catalog import METRICS

from helpers import add_missing_values, generate_answers, generate_blobs, is_close

STORED_DIRECTORY = Path(__file__).parent.parent / "stored"
PREDICT_QUERY = "SELECT cluster, cluster_distance FROM cluster_predict({}, {})"
FITS = [
    ("kmeans", "seed := 1"),
    ("kmeans", "metric := 'manhattan', scale := 'none'"),
    ("kmeans", "metric := 'correlation'"),
    ("kmeans", "metric := 'cosine', scale := 'zscore', row_scale := 'center'"),
    ("kmeans", "metric := 'mahalanobis', missing := 'drop'"),
    ("kmeans", "row_scale := 'zscore', missing := 'mean', scale := 'mad', ordinal := ['x2']"),
    ("kmeans", "by := ['g', 'h'], weights := 'w', min_answered := 0.9"),
    ("clara", "metric := 'gower', categorical := ['x1'], ordinal := ['x3'], missing := 'mean'"),
    *[("pam", f"metric := '{name}'") for name in METRICS if name not in ("precomputed", "mahalanobis")],
]


@pytest.fixture
def waves(db):
    for name, seed in (("t", 0), ("later", 1)):
        rows = generate_answers(240, 6, seed=seed, missing_fraction=0.1) - 1
        rows[:, 1] **= 2 + seed
        n = np.arange(240)
        db.create_table(name, rows, g=np.array(["a", "it's", None])[n % 3], h=n % (2 + seed) == 0, w=n % 5 / 2)


def fetch_sql_labels(db, source, model="m"):
    """Evaluate the model's SQL on a connection without duckclust."""
    expression, rows = db.fetch_value(f"FROM cluster_sql({model})"), db.con.sql(f"FROM {source}").to_arrow_table()
    with duckdb.connect() as plain:
        return [label for (label,) in plain.register("rows", rows).sql(f"SELECT {expression} FROM rows").fetchall()]


@pytest.mark.parametrize(("method", "arguments"), FITS)
def test_the_model_the_fit_and_the_expression_agree(db, waves, method, arguments):
    db(f"CREATE TABLE m AS FROM cluster_fit(t, 3, method := '{method}', columns := '^x', {arguments})")
    fitted = db(f"SELECT cluster, cluster_distance FROM {method}(t, 3, columns := '^x', {arguments})")
    assert is_close(db(PREDICT_QUERY.format("t", "m")), fitted)
    assert db.fetch_value("SELECT sum(n) FROM m") == sum(row[0] is not None for row in fitted)
    for source in ("t", "later"):
        assert fetch_sql_labels(db, source) == db.fetch_column(f"SELECT cluster FROM cluster_predict({source}, m)")


@pytest.mark.parametrize("arguments", ["seed := 0", "metric := 'gower'", "by := 'g'"])
def test_medoids_at_distance_zero_keep_their_own_rows(db, arguments):
    rows = generate_answers(1500, 6)
    # Every row lacks 3 values, so every row is a candidate medoid.
    rows[np.random.default_rng(0).random(rows.shape).argsort(axis=1) < 3] = np.nan
    db.create_table("t", rows, g=np.arange(1500) % 2)
    call = f"t, 8, columns := '^x', {arguments}"
    db(f"CREATE TABLE s AS FROM pam({call}); CREATE TABLE m AS FROM cluster_fit({call}, method := 'pam')")
    medoids = db.fetch_array("SELECT COLUMNS('^x'), g FROM s WHERE cluster_medoid")[:, : 6 + ("by" in arguments)]
    differences = np.abs(medoids[:, None] - medoids)
    has_overlap = ~np.isnan(differences[:, :, :6]).all(axis=2)
    assert (has_overlap & (np.nansum(differences, axis=2) == 0)).sum() > len(medoids)
    fitted = db.fetch_column("SELECT cluster FROM s")
    assert db.fetch_column("SELECT cluster FROM cluster_predict(t, m)") == fitted
    assert fetch_sql_labels(db, "t") == fitted


@pytest.mark.parametrize("arguments", ["metric := 'spearman'", "metric := 'mahalanobis'", "seed := 0"])
def test_model_of_complete_rows_scores_missing_values(db, arguments):
    rows = generate_blobs(200, 8)[0]
    db.create_table("t", rows)
    db.create_table("later", add_missing_values(rows, 0.1))
    db(f"CREATE TABLE m AS FROM cluster_fit(t, 3, method := 'pam', {arguments})")
    label = db.fetch_column("SELECT cluster FROM cluster_predict(later, m)")
    assert label == fetch_sql_labels(db, "later")
    assert (None in label) == ("mahalanobis" in arguments)


def test_centers_are_in_original_units(db):
    db("CREATE TABLE m AS FROM cluster_fit(penguins, 3, columns := '_mm$|_g$', row_scale := 'center')")
    means = "SELECT avg(body_mass_g), count(*) FROM cluster_predict(penguins, m) WHERE cluster > 0 GROUP BY cluster ORDER BY cluster"
    assert is_close(db("SELECT center['body_mass_g'], n FROM m"), db(means))
    medoids = "SELECT species, body_mass_g::VARCHAR FROM pam(penguins, 3, metric := 'gower') WHERE cluster_medoid ORDER BY cluster"
    assert db(
        "SELECT center['species'], center['body_mass_g'] FROM cluster_fit(penguins, 3, method := 'pam', metric := 'gower')"
    ) == db(medoids)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_hierarchical_model_predicts_by_center_or_medoid(db, metric):
    db.create_table("t", generate_blobs(200, 3, spread=9.0)[0])
    db(f"CREATE TABLE m AS FROM cluster_fit(t, 3, method := 'hclust', linkage := 'ward', metric := '{metric}')")
    assert db("SELECT cluster FROM cluster_predict(t, m)") == db(
        f"SELECT cluster FROM hclust(t, 3, linkage := 'ward', metric := '{metric}')"
    )


def test_special_characters_and_unseen_categories_are_scored(db):
    special_text = "'); DROP TABLE t; -- {0} \\ \" $x"
    column = '"' + special_text.replace('"', '""') + '"'
    db(
        f"CREATE TABLE t AS SELECT unnest([?, ?, 'b', 'b']) AS {column}, unnest([0, 1, 8, 9]) AS __x, ? AS g",
        special_text,
        special_text,
        special_text,
    )
    db("CREATE TABLE m AS FROM cluster_fit(t, 2, method := 'pam', metric := 'gower', by := 'g')")
    db("UPDATE m SET name = ? || cluster", special_text)
    db("INSERT INTO t VALUES ('new', 9, ?), ('NA', 9, ?), ('b', 9, 'no such group')", special_text, special_text)
    rows = db("SELECT cluster, cluster_name, cluster_distance FROM cluster_predict(t, m)")
    assert [row[:2] for row in rows] == [(c, c and f"{special_text}{c}") for c in (1, 1, 2, 2, 2, 2, None)]
    assert rows[4][2] >= 0.5 > rows[5][2]
    assert fetch_sql_labels(db, "t") == [row[0] for row in rows]


def test_prediction_ignores_column_type_and_order(db):
    db("""CREATE TABLE t AS SELECT [x1, x2] v, x3 > 0 AS b, ['lo', 'hi', 'mid'][g]::ENUM('lo', 'mid', 'hi') e, x4,
          DATE '2020-01-01' + (x5 > 0)::INT d, (x5 > 1)::INT::DECIMAL(4, 2) q FROM smooth""")
    db("CREATE TABLE m AS FROM cluster_fit(t, 3, ordinal := ['e'], by := ['d', 'q'])")
    db("CREATE TABLE text AS SELECT x4::VARCHAR X4, q, d, e::VARCHAR e, b::VARCHAR b, v FROM t")
    expected = db.fetch_column("SELECT cluster FROM kmeans(t, 3, ordinal := ['e'], by := ['d', 'q'])")
    for call in ("t, m", "text, m", "t, m, by := ['d', 'q']"):
        assert db.fetch_column(f"SELECT cluster FROM cluster_predict({call})") == expected
    assert fetch_sql_labels(db, "t") == fetch_sql_labels(db, "text") == expected
    assert db.fetch_value("SELECT count(*) FROM cluster_sql(m, ['d', 'q'])") == db.fetch_value(
        "SELECT count(DISTINCT (d, q)) FROM t"
    )
    assert db.fetch_value("WITH s AS (FROM cluster_predict(text, m)) SELECT count(silhouette) FROM silhouette(s)") == 60


@pytest.mark.parametrize("suffix", ["parquet", "csv", "json"])
def test_model_round_trips_through_files(db, tmp_path, suffix):
    db("CREATE TABLE m AS FROM cluster_fit(penguins, 3, by := 'island')")
    db(
        f"COPY (FROM m ORDER BY random()) TO '{tmp_path}/m.{suffix}'; ATTACH '{tmp_path}/d.db' AS d; CREATE TABLE d.m AS FROM m"
    )
    for model in (f"'{tmp_path}/m.{suffix}'", "d.m"):
        assert db(PREDICT_QUERY.format("penguins", model)) == db(PREDICT_QUERY.format("penguins", "m"))


def test_whitespace_in_spec_is_ignored(db):
    db("CREATE TABLE m AS FROM cluster_fit(penguins, 3)")
    db("CREATE TABLE spaced AS SELECT * REPLACE (replace(spec, ',', ', ') AS spec) FROM m")
    assert db(PREDICT_QUERY.format("penguins", "spaced")) == db(PREDICT_QUERY.format("penguins", "m"))


@pytest.mark.parametrize("name", ["kmeans", "gower", "mahalanobis"])
def test_format_1_models_still_open(db, name):
    """These files were written by release 0.1.0. Never write them again."""
    expected = db(f"SELECT {name}, {name}_distance FROM '{STORED_DIRECTORY}/labels_v1.parquet'")
    assert is_close(db(PREDICT_QUERY.format("penguins", f"'{STORED_DIRECTORY}/{name}_v1.parquet'")), expected)
    assert fetch_sql_labels(db, "penguins", f"'{STORED_DIRECTORY}/{name}_v1.parquet'") == [row[0] for row in expected]


def test_format_1_trees_and_settings_still_open(db):
    labels = f"'{STORED_DIRECTORY}/labels_v1.parquet'"
    assert db(f"SELECT cluster FROM cutree('{STORED_DIRECTORY}/tree_v1.parquet', 3)") == db(
        f"SELECT cluster FROM {labels} WHERE cluster > 0"
    )
    assert is_close(db(f"SELECT silhouette FROM silhouette({labels})"), db(f"SELECT silhouette FROM {labels}"))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("SELECT * REPLACE (3 AS format) FROM m", "format 3.*newer.*Upgrade"),
        ("SELECT * EXCLUDE (spec) FROM m", "no column spec"),
        ("FROM m WHERE false", "no rows"),
        ("FROM m WHERE cluster <> 2", "damaged.*clusters 1 to 3"),
        ("FROM m UNION ALL FROM m", "damaged"),
        ("SELECT * REPLACE (spec[:50] AS spec) FROM m", "damaged"),
        ("SELECT * REPLACE (NULL AS spec) FROM m", "damaged"),
        ("SELECT * REPLACE (replace(spec, 0::VARCHAR || 1, 0::VARCHAR || 2) AS spec) FROM m", "damaged"),
        ("SELECT * REPLACE (4 - cluster AS cluster) FROM m", "was changed"),
        ("SELECT * REPLACE (MAP {1: 2} AS center) FROM m", "was changed"),
    ],
)
def test_damaged_model_is_rejected(db, model, message):
    db("CREATE TABLE m AS FROM cluster_fit(penguins, 3)")
    for call in (
        f"cluster_predict(penguins, '{model}')",
        f"cluster_sql('{model}')",
        f"kmeans(penguins, init := '{model}')",
    ):
        db.assert_query_error(f"FROM {call}", message)


@pytest.mark.parametrize(
    ("columns", "message"),
    [("* EXCLUDE (x2)", "needs the column x2"), ("* REPLACE (1 / 0 AS x2)", "x2 holds an infinite"),
     ("* REPLACE (today() AS x2)", "x2"), ("* REPLACE ([1] AS x2)", "x2 is INTEGER")],
)  # fmt: skip
def test_incompatible_source_is_rejected(db, columns, message):
    db("CREATE TABLE m AS FROM cluster_fit(smooth, 3)")
    db.assert_query_error(f"FROM cluster_predict('SELECT {columns} FROM smooth', m)", f"cluster_predict: .*{message}")


@pytest.mark.parametrize(
    "source", ["FROM a", "FROM a WHERE i < 200000 UNION ALL FROM a WHERE i >= 200000", "FROM a ORDER BY i"]
)
def test_prediction_keeps_the_order(db, source):
    db("CREATE TABLE a AS SELECT i, i % 2 x FROM range(500000) r(i); CREATE TABLE m AS FROM cluster_fit(a, 2)")
    rows = db.con.sql(f"FROM cluster_predict('{source}', m)").fetchnumpy()
    assert (rows["i"] == np.arange(500000)).all()
    assert (rows["cluster"] == 1 + rows["x"]).all()


def test_prediction_streams(db):
    db("CREATE TABLE m AS FROM cluster_fit('SELECT i % 2 x FROM range(9) r(i)', 2)")
    unbounded_call = "cluster_predict('SELECT i % 2 x FROM range(1000000000000) r(i)', m)"
    assert db.fetch_column(f"SELECT cluster FROM {unbounded_call} LIMIT 2") == [1, 2]
    assert not any(job.context.memory.used_bytes for job in jobs._jobs.values() if job.call.function.is_streaming)


@pytest.mark.parametrize(("method", "arguments"), FITS[:7])
def test_init_on_the_same_rows_changes_nothing(db, waves, method, arguments):
    db(f"CREATE TABLE m AS FROM cluster_fit(t, 3, columns := '^x', {arguments})")
    assert is_close(
        db("SELECT cluster, cluster_distance FROM kmeans(t, init := m)"), db(PREDICT_QUERY.format("t", "m"))
    )


def test_init_keeps_the_numbering(db):
    db("CREATE TABLE m AS FROM cluster_fit('SELECT unnest([0, 1, 2, 50]) x', 2)")
    later = "'SELECT unnest([3, 60, 61, 62]) x, 7 AS other'"
    assert is_close(
        db(f"SELECT cluster, cluster_distance FROM kmeans({later}, 2, init := m, scale := 'none')"),
        [(1, 0.0), (2, 1.0), (2, 0.0), (2, 1.0)],
    )
    db.assert_query_error(f"FROM kmeans({later}, 3, init := m)", "k is 3.*2 clusters")
    db.assert_query_error("FROM cluster_fit(smooth, 2, transpose := true)", "no new rows")


@pytest.mark.parametrize("by", ["", ", by := 'g'"])
def test_prediction_is_independent_of_other_rows_in_the_batch(db, by):
    rows = generate_blobs(5000, 11)[0]
    rows[3000:] = add_missing_values(rows[3000:], 0.1)
    rows[[70, 4000], 2:] = np.nan  # Below min_answered.
    db.create_table("t", rows, g=np.arange(5000) % 40, id=np.arange(5000))
    db(f"CREATE TABLE m AS FROM cluster_fit(t, 3, columns := '^x'{by})")
    actual = db(PREDICT_QUERY.format("t", "m"))
    assert is_close(actual, db(f"SELECT cluster, cluster_distance FROM kmeans(t, 3, columns := '^x'{by})"))
    assert actual == db(PREDICT_QUERY.format("'FROM t ORDER BY hash(id)'", "m") + " ORDER BY id")
    db("UPDATE t SET x4 = 'inf' WHERE id = 2500")
    db.assert_query_error(PREDICT_QUERY.format("t", "m"), "x4 holds an infinite")
