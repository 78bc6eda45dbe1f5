"""How often each index finds the number of clusters.

`python -m benchmarks.cluster_count PATH` adds the sets in a table of dataset, label and features (a list).
"""

import re
import sys
from functools import partial

import numpy as np

from benchmarks import harness

INDICES = ["recommended", "vote", "silhouette", "gap"]
FIRST_SEED = 9000  # The rule was developed on lower seeds.


def generate_survey(rng):
    """Return (answers, k) for segments of unequal size. Each respondent shifts all answers by a response style."""
    k, item_count, row_count = rng.integers(3, 8), rng.integers(12, 31), rng.integers(600, 3001)
    level_count, sizes = rng.choice([5, 7]), rng.uniform(1, 4, k)
    centers = rng.normal(0, rng.uniform(0.6, 0.9), (k, item_count))
    scores = centers[rng.choice(k, row_count, p=sizes / sizes.sum())] + rng.normal(0, 0.8, (row_count, item_count))
    scores += rng.normal(0, rng.uniform(0.2, 0.6), (row_count, 1))
    return _round_to_scale(scores, level_count), k


def generate_binary_classes(rng):
    k, item_count, row_count = rng.integers(2, 6), rng.integers(12, 25), rng.integers(600, 3001)
    sizes, probabilities = rng.uniform(1, 3, k), rng.choice([0.15, 0.8], (k, item_count))
    labels = rng.choice(k, row_count, p=sizes / sizes.sum())
    return (rng.random((row_count, item_count)) < probabilities[labels]).astype(np.int32), k


def generate_unclustered(kind, rng):
    shape = row_count, item_count = rng.integers(300, 3001), rng.integers(4, 21)
    if kind == "binary":
        return (rng.random(shape) < rng.uniform(0.1, 0.7, item_count)).astype(np.int32), 1
    if kind == "five-point":
        thresholds = rng.dirichlet(np.full(5, 3.0), item_count).cumsum(axis=1)
        return 1 + (rng.random((*shape, 1)) > thresholds).sum(axis=2), 1
    if kind == "skewed":
        return rng.lognormal(0, rng.uniform(0.4, 1.0), shape), 1
    if kind == "uniform":
        return rng.random((row_count, item_count // 2)), 1
    factor_count = rng.integers(1, 4)
    loadings = rng.uniform(0.5, 1.0, item_count) * (np.arange(item_count) % factor_count == np.c_[:factor_count])
    scores = rng.normal(size=(row_count, factor_count)) @ loadings + rng.normal(0, 0.7, shape)
    return scores if kind == "cloud" else _round_to_scale(scores + rng.normal(0.3, 0.4, item_count), 5), 1


def _round_to_scale(scores, level_count):
    return np.clip(np.rint((level_count + 1) / 2 + scores * (level_count - 1) / 4), 1, level_count).astype(np.int32)


# name: (generator, table count)
FAMILIES = {
    "Surveys with 3 to 7 segments": (generate_survey, 40),
    "Yes/no items with 2 to 5 classes": (generate_binary_classes, 10),
    "Independent yes/no items": (partial(generate_unclustered, "binary"), 10),
    "Independent five-point items": (partial(generate_unclustered, "five-point"), 10),
    "Independent log-normal columns": (partial(generate_unclustered, "skewed"), 10),
    "Uniform noise": (partial(generate_unclustered, "uniform"), 10),
    "One correlated Gaussian": (partial(generate_unclustered, "cloud"), 10),
    "One correlated Gaussian, on five points": (partial(generate_unclustered, "rounded cloud"), 10),
}


def read_labelled_sets(connection, path):
    query = "SELECT list(features), count(DISTINCT label) FROM query_table(?) GROUP BY dataset ORDER BY dataset"
    return [(np.array(rows), k) for rows, k in connection.execute(query, [path]).fetchall()]


def main(pattern, labelled_path=None):
    import duckclust

    connection = duckclust.connect()

    def print_hit_counts(name, tables):
        hit_counts = np.zeros(len(INDICES), int)
        for rows, k in tables:
            harness.load_table(connection, rows, {})
            best_ks = dict(connection.sql("SELECT index, k FROM choose_k(t) WHERE best").fetchall())
            hit_counts += [best_ks.get(index) == k for index in INDICES]
        print(f"| {name} | {len(tables)} | {' | '.join(map(str, hit_counts))} |", flush=True)

    print(f"| Data | Tables | {' | '.join(f'`{index}`' for index in INDICES)} |\n|---|---|---|---|---|---|")
    for name, (generate, count) in FAMILIES.items():
        if re.search(pattern, name):
            print_hit_counts(name, [generate(np.random.default_rng(FIRST_SEED + i)) for i in range(count)])
    if labelled_path:
        print_hit_counts("Labelled sets", read_labelled_sets(connection, labelled_path))


if __name__ == "__main__":
    main("", *sys.argv[1:])
