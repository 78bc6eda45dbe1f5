-- PostgreSQL's built-in types, with its OIDs. In this catalog, UINTEGER stands for oid and regproc, and
-- pg_char for "char". The client receives them as those types.
CREATE TYPE pg_char AS $char_type;

CREATE TABLE base_types AS FROM (VALUES
    (16, 1000, 'bool', 'boolean', 1, 'B', 'p', 'bool'),
    (17, 1001, 'bytea', 'bytea', -1, 'U', 'x', 'bytea'),
    (18, 1002, 'char', '"char"', 1, 'Z', 'p', 'char'),
    (19, 1003, 'name', 'name', 64, 'S', 'p', 'name'),
    (20, 1016, 'int8', 'bigint', 8, 'N', 'p', 'int8'),
    (21, 1005, 'int2', 'smallint', 2, 'N', 'p', 'int2'),
    (23, 1007, 'int4', 'integer', 4, 'N', 'p', 'int4'),
    (25, 1009, 'text', 'text', -1, 'S', 'x', 'text'),
    (26, 1028, 'oid', 'oid', 4, 'N', 'p', 'oid'),
    (114, 199, 'json', 'json', -1, 'U', 'x', 'json_'),
    (700, 1021, 'float4', 'real', 4, 'N', 'p', 'float4'),
    (701, 1022, 'float8', 'double precision', 8, 'N', 'p', 'float8'),
    (705, 0, 'unknown', 'unknown', -2, 'X', 'p', 'unknown'),
    (1042, 1014, 'bpchar', 'character', -1, 'S', 'x', 'bpchar'),
    (1043, 1015, 'varchar', 'character varying', -1, 'S', 'x', 'varchar'),
    (1082, 1182, 'date', 'date', 4, 'D', 'p', 'date_'),
    (1083, 1183, 'time', 'time without time zone', 8, 'D', 'p', 'time_'),
    (1114, 1115, 'timestamp', 'timestamp without time zone', 8, 'D', 'p', 'timestamp_'),
    (1184, 1185, 'timestamptz', 'timestamp with time zone', 8, 'D', 'p', 'timestamptz_'),
    (1186, 1187, 'interval', 'interval', 16, 'T', 'p', 'interval_'),
    (1266, 1270, 'timetz', 'time with time zone', 12, 'D', 'p', 'timetz_'),
    (1700, 1231, 'numeric', 'numeric', -1, 'N', 'm', 'numeric_'),
    (2249, 2287, 'record', 'record', -1, 'P', 'x', 'record_'),
    (2278, 0, 'void', 'void', 4, 'P', 'p', 'void_'),
    (2950, 2951, 'uuid', 'uuid', 16, 'U', 'p', 'uuid_'),
    (3802, 3807, 'jsonb', 'jsonb', -1, 'U', 'x', 'jsonb_')
) AS types(oid, typarray, typname, display_name, typlen, typcategory, typstorage, function_prefix);

-- Drivers identify a type by the name of its input or receive function. These have 4 consecutive OIDs.
CREATE TABLE all_types AS
SELECT *, 10000 + 4 * dense_rank() OVER (ORDER BY function_prefix) AS typinput
FROM (
    SELECT *, 0 AS typelem FROM base_types
    UNION ALL
    SELECT typarray, 0, '_' || typname, display_name || '[]', -1, if(typcategory = 'P', 'P', 'A'), 'x', 'array_', oid
    FROM base_types WHERE typarray <> 0
);

CREATE TABLE pg_type (
    oid UINTEGER, typname TEXT, typnamespace UINTEGER DEFAULT 11, typowner UINTEGER DEFAULT 10, typlen SMALLINT,
    typbyval BOOLEAN, typtype pg_char, typcategory pg_char, typisdefined BOOLEAN DEFAULT true,
    typdelim pg_char DEFAULT ',', typrelid UINTEGER DEFAULT 0, typelem UINTEGER, typarray UINTEGER,
    typinput UINTEGER, typoutput UINTEGER, typreceive UINTEGER, typsend UINTEGER, typstorage pg_char,
    typnotnull BOOLEAN DEFAULT false, typbasetype UINTEGER DEFAULT 0, typtypmod INTEGER DEFAULT -1,
    typndims INTEGER DEFAULT 0, typcollation UINTEGER DEFAULT 0, typdefaultbin TEXT, typdefault TEXT, typacl TEXT[]
);
INSERT INTO pg_type BY NAME
SELECT * EXCLUDE (display_name, function_prefix), typlen IN (1, 2, 4, 8) AS typbyval,
       if(typcategory IN ('P', 'X'), 'p', 'b') AS typtype,
       typinput + 1 AS typoutput, typinput + 2 AS typreceive, typinput + 3 AS typsend
FROM all_types ORDER BY typelem <> 0, oid;
