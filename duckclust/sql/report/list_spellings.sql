-- The most frequent texts of a column, with their typed values.
SELECT $column::VARCHAR AS spelling, any_value($value)
FROM report_rows
WHERE $condition
GROUP BY 1
ORDER BY count(*) DESC, 1
LIMIT $limit
