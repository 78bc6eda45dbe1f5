import numpy as np
import pytest

from helpers import add_missing_values, generate_blobs

MIXTURE_INDICES = {"loglik", "parameters", "aic", "bic", "icl", "entropy"}


def generate_classes(class_count, row_count=400):
    rng = np.random.default_rng(3)
    probabilities = np.array([[0.85] * 5, [0.2] * 5])[rng.integers(class_count, size=row_count)]
    return (rng.random(probabilities.shape) < probabilities).astype(float)


def test_fit_statistics_match_the_fitted_rows(db):
    db.create_table("t", generate_blobs(150, 2, 2, spread=2.0)[0])
    actual = dict(db("SELECT index, value FROM choose_k(t, [2], method := 'gmm', covariance := 'full', nref := 2)"))
    [(loglik, loss, entropy)] = db(
        "SELECT sum(cluster_loglik), -sum(ln(cluster_probability)), -avg(list_sum([p * ln(p) FOR p IN cluster_membership]))"
        " FROM gmm(t, 2, covariance := 'full')"
    )
    bic = -2 * loglik + 11 * np.log(150)
    expected = {
        "loglik": loglik,
        "parameters": 11,
        "aic": -2 * loglik + 22,
        "bic": bic,
        "icl": bic + 2 * loss,
        "entropy": 1 - entropy / np.log(2),
    }
    assert {name: actual[name] for name in MIXTURE_INDICES} == pytest.approx(expected)
    assert "blrt" not in actual


def test_other_methods_have_fit_statistics_only_on_request(db):
    assert not MIXTURE_INDICES & {name for (name,) in db("SELECT index FROM choose_k(smooth, [2], nref := 2)")}
    rows = db("SELECT value, best FROM choose_k(smooth, [2], indices := ['bic', 'blrt']) WHERE index <> 'vote'")
    assert rows == [(None, False)] * 2


def test_fit_statistics_do_not_vote(db):
    db.create_table("t", generate_classes(2))
    call = "choose_k(t, 3, method := 'latent_class', indices := ['aic', 'bic', 'silhouette'])"
    assert db(f"SELECT k FROM {call} WHERE index = 'bic' AND best") == [(2,)]
    assert db.fetch_value(f"SELECT sum(value) FROM {call} WHERE index = 'vote'") == 1


@pytest.mark.parametrize(("class_count", "missing_fraction"), [(1, 0.0), (2, 0.05)])
def test_blrt_selects_the_planted_class_count(db, class_count, missing_fraction):
    db.create_table("t", add_missing_values(generate_classes(class_count), missing_fraction))
    call = "choose_k(t, 2, method := 'latent_class', nstart := 1, max_iter := 10, indices := ['blrt'])"
    first, second = db(f"SELECT value, best FROM {call} WHERE index = 'blrt' ORDER BY k")
    assert first == (None, class_count == 1)
    assert second[1] == (class_count == 2) == (second[0] == pytest.approx(1 / 21))


def test_blrt_rejects_large_tables(db):
    call = "choose_k('SELECT hash(i) % 50 x FROM range(100001) r(i)', [2], method := 'gmm', indices := ['blrt'])"
    db.assert_query_error(f"FROM {call}", "at most 100,000 rows")
