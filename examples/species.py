"""Species counts under Bray-Curtis, with four linkages. The counts are generated, not real."""

import numpy as np
import pyarrow as pa

import duckclust

rng = np.random.default_rng(3)
habitat = np.repeat(["forest", "grass", "marsh"], 12)
abundance = rng.lognormal(1, 1.5, (3, 15)).repeat(12, axis=0) * rng.lognormal(0, 0.3, (36, 1))
counts = {f"species{j + 1}": column for j, column in enumerate(rng.poisson(abundance).T)}
sites = pa.table({"site": [f"{name}{i % 12 + 1}" for i, name in enumerate(habitat)], "habitat": habitat} | counts)

con = duckclust.connect()
print(f"{'linkage':10} cophenetic  coefficient  agreement with habitat")
for linkage in ("single", "complete", "average", "ward"):
    con.sql(f"CREATE OR REPLACE TABLE tree AS FROM hclust_tree(sites, '{linkage}', metric := 'bray', id := 'site')")
    [statistics] = con.sql("""
        WITH cut AS (FROM cutree(tree, 3) JOIN sites ON id = site)
        SELECT
            (SELECT corr(t.distance, d.distance)
             FROM cophenetic(tree) t JOIN dist(sites, 'site', metric := 'bray') d USING (a, b)),
            (SELECT coefficient FROM tree_summary(tree)),
            (SELECT agreement FROM cluster_compare(cut, b := 'habitat'))
    """).fetchall()
    print("{:10} {:10.2f} {:12.2f} {:10.2f}".format(linkage, *statistics))
