"""Choose k, fit and validate, on the Palmer penguins (Gorman, Williams and Fraser 2014; CC0)."""

from importlib.resources import files

import duckclust

con = duckclust.connect()
con.read_csv(str(files("duckclust") / "data" / "penguins.csv"), na_values="NA").create("penguins")

print("How many clusters do the four measurements suggest?")
con.sql("""
    SELECT k, count(*) AS votes, string_agg(index, ', ') AS indices
    FROM choose_k(penguins, range(2, 10), columns := '_mm$|_g$')
    WHERE best AND index <> 'vote' GROUP BY k ORDER BY votes DESC
""").show(max_width=120)

con.sql("CREATE TABLE segments AS FROM kmeans(penguins, 3, columns := '_mm$|_g$')")
print("Three clusters: silhouette, stability and agreement with species")
con.sql("""
    SELECT cluster, n, round(silhouette, 2) AS silhouette, round(jaccard, 2) AS jaccard
    FROM cluster_summary(segments)
    JOIN cluster_stability(penguins, 3, columns := '_mm$|_g$') USING (cluster) ORDER BY cluster
""").show()
con.sql("SELECT round(ari, 2) AS ari, matching FROM cluster_compare(segments, b := 'species')").show()

# A known result. On these rows, unscaled, with complete linkage, NbClust's majority is 3: six
# votes, against five for 2. Silhouette and Dunn select the same k as there. The vote here
# differs, because the indices follow their papers: NbClust does not centre its total scatter, and
# has its own friedman, rubin, cindex and mcclain. The table in docs/judging.md has the details.
print("The 333 complete penguins, unscaled, with complete linkage:")
con.sql("""
    CREATE TABLE index_values AS
    FROM choose_k('FROM penguins WHERE sex IS NOT NULL', range(2, 10), method := 'hclust',
                  columns := '_mm$|_g$', scale := 'none')
""")
con.sql("SELECT index, k, round(value, 4) FROM index_values WHERE best AND index IN ('silhouette', 'dunn')").show()
con.sql("SELECT k, string_agg(index, ', ') AS indices FROM index_values WHERE best GROUP BY k ORDER BY k").show(
    max_width=120
)
