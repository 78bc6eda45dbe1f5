import numpy as np
import pytest

import naive
from helpers import generate_answers, generate_blobs


@pytest.mark.parametrize("case", ["euclidean", "manhattan", "sqeuclidean", "correlation", "smooth_missing"])
def test_silhouette_matches_r(db, r, case):
    call = "smooth_missing, 'g'" if case == "smooth_missing" else f"smooth, 'g', metric := '{case}'"
    width, neighbor = db.fetch_array(f"SELECT silhouette, silhouette_neighbor FROM silhouette({call})").T
    assert width == pytest.approx(r["silhouette"][case]["width"])
    assert neighbor.tolist() == r["silhouette"][case]["neighbor"]


@pytest.mark.parametrize(("metric", "power"), [("euclidean", 2), ("manhattan", 1)])
@pytest.mark.parametrize("k", [2, 30, 700])
@pytest.mark.parametrize("missing_fraction", [0, 0.1])
def test_silhouette_matches_definition_with_weights_and_duplicates(db, metric, power, k, missing_fraction):
    rng = np.random.default_rng(k)
    rows, label, weights = (
        generate_answers(1300, 5, missing_fraction=missing_fraction),
        rng.integers(k, size=1300),
        rng.lognormal(size=1300),
    )
    weights[np.setdiff1d(np.arange(0, 1300, 9), np.unique(label, return_index=True)[1])] = 0
    db.create_table("t", rows, cluster=label, w=weights)
    call = f"silhouette(t, metric := '{metric}', scale := 'none', weights := 'w')"
    expected = naive.compute_silhouette(naive.compute_distances(rows, power), label, weights)
    assert db.fetch_array(f"SELECT silhouette FROM {call}") == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(
    "label",
    ["g::VARCHAR || 'it''s'", "g = 1", "DATE '2020-01-01' + g::INT", "g / 3", "[g, 1]", "{'a': g}",
     "g::VARCHAR::ENUM('3', '2', '1')", "g::HUGEINT << 100", "g::DECIMAL(5, 2)"],
)  # fmt: skip
def test_neighbor_has_the_label_type(db, label):
    db(f"CREATE TABLE t AS SELECT * EXCLUDE (g), {label} AS cluster FROM smooth WHERE g < 3")
    same_type, is_other_cluster = ("typeof(silhouette_neighbor) = typeof(cluster)", "silhouette_neighbor <> cluster")
    is_known_label = "silhouette_neighbor IN (SELECT cluster FROM t)"
    assert db.fetch_value(
        f"SELECT bool_and({same_type} AND {is_other_cluster} AND {is_known_label}) FROM silhouette(t)"
    )


def test_width_is_zero_for_singletons_and_null_without_label_or_neighbor(db):
    source = "SELECT unnest([0, 2, 10, 99]) x, unnest([1, 1, 2, NULL]) AS cluster"
    assert db.fetch_column(f"SELECT round(silhouette, 9) FROM silhouette('{source}')") == [0.8, 0.75, 0, None]
    single_cluster_query = (
        "SELECT silhouette, silhouette_neighbor FROM silhouette('SELECT unnest([0, 2]) x, 1 AS cluster')"
    )
    assert db(single_cluster_query) == [(None, None)] * 2


def test_linear_time_metrics_are_exempt_from_max_rows(db):
    rows, true_labels = generate_blobs(2000)
    db.create_table("t", rows, cluster=true_labels)
    assert db.fetch_value("SELECT count(silhouette) FROM silhouette(t, metric := 'manhattan', max_rows := 10)") == 2000
