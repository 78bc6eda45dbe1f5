-- Whether each cluster has one label, and whether each label also has one cluster.
WITH pairs AS (
    SELECT DISTINCT row($by) AS grouping_key, cluster AS number, $label AS label FROM report_rows
)
SELECT count(*) = count(DISTINCT row(grouping_key, number)) AS is_merging,
    is_merging AND count(label) = count(DISTINCT row(grouping_key, label)) FILTER (label IS NOT NULL)
FROM pairs
