-- The objects in the served file. PostgreSQL reserves the OIDs below 16384, so DuckDB's are offset.
CREATE TABLE pg_namespace (oid UINTEGER, nspname TEXT, nspowner UINTEGER DEFAULT 10, nspacl TEXT[]);
INSERT INTO pg_namespace (oid, nspname)
VALUES (11, 'pg_catalog')
UNION ALL SELECT oid + 16384, schema_name FROM duckdb_schemas() WHERE database_name = $database;

CREATE TABLE relations AS
SELECT table_oid + 16384 AS oid, schema_oid + 16384 AS schema_oid, schema_name, table_name, 'r' AS kind,
       estimated_size AS row_count, comment, NULL::TEXT AS definition
FROM duckdb_tables() WHERE database_name = $database
UNION ALL
SELECT view_oid + 16384, schema_oid + 16384, schema_name, view_name, 'v', NULL, comment,
       regexp_replace(sql, '^CREATE VIEW (?:"[^"]*"|[^"])*? AS ', '')
FROM duckdb_views() WHERE database_name = $database AND NOT internal;

-- Each column has the type that it has on the wire.
CREATE TABLE relation_columns AS
SELECT table_oid + 16384 AS relation_oid, schema_name, table_name, column_name, column_index, is_nullable, comment,
       column_default, type_oid, modifier
FROM duckdb_columns() JOIN (VALUES $column_types) AS wire_types(data_type, type_oid, modifier) USING (data_type)
WHERE database_name = $database AND NOT internal
ORDER BY table_oid, column_index;

CREATE TABLE pg_class (
    oid UINTEGER, relname TEXT, relnamespace UINTEGER, reltype UINTEGER DEFAULT 0, reloftype UINTEGER DEFAULT 0,
    relowner UINTEGER DEFAULT 10, relam UINTEGER, relfilenode UINTEGER DEFAULT 0, reltablespace UINTEGER DEFAULT 0,
    relpages INTEGER DEFAULT 0, reltuples FLOAT, reltoastrelid UINTEGER DEFAULT 0, relhasindex BOOLEAN DEFAULT false,
    relisshared BOOLEAN DEFAULT false, relpersistence pg_char DEFAULT 'p', relkind pg_char, relnatts SMALLINT,
    relchecks SMALLINT DEFAULT 0, relhasrules BOOLEAN DEFAULT false, relhastriggers BOOLEAN DEFAULT false,
    relhassubclass BOOLEAN DEFAULT false, relrowsecurity BOOLEAN DEFAULT false,
    relforcerowsecurity BOOLEAN DEFAULT false, relispopulated BOOLEAN DEFAULT true, relreplident pg_char DEFAULT 'd',
    relispartition BOOLEAN DEFAULT false, relacl TEXT[], reloptions TEXT[], relpartbound TEXT
);
INSERT INTO pg_class (oid, relname, relnamespace, relam, reltuples, relkind, relnatts)
SELECT oid, table_name, schema_oid, if(kind = 'r', 2, 0), coalesce(row_count, -1), kind,
       (SELECT count(*) FROM relation_columns WHERE relation_oid = oid)
FROM relations;

CREATE TABLE pg_attribute (
    attrelid UINTEGER, attname TEXT, atttypid UINTEGER, attlen SMALLINT, attnum SMALLINT, atttypmod INTEGER,
    attndims SMALLINT, attstorage pg_char, attcompression pg_char DEFAULT '', attnotnull BOOLEAN,
    atthasdef BOOLEAN DEFAULT false, attidentity pg_char DEFAULT '', attgenerated pg_char DEFAULT '',
    attisdropped BOOLEAN DEFAULT false, attislocal BOOLEAN DEFAULT true, attinhcount SMALLINT DEFAULT 0,
    attcollation UINTEGER DEFAULT 0, attstattarget SMALLINT DEFAULT -1, attacl TEXT[], attoptions TEXT[],
    attfdwoptions TEXT[]
);
INSERT INTO pg_attribute (attrelid, attname, atttypid, attlen, attnum, atttypmod, attndims, attstorage, attnotnull)
SELECT relation_oid, column_name, type_oid, typlen, column_index, modifier, typelem <> 0, typstorage, NOT is_nullable
FROM relation_columns JOIN pg_type ON oid = type_oid ORDER BY relation_oid, column_index;

-- The clustering functions, the file's macros and the types' I/O functions.
CREATE TABLE macros AS
SELECT 2000000000 + row_number() OVER (ORDER BY schema_name, function_name, parameters) AS oid, schema_name,
       function_name, parameters, function_type = 'table_macro' AS returns_table, comment
FROM duckdb_functions()
WHERE database_name = $database OR database_name = 'temp' AND list_contains($function_names, function_name);

CREATE TABLE pg_proc (
    oid UINTEGER, proname TEXT, pronamespace UINTEGER, proowner UINTEGER DEFAULT 10, prolang UINTEGER,
    prokind pg_char DEFAULT 'f', prosecdef BOOLEAN DEFAULT false, proleakproof BOOLEAN DEFAULT false,
    proisstrict BOOLEAN DEFAULT false, proretset BOOLEAN, provolatile pg_char DEFAULT 'v',
    proparallel pg_char DEFAULT 'u', pronargs SMALLINT, prorettype UINTEGER, proargtypes UINTEGER[] DEFAULT [],
    proallargtypes UINTEGER[], proargmodes pg_char[], proargnames TEXT[], prosrc TEXT, proconfig TEXT[], proacl TEXT[]
);
INSERT INTO pg_proc (oid, proname, pronamespace, prolang, proretset, pronargs, prorettype, proargnames)
SELECT DISTINCT typinput + range, function_prefix || ['in', 'out', 'recv', 'send'][range + 1], 11, 12, false, 1, 705, NULL
FROM all_types, range(4)
UNION ALL
SELECT macros.oid, function_name, pg_namespace.oid, 14, returns_table, len(parameters), if(returns_table, 2249, 705),
       parameters
FROM macros JOIN pg_namespace ON nspname = schema_name;

CREATE TABLE pg_description (objoid UINTEGER, classoid UINTEGER, objsubid INTEGER, description TEXT);
INSERT INTO pg_description
FROM (
    SELECT oid, 1259, 0, comment FROM relations
    UNION ALL SELECT relation_oid, 1259, column_index, comment FROM relation_columns
    UNION ALL SELECT oid, 1255, 0, comment FROM macros
) WHERE comment IS NOT NULL;

CREATE TABLE pg_tables AS
SELECT schema_name AS schemaname, table_name AS tablename, $user AS tableowner, NULL::TEXT AS tablespace,
       false AS hasindexes, false AS hasrules, false AS hastriggers, false AS rowsecurity
FROM relations WHERE kind = 'r';
CREATE TABLE pg_views AS
SELECT schema_name AS schemaname, table_name AS viewname, $user AS viewowner, definition FROM relations WHERE kind = 'v';
CREATE TABLE pg_stat_user_tables AS
SELECT oid::UINTEGER AS relid, schema_name AS schemaname, table_name AS relname, row_count AS n_live_tup
FROM relations WHERE kind = 'r';

CREATE TABLE pg_database AS
SELECT 5::UINTEGER AS oid, $database AS datname, 10::UINTEGER AS datdba, 6 AS encoding, 'c'::pg_char AS datlocprovider,
       false AS datistemplate, true AS datallowconn, -1 AS datconnlimit, 1663::UINTEGER AS dattablespace,
       'C' AS datcollate, 'C' AS datctype, NULL::TEXT AS daticulocale, NULL::TEXT AS daticurules, NULL::TEXT[] AS datacl;
CREATE TABLE pg_roles AS
SELECT $user AS rolname, false AS rolsuper, true AS rolinherit, false AS rolcreaterole, false AS rolcreatedb,
       true AS rolcanlogin, false AS rolreplication, -1 AS rolconnlimit, NULL::TIMESTAMPTZ AS rolvaliduntil,
       false AS rolbypassrls, NULL::TEXT[] AS rolconfig, 10::UINTEGER AS oid;
CREATE TABLE pg_user AS
SELECT rolname AS usename, oid AS usesysid, rolcreatedb AS usecreatedb, rolsuper AS usesuper FROM pg_roles;
CREATE TABLE pg_tablespace AS
SELECT 1663::UINTEGER AS oid, 'pg_default' AS spcname, 10::UINTEGER AS spcowner, NULL::TEXT[] AS spcacl,
       NULL::TEXT[] AS spcoptions;
CREATE TABLE pg_am AS SELECT 2::UINTEGER AS oid, 'heap' AS amname, 't'::pg_char AS amtype;
CREATE TABLE pg_language AS FROM (VALUES (12::UINTEGER, 'internal'), (14, 'sql')) AS languages(oid, lanname);

-- The variable belongs to the client's cursor, and its keys are in lowercase.
CREATE VIEW pg_settings AS
SELECT coalesce(MAP {'timezone': 'TimeZone', 'datestyle': 'DateStyle', 'intervalstyle': 'IntervalStyle'}[key], key) AS name,
       value AS setting
FROM (SELECT unnest(map_entries(getvariable('__dc_settings')::MAP(TEXT, TEXT)), recursive := true));
