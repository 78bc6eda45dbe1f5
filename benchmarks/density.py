"""DBSCAN and HDBSCAN.

The objective is the adjusted Rand index with the true labels, in which noise is one class.
"""

import time

import numpy as np

from benchmarks.harness import Case, ExternallyTimedResult

_NOISE_FRACTION, _MIN_SIZE = 0.05, 15


def _generate_blobs(rng, row_count, column_count):
    labels = rng.integers(12, size=row_count)
    spread = 0.5 if column_count < 5 else 1.0
    return rng.uniform(-10, 10, (12, column_count))[labels] + rng.normal(0, spread, (row_count, column_count)), labels


def _generate_rings(rng, row_count, column_count):
    """Four concentric circles in a random plane."""
    labels, angles = rng.integers(4, size=row_count), rng.uniform(0, 2 * np.pi, row_count)
    plane = np.linalg.qr(rng.normal(size=(column_count, 2)))[0].T
    circles = 3 * (labels[:, None] + 1) * np.column_stack([np.cos(angles), np.sin(angles)])
    return circles @ plane + rng.normal(0, 0.2, (row_count, column_count)), labels


def _generate_cloud(rng, row_count, column_count):
    """One Gaussian, on which an index excludes the fewest pairs."""
    return rng.normal(size=(row_count, column_count)), np.zeros(row_count, int)


def _make_generator(generate_shape, row_count, column_count):
    def generate_data():
        rng, noise_count = np.random.default_rng(1), int(_NOISE_FRACTION * row_count)
        rows, labels = generate_shape(rng, row_count, column_count)
        rows[:noise_count], labels[:noise_count] = rng.uniform(-13, 13, (noise_count, column_count)), -1
        return rows, {"truth": labels}

    return generate_data


def _compute_ari(x, extra_columns, labels):
    from sklearn.metrics import adjusted_rand_score

    return adjusted_rand_score(extra_columns["truth"], labels)


def _make_dbscan_peers(eps, column_count):
    def run_sklearn(x, extra_columns):
        from sklearn.cluster import DBSCAN

        return DBSCAN(eps, min_samples=5, n_jobs=-1).fit(x).labels_

    def run_dbscan_package(x, extra_columns):
        from dbscan import DBSCAN

        return DBSCAN(x, eps=eps, min_samples=5)[0]

    return {"dbscan": run_dbscan_package} if column_count <= 3 else {"scikit-learn": run_sklearn}


def _run_fast_hdbscan(x, extra_columns):
    """Its min_samples leaves out the row itself. The first call on a few rows compiles it."""
    from fast_hdbscan import HDBSCAN

    model = HDBSCAN(min_cluster_size=_MIN_SIZE, min_samples=_MIN_SIZE - 1)
    model.fit(x[:1000])
    started = time.perf_counter()
    labels = model.fit(x).labels_
    return ExternallyTimedResult(time.perf_counter() - started, labels)


_SHAPES = {"blobs": _generate_blobs, "rings": _generate_rings, "one cloud": _generate_cloud}
# (shape, rows, columns, eps)
_DBSCAN_CASES = [
    ("blobs", 300_000, 3, 0.15),
    ("rings", 300_000, 3, 0.3),
    ("blobs", 1000, 3, 1.0),
    ("blobs", 30_000, 30, 6.5),
    ("rings", 30_000, 30, 1.5),
    ("one cloud", 30_000, 30, 5.5),
]
_HDBSCAN_CASES = [
    ("blobs", 300_000, 3),
    ("rings", 300_000, 3),
    ("blobs", 1000, 3),
    ("blobs", 60_000, 10),
    ("rings", 60_000, 10),
    ("one cloud", 20_000, 10),
    ("blobs", 20_000, 30),
]


def _make_case(method, parameter, shape, row_count, column_count, peers):
    return Case(
        f"{method}, {shape}, {row_count:,} × {column_count}",
        _make_generator(_SHAPES[shape], row_count, column_count),
        f"SELECT cluster FROM {method}(t, {parameter}, columns := '^q', scale := 'none')",
        peers,
        _compute_ari,
        preprocess=np.asarray,
    )


def generate_cases():
    for shape, row_count, column_count, eps in _DBSCAN_CASES:
        yield _make_case("dbscan", eps, shape, row_count, column_count, _make_dbscan_peers(eps, column_count))
    for case in _HDBSCAN_CASES:
        yield _make_case("hdbscan", _MIN_SIZE, *case, {"fast_hdbscan": _run_fast_hdbscan})
