-- The views of information_schema that differ from DuckDB's. Its views of keys and character sets are used as they are.
CREATE TABLE information_schema_schemata AS
SELECT $database AS catalog_name, nspname AS schema_name, $user AS schema_owner,
       NULL::TEXT AS default_character_set_catalog, NULL::TEXT AS default_character_set_schema,
       NULL::TEXT AS default_character_set_name, NULL::TEXT AS sql_path
FROM pg_namespace;

CREATE TABLE information_schema_tables AS
SELECT $database AS table_catalog, schema_name AS table_schema, table_name,
       if(kind = 'r', 'BASE TABLE', 'VIEW') AS table_type, NULL::TEXT AS self_referencing_column_name,
       NULL::TEXT AS reference_generation, NULL::TEXT AS user_defined_type_catalog,
       NULL::TEXT AS user_defined_type_schema, NULL::TEXT AS user_defined_type_name, 'NO' AS is_insertable_into,
       'NO' AS is_typed, NULL::TEXT AS commit_action, comment AS table_comment
FROM relations;

CREATE TABLE information_schema_views AS
SELECT $database AS table_catalog, schemaname AS table_schema, viewname AS table_name, definition AS view_definition,
       'NONE' AS check_option, 'NO' AS is_updatable, 'NO' AS is_insertable_into, 'NO' AS is_trigger_updatable,
       'NO' AS is_trigger_deletable, 'NO' AS is_trigger_insertable_into
FROM pg_views;

CREATE TABLE information_schema_columns (
    table_catalog TEXT DEFAULT $database, table_schema TEXT, table_name TEXT, column_name TEXT, ordinal_position INTEGER,
    column_default TEXT, is_nullable TEXT, data_type TEXT, character_maximum_length INTEGER,
    character_octet_length INTEGER, numeric_precision INTEGER, numeric_precision_radix INTEGER, numeric_scale INTEGER,
    datetime_precision INTEGER, interval_type TEXT, interval_precision INTEGER, character_set_catalog TEXT,
    character_set_schema TEXT, character_set_name TEXT, collation_catalog TEXT, collation_schema TEXT,
    collation_name TEXT, domain_catalog TEXT, domain_schema TEXT, domain_name TEXT, udt_catalog TEXT DEFAULT $database,
    udt_schema TEXT DEFAULT 'pg_catalog', udt_name TEXT, scope_catalog TEXT, scope_schema TEXT, scope_name TEXT,
    maximum_cardinality INTEGER, dtd_identifier TEXT, is_self_referencing TEXT DEFAULT 'NO',
    is_identity TEXT DEFAULT 'NO', identity_generation TEXT, identity_start TEXT, identity_increment TEXT,
    identity_maximum TEXT, identity_minimum TEXT, identity_cycle TEXT DEFAULT 'NO', is_generated TEXT DEFAULT 'NEVER',
    generation_expression TEXT, is_updatable TEXT DEFAULT 'NO', column_comment TEXT
);
INSERT INTO information_schema_columns BY NAME
SELECT schema_name AS table_schema, table_name, column_name, column_index AS ordinal_position, column_default,
       if(is_nullable, 'YES', 'NO') AS is_nullable, if(typelem = 0, display_name, 'ARRAY') AS data_type,
       typname AS udt_name, column_index AS dtd_identifier, comment AS column_comment,
       CASE WHEN typname = 'text' THEN 1 << 30 END AS character_octet_length,
       CASE WHEN typname LIKE 'int_' THEN 8 * typlen WHEN typname = 'float4' THEN 24 WHEN typname = 'float8' THEN 53
            WHEN typname = 'numeric' AND modifier >= 4 THEN (modifier - 4) // 65536 END AS numeric_precision,
       CASE WHEN typname = 'numeric' THEN 10 WHEN typcategory = 'N' THEN 2 END AS numeric_precision_radix,
       CASE WHEN typname LIKE 'int_' THEN 0
            WHEN typname = 'numeric' AND modifier >= 4 THEN (modifier - 4) % 65536 END AS numeric_scale,
       CASE WHEN typname = 'date' THEN 0 WHEN typcategory IN ('D', 'T') THEN 6 END AS datetime_precision
FROM relation_columns JOIN all_types ON oid = type_oid ORDER BY relation_oid, column_index;
