"""The typing tool against scikit-learn's forward selection with linear discriminant analysis."""

import re
import warnings
from functools import partial

import numpy as np

from benchmarks import cluster_count, data, harness

SEED_COUNT = 5
ACCURACY_HEADER = """\
| Data | Questions | duckclust | scikit-learn | Difference: lowest, highest | duckclust's own estimate |
|---|---|---|---|---|---|"""


def fit_peer(rows, labels, question_count):
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
    from sklearn.feature_selection import SequentialFeatureSelector
    from sklearn.pipeline import make_pipeline

    selector = SequentialFeatureSelector(LinearDiscriminantAnalysis(), n_features_to_select=question_count)
    return make_pipeline(selector, LinearDiscriminantAnalysis()).fit(rows, labels)


def _label_by_kmeans(rows, k):
    from sklearn.cluster import KMeans

    return rows, KMeans(k, n_init=3, random_state=0).fit_predict(data.standardize(rows))


def _generate_correlated(rng, is_skewed):
    """Items that load on five factors, without clusters of their own."""
    scores = rng.normal(size=(3000, 5)) @ rng.normal(0, 0.4, (5, 24)) + rng.normal(0, 0.7, (3000, 24))
    return _label_by_kmeans(np.exp(0.7 * scores) if is_skewed else np.clip(np.rint(3 + scores), 1, 5), 5)


def _load_public_set(name, rng):
    from sklearn import datasets

    rows, labels = getattr(datasets, f"load_{name}")(return_X_y=True)
    return rows[:, (rows != 0).mean(axis=0) > 0.05], labels  # The peer fails on a column that is constant in a fold.


# By name: a function from a random generator to (rows, labels), and the number of questions.
DATA_SETS = {
    "Segments with response styles": (lambda rng: _label_by_kmeans(*cluster_count.generate_survey(rng)), 6),
    "Binary classes": (lambda rng: _label_by_kmeans(*cluster_count.generate_binary_classes(rng)), 5),
    "Correlated five-point items": (partial(_generate_correlated, is_skewed=False), 8),
    "Skewed amounts": (partial(_generate_correlated, is_skewed=True), 6),
    "Wine": (partial(_load_public_set, "wine"), 4),
    "Breast cancer": (partial(_load_public_set, "breast_cancer"), 5),
    "Digits": (partial(_load_public_set, "digits"), 8),
}


def measure_accuracy(connection, generate_rows, question_count, seed):
    """Fit a random half of the rows. Return both accuracies on the other half, and duckclust's cross-validated one."""
    rng = np.random.default_rng(seed)
    rows, labels = generate_rows(rng)
    train, test = np.array_split(rng.permutation(len(rows)), 2)
    harness.load_table(connection, rows[train], {"cluster": labels[train]})
    harness.load_table(connection, rows[test], {"label": labels[test]}, "new_rows")
    connection.execute(f"CREATE OR REPLACE TABLE m AS FROM cluster_typing(t, {question_count})").fetchall()
    [(accuracy,)] = connection.sql("SELECT avg((cluster = label)::INT) FROM cluster_predict(new_rows, m)").fetchall()
    [(estimate,)] = connection.sql("SELECT DISTINCT overall_accuracy FROM m").fetchall()
    return accuracy, fit_peer(rows[train], labels[train], question_count).score(rows[test], labels[test]), estimate


def generate_cases():
    for row_count in (1000, 12_000, 1_000_000):
        peers = {"scikit-learn": lambda rows, extra_columns: fit_peer(rows, extra_columns["cluster"], 9)}
        yield harness.Case(
            f"cluster_typing, {row_count:,} × 45",
            data.make_generator(data.generate_survey, row_count, 45, 5, label_column="cluster"),
            "SELECT spec FROM cluster_typing(t, questions := 9)",
            peers if row_count < 100_000 else {},
        )


def main(pattern):
    import duckclust

    warnings.simplefilter("ignore")
    print(harness.HEADER)
    for case in generate_cases():
        if re.search(pattern, case.name):
            print(harness.measure_and_format(case), flush=True)
    print(f"\n{ACCURACY_HEADER}")
    with duckclust.connect() as connection:
        for name, (generate_rows, question_count) in DATA_SETS.items():
            if re.search(pattern, name):
                measure_seed = partial(measure_accuracy, connection, generate_rows, question_count)
                results = 100 * np.array([measure_seed(seed) for seed in range(SEED_COUNT)])
                (accuracy, peer_accuracy, estimate), differences = results.mean(axis=0), results[:, 0] - results[:, 1]
                print(
                    f"| {name} | {question_count} | {accuracy:.1f}% | {peer_accuracy:.1f}% | "
                    f"{differences.min():+.1f}, {differences.max():+.1f} | {estimate:.1f}% |",
                    flush=True,
                )
