"""Euclidean distance clusters shoppers by how much they buy; correlation distance by what they buy.

The baskets are generated, not real: two tastes, each at two levels of spending.
"""

import numpy as np
import pyarrow as pa

import duckclust

rng = np.random.default_rng(4)
is_cook, is_heavy_spender = rng.random(600) < 0.6, rng.random(600) < 0.4
expected_counts = (
    np.where(is_cook[:, None], [9, 8, 6, 3, 4, 3], [4, 3, 5, 9, 8, 6]) * np.where(is_heavy_spender, 12, 3)[:, None]
)
aisles = ("vegetables", "flour", "dairy", "ready_meals", "snacks", "drinks")
true_labels = {
    "taste": np.where(is_cook, "cooks", "convenience"),
    "spending": np.where(is_heavy_spender, "heavy", "light"),
}
shoppers = pa.table(dict(zip(aisles, rng.poisson(expected_counts).T, strict=True)) | true_labels)

con = duckclust.connect()
for metric in ("euclidean", "correlation"):
    print(metric)
    con.sql(f"""
        SELECT cluster, taste, spending, count(*) AS shoppers
        FROM kmeans(shoppers, 2, metric := '{metric}') GROUP BY ALL ORDER BY ALL
    """).show()
