"""Mixtures.

The objective is the log-likelihood. `MIXTURE_RSCRIPT` names an `Rscript` that has poLCA and mclust.
"""

import os

import numpy as np

from benchmarks import data
from benchmarks.harness import Case, make_r_peer

_K = 6
_RSCRIPT = os.environ.get("MIXTURE_RSCRIPT", "Rscript")
# (label, rows, columns, spread of the centers, missing fraction, starts). Slow peers get one start.
_LATENT_CLASS_SHAPES = [
    ("100k × 25", 100_000, 25, 0.8, 0.0, 10),
    ("100k × 25", 100_000, 25, 0.8, 0.0, 1),
    ("100k × 25, overlapping", 100_000, 25, 0.3, 0.0, 1),
    ("1,000 × 25", 1000, 25, 0.8, 0.0, 10),
    ("10k × 200", 10_000, 200, 0.3, 0.0, 1),
    ("100k × 25, 10% missing", 100_000, 25, 0.8, 0.1, 1),
]
_GMM_SHAPES = [
    ("200k × 20", 200_000, 20, 0.8, 0.0, 10),
    ("200k × 20", 200_000, 20, 0.8, 0.0, 1),
    ("200k × 20, overlapping", 200_000, 20, 0.3, 0.0, 1),
    ("1,000 × 20", 1000, 20, 0.8, 0.0, 10),
    ("20k × 200", 20_000, 200, 0.3, 0.0, 1),
    ("200k × 20, 10% missing", 200_000, 20, 0.8, 0.1, 10),
]


def _make_generator(row_count, column_count, spread, missing_fraction, is_categorical):
    def generate_data():
        rows, _ = data.generate_continuous(row_count, column_count, _K, spread)
        rows = np.clip(np.rint(3 + rows), 1, 5) if is_categorical else rows
        rows[np.random.default_rng(0).random(rows.shape) < missing_fraction] = np.nan
        return rows, {}

    return generate_data


def _make_stepmix_peers(start_count, has_missing):
    def run_peer(x, extra_columns):
        from stepmix import StepMix

        measurement = "categorical_nan" if has_missing else "categorical"
        model = StepMix(_K, measurement=measurement, n_init=start_count, random_state=0, progress_bar=0)
        model.fit(x - 1).predict(x - 1)
        return model.lower_bound_ * len(x)

    return {"StepMix": run_peer}


def _make_sklearn_peers(start_count, has_missing):
    def run_peer(x, extra_columns):
        from sklearn.mixture import GaussianMixture

        return GaussianMixture(_K, n_init=start_count, random_state=0).fit(x).score_samples(x)

    return {} if has_missing else {"scikit-learn": run_peer}


def _make_case(method, shape, peers):
    label, row_count, column_count, spread, missing_fraction, start_count = shape
    covariance = ", covariance := 'full'" if method == "gmm" else ""
    return Case(
        f"{method}, {label}, {start_count} start{'s' * (start_count > 1)}",
        _make_generator(row_count, column_count, spread, missing_fraction, method == "latent_class"),
        f"SELECT cluster_loglik FROM {method}(t, {_K}, nstart := {start_count}{covariance})",
        peers,
        lambda x, extra_columns, log_densities: np.sum(log_densities),
        preprocess=np.asarray,
        setup="CREATE OR REPLACE TABLE t AS SELECT nullif(COLUMNS(*), 'nan') AS '\\0' FROM t",
    )


def generate_cases():
    for method, shapes, make_peers in (
        ("latent_class", _LATENT_CLASS_SHAPES, _make_stepmix_peers),
        ("gmm", _GMM_SHAPES, _make_sklearn_peers),
    ):
        for shape in shapes:
            yield _make_case(method, shape, make_peers(shape[5], shape[4] > 0))
    polca = f"poLCA(as.matrix(x) ~ 1, x, {_K}, verbose = FALSE, calc.se = FALSE)$llik"
    yield _make_case(
        "latent_class", ("10k × 25", 10_000, 25, 0.8, 0.0, 1), {"poLCA": make_r_peer(polca, "poLCA", _RSCRIPT)}
    )
    mclust = f"Mclust(x, {_K}, 'VVV', verbose = FALSE)$loglik"
    yield _make_case("gmm", ("10k × 20", 10_000, 20, 0.8, 0.0, 1), {"mclust": make_r_peer(mclust, "mclust", _RSCRIPT)})
