$job
SELECT $columns
FROM (SELECT *, row_number() OVER () AS __dc_position FROM (FROM __dc_rows $order)) AS __dc_rows
POSITIONAL JOIN __dc_results
WHERE CASE
    WHEN __dc_is_valid AND __dc_position = __dc_row THEN true
    -- When an outer LIMIT stops the rows early, DuckDB 2.0 still sends the remaining results, alone.
    WHEN __dc_position IS NULL THEN false
    ELSE error($order_error)
END
