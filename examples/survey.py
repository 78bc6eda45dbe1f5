"""A weighted personality survey with missing values: by person, by question, then a second wave.

The answers are generated, not real: three segments, and four questions for each of three
traits.
"""

import numpy as np
import pyarrow as pa

import duckclust

TRAITS = ("calm", "outgoing", "orderly")
SEGMENT_MEANS = np.array([[1.0, 1.0, -0.5], [-1.0, 0.0, 1.0], [0.5, -1.2, -1.0]])


def generate_wave(row_count, proportions, seed):
    rng = np.random.default_rng(seed)
    traits = SEGMENT_MEANS[rng.choice(3, row_count, p=proportions)] + rng.normal(0, 0.4, (row_count, 3))
    columns = {
        "id": np.arange(row_count),
        "wt": rng.lognormal(0, 0.4, row_count),
        "age": rng.integers(18, 80, row_count),
    }
    for trait_index, trait in enumerate(TRAITS):
        for item in range(1, 5):
            answer = np.clip(np.rint(3 + traits[:, trait_index] + rng.normal(0, 0.7, row_count)), 1, 5).astype(int)
            columns[f"q_{trait}{item}"] = pa.array(answer, mask=rng.random(row_count) < 0.06)
    return pa.table(columns)


wave1, wave2 = generate_wave(3000, [0.5, 0.3, 0.2], seed=1), generate_wave(2000, [0.35, 0.3, 0.35], seed=2)
con = duckclust.connect()

print("By person: what sets each segment apart")
con.sql("CREATE TABLE model AS FROM cluster_fit(wave1, 3, columns := '^q_', weights := 'wt')")
con.sql("""
    WITH segments AS (FROM cluster_predict(wave1, model))
    SELECT cluster, variable, round(mean, 1) AS mean, round(overall, 1) AS overall
    FROM cluster_profile(segments)
    QUALIFY rank() OVER (PARTITION BY cluster ORDER BY abs(z) DESC) <= 2 ORDER BY ALL
""").show()

print("By question: the items fall into their traits")
con.sql("""
    SELECT cluster, string_agg(id, ' ') AS questions
    FROM hclust(wave1, 3, columns := '^q_', weights := 'wt', transpose := true,
                metric := 'abscorrelation', linkage := 'average')
    GROUP BY cluster ORDER BY cluster
""").show()

print("The second wave, scored with the first wave's model")
con.sql("UPDATE model SET name = ['Sociable', 'Careful', 'Reserved'][cluster]")
con.sql("""
    WITH waves AS (SELECT 1 AS wave, * FROM wave1 UNION ALL SELECT 2, * FROM wave2)
    SELECT cluster_name, wave, round(sum(wt) / sum(sum(wt)) OVER (PARTITION BY wave), 2) AS proportion
    FROM cluster_predict(waves, model) GROUP BY cluster_name, wave ORDER BY ALL
""").show()
