"""Which columns are used, and how their values are read."""

import re

import numpy as np
import pytest

from duckclust.cli.demo import PENGUINS

from helpers import generate_answers, generate_blobs


def fetch_used_columns(db, source, arguments=""):
    text = db("SELECT any_value(cluster_settings) FROM pam(?, 1" + arguments + ")", source)[0][0]
    return re.match("columns=(.*?); check", text)[1]


def fetch_distances(db, source, arguments=""):
    return db.fetch_array(f"SELECT distance FROM dist({source}{arguments})")


@pytest.mark.parametrize(
    "column",
    ["i % 9 AS id", 'i % 9 "ROWID"', "i % 9 user_id", 'i % 9 "userId"', 'i % 9 "caseID"', "i * 2 + 1000 AS n",
     "i::VARCHAR AS n", "i % 9 AS cluster", "i % 9 mds2", "i % 9 silhouette", "today() d", "'a' || i t",
     "'0' || i % 9 zip", "NULL::DOUBLE empty", "'a'::ENUM('a') e", 'i % 9 "Unnamed: 0"', "i % 9 column0"],
)  # fmt: skip
def test_automatic_selection_omits_the_column(db, column):
    assert fetch_used_columns(db, f"SELECT {column}, i % 7 x FROM range(60) r(i)") == "x"


@pytest.mark.parametrize(
    "column",
    ["i % 9 AS paid", "i * 3 AS paid", "i::DOUBLE AS paid", "i < 9 AS paid", "(i / 7)::DECIMAL(9, 2) AS paid",
     "[i, 1] AS paid", "if(i = 1, ' n/a ', (i % 9)::VARCHAR) AS paid", "if(i = 1, 'NA', (i < 9)::VARCHAR) AS paid"],
)  # fmt: skip
def test_automatic_selection_uses_the_column(db, column):
    assert fetch_used_columns(db, f"SELECT {column}, i % 7 x FROM range(60) r(i)") == "paid..x"


def test_a_run_of_integers_is_a_feature_when_short_alone_or_named(db):
    assert fetch_used_columns(db, "SELECT i, i % 7 x FROM range(49) r(i)") == "i..x"
    assert fetch_used_columns(db, "SELECT i FROM range(60) r(i)") == "i"
    assert fetch_used_columns(db, "SELECT i, i % 7 x FROM range(60) r(i)", ", columns := ['I', 'x']") == "i..x"


def test_columns_with_another_role_are_not_features(db):
    source = "SELECT i % 7 q1, 1 + i % 2 q2, i % 3 q3, i % 5 q4 FROM range(60) r(i)"
    for columns in ("", ", columns := '^q'"):
        assert fetch_used_columns(db, source, f", weights := 'q2', by := 'q3', id := 'q4'{columns}") == "q1"


@pytest.mark.parametrize(
    ("value", "message"),
    [("'twelve'", "holds 'twelve'.*TRY_CAST"), ("'1,500'", "'1,500'.*decimal_separator"),
     ("'3.5 kg'", "such as '3.5 kg'"), ("'Inf'", "infinite")],
)  # fmt: skip
def test_numbers_in_text_are_never_dropped_silently(db, value, message):
    db(f"CREATE TABLE t AS SELECT i % 7 x, if(i = 3, {value}, (i % 5)::VARCHAR) q2 FROM range(40) r(i)")
    db.assert_query_error("FROM kmeans(t, 2)", f"column q2 .*{message}")
    assert db("FROM kmeans(t, 2, exclude := ['q2'])")


@pytest.mark.parametrize(
    "arguments", ["", ", metric := 'gower'", ", metric := 'gower', categorical := ['body_mass_g']"]
)
def test_a_csv_with_na_is_the_clean_table(db, arguments):
    query = "SELECT cluster, cluster_distance FROM clara({}, 3, sample_size := 20" + arguments + ")"
    assert db(query.format(f"'{PENGUINS}'")) == db(query.format("penguins"))


CLEAN_CSV = "name,height,weight\n" + "".join(f"p{i},{1.5 + i % 7 / 10},{60.5 + i % 11}\n" for i in range(40))
CSV_VARIANTS = {
    "semicolons": CLEAN_CSV.replace(",", ";"),
    "byte-order mark": "\ufeff" + CLEAN_CSV,
    "windows": CLEAN_CSV.replace("\n", "\r\n"),
    "title": "Survey of 2024\n\n" + CLEAN_CSV,
    "padded title": "Survey of 2024,,\n,,\n" + CLEAN_CSV,
    "empty rows": CLEAN_CSV.replace("p7,", "\n,,\np7,") + ",,\n",
    "upper case": CLEAN_CSV.upper(),
    "decimal commas": CLEAN_CSV.replace(",", ";").replace(".", ","),
    "row names": "".join(f"{i or ''},{line}\n" for i, line in enumerate(CLEAN_CSV.splitlines())),
    "trailing comma": CLEAN_CSV.replace("\n", ",\n"),
}


@pytest.mark.parametrize("kind", CSV_VARIANTS)
def test_csv_variant_matches_the_clean_file(db, tmp_path, kind):
    (tmp_path / "clean.csv").write_text(CLEAN_CSV)
    (tmp_path / "saved.csv").write_text(CSV_VARIANTS[kind], encoding="utf-8", newline="")
    query = f"SELECT cluster, cluster_distance FROM kmeans('{tmp_path}/{{}}.csv', 3) WHERE cluster > 0"
    assert db(query.format("saved")) == db(query.format("clean"))


@pytest.mark.parametrize("scale", ["zscore", "range", "mad"])
def test_scaling_matches_r(db, r, scale):
    assert fetch_distances(db, "smooth_missing", f", columns := '^x', scale := '{scale}'") == pytest.approx(
        r["scaled"][scale]
    )


@pytest.mark.parametrize("scale", ["zscore", "range", "mad"])
def test_constant_column_adds_no_distance_but_skewed_column_does(db, scale):
    with_constant = fetch_distances(db, "'SELECT 0.1::DOUBLE c, unnest([0, 0, 0, 9]) x'", f", scale := '{scale}'")
    assert (with_constant == fetch_distances(db, "'SELECT unnest([0, 0, 0, 9]) x'", f", scale := '{scale}'")).all()
    assert 0 < with_constant[2] < np.inf


def test_weighted_scaling_counts_rows_in_n_minus_1(db):
    x, w = np.array([0.0, 1, 5, 9]), np.array([1.0, 2, 4, 1])
    db.create_table("t", x[:, None], w=w)
    sd = np.sqrt(np.cov(x, aweights=w, ddof=0) * 4 / 3)
    assert fetch_distances(db, "t", ", weights := 'w'")[0] == pytest.approx(1 / sd)


@pytest.mark.parametrize(
    ("value", "message"), [("-1", "negative"), ("NULL", "NULL in 1 of 2"), ("0", "weight above 0")]
)
def test_invalid_weights_are_rejected(db, value, message):
    db.assert_query_error(f"FROM kmeans('VALUES (1, 0), (2, {value})', 1, weights := 'col1')", message)


def test_each_missing_option_matches_its_sql_equivalent(db):
    x = ", columns := '^x'"
    complete = "'FROM smooth_missing WHERE x1 + x2 + x3 + x4 + x5 IS NOT NULL'"
    assert (fetch_distances(db, "smooth_missing", x + ", missing := 'drop'") == fetch_distances(db, complete, x)).all()
    filled = "'SELECT coalesce(COLUMNS(''^x''), avg(COLUMNS(''^x'')) OVER ()) AS \"\\0_\" FROM smooth_missing'".replace(
        "\\0_", "f\\0"
    )
    assert fetch_distances(db, "smooth_missing", x + ", missing := 'mean'") == pytest.approx(
        fetch_distances(db, filled)
    )
    db.assert_query_error("FROM dist(smooth_missing, missing := 'error')", "x1 has missing values")
    as_nan = "'SELECT coalesce(COLUMNS(*), ''nan''::DOUBLE) FROM smooth_missing'"
    assert (fetch_distances(db, as_nan) == fetch_distances(db, "smooth_missing")).all()


def test_min_answered_sets_the_required_fraction(db):
    source = "'VALUES (1, 1, 1), (2, NULL, NULL), (3, NULL, NULL)'"
    db.assert_query_error(f"FROM pam({source}, 1)", "2 of 3 rows.*lower min_answered")
    assert db.fetch_value(f"SELECT count(cluster) FROM pam({source}, 1, min_answered := 0.3)") == 3


@pytest.mark.parametrize("row_scale", ["center", "zscore"])
def test_row_scale_matches_numpy(db, row_scale):
    rows = generate_answers(40, missing_fraction=0.1)
    rows[0] = 3
    db.create_table("t", rows)
    spread = np.nanstd(rows, axis=1, ddof=1, keepdims=True) if row_scale == "zscore" else 1
    db.create_table("scaled", (rows - np.nanmean(rows, axis=1, keepdims=True)) / np.where(spread > 0, spread, 1))
    assert fetch_distances(db, "t", f", row_scale := '{row_scale}'") == pytest.approx(
        fetch_distances(db, "scaled"), abs=1e-9
    )


@pytest.mark.parametrize("kind", ["DOUBLE[]", "FLOAT[4]", "INTEGER[]"])
def test_a_vector_is_its_elements_unscaled(db, kind):
    db.create_table("t", generate_answers(30, 4, missing_fraction=0.1))
    db(f"CREATE TABLE v AS SELECT [*COLUMNS(*)]::{kind} e FROM t UNION ALL SELECT NULL")
    assert (fetch_distances(db, "v") == fetch_distances(db, "t", ", scale := 'none'")).all()


def test_ragged_vectors_are_rejected_and_null_vectors_are_missing(db):
    db.assert_query_error("FROM dist('VALUES ([1]), ([1, 2])')", "lengths 1 and 2")
    late_values = "SELECT if(i < 40000, NULL, [i % 2, 1]) e, i % 3 x FROM range(40004) r(i)"
    assert db.fetch_value(f"SELECT count(cluster) FROM kmeans('{late_values}', 2, min_answered := 0.3)") == 40004


def test_ordinal_uses_enum_position_or_dense_rank(db):
    db(
        "CREATE TABLE t AS SELECT unnest(['low', 'top', 'mid'])::ENUM('low', 'unused', 'mid', 'top') e, "
        "unnest([1, 70, 5]) n"
    )
    assert fetch_distances(db, "t", ", columns := ['e'], ordinal := ['e'], metric := 'gower'") == pytest.approx(
        [1, 2 / 3, 1 / 3]
    )
    assert fetch_distances(db, "t", ", columns := ['n'], ordinal := ['n'], metric := 'gower'") == pytest.approx(
        [1, 0.5, 0.5]
    )
    assert fetch_distances(db, "t", ", columns := ['e'], metric := 'hamming'") == pytest.approx([1, 1, 1])


def test_null_is_a_group_and_small_groups_get_fewer_clusters(db):
    source = "VALUES (1, NULL), (5, NULL), (6, NULL), (1, 7), (1, 7), (NULL, 8)"
    for method in ("kmeans", "pam", "hclust"):
        assert db.fetch_column(f"SELECT cluster FROM {method}('{source}', 2, by := 'col1')") == [2, 1, 1, 1, 1, None]


def test_a_group_of_categories_is_fitted_as_if_alone(db):
    fit = "SELECT cluster FROM clara({}, 4, metric := 'hamming', sample_size := 9, columns := 'isl|sex|year'{})"
    grouped = db(fit.format("penguins", ", by := 'species'") + " WHERE species = 'Chinstrap'")
    assert grouped == db(fit.format("'FROM penguins WHERE species = ''Chinstrap'''", ""))


def test_groups_that_span_chunks_are_fitted_separately(db):
    rows, truth = generate_blobs(150_000, 2, 2, spread=30.0)
    db.create_table("t", rows, g=np.arange(150_000) % 300, truth=truth)
    assert db.fetch_value("SELECT bool_and(cluster = 2 - truth) FROM kmeans(t, 2, columns := '^x', by := 'g')")


def test_a_column_can_be_both_weight_and_feature(db):
    rows = np.abs(generate_blobs(300, 2)[0])
    db.create_table("t", rows, w=rows[:, 0])
    for columns in (["x1"], ["x1", "x2"]):
        fit = f"SELECT cluster, cluster_distance FROM kmeans(t, 3, columns := {columns}, weights := "
        assert db(fit + "'x1')") == db(fit + "'w')")


@pytest.mark.parametrize("kind", ["TINYINT", "INTEGER", "BIGINT", "FLOAT", "DOUBLE", "HUGEINT"])
@pytest.mark.parametrize(("n", "width"), [(67, 3), (4099, 9), (2048, 17)])
def test_every_numeric_type_is_transferred_exactly(db, kind, n, width):
    rows = generate_answers(n, width, missing_fraction=0.1) * (
        [1, 25, 3**14][len(kind) % 3] if kind != "TINYINT" else 1
    )
    rows[: n // 2, -1] = 1  # batches with and without NULL
    db.create_table("plain", rows, cluster=np.arange(n) % 7)
    db(f"CREATE TABLE t AS SELECT COLUMNS('^x')::{kind}, cluster FROM plain")
    actual = db.fetch_array("SELECT n, mean FROM cluster_profile(t)").reshape(7, width, 2)
    assert actual[..., 0] == pytest.approx(
        db.fetch_array("SELECT count(COLUMNS('^x')) FROM t GROUP BY cluster ORDER BY cluster")
    )
    assert actual[..., 1] == pytest.approx(
        db.fetch_array("SELECT avg(COLUMNS('^x')) FROM t GROUP BY cluster ORDER BY cluster"), rel=1e-12
    )


@pytest.mark.parametrize("n", [300, 140_000])
def test_mixed_storage_types_give_the_results_of_doubles(db, n):
    db.create_table("plain", generate_answers(n, 7), i=np.arange(n))
    late_values = f"if(i < {n - 9}, x2, -128)::INTEGER AS x2, x4 / 3 AS x4, nullif(x5, 2)::INTEGER AS x5"
    db(f"CREATE TABLE t AS SELECT * REPLACE ({late_values}) FROM (SELECT COLUMNS(*)::INTEGER FROM plain)")
    db("CREATE TABLE doubles AS SELECT COLUMNS(*)::DOUBLE FROM t")
    for call in ("kmeans({}, 3, columns := '^x')", "cluster_predict({}, m)"):
        db("CREATE OR REPLACE TABLE m AS FROM cluster_fit('FROM t LIMIT 200', 3, columns := '^x')")
        query = f"SELECT bit_xor(hash(i::BIGINT, cluster, cluster_distance)) FROM {call}"
        assert db.fetch_value(query.format("t")) == db.fetch_value(query.format("doubles"))
    profile = "SELECT mean FROM cluster_profile(t, cluster := 'x1', columns := '^x[2-7]')"
    means = "SELECT avg(COLUMNS('^x[2-7]')) FROM t GROUP BY x1 ORDER BY x1"
    assert db.fetch_array(profile) == pytest.approx(db.fetch_array(means).ravel())


@pytest.mark.parametrize("seed", range(3))
def test_widening_storage_mid_column_preserves_values(db, seed):
    """Codes, fractions and missing values first occur in different batches and chunks of each column."""
    rng = np.random.default_rng(seed)
    rows = rng.integers(1, 6, (400_000, 9)).astype(float)
    for j in rng.permutation(9)[: 2 + 3 * seed]:
        rows[rng.integers(len(rows), size=4), j] = 999, 2.5, 1e6 + 0.1, np.nan
    label = np.arange(len(rows)) % 3
    db.create_table("t", rows, cluster=label)
    actual = db.fetch_array("SELECT n, mean, sd FROM cluster_profile(t) ORDER BY cluster, variable")
    expected = [
        (np.isfinite(x).sum(), np.nanmean(x), np.nanstd(x, ddof=1)) for c in range(3) for x in rows[label == c].T
    ]
    np.testing.assert_allclose(actual, expected, rtol=1e-10)
