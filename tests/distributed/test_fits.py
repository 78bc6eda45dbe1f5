"""Fits on Dask against local fits of the same files. Samples and partitions are patched down to suit small inputs."""

import json
import logging
import re

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import Client, LocalCluster

import duckclust
from duckclust.distributed import backend, partitions, samples

ROW_COUNT, FILE_COUNT = 12_000, 3
RARE_ROW = 9_001  # In the last file.
WORDS = np.array(["Strongly disagree", "Disagree", "Neutral", "Agree", "Strongly agree"], object)
OBJECTIVES = {
    "kmeans": "cluster_distance ** 2",
    "clara": "cluster_distance",
    "gmm": "-cluster_loglik",
    "latent_class": "-cluster_loglik",
}


@pytest.fixture(autouse=True)
def small_samples(monkeypatch):
    monkeypatch.setattr(samples, "UNIFORM_SAMPLE_SIZE", 300)
    monkeypatch.setattr(samples, "START_SAMPLE_SIZE", 1000)
    monkeypatch.setattr(partitions, "_MIN_PARTITION_CELLS", 24_000)


@pytest.fixture(scope="module")
def connection():
    with duckclust.connect() as connection:
        yield connection


@pytest.fixture(scope="module")
def fit_model(connection, dask_client):
    def fit(source, arguments, client=dask_client):
        """Store the model as the table `model`, and return its rows. Without `client`, the fit is local."""
        engine = f", scheduler := '{client.scheduler.address}'" if client else ""
        connection.execute(f"CREATE OR REPLACE TABLE model AS FROM cluster_fit('{source}', {arguments}{engine})")
        return connection.sql("FROM model").to_arrow_table().to_pylist()

    return fit


def generate_columns():
    """Three clusters, sorted by cluster, so that no partition resembles the table."""
    rng = np.random.default_rng(0)
    labels = np.sort(rng.choice(3, ROW_COUNT, p=[0.5, 0.3, 0.2]))
    values = rng.normal(size=(ROW_COUNT, 7)) + 1.6 * rng.normal(size=(3, 7))[labels]
    answers = np.clip(np.rint(values[:, 3:] / 1.5 + 3), 1, 5).astype(np.int32)
    return {
        "x": values[:, 0],
        "y": values[:, 1] * 10,
        "z": np.exp(values[:, 2] / 3),
        "q1": answers[:, 0],
        "q2": answers[:, 1],
        "q3": WORDS[answers[:, 2] - 1],
        "region": np.array(["north", "south", "east", "west", "center"], object)[answers[:, 3] - 1],
    }


def write_files(directory, columns, row_group_size=1000):
    table = pa.table({name: pa.array(values, from_pandas=True) for name, values in columns.items()})
    size = len(table) // FILE_COUNT
    for index in range(FILE_COUNT):
        pq.write_table(table.slice(index * size, size), directory / f"{index}.parquet", row_group_size=row_group_size)
    return f"{directory}/*.parquet"


def replace_value(values, replacement, rows=RARE_ROW):
    values = np.array(values)
    values[rows] = replacement
    return values


@pytest.fixture(scope="module")
def survey(tmp_path_factory):
    """With missing values, rows that cannot be assigned, and weights of which some are 0."""
    columns, rng = generate_columns(), np.random.default_rng(1)
    for name, values in columns.items():
        missing_mask = (rng.random(ROW_COUNT) < 0.04) | (np.arange(ROW_COUNT) % 500 == 0)
        columns[name] = np.where(missing_mask, None if values.dtype == object else np.nan, values)
    columns["w"] = rng.uniform(1, 9, ROW_COUNT) * (rng.random(ROW_COUNT) > 0.02)
    return write_files(tmp_path_factory.mktemp("survey"), columns)


def compute_objective(connection, source, term, weight="w"):
    return connection.sql(f"SELECT sum({weight} * {term}) FROM cluster_predict('{source}', model)").fetchall()[0][0]


def find_stored_value(model, key):
    """Return the first value of `key` at any depth of the model's JSON."""
    text = model[0]["spec"]
    return json.JSONDecoder().raw_decode(text, re.search(rf'"{key}":\s*', text).end())[0]


@pytest.mark.parametrize("method", OBJECTIVES)
def test_objective_is_within_a_thousandth_of_the_local_fit(connection, fit_model, survey, method):
    arguments = f"3, method := '{method}', weights := 'w'" + ", covariance := 'diag'" * (method == "gmm")
    local = fit_model(survey, arguments, None)
    expected = compute_objective(connection, survey, OBJECTIVES[method])
    model = fit_model(survey, arguments)
    assert compute_objective(connection, survey, OBJECTIVES[method]) <= expected + 1e-3 * abs(expected)
    counts = connection.sql(
        f"SELECT count(*) FROM cluster_predict('{survey}', model) GROUP BY cluster ORDER BY cluster"
    )
    assert [row["n"] for row in model] == [count for (count,) in counts.fetchall()[:3]]
    assert find_stored_value(model, "inputs") == find_stored_value(local, "inputs")
    for key in ("shift", "factor", "unassigned", "design_effect"):
        assert find_stored_value(model, key) == pytest.approx(find_stored_value(local, key), rel=1e-9)
    if method in ("kmeans", "gmm"):
        for row, local_row in zip(model, local, strict=True):
            assert dict(row["center"]) == pytest.approx(dict(local_row["center"]), abs=0.05)


@pytest.fixture(scope="module")
def single_worker_client(tmp_path_factory):
    cluster = LocalCluster(
        n_workers=1,
        threads_per_worker=3,
        processes=False,
        protocol="tcp",
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        local_directory=str(tmp_path_factory.mktemp("worker")),
        silence_logs=logging.CRITICAL,
    )
    with cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.mark.parametrize("method", OBJECTIVES)
def test_model_is_identical_for_any_worker_count(fit_model, survey, single_worker_client, monkeypatch, method):
    monkeypatch.setattr(backend, "_MERGE_FAN_IN", 3)
    monkeypatch.setattr(backend, "_SAMPLE_MERGE_FAN_IN", 2)
    arguments = f"2, method := '{method}', weights := 'w'" + ", covariance := 'diag'" * (method == "gmm")
    arguments += ", nstart := 2, max_iter := 1" * (method != "clara")
    assert fit_model(survey, arguments) == fit_model(survey, arguments, single_worker_client)


@pytest.mark.parametrize(
    ("arguments", "term", "keys"),
    [
        ("metric := 'manhattan', scale := 'mad'", "cluster_distance", ["shift", "factor"]),
        ("metric := 'cosine', row_scale := 'center'", "cluster_distance", ["shift", "factor"]),
        ("metric := 'mahalanobis', missing := 'drop'", "cluster_distance ** 2", ["shift", "factor", "unassigned"]),
        (
            "missing := 'mean', transform := MAP {'z': 'log'}, ordinal := ['q1'], columns := ['x', 'z', 'q1', 'region']",
            "cluster_distance ** 2",
            ["fill", "shift", "factor"],
        ),
    ],
)
def test_transforms_and_metrics_match_the_local_fit(connection, fit_model, survey, arguments, term, keys):
    local = fit_model(survey, f"3, weights := 'w', {arguments}", None)
    expected = compute_objective(connection, survey, term)
    model = fit_model(survey, f"3, weights := 'w', {arguments}")
    assert compute_objective(connection, survey, term) <= 1.001 * expected
    for key in keys:
        assert find_stored_value(model, key) == pytest.approx(find_stored_value(local, key), rel=1e-9, abs=1e-12)


def test_bic_is_compared_on_all_rows(fit_model, tmp_path):
    source = write_files(tmp_path, {name: generate_columns()[name] for name in "xy"})
    arguments = "method := 'gmm', covariance := 'diag', nstart := 2, max_iter := 2"
    assert len(fit_model(source, arguments)) == len(fit_model(source, arguments, None)) == 3


@pytest.mark.parametrize("method", ["kmeans", "clara"])
def test_tiny_distant_cluster_is_found(fit_model, tmp_path, method):
    columns = {name: generate_columns()[name] for name in "xyz"}
    columns["x"][RARE_ROW : RARE_ROW + 6] += 3000
    model = fit_model(write_files(tmp_path, columns), f"4, method := '{method}', scale := 'none'")
    assert model[-1]["n"] == 6


def test_stored_reference_finds_drift_only_in_changed_rows(connection, fit_model, survey):
    fit_model(survey, "3, weights := 'w'")

    def count_changes(rows):
        return connection.sql(f"SELECT count(*) FROM cluster_drift($${rows}$$, model) WHERE drifted").fetchall()[0][0]

    assert count_changes(f"FROM '{survey}'") == 0
    assert count_changes(f"SELECT * REPLACE (x + 2 AS x) FROM '{survey}'") > 0


def test_values_in_one_partition_decide_the_column_types(fit_model, tmp_path):
    columns, indices = generate_columns(), np.arange(ROW_COUNT)
    columns |= {
        "q1": replace_value(columns["q1"], 99),  # A missing code.
        "q2": replace_value(columns["q2"], 40),  # No longer a short scale.
        "q3": replace_value(WORDS[1 + indices % 3], "Strongly agree"),
        "region": replace_value(columns["region"], "islands"),
        "z": replace_value(columns["z"], -999, [10, RARE_ROW]),  # A sentinel that repeats only across partitions.
        "amount": replace_value((indices * 7 % 9973 / 4).astype(str).astype(object), "Don't know"),
        "ticked": replace_value(np.full(ROW_COUNT, True, object), None),
        "sparse": replace_value(np.full(ROW_COUNT, np.nan), [1.5, 2.5], [5, RARE_ROW]),
        "brands": replace_value(np.array(["a;b", "b;c", "a;c", "a"], object)[indices % 4], "b;rare"),
        "store": replace_value(indices % 300, 1000),
        "sequence": np.random.default_rng(0).permutation(ROW_COUNT),
        "comment": np.char.add("text ", indices.astype(str)),
    }
    source, arguments = (
        write_files(tmp_path, columns),
        "2, method := 'clara', metric := 'gower', categorical := ['store']",
    )
    specs = find_stored_value(fit_model(source, arguments), "inputs")
    assert specs == find_stored_value(fit_model(source, arguments, None), "inputs")
    by_name = {spec["name"]: spec for spec in specs}
    assert by_name.keys() == columns.keys() - {"sequence", "comment"}
    assert by_name["z"]["missing_codes"] == [-999]
    assert "islands" in by_name["region"]["levels"]
    assert len(by_name["store"]["levels"]) == 301


@pytest.mark.parametrize(
    ("values", "arguments", "message"),
    [
        (replace_value(np.arange(ROW_COUNT) / 7, np.inf), "", "column v holds an infinite value"),
        (replace_value((np.arange(ROW_COUNT) / 8).astype(str).astype(object), "seven"), "", "'seven'"),
        (replace_value(np.ones(ROW_COUNT), np.nan), ", weights := 'v'", "NULL in 1 of 12,000 rows"),
        (replace_value(np.ones(ROW_COUNT), -2), ", weights := 'v'", "the negative -2"),
        (np.zeros(ROW_COUNT), ", weights := 'v'", "no rows with a weight above 0"),
        (replace_value(np.arange(ROW_COUNT) / 7, np.nan), ", missing := 'error'", "column v has missing values"),
        ([[1.0, 2.0]] * 8000 + [[1.0]] * 4000, "", "lists of lengths 1 and 2"),
        (np.arange(ROW_COUNT) % 1500, ", categorical := ['v']", "column v has 1,500 levels"),
        (np.ones(ROW_COUNT), "", "only 2 distinct rows"),
    ],
    ids=[
        "infinity",
        "word",
        "null weight",
        "negative weight",
        "zero weights",
        "missing",
        "ragged",
        "levels",
        "few rows",
    ],
)
def test_invalid_value_in_any_partition_is_an_error(fit_model, tmp_path, values, arguments, message):
    source = write_files(tmp_path, {"x": np.arange(ROW_COUNT) % 2, "v": values})
    with pytest.raises(duckdb.Error, match=message):
        fit_model(source, f"3{arguments}")


def test_vectors_with_a_partition_of_nulls(fit_model, tmp_path):
    columns = generate_columns()
    vectors = [None] * 4000 + np.column_stack([columns["x"], columns["z"]])[4000:].tolist()
    source = write_files(tmp_path, {"v": vectors})
    counts = [[row["n"] for row in fit_model(source, "2", *client)] for client in ([], [None])]
    assert sum(counts[0]) == 8000
    assert counts[0] == pytest.approx(counts[1], abs=10)


def test_files_can_differ_in_column_order_and_type_width(fit_model, tmp_path):
    pq.write_table(pa.table({"a": pa.array([1, 2], pa.int8()), "b": [0, 0]}), tmp_path / "0.parquet")
    pq.write_table(pa.table({"other": pa.array([], pa.string())}), tmp_path / "1.parquet")
    pq.write_table(pa.table({"B": [2**40, 2**40], "a": [1000.25, 1000.75]}), tmp_path / "2.parquet")
    centers = [dict(row["center"]) for row in fit_model(f"{tmp_path}/*.parquet", "2")]
    assert centers == [{"a": 1.5, "b": 0}, {"a": 1000.5, "b": 2**40}]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"a": [1, 2]}, r"1\.parquet has no column b"),
        ({"a": [1, 2], "b": ["x", "y"]}, r"column b is BIGINT in \S+0\.parquet, but VARCHAR in \S+1\.parquet"),
    ],
)
def test_incompatible_file_is_named(fit_model, tmp_path, columns, message):
    pq.write_table(pa.table({"a": [1, 2], "b": [3, 4]}), tmp_path / "0.parquet")
    pq.write_table(pa.table(columns), tmp_path / "1.parquet")
    with pytest.raises(duckdb.Error, match=message):
        fit_model(f"{tmp_path}/*.parquet", "2")


def test_partitions_cover_each_row_once():
    files = [partitions.ParquetFile(path, (), sizes, 0) for path, sizes in [("a", [2000, 0, 2000, 500]), ("b", [900])]]
    assert partitions.plan_partitions(files, 8) == [
        (0, [("a", 0, 4000, False)]),
        (4000, [("a", 4000, 4500, False), ("b", 0, 900, True)]),
    ]
