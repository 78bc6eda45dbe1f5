"""Recovery of many separated clusters of unequal size."""

import numpy as np

from benchmarks import data, harness

# (k, smallest cluster size, largest cluster size, column count, SD of the centers in within-cluster SDs)
SHAPES = [(40, 10, 5000, 10, spread) for spread in (15, 40, 150)]
SHAPES += [(20, 50, 50_000, 8, 30), (30, 30, 30_000, 2, 300)]


def main(pattern):
    from sklearn.cluster import KMeans

    import duckclust

    connection = duckclust.connect()
    print("| Runs of 10 that recover every cluster | kmeans | clara | scikit-learn, 10 starts |\n|---|---|---|---|")
    for k, min_size, max_size, column_count, spread in SHAPES:
        true_labels = np.arange(k).repeat(np.geomspace(min_size, max_size, k).astype(int))
        recovery_counts = np.zeros(3, int)
        for seed in range(10):
            rng = np.random.default_rng(seed)
            rows = rng.normal(0, spread, (k, column_count))[true_labels] + rng.normal(
                size=(len(true_labels), column_count)
            )
            harness.load_table(connection, rows, {})
            queries = (f"SELECT cluster FROM {name}(t, {k})" for name in ("kmeans", "clara"))
            labellings = [connection.sql(query).fetchnumpy()["cluster"] for query in queries]
            labellings.append(KMeans(k, n_init=10, random_state=0).fit(data.standardize(rows)).labels_)
            recovery_counts += [
                len(np.unique(labels * k + true_labels)) == len(np.unique(labels)) == k for labels in labellings
            ]
        name = f"{k} clusters of {min_size} to {max_size:,} rows, {column_count} columns, centres spread by {spread} SD"
        print(f"| {name} | {' | '.join(map(str, recovery_counts))} |", flush=True)
