import numpy as np
import pytest
from scipy.optimize import isotonic_regression
from scipy.spatial.distance import pdist, squareform

from helpers import generate_answers, generate_blobs


def fetch_embedding(db, call):
    return db.fetch_array(f"SELECT COLUMNS('^mds\\d') FROM {call}")


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_classical_matches_r_cmdscale(db, r, metric):
    actual, expected = (
        fetch_embedding(db, f"mds(smooth, 3, columns := '^x', metric := '{metric}')"),
        np.array(r["cmdscale"][metric]),
    )
    assert actual == pytest.approx(expected * np.sign((expected**3).sum(axis=0)))


@pytest.mark.parametrize("row_count", [50, 900])
@pytest.mark.parametrize("weights", ["[]", "'w'"])
def test_pca_and_distance_matrix_give_the_same_embedding(db, row_count, weights):
    rows, row_weights = generate_blobs(row_count, 3)[0], np.arange(row_count) % 4 + 1
    db.create_table("t", rows, w=row_weights)
    db.create_table("d", squareform(pdist(rows)), w=row_weights)
    expected = fetch_embedding(db, f"mds(t, 4, columns := '^x', scale := 'none', weights := {weights})")
    actual = fetch_embedding(db, f"mds(d, 4, columns := '^x', metric := 'precomputed', weights := {weights})")
    assert actual == pytest.approx(expected, abs=1e-7)
    assert not expected[:, 3].any()
    assert pdist(expected) == pytest.approx(pdist(rows))


def test_max_rows_does_not_limit_euclidean_metric(db):
    db.create_table("t", generate_blobs(3000, 4)[0])
    assert db.fetch_value("SELECT count(mds2) FROM mds(t, max_rows := 10)") == 3000
    db.assert_query_error("FROM mds(t, metric := 'manhattan', max_rows := 10)", "max_rows := 3000")


def test_nonmetric_is_as_good_as_isomds_and_reports_its_stress(db, r):
    call = "mds(smooth, columns := '^x', method := 'nonmetric')"
    distances = pdist(fetch_embedding(db, call))[
        np.argsort(db.fetch_array("SELECT distance FROM dist(smooth, columns := '^x')"))
    ]
    stress = np.sqrt(((distances - isotonic_regression(distances).x) ** 2).sum() / (distances**2).sum())
    assert db.fetch_column(f"SELECT DISTINCT mds_stress FROM {call}") == [pytest.approx(stress)]
    assert stress <= r["isomds"] * 1.001


def test_nonmetric_depends_only_on_distance_ranks(db):
    db.create_table("d", squareform(pdist(generate_answers(40, 2)) ** 3))
    assert db.fetch_value("SELECT max(mds_stress) FROM mds(d, metric := 'precomputed', method := 'nonmetric')") < 1e-3


@pytest.mark.parametrize("method", ["classical", "nonmetric"])
def test_embeds_one_or_two_rows(db, method):
    assert fetch_embedding(db, f"mds('SELECT 1 x', method := '{method}')").tolist() == [[0, 0]]
    embedding = fetch_embedding(db, f"mds('VALUES (1), (5)', scale := 'none', method := '{method}')")
    assert np.abs(embedding) == pytest.approx(np.array([[2, 0], [2, 0]]))


def test_labeled_rows_use_the_fit_columns_and_metric(db):
    db("CREATE TABLE s AS FROM pam(penguins, 3, columns := '_mm$', metric := 'manhattan')")
    assert db("SELECT mds1 FROM mds(s)") == db(
        "SELECT mds1 FROM mds(penguins, columns := '_mm$', metric := 'manhattan')"
    )
