-- The segments' sizes and silhouettes.
CREATE OR REPLACE TEMP TABLE summary AS
WITH weighted AS (
    SELECT cluster, coalesce($weight, 0)::DOUBLE AS weight FROM segments WHERE cluster IS NOT NULL
), sizes AS (
    SELECT cluster, count(*) AS n, sum(weight) / sum(sum(weight)) OVER () AS share,
        coalesce(sum(weight) ** 2 / nullif(sum(weight ** 2), 0), 0) AS effective_n,
        count(*) FILTER (weight = 0) AS zero_weight_count
    FROM weighted GROUP BY cluster
)
SELECT sizes.*, quality.silhouette, coalesce(quality.exact, true) AS exact
FROM sizes LEFT JOIN $quality AS quality USING (cluster)
ORDER BY cluster;
