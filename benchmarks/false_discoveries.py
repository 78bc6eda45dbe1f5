"""False discoveries in profiles."""

import re

import numpy as np
import pyarrow as pa

import duckclust

_CLUSTER_SIZES = [[300, 150, 34, 12, 4], [450, 400, 300, 200, 150], [2000, 1500, 1000, 500]]
_BATCH_COUNT, _SURVEYS_PER_BATCH = 10, 100
_PREVALENCES = [0.005, 0.01, 0.02, 0.03, 0.05, 0.08, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5] * 2
_QUERY = """
    SELECT avg((p_value < 0.05)::INT), avg((test = 'pooled')::INT),
           count(DISTINCT survey) FILTER (q_value <= 0.05) / count(DISTINCT survey),
           (SELECT count(DISTINCT survey) FILTER (array_to_string(map_values(letters), '') <> '')
                   / count(DISTINCT survey)
            FROM cluster_crosstab(surveys, by := 'survey', weights := 'w'))
    FROM cluster_profile(surveys, by := 'survey', weights := 'w')"""


def _generate_surveys(cluster_sizes, rng):
    """Return surveys in which no column depends on the cluster."""
    labels = np.tile(np.repeat(np.arange(len(cluster_sizes)), cluster_sizes), _SURVEYS_PER_BATCH)
    size = len(labels)
    columns = {"survey": np.arange(size) // sum(cluster_sizes), "cluster": labels, "w": rng.lognormal(0, 0.5, size)}
    columns |= {f"flag{i}": rng.random(size) < prevalence for i, prevalence in enumerate(_PREVALENCES)}
    columns |= {f"rating{i}": 1 + rng.choice(5, size, p=[0.05, 0.1, 0.2, 0.3, 0.35]) for i in range(8)}
    columns |= {"normal": rng.normal(size=size), "income": rng.lognormal(size=size)}
    return pa.table(columns | {"spend": rng.lognormal(size=size) * (rng.random(size) < 0.1)})


def main(pattern):
    con, rng = duckclust.connect(), np.random.default_rng(1)
    print("| Cluster sizes | p below 0.05 | Pooled tests | Surveys with any q ≤ 0.05 | Surveys with any letter |")
    print("|---|---|---|---|---|")
    for cluster_sizes in _CLUSTER_SIZES:
        if re.search(pattern, name := ", ".join(map(str, cluster_sizes))):
            rates = []
            for _ in range(_BATCH_COUNT):
                con.register("surveys", _generate_surveys(cluster_sizes, rng))
                rates += con.execute(_QUERY).fetchall()
            print(f"| {name} | {' | '.join(f'{rate:.1%}' for rate in np.mean(rates, axis=0))} |", flush=True)
