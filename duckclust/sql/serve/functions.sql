-- Input to the guard: the built-in table functions, and each stored macro as a query.
SELECT DISTINCT
    lower(function_name),
    database_name = 'system' AND function_type IN ('table', 'table_macro'),
    CASE WHEN database_name = 'system' THEN NULL
         WHEN function_type = 'macro' THEN 'SELECT ' || macro_definition
         ELSE macro_definition END
FROM duckdb_functions()
WHERE database_name <> 'temp'
