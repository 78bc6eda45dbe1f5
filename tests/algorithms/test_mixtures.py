"""`gmm` and `latent_class`, against R, direct formulas and the known failures of EM."""

import csv
import pickle
from pathlib import Path

import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

from duckclust.algorithms.mixture.driver import fit_mixture
from duckclust.algorithms.mixture.em import initialize_state, run_em
from duckclust.algorithms.mixture.layout import infer_layout
from duckclust.algorithms.mixture.model import MixtureModel
from duckclust.algorithms.mixture.rows import EncodedRows
from duckclust.algorithms.mixture.starts import estimate_parameters
from duckclust.distances.blocks import Block
from duckclust.distances.metrics import make_distance_kernel
from duckclust.distances.points import Points
from duckclust.runtime.context import ExecutionContext

from helpers import add_missing_values, generate_answers, generate_blobs, is_same_partition

R_DIRECTORY = Path(__file__).parents[1] / "r"
R_RESULTS = list(csv.DictReader((R_DIRECTORY / "mixtures.csv").read_text().splitlines()))
COVARIANCES = ["full", "tied", "diag", "spherical"]


@pytest.fixture
def context(tmp_path):
    context = ExecutionContext(1, 1 << 30, str(tmp_path))
    yield context
    context.close()


def make_points(rows):
    block = Block.from_values(np.ascontiguousarray(rows, float), np.ones(len(rows)), np.ones(len(rows), np.int64))
    return Points([block], make_distance_kernel("euclidean", True, rows.shape[1]), "euclidean", "euclidean", True)


def fit_rows(rows, k, context, covariance=None, **options):
    """Without `covariance`, fit latent classes."""
    points = make_points(rows)
    layout = infer_layout(points, context, allow_categorical=covariance is None)
    return fit_mixture(points, k, layout, context, covariance=covariance or "diag", seed=0, **options)


def generate_mixed_rows(row_count):
    answers, measurements = generate_answers(row_count, 4), generate_blobs(row_count, 3, spread=1.5)[0]
    return add_missing_values(np.hstack([answers, measurements]), 0.15)


@pytest.mark.parametrize("expected", R_RESULTS, ids=lambda row: f"{row['name']}-{row['covariance']}")
def test_defaults_reach_the_best_log_likelihood_of_r(db, context, expected):
    db(f"CREATE TABLE t AS FROM '{R_DIRECTORY}/mixtures/{expected['name']}.csv'")
    k, covariance = int(expected["k"]), expected["covariance"] or None
    arguments = f", covariance := '{covariance}', scale := 'none'" if covariance else ""
    for seed in range(10):
        call = f"{expected['method']}(t, {k}, seed := {seed}{arguments})"
        [(actual, converged)] = db(f"SELECT sum(cluster_loglik), bool_and(cluster_converged) FROM {call}")
        assert 0.01 > float(expected["loglik"]) - actual > 0.01 * float(expected["loglik"])  # At most 1% better.
        assert converged
    layout = infer_layout(make_points(db.fetch_array("FROM t")), context, covariance is None)
    assert MixtureModel(layout, k, covariance or "diag").parameter_count == int(expected["parameters"])


@pytest.mark.parametrize("covariance", [*COVARIANCES, None])
def test_log_likelihood_never_falls(context, covariance):
    points = make_points(generate_mixed_rows(600))
    model = MixtureModel(infer_layout(points, context, covariance is None), 3, covariance or "diag")
    rows = EncodedRows(points, model.layout, context)
    partitions = np.random.default_rng(0).integers(3, size=(3, 600))
    state = initialize_state(model, rows, estimate_parameters(model, rows, partitions))
    for max_iter in range(1, 25):
        # run_em would reject a plain EM step that lowers the log-likelihood, so check those directly too.
        assert (initialize_state(model, rows, state.successors).log_likelihoods > state.log_likelihoods - 1e-8).all()
        previous, state = state, run_em(model, rows, state, 1e-9, max_iter)
        assert (state.log_likelihoods >= previous.log_likelihoods).all()


def test_start_stops_once_it_cannot_reach_the_target_log_likelihood(context):
    points = make_points(generate_mixed_rows(600))
    model = MixtureModel(infer_layout(points, context, True), 3, "diag")
    rows = EncodedRows(points, model.layout, context)
    partitions = np.random.default_rng(0).integers(3, size=(1, 600))
    state = initialize_state(model, rows, estimate_parameters(model, rows, partitions))
    converged = run_em(model, rows, state, 1e-9, 100)
    [maximum] = converged.log_likelihoods
    assert run_em(model, rows, state, 1e-9, 100, maximum - 1).log_likelihoods == converged.log_likelihoods
    assert run_em(model, rows, state, 1e-9, 100, maximum + 600).iteration_counts < converged.iteration_counts


@pytest.mark.parametrize("covariance", COVARIANCES)
def test_missing_values_are_marginalized_at_a_maximum_of_the_likelihood(context, covariance):
    rows = generate_blobs(120, 5, 2, spread=1.2)[0] @ np.triu(np.ones((5, 5))) * [1, 3, 1, 0.5, 1]
    rows = add_missing_values(rows[:, ::-1], 0.35)
    result = fit_rows(rows, 2, context, covariance, nstart=3)
    mixture = result.mixture

    def compute_log_densities(means, covariances):
        log_joint = np.empty((len(rows), 2))
        for mask in np.unique(~np.isnan(rows), axis=0):
            members = (~np.isnan(rows) == mask).all(axis=1)
            for c in range(2):
                distribution = multivariate_normal(means[c, mask], covariances[c][np.ix_(mask, mask)])
                log_joint[members, c] = distribution.logpdf(rows[members][:, mask])
        return logsumexp(log_joint + np.log(mixture.proportions), axis=1)

    expected = compute_log_densities(mixture.means, mixture.covariances)
    assert result.point_columns["cluster_loglik"] == pytest.approx(expected, rel=1e-10)
    scaling = np.ones(5) + 0.003 * (np.arange(5) == 3 if covariance != "spherical" else 1)
    for power in (-1, 1):
        assert compute_log_densities(mixture.means + 0.005 * power, mixture.covariances).sum() < expected.sum()
        covariances = mixture.covariances * np.outer(scaling, scaling) ** power
        assert compute_log_densities(mixture.means, covariances).sum() < expected.sum()


@pytest.mark.parametrize("covariance", COVARIANCES)
def test_variance_of_a_discrete_scale_is_at_least_that_of_rounding(context, covariance):
    rows = 10 * generate_answers(300, 3)
    rows[:120] = 50
    mixture = fit_rows(rows, 4, context, covariance, nstart=5).mixture
    assert np.linalg.eigvalsh(mixture.covariances).min() >= 100 / 12 - 1e-9


def test_full_covariance_does_not_collapse_onto_the_end_of_a_scale(context):
    rng = np.random.default_rng(1)
    labels = rng.integers(4, size=2000)
    rows = np.clip(np.rint(3 + rng.normal(0, 0.9, (4, 12))[labels] + rng.normal(size=(2000, 12))), 1, 5)
    result = fit_rows(rows, 4, context, "full", nstart=4)
    assert np.linalg.eigvalsh(result.mixture.covariances).min() > 0.2
    assert sum(np.bincount(labels[result.labels == c]).max() for c in range(4)) > 0.92 * len(rows)


def test_variance_of_a_continuous_column_has_no_such_floor(context):
    rows = np.random.default_rng(0).normal(0, 0.001, (200, 2)) + np.arange(200)[:, None] % 2
    variances = np.linalg.eigvalsh(fit_rows(rows, 2, context, "full", nstart=2).mixture.covariances)
    assert variances == pytest.approx(np.full((2, 2), 1e-6), rel=0.5)


@pytest.mark.parametrize("covariance", ["full", "diag"])
def test_class_does_not_collapse_onto_repeated_continuous_values(context, covariance):
    rows = np.random.default_rng(0).normal(5, 1, (200, 2))
    rows[:80, 0] = 0
    assert np.linalg.eigvalsh(fit_rows(rows, 2, context, covariance, nstart=5).mixture.covariances).min() > 1e-3


@pytest.mark.parametrize("covariance", ["tied", "full"])
def test_parallel_elongated_clusters_are_found(db, covariance):
    rng, expected = np.random.default_rng(0), np.arange(450) % 3
    along, across = rng.normal(0, 30, 450), rng.normal(0, 0.3, 450) + 4 * expected
    db.create_table("t", np.column_stack([along + across, along - across]))
    assert not is_same_partition(db.fetch_column("SELECT cluster FROM kmeans(t, 3)"), expected)
    assert is_same_partition(db.fetch_column(f"SELECT cluster FROM gmm(t, 3, covariance := '{covariance}')"), expected)


def test_small_class_that_holds_two_clusters_is_split(db):
    expected = np.repeat(np.arange(3), [9000, 500, 500])
    rows = np.random.default_rng(0).normal(size=(len(expected), 24))
    rows[expected > 0, :8] += 3
    rows[expected == 2, 8:16] += np.sqrt(2)
    db.create_table("t", rows)
    for seed in range(5, 8):
        labels = db.fetch_column(f"SELECT cluster FROM gmm(t, 3, covariance := 'tied', seed := {seed})")
        assert np.bincount(labels)[1:] == pytest.approx([9000, 500, 500], abs=30)


def test_many_items_do_not_underflow(db):
    expected = np.arange(120) % 2
    db.create_table("t", np.random.default_rng(0).random((120, 1300)) < 0.4 + 0.2 * expected[:, None])
    labels, log_densities = db.fetch_array("SELECT cluster, cluster_loglik FROM latent_class(t, 2, nstart := 2)").T
    assert is_same_partition(labels, expected)
    assert -1000 < log_densities.min() < log_densities.max() < np.log(np.finfo(float).smallest_subnormal)


def test_parameters_are_counted_by_each_items_observed_levels(context):
    rng = np.random.default_rng(0)
    columns = [rng.choice(levels, 200) for levels in ([0, 1], [1, 2, 5], [1, 2, 3, 4, 5], [7])]
    statistics = fit_rows(np.column_stack([*columns, rng.normal(size=200)]), 2, context, nstart=1).mixture.statistics
    assert statistics.parameter_count == 1 + 2 * (1 + 2 + 4 + 0 + 2)
    assert statistics.bic == pytest.approx(-2 * statistics.log_likelihood + 19 * np.log(200))
    assert statistics.aic < statistics.bic < statistics.icl
    assert 0 < statistics.entropy < 1


@pytest.mark.parametrize("method", ["gmm", "latent_class"])
def test_weights_act_as_repeated_rows(db, method):
    db.create_table("t", generate_answers(80, 5), w=1 + np.arange(80) % 4)
    weighted = db.fetch_value(f"SELECT sum(w * cluster_loglik) FROM {method}(t, 2, weights := 'w')")
    db("CREATE TABLE repeated AS SELECT t.* EXCLUDE (w) FROM t, range(w)")
    assert weighted == pytest.approx(db.fetch_value(f"SELECT sum(cluster_loglik) FROM {method}(repeated, 2)"), abs=1e-3)


def test_pickled_mixture_predicts_the_fit_and_marginalizes_unseen_levels(context):
    rows = generate_mixed_rows(300)
    result = fit_rows(rows, 3, context, nstart=2)
    mixture = pickle.loads(pickle.dumps(result.mixture))
    assert (np.diff(np.bincount(result.labels)) <= 0).all()
    assert (mixture.predict_rows(rows[7:]).memberships == result.point_columns["cluster_membership"][7:]).all()
    unseen, missing = rows.copy(), rows.copy()
    unseen[:, 0], missing[:, 0] = 2.5, np.nan
    assert (mixture.predict_rows(unseen).log_densities == mixture.predict_rows(missing).log_densities).all()


@pytest.mark.parametrize("covariance", ["tied", None])
def test_drawn_rows_follow_the_mixture(context, covariance):
    rows = np.nan_to_num(generate_mixed_rows(300), nan=3.0)
    drawn = fit_rows(rows, 2, context, covariance, nstart=2).mixture.draw_rows(20_000, np.random.default_rng(0))
    assert drawn.mean(axis=0) == pytest.approx(rows.mean(axis=0), abs=0.06)
    assert drawn.std(axis=0) == pytest.approx(rows.std(axis=0), rel=0.03)


def test_bic_selects_k_and_covariance(db):
    db.create_table("blobs", generate_blobs(300, 3, spread=6.0)[0] * [1, 1, 100])
    db.create_table("answers", generate_answers(400, 10))
    query = "SELECT max(cluster), regexp_extract(any_value(cluster_settings), 'covariance=(\\w+)', 1) FROM "
    assert db(query + "gmm(blobs, nstart := 2, scale := 'none')") == [(3, "tied")]
    assert db(query + "gmm(answers, 3, nstart := 2)") == [(3, "tied")]
    assert db(query + "latent_class(answers, nstart := 2)") == [(3, "")]


def test_bic_does_not_put_a_class_on_each_level_of_a_scale(db):
    rows = np.column_stack([generate_answers(500, 12), np.random.default_rng(0).integers(3, size=500)])
    db.create_table("t", rows)
    assert db.fetch_value("SELECT max(cluster) FROM gmm(t, nstart := 10)") == 3


def test_latent_class_models_text_and_continuous_columns_together(db):
    db("CREATE TABLE t AS SELECT * EXCLUDE (year, sex) FROM penguins WHERE body_mass_g > 0")
    assert db.fetch_value("SELECT count(DISTINCT (cluster, species)) FROM latent_class(t, 3)") == 3
    db.create_table("u", generate_answers(200, 3), region=[f"r{i % 20:02}" for i in range(200)])
    query = "SELECT sum(cluster_loglik) FROM latent_class(u, 1, columns := ['region'])"
    assert db.fetch_value(query) == pytest.approx(200 * np.log(1 / 20))


def test_fit_that_stops_at_max_iter_says_so(db):
    db.create_table("t", generate_answers(300))
    assert db("SELECT DISTINCT cluster_converged FROM latent_class(t, 4, max_iter := 2)") == [(False,)]


def test_output_columns_are_not_features_of_a_later_call(db):
    db("CREATE TABLE s AS FROM gmm(smooth, 2, covariance := 'diag', nstart := 1)")
    assert db("SELECT cluster_distance FROM kmeans(s, 3)") == db("SELECT cluster_distance FROM kmeans(smooth, 3)")


def test_unidentified_models_are_rejected(db):
    db.create_table("t", np.random.default_rng(0).integers(2, size=(400, 4)), code=np.arange(400) % 150)
    db.assert_query_error("FROM latent_class(t, 4, columns := '^x')", "k = 4 needs 19 parameters", "k := 3 or less")
    db.assert_query_error("FROM latent_class(t, 2, categorical := ['code'])", "code has more than 100 levels")
    db.assert_query_error(
        "FROM gmm(smooth, 11, columns := '^x', covariance := 'full')", "60 distinct rows", "k := 10 or less"
    )
    db.assert_query_error("FROM gmm(smooth, 2, transpose := true)", "cannot take transpose")


@pytest.mark.parametrize("method", ["gmm", "latent_class"])
def test_small_group_gets_fewer_classes(db, method):
    db.create_table("t", generate_blobs(103, 2)[0], g=np.minimum(np.arange(103), 2) - (np.arange(103) == 2))
    query = (
        f"SELECT max(cluster), count(cluster_loglik) FROM {method}(t, 3, by := 'g', nstart := 2) GROUP BY g ORDER BY g"
    )
    actual = db(query)
    assert (actual[0], actual[2]) == ((1, 1), (3, 100))


@pytest.mark.parametrize("method", ["gmm", "latent_class"])
def test_large_fit_is_independent_of_row_order_threads_and_memory_limit(db, method, tmp_path):
    db.create_table("big", generate_answers(250_000, 14, missing_fraction=0.02), id=np.arange(250_000))
    query = (
        f"SELECT bit_xor(hash(id, cluster, cluster_membership, cluster_loglik)) FROM {method}('{{}}', 3, nstart := 2)"
    )
    expected = db.fetch_value(query.format("big"))
    db(f"COPY (FROM big ORDER BY hash(id)) TO '{tmp_path}/big.parquet'; DROP TABLE big")
    db(f"SET temp_directory = '{tmp_path}/spill'; SET memory_limit = '60MB'")
    assert db.fetch_value(query.format(f"{tmp_path}/big.parquet")) == expected
