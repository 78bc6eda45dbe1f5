SELECT min(value), max(value), bool_and(value = round(value))
FROM (SELECT $value AS value FROM report_rows)
WHERE isfinite(value)
