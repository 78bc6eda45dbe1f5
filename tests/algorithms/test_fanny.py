import numpy as np
import pytest

from helpers import generate_answers, generate_blobs


def fetch_memberships(db, call):
    return np.array(db.fetch_column(f"SELECT cluster_membership FROM {call}"))


def test_memberships_match_r(db, r):
    actual, expected = (
        fetch_memberships(db, "fanny(smooth, 3, fuzziness := 1.5, columns := '^x')"),
        np.array(r["fanny"]["membership"]),
    )
    assert actual == pytest.approx(expected[:, (actual.T @ expected).argmax(axis=1)], abs=1e-6)


def test_clusters_are_numbered_by_size_and_follow_the_memberships(db):
    db.create_table("t", generate_blobs(1500, 3, 4)[0])
    actual, labels = fetch_memberships(db, "fanny(t, 4)"), db.fetch_array("SELECT cluster - 1 FROM fanny(t, 4)")
    assert actual.sum(axis=1) == pytest.approx(1)
    assert (actual.argmax(axis=1) == labels).all()
    assert (np.diff(np.bincount(labels.astype(int))) < 0).all()


def test_collapse_is_an_error_unless_fuzziness_is_automatic(db):
    db.create_table("t", generate_answers(300, 30) // 2 + np.random.default_rng(5).integers(4, size=(300, 30)))
    db.assert_query_error("FROM fanny(t, 3, fuzziness := 2)", "collapse to 1/k.*lower fuzziness")
    assert fetch_memberships(db, "fanny(t, 3)").max(axis=1).mean() > 0.45
    assert "fuzziness=1." in db.fetch_value("SELECT any_value(cluster_settings) FROM fanny(t, 3)")
    assert db.fetch_value("WITH s AS (FROM fanny(t, 3)) SELECT count(silhouette) FROM silhouette(s)") == 300


def test_weights_act_as_repeated_rows(db):
    rows, weights = generate_blobs(60, 2)[0], np.arange(60) % 3 + 1
    db.create_table("t", rows, w=weights)
    db.create_table("repeated", rows.repeat(weights, axis=0))
    actual = fetch_memberships(db, "fanny(t, 3, weights := 'w', scale := 'none')").repeat(weights, axis=0)
    assert actual == pytest.approx(fetch_memberships(db, "fanny(repeated, 3, scale := 'none')"), abs=1e-6)


def test_memory_limit_does_not_change_memberships(db):
    db.create_table("t", generate_blobs(4000, 3)[0])
    expected = fetch_memberships(db, "fanny(t, 3)")
    db("SET memory_limit = '50MB'")
    assert (fetch_memberships(db, "fanny(t, 3)") == expected).all()


def test_memberships_are_crisp_when_k_is_one_or_the_row_count(db):
    assert fetch_memberships(db, "fanny('VALUES (1), (5)', 1)").tolist() == [[1], [1]]
    assert fetch_memberships(db, "fanny('VALUES (1), (5)', 2)") == pytest.approx(np.eye(2), abs=1e-6)
    small_group = fetch_memberships(db, "fanny('VALUES (1, 1), (5, 1), (7, 2)', 2, by := 'col1')")
    assert small_group[2].tolist() == [1, 0]
