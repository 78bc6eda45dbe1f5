"""Invariants that every function satisfies under the common arguments."""

import re

import numpy as np
import pytest

from duckclust.functions.catalog import FUNCTIONS

from helpers import generate_answers, is_close

# Each function that reads features, with its function-specific arguments.
CALLS = {
    "kmeans": "3",
    "pam": "3",
    "clara": "3, sample_size := 30",
    "hclust": "3, linkage := 'average'",
    "diana": "3",
    "fanny": "3",
    "gmm": "2, nstart := 2",
    "latent_class": "2, nstart := 2",
    "dbscan": "min_points := 3",
    "hdbscan": "4",
    "mds": "2",
    "hclust_tree": "'ward', id := 'name'",
    "k_distance": "4",
    "hdbscan_tree": "4",
    "silhouette": "'label'",
    "dist": "'name'",
    "choose_k": "2, nref := 2",
    "cluster_validity": "'label', nref := 2",
    "cluster_summary": "'label'",
    "cluster_fit": "3",
    "cluster_stability": "2, resamples := 2",
}
# A weight counts as that many rows, so its scale changes the result.
DENSITY_FUNCTIONS = ("dbscan", "hdbscan", "k_distance", "hdbscan_tree")
COMMON_ARGUMENTS = [
    "seed := 5",
    "metric := 'manhattan', scale := 'mad'",
    "metric := 'correlation', missing := 'mean'",
    "metric := 'mahalanobis', missing := 'drop'",
    "weights := 'w', scale := 'range'",
    "by := 'g', row_scale := 'zscore', min_answered := 0.8",
    "weights := 'w', by := ['g'], ordinal := ['x2']",
]
parametrize_by_function = pytest.mark.parametrize("name", CALLS)


@pytest.fixture(autouse=True)
def create_survey_table(db):
    rng, row_count = np.random.default_rng(3), 150
    rows = generate_answers(row_count, 6, missing_fraction=0.08)
    rows[40:50] = rows[:10]
    weights = rng.lognormal(size=row_count) * (rng.random(row_count) > 0.05)
    names = [f"r{i:03}" for i in range(row_count)]
    db.create_table(
        "t", rows, name=names, w=weights, g=rng.choice(["a", "b"], row_count), label=rng.integers(3, size=row_count)
    )


def fetch_result(db, name, source="t", common_arguments="seed := 0", where=""):
    """Return the output with an order and row identifiers that are independent of the source's row order."""
    if name in ("gmm", "latent_class"):  # Each has only one metric.
        common_arguments = re.sub(r"metric := '\w+', ", "", common_arguments)
    call = f"{name}('{source}', {CALLS[name]}, columns := '^x', {common_arguments})"
    columns = {
        "dist": "least(a, b), greatest(a, b), distance",
        "hclust_tree": "round(height, 9), id, size * (height > 0)::INT",
    }.get(name, "COLUMNS(lambda c: c NOT IN ('cluster_settings', 'spec', 'cluster_medoid', 'w', 'g'))")
    rows = db(f"SELECT {columns} FROM {call} {where} ORDER BY ALL")
    assert rows
    return rows


def test_every_function_is_covered():
    names = {name for name, function in FUNCTIONS.items() if "metric" in function.arguments_by_name}
    assert set(CALLS) == names - {"cluster_columns"}  # It describes columns, and computes no points.


@parametrize_by_function
@pytest.mark.parametrize("common_arguments", COMMON_ARGUMENTS)
def test_result_is_independent_of_row_order_and_thread_count(db, name, common_arguments):
    expected = fetch_result(db, name, common_arguments=common_arguments)
    db("SET threads = 1")
    assert fetch_result(db, name, "FROM t ORDER BY hash(name)", common_arguments) == expected


@parametrize_by_function
def test_group_result_matches_separate_fit(db, name):
    grouped = fetch_result(db, name, common_arguments="weights := 'w', by := 'g'", where="WHERE g = 'b'")
    assert is_close(grouped, fetch_result(db, name, "FROM t WHERE g = ''b''", "weights := 'w'"))


@pytest.mark.parametrize("name", [name for name in CALLS if name not in DENSITY_FUNCTIONS])
def test_result_is_invariant_to_weight_scale(db, name):
    rescaled = fetch_result(db, name, "SELECT * REPLACE (w * 1e-7 AS w) FROM t", "weights := 'w'")
    assert is_close(rescaled, fetch_result(db, name, common_arguments="weights := 'w'"))
    assert is_close(
        fetch_result(db, name, "SELECT * REPLACE (7 AS w) FROM t", "weights := 'w'"), fetch_result(db, name)
    )


@parametrize_by_function
def test_excluded_rows_do_not_affect_the_result(db, name):
    db("CREATE TABLE u AS FROM t UNION ALL BY NAME SELECT 99 x1, 'extra' AS name, 0 AS label, 1 w")
    adds_columns = FUNCTIONS[name].adds_columns
    assert fetch_result(db, name, "u", where="WHERE name <> 'extra'" * adds_columns) == fetch_result(db, name)
    if adds_columns:
        added_columns = "COLUMNS('^(cluster$|cluster_[dm]|cluster_core|cluster_outlier|k_distance|silhouette|mds)')"
        [row] = db(f"SELECT {added_columns} FROM {name}(u, {CALLS[name]}, columns := '^x') WHERE name = 'extra'")
        assert set(row) == {None}


@pytest.mark.parametrize("name", [name for name in CALLS if FUNCTIONS[name].adds_columns])
def test_zero_weight_rows_get_a_result_without_affecting_other_rows(db, name):
    assert is_close(
        fetch_result(db, name, common_arguments="weights := 'w'", where="WHERE w > 0"),
        fetch_result(db, name, "FROM t WHERE w > 0", "weights := 'w'"),
    )
    assert all(
        row[-1] is not None for row in fetch_result(db, name, common_arguments="weights := 'w'", where="WHERE w = 0")
    )


@pytest.mark.parametrize("name", [name for name in CALLS if FUNCTIONS[name].adds_columns])
def test_output_preserves_source_rows_and_order(db, name):
    assert db(f"SELECT name, x1, x6, w FROM {name}(t, {CALLS[name]}, by := 'g')") == db("SELECT name, x1, x6, w FROM t")


@parametrize_by_function
def test_empty_source_is_rejected(db, name):
    db.assert_query_error(f"FROM {name}('FROM t WHERE false', {CALLS[name]})", f"{name}: .*no rows")


@pytest.mark.parametrize(
    "call", ["kmeans(S, 4)", "clara(S, 4)", "kmeans(S, 3, weights := 'w', by := 'g', metric := 'manhattan')"]
)
def test_large_result_is_independent_of_row_order_threads_and_memory_limit(db, call, tmp_path):
    row_count = 300_000
    rng = np.random.default_rng(0)
    db.create_table(
        "big",
        generate_answers(row_count, 8, missing_fraction=0.02) + rng.integers(2, size=(row_count, 1)) / 3,
        id=np.arange(row_count),
        w=rng.random(row_count),
        g=np.arange(row_count) % 2,
    )
    query = f"SELECT bit_xor(hash(id, cluster, cluster_distance)) FROM {call[:-1]}, columns := '^x')"
    expected = db.fetch_value(query.replace("(S", "(big"))
    db("CREATE OR REPLACE TABLE big AS FROM big ORDER BY hash(id); SET threads = 3")
    assert db.fetch_value(query.replace("(S", "(big")) == expected
    db(f"COPY big TO '{tmp_path}/big.parquet'; DROP TABLE big")
    db(f"SET temp_directory = '{tmp_path}/spill'; SET memory_limit = '60MB'")
    assert db.fetch_value(query.replace("(S", f"('{tmp_path}/big.parquet'")) == expected


@pytest.mark.parametrize(
    "call",
    [
        "hclust(S, 9)",
        "hclust(S, 9, linkage := 'ward')",
        "hclust(S, 9, linkage := 'single')",
        "hclust(S, 9, linkage := 'centroid')",
        "hclust(S, 9, prototypes := 300)",
        "diana(S, 9)",
        "pam(S, 5)",
    ],
)
@pytest.mark.parametrize(("column_count", "missing_fraction"), [(8, 0.0), (30, 0.03)])
def test_tie_breaking_is_independent_of_row_order_and_thread_count(db, call, column_count, missing_fraction):
    db.create_table("big", generate_answers(4500, column_count, missing_fraction=missing_fraction), id=np.arange(4500))
    query = f"SELECT bit_xor(hash(id, cluster)) FROM {call}"
    expected = db.fetch_value(query.replace("(S", "(big"))
    db("SET threads = 1")
    assert db.fetch_value(query.replace("(S", "('FROM big ORDER BY hash(id)'")) == expected


@pytest.mark.parametrize("name", ["pam", "clara", "hclust", "diana", "fanny", "hdbscan", "mds"])
def test_zero_weight_row_matches_its_duplicate_despite_ties_from_missing_values(db, name):
    rows = generate_answers(200, 4)
    rows[np.random.default_rng(0).random(rows.shape) < 0.25] = np.nan
    db.create_table("duplicated", np.tile(rows, (2, 1)), w=np.repeat([1.0, 0.0], 200))
    actual = db.fetch_column(f"SELECT #6 FROM {name}(duplicated, 6, weights := 'w')")
    assert actual[:200] == actual[200:]
