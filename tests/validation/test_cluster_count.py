import numpy as np
import pytest
from scipy.spatial.distance import cdist

from helpers import add_missing_values, generate_blobs

GRID = "'SELECT i % 3 * 10 + sin(i) AS x, i // 3 % 3 * 10 + cos(1.7 * i) AS y FROM range(450) r(i)'"


def generate_survey(k, row_count=800, item_count=16):
    """Five-point answers of unequal segments, shifted by each respondent's response style."""
    rng, sizes = np.random.default_rng(k), np.linspace(1, 3, k)
    centers = rng.normal(3, 0.9, (k, item_count))[rng.choice(k, row_count, p=sizes / sizes.sum())]
    return np.rint(centers + rng.normal(0, 0.8, centers.shape) + rng.normal(0, 0.5, (row_count, 1))).clip(1, 5)


def fetch_recommendation(db, arguments="[1]", source="t"):
    call = f"choose_k({source}, {arguments}, indices := ['recommended'])"
    return db.fetch_value(f"SELECT value FROM {call} WHERE index = 'recommended' AND best")


@pytest.mark.parametrize(("k", "missing_fraction"), [(3, 0.0), (6, 0.0), (4, 0.1)])
def test_recommended_k_is_the_planted_one(db, k, missing_fraction):
    db.create_table("t", add_missing_values(generate_survey(k), missing_fraction))
    assert fetch_recommendation(db) == k


UNCLUSTERED_GENERATORS = {
    "binary": lambda rng: 1.0 * (rng.random((600, 8)) < np.linspace(0.1, 0.6, 8)),
    "polarized": lambda rng: rng.choice(5, (600, 6), p=[0.4, 0.08, 0.04, 0.08, 0.4]),
    "skewed": lambda rng: rng.exponential(size=(600, 3)),
    "uniform": lambda rng: rng.random((600, 2)),
    "correlated": lambda rng: rng.normal(size=(600, 6)) + rng.normal(0, 2, (600, 1)),
    "correlated answers": lambda rng: np.rint(rng.normal(3.5, 0.7, (600, 9)) + rng.normal(size=(600, 1))).clip(1, 5),
}


@pytest.mark.parametrize("name", UNCLUSTERED_GENERATORS)
def test_recommended_k_is_one_without_clusters(db, name):
    db.create_table("t", UNCLUSTERED_GENERATORS[name](np.random.default_rng(0)))
    assert fetch_recommendation(db) == 1


@pytest.mark.parametrize(("ks", "best_k"), [("8", 4), ("[3, 4]", 4), ("[1, 2]", 2), ("[6, 7]", 6)])
def test_recommended_k_is_independent_of_the_range(db, ks, best_k):
    db.create_table("t", generate_survey(4))
    call = f"choose_k(t, {ks}, indices := ['recommended'])"
    assert db(f"SELECT k, index, value FROM {call} WHERE best") == [(best_k, "recommended", 4)]


@pytest.mark.parametrize("metric", ["manhattan", "gower", "cosine", "abscorrelation"])
def test_recommended_k_supports_other_metrics(db, metric):
    db.create_table("t", generate_blobs(240, 30, 3, spread=1.5)[0])
    assert fetch_recommendation(db, f"[1], method := 'pam', metric := '{metric}'") == 3


@pytest.mark.parametrize("metric", ["correlation", "mahalanobis"])
def test_recommended_k_is_one_for_independent_answers_under_other_metrics(db, metric):
    db.create_table("t", UNCLUSTERED_GENERATORS["binary"](np.random.default_rng(0)))
    assert fetch_recommendation(db, f"[1], metric := '{metric}'") == 1


def create_nominal_table(db, k):
    rng = np.random.default_rng(0)
    thresholds = rng.dirichlet(np.full(5, 0.7), (k, 12)).cumsum(axis=2)[rng.integers(k, size=600)]
    db.create_table("answers", 1 + (rng.random((600, 12, 1)) > thresholds).sum(axis=2))
    db("CREATE TABLE t AS SELECT ['c', 'a', 'e', 'b', 'd'][COLUMNS(*)::INT] FROM answers")


@pytest.mark.parametrize("k", [1, 4])
@pytest.mark.parametrize(
    "arguments", ["method := 'latent_class'", "method := 'pam', metric := 'gower'", "columns := '.'"]
)
def test_recommended_k_counts_classes_of_nominal_columns(db, k, arguments):
    create_nominal_table(db, k)
    assert fetch_recommendation(db, f"[1], {arguments}") == k


def test_levels_of_a_one_hot_column_are_not_clusters(db):
    db.create_table("numbers", np.random.default_rng(0).normal(size=(600, 2)))
    db("CREATE TABLE t AS SELECT *, ['a', 'b', 'c'][1 + rowid % 3] AS letter FROM numbers")
    assert fetch_recommendation(db, "[1], columns := '.'") == 1


def test_recommended_k_counts_concentric_rings(db):
    rng = np.random.default_rng(0)
    angles, radii = rng.uniform(0, 2 * np.pi, 800), rng.normal(1 + 2 * (np.arange(800) % 2), 0.12)
    db.create_table("t", np.column_stack([radii * np.cos(angles), radii * np.sin(angles)]))
    assert fetch_recommendation(db) == 2


@pytest.mark.parametrize("metric", ["spearman", "kendall"])
@pytest.mark.parametrize(("k", "spread"), [(1, 0.0), (3, 3.0)])
def test_lattice_of_ranks_does_not_add_clusters(db, metric, k, spread):
    rng = np.random.default_rng(0)
    db.create_table("t", rng.normal(rng.normal(0, spread, (k, 8))[np.arange(300) % k]))
    assert fetch_recommendation(db, f"[1], method := 'pam', metric := '{metric}'") == k


def test_recommended_k_supports_precomputed_distances(db):
    rows = generate_blobs(90, 4, 3, spread=9.0)[0]
    db.create_table("t", cdist(rows, rows))
    assert fetch_recommendation(db, "[1], method := 'pam', metric := 'precomputed'") == 3


def test_recommended_k_accounts_for_weights(db):
    rows, labels = generate_blobs(400, 3, 3, spread=9.0)
    db.create_table("t", rows, w=np.where(labels == 0, 1e-6, 1.0))
    assert fetch_recommendation(db, "[1], weights := 'w'") == 2


@pytest.mark.parametrize("source", ["SELECT 1 x", "VALUES (0), (4)", "SELECT i % 2 x, 5 y FROM range(9000) r(i)"])
def test_recommended_k_is_one_for_degenerate_tables(db, source):
    assert fetch_recommendation(db, source=f"'{source}'") == 1


def test_gap_continues_past_an_early_dip(db):
    query = f"SELECT k FROM choose_k({GRID}, indices := ['gap'], nref := 5{{}}) WHERE best AND index = 'gap'"
    assert db(query.format("")) == [(9,)]
    assert db(query.format(", gap_rule := 'tibshirani'")) == [(1,)]


@pytest.mark.parametrize("shape", [(40, 2), (300, 2), (300, 6)])
def test_gap_selects_one_cluster_for_uniform_noise(db, shape):
    db.create_table("t", np.random.default_rng(0).random(shape))
    assert db("SELECT k FROM choose_k(t, 5, indices := ['gap']) WHERE best AND index = 'gap'") == [(1,)]


@pytest.mark.parametrize("name", ["binary", "skewed", "correlated answers"])
def test_gap_selects_one_cluster_for_discrete_or_skewed_noise(db, name):
    db.create_table("t", UNCLUSTERED_GENERATORS[name](np.random.default_rng(0)))
    assert db("SELECT k FROM choose_k(t, 6, indices := ['gap'], nref := 5) WHERE best AND index = 'gap'") == [(1,)]


def test_gap_finds_separated_clusters_in_one_discrete_column(db):
    db.create_table("t", (np.arange(120) % 3 * 10 + np.arange(120) % 2)[:, None])
    assert db("SELECT k FROM choose_k(t, 3, indices := ['gap'], nref := 5) WHERE best AND index = 'gap'") != [(1,)]


def test_gap_finds_segments_of_a_survey(db):
    db.create_table("t", generate_survey(3))
    assert (
        db.fetch_value("SELECT k FROM choose_k(t, 6, indices := ['gap'], nref := 5) WHERE best AND index = 'gap'") > 1
    )


def test_gap_of_a_small_table_matches_the_general_fit(db):
    db.create_table("t", generate_blobs(60, 3)[0])
    query = "SELECT value FROM choose_k(t, 4, indices := ['gap'], nref := 100{}) WHERE index = 'gap' ORDER BY k"
    expected = db.fetch_array(query.format(", nstart := 11"))
    assert db.fetch_array(query.format("")) == pytest.approx(expected, abs=0.03)  # Their reference sets differ.


def test_perfect_partition_wins_the_vote(db):
    db.create_table("t", np.tile([[1, 1, 5], [5, 1, 1], [1, 5, 1], [5, 5, 5], [3, 3, 3]], (20, 1)))
    best_ks = dict(db("SELECT index, k FROM choose_k(t, nref := 3) WHERE best"))
    assert (best_ks["vote"], best_ks["gap"], best_ks["recommended"]) == (5, 5, 5)


def test_singleton_clusters_do_not_win_the_vote(db):
    assert db("SELECT k FROM choose_k('VALUES (0), (1), (2), (20), (21), (23)') WHERE best AND index = 'vote'") != [
        (6,)
    ]
