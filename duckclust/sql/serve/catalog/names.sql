-- Input to the catalog and its translation, as (kind, name). A relation, function or type in the file's main
-- schema takes precedence over the catalog's of the same name.
WITH functions AS MATERIALIZED (SELECT database_name, schema_name, function_name, function_type FROM duckdb_functions())
SELECT 'database', current_database()
UNION SELECT 'column_type', data_type FROM duckdb_columns() WHERE database_name = current_database() AND data_type IS NOT NULL
UNION SELECT 'table_function', lower(function_name) FROM functions WHERE function_type IN ('table', 'table_macro')
UNION SELECT 'keyword', keyword_name FROM duckdb_keywords() WHERE keyword_category IN ('reserved', 'type_function')
UNION SELECT 'keyword', unnest(regexp_split_to_array(  -- The rest of those that PostgreSQL quotes.
    'between bigint bit boolean char character coalesce current_catalog current_date current_role current_schema
    current_time current_timestamp current_user dec decimal exists extract float grant greatest grouping inout int
    integer interval least localtime localtimestamp national nchar none normalize nullif numeric out overlay position
    precision real row session_user setof smallint substring system_user time timestamp treat trim user values varchar',
    '\s+'
))
UNION SELECT kind, lower(name) FROM (
    SELECT 'relation', database_name, schema_name, table_name FROM duckdb_tables()
    UNION ALL SELECT 'relation', database_name, schema_name, view_name FROM duckdb_views() WHERE NOT internal
    UNION ALL SELECT 'type', database_name, schema_name, type_name FROM duckdb_types() WHERE NOT internal
    UNION ALL SELECT 'function', database_name, schema_name, function_name FROM functions
) AS objects(kind, database_name, schema_name, name)
WHERE database_name = current_database() AND schema_name = 'main'
