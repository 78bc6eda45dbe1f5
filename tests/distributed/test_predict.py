"""`duckclust.dask.predict` against `cluster_predict`."""

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import duckclust

MEASUREMENTS = "columns := '_mm$|_g$'"


@pytest.fixture(autouse=True)
def write_partitions(db, tmp_path, monkeypatch):
    """Three files, of which the second is empty."""
    monkeypatch.chdir(tmp_path)
    db("CREATE TABLE birds AS SELECT row_number() OVER () AS id, * FROM penguins")
    for index, condition in enumerate(["id <= 100", "false", "id > 100"]):
        db(f"COPY (FROM birds WHERE {condition}) TO 'part{index}.parquet'")
    db(f"CREATE TABLE model AS FROM cluster_fit(penguins, 3, {MEASUREMENTS})")


def list_records(frame):
    return pa.Table.from_pandas(frame, preserve_index=False).to_pylist()


def assert_matches_sql(db, result, call, scheduler="sync"):
    actual = result.compute(scheduler=scheduler)
    assert list_records(actual) == db.con.sql(f"FROM cluster_predict({call})").to_arrow_table().to_pylist()
    assert list(actual.dtypes.items()) == list(result.dtypes.items())
    return actual


def test_workers_label_files_and_frames(db, dask_client):
    result = duckclust.dask.predict("part*.parquet", db.con.table("model"))
    assert result.npartitions == 3
    assert assert_matches_sql(db, result, "birds, model", dask_client)["cluster"].isna().sum() == 2
    frame = dd.from_pandas(db.con.table("birds").df(), npartitions=2)
    assert_matches_sql(db, duckclust.dask.predict(frame, db.con.table("model")), "birds, model", dask_client)


@pytest.mark.parametrize(
    "call",
    [
        f"cluster_fit(penguins, 2, method := 'gmm', covariance := 'diag', {MEASUREMENTS})",
        "cluster_fit(penguins, 2, columns := ['sex', 'bill_length_mm', 'body_mass_g'], by := 'species')",
    ],
)
def test_each_partition_has_the_declared_dtypes(db, call):
    db(f"CREATE OR REPLACE TABLE model AS SELECT * REPLACE ('c' || cluster AS name) FROM {call}")
    result = duckclust.dask.predict("part*.parquet", db.con.table("model"))
    assert_matches_sql(db, result, "birds, model")
    for partition in result.partitions:
        assert partition.compute(scheduler="sync").dtypes.equals(result.dtypes)


def test_every_kind_of_model_argument(db, tmp_path):
    db("COPY model TO 'model.parquet'; COPY model TO 'model.csv'")
    relation = db.con.table("model")
    for model in (relation.to_arrow_table(), relation.df(), "model.csv", tmp_path / "model.parquet"):
        assert_matches_sql(db, duckclust.dask.predict(tmp_path / "part0.parquet", model), "'part0.parquet', model")


def test_a_frame_keeps_its_index_and_dtypes_and_loses_old_labels(db):
    rows = db.con.table("birds").df().astype({"species": "category"}).set_index("id").assign(Cluster="old")
    frame = dd.from_pandas(rows, npartitions=3)
    frame = frame.query("id > 200")  # The first partition becomes empty.
    result = duckclust.dask.predict(frame, db.con.table("model"), min_answered=1)
    actual = result.compute(scheduler="sync")
    assert result.divisions == frame.divisions
    pd.testing.assert_frame_equal(actual.iloc[:, :-4], frame.compute(scheduler="sync").drop(columns="Cluster"))
    expected = db.fetch_array("SELECT cluster FROM cluster_predict('FROM birds WHERE id > 200', model)")
    np.testing.assert_array_equal(actual["cluster"].astype(float), expected)


def test_files_with_different_schemas_are_matched_by_name(db):
    db("COPY (SELECT 'x' AS note, 4000.5::DOUBLE AS body_mass_g, 45 AS bill_length_mm) TO 'part1.parquet'")
    source = "'read_parquet(''part*.parquet'', union_by_name = true)'"
    assert_matches_sql(db, duckclust.dask.predict("part*.parquet", db.con.table("model")), f"{source}, model")


def test_hive_columns_select_the_group(db):
    db(f"CREATE OR REPLACE TABLE model AS FROM cluster_fit(penguins, 2, by := 'species', {MEASUREMENTS})")
    db("COPY birds TO 'by [species]' (FORMAT parquet, PARTITION_BY species)")
    pattern = "by*/*/*.parquet"
    assert_matches_sql(db, duckclust.dask.predict(pattern, db.con.table("model")), f"'{pattern}', model")


def test_a_large_file_is_split(db, monkeypatch):
    monkeypatch.setattr(duckclust.dask, "_MAX_PARTITION_CELLS", 4000)
    result = duckclust.dask.predict("part2.parquet", db.con.table("model"))
    assert result.npartitions == 3
    assert_matches_sql(db, result, "'part2.parquet', model")


def test_no_row_is_read_before_compute(db):
    def fail_on_read(partition):
        raise RuntimeError("a partition was read")

    frame = dd.from_pandas(db.con.table("birds").df(), npartitions=1)
    result = duckclust.dask.predict(frame.map_partitions(fail_on_read, meta=frame._meta), db.con.table("model"))
    assert str(result.dtypes["cluster"]) == "Int32"
    with pytest.raises(RuntimeError, match="a partition was read"):
        result.compute(scheduler="sync")


def test_a_model_that_rejects_missing_values_accepts_complete_rows(db):
    db("COPY (FROM birds WHERE body_mass_g NOT NULL) TO 'complete.parquet'")
    db(f"CREATE TABLE strict AS FROM cluster_fit('complete.parquet', 3, missing := 'error', {MEASUREMENTS})")
    result = duckclust.dask.predict("complete.parquet", db.con.table("strict"))
    assert_matches_sql(db, result, "'complete.parquet', strict")


def test_bad_arguments_fail_before_compute(db):
    db("COPY (SELECT 1 AS x) TO 'other.parquet'")
    model, other_frame = db.con.table("model"), dd.from_pandas(pd.DataFrame({"x": [1]}))
    for source, model_argument, error_type, pattern in [
        ("other.parquet", model, duckdb.Error, "the model needs the column bill_length_mm"),
        (other_frame, model, duckdb.Error, "the model needs the column bill_length_mm"),
        ("part0.parquet", db.con.table("birds"), duckdb.Error, "the model has no column cluster"),
        ("part0.parquet", 3, TypeError, "model has type int"),
        ("absent*.parquet", model, FileNotFoundError, "no file matches"),
        ("rows.csv", model, ValueError, "must be a Parquet path"),
        (pd.DataFrame(), model, TypeError, "use cluster_predict"),
    ]:
        with pytest.raises(error_type, match=pattern):
            duckclust.dask.predict(source, model_argument)
