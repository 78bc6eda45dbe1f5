-- The label of the rows that meet the condition, unless other rows have it too.
SELECT min(label) FROM (
    SELECT $label AS label FROM report_rows GROUP BY 1 HAVING bool_and(coalesce($condition, false))
)
