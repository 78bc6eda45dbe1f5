-- A macro's arguments are substituted into its subqueries, so the columns of the lookup tables have a prefix that
-- avoids name capture. Macros are bound in the client's search path, so they qualify what they use.
-- Clients can call those whose name does not start with two underscores.
CREATE MACRO quote_ident(identifier) AS
CASE WHEN regexp_full_match(identifier, '[a-z_][a-z0-9_]*') AND NOT list_contains($keywords, identifier)
     THEN identifier ELSE '"' || replace(identifier, '"', '""') || '"' END;
CREATE MACRO quote_literal(content) AS '''' || replace(content::TEXT, '''', '''''') || '''';
CREATE MACRO quote_nullable(content) AS coalesce(__dc_pg.quote_literal(content), 'NULL');
CREATE MACRO parse_ident(qualified_name) AS list_transform(
    regexp_extract_all(qualified_name, '"(?:[^"]|"")*"|[^.\s"]+'),
    lambda part: if(part[1] = '"', replace(part[2:-2], '""', '"'), lower(part))
);

-- The values of regclass and its kin: the OID, the text that is shown, and the spellings that are accepted.
CREATE TABLE object_names AS
SELECT kind AS __dc_kind, oid::UINTEGER AS __dc_oid, schema_name IN ('main', 'pg_catalog') AS __dc_is_visible,
       coalesce(display_name, if(__dc_is_visible, '', quote_ident(schema_name) || '.') || quote_ident(name)) AS __dc_name,
       [__dc_name, schema_name || '.' || name, $database || '.' || schema_name || '.' || name,
        if(__dc_is_visible, name, NULL)] AS __dc_spellings
FROM (
    SELECT 'regclass', oid, schema_name, table_name, NULL FROM relations
    UNION ALL SELECT 'regclass', oid, 'pg_catalog', name, NULL FROM (
        VALUES (1247, 'pg_type'), (1249, 'pg_attribute'), (1255, 'pg_proc'), (1259, 'pg_class'), (1262, 'pg_database'),
               (2606, 'pg_constraint'), (2615, 'pg_namespace'), (3079, 'pg_extension')
    ) AS system_tables(oid, name)
    UNION ALL SELECT 'regtype', oid, 'pg_catalog', typname, display_name FROM all_types
    UNION ALL SELECT 'regnamespace', oid, 'main', nspname, NULL FROM pg_namespace
    UNION ALL SELECT 'regrole', oid, 'main', rolname, NULL FROM pg_roles
    UNION ALL SELECT 'regproc', p.oid, nspname, proname, NULL FROM pg_proc AS p JOIN pg_namespace AS n ON n.oid = pronamespace
) AS objects(kind, oid, schema_name, name, display_name);
CREATE MACRO __normalize_name(object_name) AS lower(replace(object_name::TEXT, '"', ''));
CREATE TABLE object_keys AS
SELECT __dc_kind, __normalize_name(spelling) AS __dc_key, min(__dc_oid) AS __dc_oid
FROM (
    SELECT __dc_kind, __dc_oid, unnest(__dc_spellings) AS spelling FROM object_names
    UNION ALL SELECT 'regtype', typarray, typname || '[]' FROM base_types WHERE typarray <> 0
    UNION ALL VALUES ('regtype', 23, 'int'), ('regtype', 701, 'float'), ('regtype', 1700, 'decimal')
) GROUP BY ALL;

CREATE MACRO __find_oid(object_kind, object_name) AS (
    SELECT __dc_oid FROM __dc_pg.object_keys
    WHERE __dc_kind = object_kind AND __dc_key = __dc_pg.__normalize_name(object_name)
);
CREATE MACRO __find_name(object_kind, object_id) AS (
    SELECT __dc_name FROM __dc_pg.object_names WHERE __dc_kind = object_kind AND __dc_oid = object_id::BIGINT
);
CREATE MACRO __is_visible(object_kind, object_id) AS (
    SELECT __dc_is_visible FROM __dc_pg.object_names WHERE __dc_kind = object_kind AND __dc_oid = object_id::BIGINT
);
-- The translation calls these two for a cast to regclass or its kin, and for a cast from it to text.
CREATE MACRO __cast_to_oid(object_kind, object_name) AS coalesce(
    try_cast(object_name AS UINTEGER),
    __dc_pg.__find_oid(object_kind, object_name),
    error(CASE object_kind WHEN 'regclass' THEN 'relation' WHEN 'regtype' THEN 'type' WHEN 'regproc' THEN 'function'
                           WHEN 'regnamespace' THEN 'schema' ELSE 'role' END
          || ' "' || replace(object_name::TEXT, '"', '') || '" does not exist')
);
CREATE MACRO __cast_to_name(object_kind, object_id) AS
coalesce(__dc_pg.__find_name(object_kind, object_id), if(object_id = 0, '-', object_id::TEXT));

CREATE MACRO to_regclass(object_name) AS __dc_pg.__find_oid('regclass', object_name);
CREATE MACRO to_regtype(object_name) AS __dc_pg.__find_oid('regtype', object_name);
CREATE MACRO to_regproc(object_name) AS __dc_pg.__find_oid('regproc', object_name);
CREATE MACRO to_regnamespace(object_name) AS __dc_pg.__find_oid('regnamespace', object_name);
CREATE MACRO pg_table_is_visible(object_id) AS __dc_pg.__is_visible('regclass', object_id);
CREATE MACRO pg_type_is_visible(object_id) AS __dc_pg.__is_visible('regtype', object_id);
CREATE MACRO pg_function_is_visible(object_id) AS __dc_pg.__is_visible('regproc', object_id);
CREATE MACRO format_type(type_id, type_modifier) AS
CASE WHEN type_id::BIGINT IN (1700, 1231) AND type_modifier >= 4
     THEN format('numeric({},{}){}', (type_modifier - 4) // 65536, (type_modifier - 4) % 65536,
                 if(type_id::BIGINT = 1231, '[]', ''))
     WHEN type_id IS NOT NULL THEN coalesce(__dc_pg.__find_name('regtype', type_id), '???') END;

CREATE MACRO col_description(object_id, column_number) AS (
    SELECT __dc_text FROM __dc_pg.pg_description AS __dc_comments(__dc_oid, __dc_class, __dc_number, __dc_text)
    WHERE __dc_oid = object_id::BIGINT AND __dc_number = column_number
);
CREATE MACRO obj_description(object_id, catalog_name := NULL) AS __dc_pg.col_description(object_id, 0);
CREATE MACRO shobj_description(object_id, catalog_name) AS NULL::TEXT;

-- DuckDB records no size per table. The estimate is the uncompressed size, at 16 bytes for a variable-length value.
CREATE TABLE object_details AS
SELECT oid AS __dc_oid, definition AS __dc_definition, NULL::TEXT AS __dc_result,
       coalesce(row_count * (SELECT sum(if(attlen > 0, attlen, 16)) FROM pg_attribute WHERE attrelid = oid), 0)::BIGINT
           AS __dc_size
FROM relations
UNION ALL SELECT oid, array_to_string(parameters, ', '), if(returns_table, 'SETOF record', 'unknown'), NULL FROM macros;
CREATE MACRO __find_details(object_id) AS (
    SELECT __dc_details FROM __dc_pg.object_details AS __dc_details WHERE __dc_oid = object_id
);
CREATE MACRO pg_get_viewdef(relation_id, pretty := false) AS
__dc_pg.__find_details(__dc_pg.__cast_to_oid('regclass', relation_id)).__dc_definition;
CREATE MACRO pg_get_function_arguments(function_id) AS __dc_pg.__find_details(function_id).__dc_definition;
CREATE MACRO pg_get_function_identity_arguments(function_id) AS __dc_pg.pg_get_function_arguments(function_id);
CREATE MACRO pg_get_function_result(function_id) AS __dc_pg.__find_details(function_id).__dc_result;
CREATE MACRO pg_table_size(relation_id) AS __dc_pg.__find_details(__dc_pg.__cast_to_oid('regclass', relation_id)).__dc_size;
CREATE MACRO pg_relation_size(relation_id) AS __dc_pg.pg_table_size(relation_id);
CREATE MACRO pg_total_relation_size(relation_id) AS __dc_pg.pg_table_size(relation_id);
CREATE MACRO pg_indexes_size(relation_id) AS 0::BIGINT;
CREATE MACRO pg_database_size(database_id) AS $file_size::BIGINT;
CREATE MACRO pg_size_pretty(byte_count) AS
CASE WHEN abs(byte_count) < 10240 THEN byte_count::TEXT || ' bytes'
     WHEN abs(byte_count) < 10239.5 * 2 ** 10 THEN round(byte_count / 2 ** 10)::BIGINT::TEXT || ' kB'
     WHEN abs(byte_count) < 10239.5 * 2 ** 20 THEN round(byte_count / 2 ** 20)::BIGINT::TEXT || ' MB'
     WHEN abs(byte_count) < 10239.5 * 2 ** 30 THEN round(byte_count / 2 ** 30)::BIGINT::TEXT || ' GB'
     ELSE round(byte_count / 2 ** 40)::BIGINT::TEXT || ' TB' END;

-- The one user may read everything and change nothing. `privileges` is a comma-separated list.
CREATE MACRO __allows_any(privileges) AS regexp_matches(privileges, '(?i)(^|,)\s*(select|usage|connect|execute)\s*(,|$$)');
CREATE MACRO has_table_privilege(a, p) AS __dc_pg.__allows_any(p), (u, a, p) AS __dc_pg.__allows_any(p);
CREATE MACRO has_any_column_privilege(a, p) AS __dc_pg.__allows_any(p), (u, a, p) AS __dc_pg.__allows_any(p);
CREATE MACRO has_column_privilege(a, c, p) AS __dc_pg.__allows_any(p), (u, a, c, p) AS __dc_pg.__allows_any(p);
CREATE MACRO has_schema_privilege(a, p) AS __dc_pg.__allows_any(p), (u, a, p) AS __dc_pg.__allows_any(p);
CREATE MACRO has_database_privilege(a, p) AS __dc_pg.__allows_any(p), (u, a, p) AS __dc_pg.__allows_any(p);
CREATE MACRO has_function_privilege(a, p) AS __dc_pg.__allows_any(p), (u, a, p) AS __dc_pg.__allows_any(p);
CREATE MACRO pg_has_role(r, p) AS r::TEXT IN ('10', $user), (u, r, p) AS r::TEXT IN ('10', $user);

-- Without a subquery, which a table function's argument cannot contain.
CREATE MACRO current_setting(setting_name, missing_ok := false) AS coalesce(
    (getvariable('__dc_settings')::MAP(TEXT, TEXT))[lower(setting_name)],
    if(missing_ok, NULL, error('unrecognized configuration parameter "' || setting_name || '"'))
);
-- The server itself runs a SELECT of set_config calls. In any other query, only the value in force is accepted.
CREATE MACRO set_config(setting_name, new_value, is_local) AS
CASE WHEN lower(__dc_pg.current_setting(setting_name)) = lower(new_value) THEN new_value::TEXT
     ELSE error('set_config cannot change ' || setting_name || '. Use SET.') END;

CREATE MACRO array_lower(items, dimension) AS CASE WHEN len(items) > 0 AND dimension = 1 THEN 1 END;
CREATE MACRO array_upper(items, dimension) AS CASE WHEN len(items) > 0 AND dimension = 1 THEN len(items)::INTEGER END;
CREATE MACRO array_remove(items, removed) AS list_filter(items, lambda __dc_item: __dc_item IS DISTINCT FROM removed);
CREATE MACRO current_schemas(include_implicit) AS if(include_implicit, ['pg_catalog', 'main'], ['main']);
CREATE MACRO pg_get_userbyid(role_id) AS $user;
CREATE MACRO pg_encoding_to_char(encoding_id) AS 'UTF8';
CREATE MACRO pg_client_encoding() AS 'UTF8';
CREATE MACRO pg_my_temp_schema() AS 0::UINTEGER;
CREATE MACRO pg_tablespace_location(tablespace_id) AS '';
CREATE MACRO pg_is_in_recovery() AS false;
CREATE MACRO pg_advisory_unlock_all() AS '';  -- No lock can be taken.
CREATE MACRO pg_get_keywords() AS TABLE SELECT keyword_name AS word FROM duckdb_keywords();

-- These describe the objects in empty.sql.
CREATE MACRO pg_get_expr(node_tree, relation_id, pretty := false) AS node_tree;
CREATE MACRO pg_get_constraintdef(object_id, pretty := false) AS NULL::TEXT;
CREATE MACRO pg_get_indexdef(object_id, column_number := 0, pretty := false) AS NULL::TEXT;
CREATE MACRO pg_get_ruledef(object_id, pretty := false) AS NULL::TEXT;
CREATE MACRO pg_get_triggerdef(object_id, pretty := false) AS NULL::TEXT;
CREATE MACRO pg_get_partkeydef(relation_id) AS NULL::TEXT;
CREATE MACRO pg_get_serial_sequence(relation_name, column_name) AS NULL::TEXT;
CREATE MACRO pg_get_statisticsobjdef_columns(object_id) AS NULL::TEXT;
CREATE MACRO pg_get_function_sqlbody(function_id) AS NULL::TEXT;
CREATE MACRO pg_available_extensions() AS TABLE SELECT '' AS name, '' AS default_version, '' AS comment WHERE false;
CREATE MACRO pg_collation_is_visible(object_id) AS true;
CREATE MACRO pg_relation_is_publishable(relation_id) AS false;
CREATE MACRO pg_partition_ancestors(relation_id) AS unnest([]::UINTEGER[]);
CREATE MACRO _pg_expandarray(items) AS {'x': items[1], 'n': 1};
