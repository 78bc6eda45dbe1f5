"""A new method needs only an algorithm, a spec and a registry entry."""

from dataclasses import dataclass

import numpy as np
import pytest

import duckclust
from duckclust.algorithms.result import FitResult
from duckclust.cli import main
from duckclust.functions import catalog
from duckclust.functions.framework import validators
from duckclust.functions.framework.method_spec import MethodParameters, MethodSpec, RowLimit, declare_parameter
from duckclust.functions.framework.specs import OutputColumn


@dataclass(frozen=True)
class BinParameters(MethodParameters):
    axis: int = declare_parameter(validators.make_integer_validator(1), "The feature to bin", 1)


def fit_bins(points, k, parameters, context):
    """Split one feature into k bins of equal width."""
    values = points.pack_rows(context).rows[:, parameters.axis - 1]
    positions = (values - values.min()) / np.ptp(values)
    labels = np.minimum(positions * k, k - 1).astype(np.int32)
    return FitResult(k, labels, point_columns={"cluster_position": positions})


BINS = MethodSpec(
    "bins",
    "equal-width binning",
    "Bins one feature",
    BinParameters,
    fit_bins,
    columns=[OutputColumn("cluster_position", "DOUBLE")],
    metrics=["euclidean"],
    row_limit=RowLimit(1000, "Use kmeans"),
)


@pytest.fixture(autouse=True)
def register_bins(db, monkeypatch):
    for name, function in catalog.declare_functions([*catalog.METHODS, BINS]).items():
        monkeypatch.setitem(catalog.FUNCTIONS, name, function)
    monkeypatch.setattr(catalog, "METHODS", [*catalog.METHODS, BINS])
    duckclust.register(db.con)
    db("CREATE TABLE t AS SELECT i % 3 * 10 + i / 100 AS x, i % 2 * 10 + i / 100 AS y FROM range(60) r(i)")


def test_it_is_a_sql_function_with_its_own_arguments_and_columns(db):
    assert db.fetch_column("SELECT cluster FROM bins(t, 3)") == [1, 2, 3] * 20
    assert db.fetch_column("SELECT cluster FROM bins(t, 2, axis := 2)") == [1, 2] * 30
    assert db("SELECT min(cluster_position), max(cluster_position) FROM bins(t, 3)") == [(0, 1)]
    assert "axis" in db.fetch_column("SELECT argument FROM duckclust_help('bins')")


def test_its_spec_is_enforced(db):
    db.assert_query_error("FROM bins(t, 3, axis := 0)", "bins: axis is 0")
    db.assert_query_error("FROM bins(t, 3, metric := 'gower')", "equal-width binning does not support")
    db.assert_query_error("FROM bins(t, 3, max_rows := 10)", "60 distinct rows", "Use kmeans")
    db.assert_query_error("FROM choose_k(t, axis := 2)", "axis belongs to method := 'bins'")


def test_choose_k_and_stability_run_it(db):
    assert db("SELECT k FROM choose_k(t, 3, method := 'bins', columns := ['x']) WHERE index = 'dunn' AND best") == [
        (3,)
    ]
    assert db.fetch_column("SELECT jaccard FROM cluster_stability(t, 3, method := 'bins', resamples := 5)") == [1] * 3


def test_it_has_a_stored_model(db):
    db("CREATE TABLE model AS FROM cluster_fit(t, 3, method := 'bins')")
    assert db.fetch_column("SELECT cluster FROM cluster_predict(t, model)") == [1, 2, 3] * 20


def test_the_report_runs_it(db, tmp_path):
    db(f"COPY t TO '{tmp_path}/t.parquet'")
    arguments = ["--method", "bins", "--axis", "2", "-k", "2", "--resamples", "5", "-o", f"{tmp_path}/report.html"]
    assert main(["report", f"{tmp_path}/t.parquet", *arguments]) == 0
    assert "The method is equal-width binning (bins)" in (tmp_path / "report.html").read_text(encoding="utf-8")
