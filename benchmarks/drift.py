"""False alarms and detection rates of cluster_drift, on generated waves."""

import re
from collections import Counter

import numpy as np
import pyarrow as pa

FIT_COUNT = 10  # For each case, each with a population of its own.
# (population, column count, fitted rows, arguments of cluster_fit)
NULL_CASES = [
    *(("scales", 12, count, "4") for count in (50, 1000, 20_000)),
    *((name, 200, count, "4") for name in ("scales", "noise", "lognormal", "cauchy") for count in (50, 500)),
    *((name, 3, count, "8") for name in ("noise", "lognormal", "cauchy") for count in (50, 2000)),
    ("noise", 30, 200, "10"),
    ("lognormal", 12, 100, "3, transform := 'log'"),
    *((name, 12, count, "4, weights := 'w'") for name in ("scales", "lognormal") for count in (100, 2000)),
    *(("scales", 12, count, "4, weights := 'stratum_w'") for count in (100, 2000)),
    ("scales", 12, 2000, "3, by := 'g'"),
    ("scales", 12, 300, "4, missing := 'drop'"),
    ("scales", 20, 100, "4, metric := 'correlation'"),
    ("normal", 30, 100, "3, metric := 'mahalanobis'"),
    ("scales", 30, 60, "8, method := 'pam'"),
    ("noise", 30, 300, "5, method := 'hclust', linkage := 'average'"),
    ("nominal", 8, 100, "4, method := 'pam', metric := 'gower'"),
    ("nominal", 8, 100, "4"),
    *((name, 10, count, "3, method := 'gmm'") for name in ("normal", "lognormal") for count in (60, 1000)),
    ("normal", 10, 150, "3, method := 'gmm', covariance := 'full'"),
    *(("scales", width, count, "4, method := 'latent_class'") for width, count in ((12, 80), (12, 1000), (100, 300))),
]
WAVE_SIZES = (50, 1000, 20_000)
# (change, population, the new value of x1)
CHANGES = [
    ("Units × 100", "lognormal", "x1 * 100"),
    ("Units × 2.2", "lognormal", "x1 * 2.2"),
    ("Units ÷ 100, centred values", "normal", "x1 / 100"),
    ("Five points become seven", "scales", "round(1 + (x1 - 1) * 1.5)"),
    ("Coded from 0", "scales", "x1 - 1"),
    ("Reversed scale", "scales", "6 - x1"),
    ("A new level in 10% of rows", "nominal", "if(u < 0.1, 'new', x1)"),
    ("25% more missing", "scales", "if(u < 0.25, NULL, x1)"),
    ("Mean up by half an SD", "normal", "x1 + (SELECT stddev(x1) / 2 FROM wave)"),
    ("Half of cluster 1 is gone", "scales", None),
]


def generate_wave(population, width, row_count, population_seed, seed):
    """Four segments, except in noise. w is a log-normal weight, and stratum_w is 12 where x1 is high."""
    centers = np.random.default_rng(population_seed).normal(size=(4, width)) * (population != "noise")
    rng = np.random.default_rng([population_seed, seed])
    latent = centers[rng.choice(4, row_count, p=[0.4, 0.3, 0.2, 0.1])] + rng.normal(size=(row_count, width))
    values = latent
    if population == "scales":
        values = np.where(rng.random(latent.shape) < 0.03, np.nan, np.clip(np.rint(3 + latent), 1, 5))
    elif population == "lognormal":
        values = 100 * np.exp(latent)
    elif population == "cauchy":
        values = latent + rng.standard_cauchy(latent.shape)
    elif population == "nominal":  # With rare levels, which a small fit misses.
        values = np.array(list("abcdefghijklmnop"))[np.clip(np.rint(8 + 1.2 * latent), 0, 15).astype(int)]
    columns = {f"x{j + 1}": pa.array(values[:, j], from_pandas=True) for j in range(width)}
    strata = np.where(latent[:, 0] - centers[:, 0].max() > 1, 12.0, 1.0)
    extras = {"w": rng.lognormal(size=row_count), "stratum_w": strata, "g": rng.integers(10, size=row_count)}
    return pa.table(columns | extras | {"u": rng.random(row_count)})


def fit_model(connection, population, width, row_count, arguments, seed):
    connection.register("fitted", generate_wave(population, width, row_count, seed, 0))
    columns = [f"x{j + 1}" for j in range(width)]
    connection.execute(f"CREATE OR REPLACE TABLE model AS FROM cluster_fit(fitted, {arguments}, columns := {columns})")


def list_drifted(connection, query):
    query = f"SELECT variable, test FROM cluster_drift($${query}$$, model) WHERE drifted"
    return dict(connection.execute(query).fetchall())


def print_false_alarms(connection, pattern):
    sizes = " | ".join(f"{size:,} new rows" for size in WAVE_SIZES)
    print(f"| Waves of {FIT_COUNT} with any false alarm | The fitted rows | {sizes} | Tests |\n{'|---' * 6}|")
    for population, width, row_count, arguments in NULL_CASES:
        if not re.search(pattern, name := f"{population}, {row_count:,} × {width}, k := {arguments}"):
            continue
        counts, tests = np.zeros(1 + len(WAVE_SIZES), int), Counter()
        for seed in range(FIT_COUNT):
            fit_model(connection, population, width, row_count, arguments, seed)
            for index, size in enumerate((row_count, *WAVE_SIZES)):
                connection.register("wave", generate_wave(population, width, size, seed, index))
                drifted = list_drifted(connection, "FROM wave")
                counts[index] += bool(drifted)
                tests.update(drifted.values())
        print(f"| {name} | {' | '.join(map(str, counts))} | {', '.join(tests)} |", flush=True)


def print_detections(connection, pattern):
    sizes = (50, 200, 1000)
    print(f"\n| Waves of {2 * FIT_COUNT} found | {' | '.join(f'{size:,} rows' for size in sizes)} | Tests |")
    print(f"{'|---' * 5}|")
    for change, population, expression in CHANGES:
        if not re.search(pattern, f"change: {change}"):
            continue
        query = f"SELECT * REPLACE ({expression} AS x1) FROM wave"
        if not expression:
            query = "FROM cluster_predict(wave, model) WHERE cluster > 1 OR u < 0.5"
        counts, tests = np.zeros(len(sizes), int), Counter()
        for seed in range(2 * FIT_COUNT):
            fit_model(connection, population, 12, 1000, "4", seed)
            for index, size in enumerate(sizes):
                connection.register("wave", generate_wave(population, 12, size, seed, index + 1))
                if test := list_drifted(connection, query).get("x1" if expression else "(cluster shares)"):
                    counts[index] += 1
                    tests[test] += 1
        summary = ", ".join(f"{test} {count}" for test, count in tests.most_common())
        print(f"| {change} | {' | '.join(map(str, counts))} | {summary} |", flush=True)


def main(pattern):
    import duckclust

    connection = duckclust.connect()
    print_false_alarms(connection, pattern)
    print_detections(connection, pattern)
