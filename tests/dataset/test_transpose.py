import numpy as np
import pytest

from helpers import add_missing_values, generate_answers, generate_blobs, is_same_partition


def generate_questions(missing_fraction=0.0):
    """Nine questions that load on three factors, in groups of 4, 3 and 2."""
    rng = np.random.default_rng(0)
    factor_indices = np.array([0, 0, 0, 0, 1, 1, 1, 2, 2])
    return add_missing_values(
        rng.normal(size=(700, 3))[:, factor_indices] + 0.4 * rng.normal(size=(700, 9)), missing_fraction
    )


@pytest.mark.parametrize("method", ["kmeans", "pam", "clara", "hclust"])
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "correlation"])
@pytest.mark.parametrize("missing_fraction", [0, 0.1])
def test_transpose_matches_clustering_the_transposed_table(db, method, metric, missing_fraction):
    rows = generate_questions(missing_fraction)
    db.create_table("t", rows)
    db.create_table("transposed", rows.T)
    output_columns = "cluster" if method == "hclust" else "cluster, cluster_distance"
    fit = f"SELECT {output_columns} FROM {method}({{}}, 3, metric := '{metric}', scale := 'none'{{}})"
    actual, expected = (
        db.fetch_array(fit.format("t", ", transpose := true")),
        db.fetch_array(fit.format("transposed", "")),
    )
    if method in ("pam", "clara"):  # Either member of a two-point cluster can be its medoid.
        actual, expected = np.sort(actual, axis=0), np.sort(expected, axis=0)
    assert actual == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("metric", ["euclidean", "correlation", "spearman", "kendall", "canberra"])
def test_weights_act_as_repeated_respondents(db, metric):
    rows, weight = generate_answers(60, 5, missing_fraction=0.1), np.arange(60) % 3
    db.create_table("t", rows, w=weight)
    db.create_table("repeated", rows.repeat(weight, axis=0))
    query = f"SELECT distance FROM dist({{}}, metric := '{metric}', transpose := true, scale := 'none')"
    actual, expected = (db.fetch_array(query.format("t, weights := 'w'")), db.fetch_array(query.format("repeated")))
    assert actual / actual.sum() == pytest.approx(expected / expected.sum())


def test_output_has_one_row_per_group_and_column(db):
    db.create_table("t", generate_questions(), g=np.arange(700) % 2, constant=np.ones(700))
    rows = db("SELECT g, id, cluster FROM hclust(t, 3, transpose := true, metric := 'correlation', by := 'g')")
    assert rows[:2] == [(0, "x1", 1), (0, "x2", 1)]
    assert rows[-2:] == [(1, "x9", 3), (1, "constant", None)]


@pytest.mark.parametrize("by", ["", ", by := 'g'"])
def test_silhouette_of_columns_matches_the_transposed_table(db, by):
    rows = generate_questions()
    db.create_table("t", np.vstack([rows, rows]), g=np.arange(1400) < 700)
    db(f"CREATE TABLE q AS FROM hclust(t, 3, columns := '^x', transpose := true, metric := 'correlation'{by})")
    db.create_table("transposed", rows.T, cluster=[1, 1, 1, 1, 2, 2, 2, 3, 3])
    query = "SELECT cluster, silhouette, silhouette_neighbor FROM silhouette({})"
    expected = db.fetch_array(query.format("transposed, metric := 'correlation'"))
    assert db.fetch_array(query.format(f"t, transpose := true, labels := q{by}"))[:9] == pytest.approx(expected)
    db.assert_query_error("FROM silhouette(q)", "silhouette: ")
    db.assert_query_error("FROM silhouette(t, transpose := true)", "labels :=")


def test_identical_columns_are_merged_and_vector_elements_are_points(db):
    db.create_table("t", generate_blobs(20, 2)[0][:, [0, 1, 0]])
    assert is_same_partition(db.fetch_column("SELECT cluster FROM pam(t, 2, transpose := true)"), [0, 1, 0])
    db.assert_query_error("FROM pam(t, 3, transpose := true)", "only 2 distinct")
    assert db.fetch_column("SELECT id FROM pam('SELECT [x1, x2] e FROM t', 2, transpose := true)") == ["e[1]", "e[2]"]
