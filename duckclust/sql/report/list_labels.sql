SELECT $text, min($column) FROM report_rows
WHERE $text IS NOT NULL AND $condition
GROUP BY 1 ORDER BY 2 LIMIT $limit
