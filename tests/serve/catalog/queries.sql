-- Catalog queries of the kinds that each client sends. make_answers.py records PostgreSQL's answers.

-- name: adbc_types
SELECT oid, typname, typreceive, typsend, typbasetype, typrelid, typarray FROM pg_catalog.pg_type
WHERE (typreceive != 0 OR typsend != 0) AND typtype != 'r' AND typreceive::TEXT != 'array_recv'
  AND oid IN (16, 17, 20, 21, 23, 25, 114, 700, 701, 1007, 1082, 1083, 1114, 1184, 1186, 1700, 2950) ORDER BY oid;

-- name: npgsql_types
SELECT n.nspname, t.typname, t.oid, t.typrelid, t.typbasetype,
       CASE WHEN pg_proc.proname = 'array_recv' THEN 'a' ELSE t.typtype END AS type,
       CASE WHEN pg_proc.proname = 'array_recv' THEN t.typelem WHEN t.typtype = 'r' THEN rngsubtype ELSE 0 END AS element,
       CASE WHEN pg_proc.proname IN ('array_recv', 'oidvectorrecv') THEN 3 ELSE 0 END AS load_order
FROM pg_type AS t JOIN pg_namespace AS n ON (n.oid = t.typnamespace) JOIN pg_proc ON pg_proc.oid = t.typreceive
LEFT OUTER JOIN pg_class AS c ON (c.oid = t.typrelid) LEFT OUTER JOIN pg_type AS e ON (e.oid = t.typelem)
LEFT OUTER JOIN pg_range ON (pg_range.rngtypid = t.oid)
WHERE (t.typtype IN ('b', 'r', 'e', 'd') OR (t.typtype = 'c' AND c.relkind = 'c') OR t.typname IN ('record', 'void'))
  AND coalesce(e.typname, t.typname) IN ('int4', 'text', 'numeric', 'timestamptz', 'varchar', 'record', 'void')
ORDER BY load_order, t.oid;

-- name: npgsql_composite_fields
SELECT t.oid, a.attname, a.atttypid FROM pg_type AS t JOIN pg_class AS c ON (c.oid = t.typrelid)
JOIN pg_attribute AS a ON (a.attrelid = t.typrelid)
WHERE t.typtype = 'c' AND c.relkind = 'c' AND attnum > 0 AND NOT attisdropped ORDER BY t.oid, a.attnum;

-- name: npgsql_enum_labels
SELECT pg_type.oid, enumlabel FROM pg_enum JOIN pg_type ON pg_type.oid = enumtypid ORDER BY oid, enumsortorder;

-- name: power_bi_character_set
select character_set_name from INFORMATION_SCHEMA.character_sets;

-- name: power_bi_tables
select TABLE_SCHEMA, TABLE_NAME, TABLE_TYPE from INFORMATION_SCHEMA.tables
where TABLE_SCHEMA not in ('information_schema', 'pg_catalog') order by TABLE_SCHEMA, TABLE_NAME;

-- name: power_bi_columns
select COLUMN_NAME, ORDINAL_POSITION, IS_NULLABLE, case when data_type like '%unsigned%' then '' else DATA_TYPE end as DATA_TYPE
from INFORMATION_SCHEMA.columns where TABLE_SCHEMA = 'main' and TABLE_NAME = 'survey' order by ORDINAL_POSITION;

-- name: power_bi_keys
select k.COLUMN_NAME, k.ORDINAL_POSITION, c.CONSTRAINT_TYPE
from INFORMATION_SCHEMA.table_constraints c inner join INFORMATION_SCHEMA.key_column_usage k
  on c.CONSTRAINT_SCHEMA = k.CONSTRAINT_SCHEMA and c.CONSTRAINT_NAME = k.CONSTRAINT_NAME and c.TABLE_NAME = k.TABLE_NAME
where c.TABLE_SCHEMA = 'main' and c.CONSTRAINT_TYPE in ('PRIMARY KEY', 'UNIQUE');

-- name: power_bi_foreign_keys
select k.TABLE_NAME, k.COLUMN_NAME
from (select distinct constraint_schema, constraint_name, unique_constraint_schema, unique_constraint_name
      from INFORMATION_SCHEMA.REFERENTIAL_CONSTRAINTS) r
inner join INFORMATION_SCHEMA.KEY_COLUMN_USAGE k on r.UNIQUE_CONSTRAINT_NAME = k.CONSTRAINT_NAME;

-- name: power_bi_size
SELECT PG_TOTAL_RELATION_SIZE(C.OID) AS TOTAL_BYTES FROM PG_CLASS C JOIN PG_NAMESPACE N ON (N.OID = C.RELNAMESPACE)
WHERE N.NSPNAME = 'sales' AND C.RELNAME = 'Order Lines';

-- name: metabase_tables
SELECT "n"."nspname" AS "schema", "c"."relname" AS "name",
       CASE "c"."relkind" WHEN 'r' THEN 'TABLE' WHEN 'v' THEN 'VIEW' ELSE NULL END AS "type", "d"."description",
       "s"."n_live_tup" IS NULL AS "lacks_row_count"
FROM "pg_catalog"."pg_class" AS "c" INNER JOIN "pg_catalog"."pg_namespace" AS "n" ON "c"."relnamespace" = "n"."oid"
LEFT JOIN "pg_catalog"."pg_description" AS "d"
  ON ("c"."oid" = "d"."objoid") AND ("d"."objsubid" = 0) AND ("d"."classoid" = 'pg_class'::regclass)
LEFT JOIN "pg_stat_user_tables" AS "s" ON ("n"."nspname" = "s"."schemaname") AND ("c"."relname" = "s"."relname")
WHERE ("n"."nspname" !~ '^pg_') AND ("n"."nspname" <> 'information_schema') AND c.relkind in ('r', 'p', 'v', 'f', 'm')
ORDER BY "type" ASC, "schema" ASC, "name" ASC;

-- name: metabase_privileges
with privileges as (
    select NULL as role, t.schemaname as schema, t.name as table,
           pg_catalog.has_any_column_privilege(current_user, '"' || t.schemaname || '"."' || t.name || '"', 'select') as select,
           pg_catalog.has_table_privilege(current_user, '"' || t.schemaname || '"."' || t.name || '"', 'delete') as delete
    from (select schemaname, tablename as name from pg_catalog.pg_tables
          union select schemaname, viewname from pg_catalog.pg_views
          union select schemaname, matviewname from pg_catalog.pg_matviews) t
    where t.schemaname !~ '^pg_' and t.schemaname <> 'information_schema'
      and pg_catalog.has_schema_privilege(current_user, t.schemaname, 'usage')
) select t.* from privileges t order by 2, 3;

-- name: metabase_fields
SELECT "c"."table_name" AS "table-name", "c"."column_name" AS "name", "c"."ordinal_position" - 1 AS "position",
       CASE WHEN "c"."udt_schema" IN ('public', 'pg_catalog') THEN FORMAT('%s', "c"."udt_name")
            ELSE FORMAT('"%s"."%s"', "c"."udt_schema", "c"."udt_name") END AS "database-type",
       COL_DESCRIPTION(CAST(CAST(FORMAT('%I.%I', CAST("c"."table_schema" AS TEXT), CAST("c"."table_name" AS TEXT))
                                 AS REGCLASS) AS OID), "c"."ordinal_position") AS "comment",
       ("column_default" IS NULL) AND ("is_nullable" = 'NO') AND NOT ("is_identity" <> 'NO') AS "required",
       "is_generated" = 'ALWAYS' AS "generated"
FROM "information_schema"."columns" AS "c" WHERE c.table_schema !~ '^information_schema|catalog_history|pg_'
UNION ALL
SELECT "pc"."relname", "pa"."attname", "pa"."attnum" - 1, FORMAT('%s', "pt"."typname"),
       COL_DESCRIPTION("pc"."oid", "pa"."attnum"), FALSE, FALSE
FROM "pg_catalog"."pg_class" AS "pc" INNER JOIN "pg_catalog"."pg_attribute" AS "pa" ON "pa"."attrelid" = "pc"."oid"
INNER JOIN "pg_catalog"."pg_type" AS "pt" ON "pt"."oid" = "pa"."atttypid" WHERE "pc"."relkind" = 'm'
ORDER BY "table-name" ASC, "position" ASC;

-- name: metabase_enums
SELECT nspname, typname FROM pg_type t JOIN pg_namespace n ON n.oid = t.typnamespace
WHERE t.oid IN (SELECT DISTINCT enumtypid FROM pg_enum e);

-- name: metabase_foreign_keys
SELECT "a"."attname" FROM "pg_constraint" AS "c" INNER JOIN "pg_attribute" AS "a" ON "c"."conrelid" = "a"."attrelid"
WHERE ("c"."contype" = 'f'::char) AND ("a"."attnum" = ANY(c.conkey));

-- name: metabase_indexes
SELECT TRIM(BOTH '"' FROM PG_CATALOG.PG_GET_INDEXDEF("k"."indexrelid", "k"."position", FALSE)) AS "field-name"
FROM (SELECT "i"."indexrelid", (INFORMATION_SCHEMA._PG_EXPANDARRAY("i"."indkey"))."n" AS "position"
      FROM "pg_catalog"."pg_index" AS "i"
      WHERE PG_CATALOG.PG_GET_EXPR("i"."indpred", "i"."indrelid") IS NULL AND "i"."indrelid" = 'pg_rating'::regclass) AS "k";

-- name: grafana_version
SELECT current_setting('server_version_num')::int / 100 >= 1600 AS is_recent;

-- name: grafana_timescale
SELECT extversion FROM pg_extension WHERE extname = 'timescaledb';

-- name: grafana_tables
SELECT CASE WHEN quote_ident(table_schema) IN (
           SELECT CASE WHEN trim(s[i]) = '"$user"' THEN user ELSE trim(s[i]) END
           FROM generate_series(array_lower(string_to_array(current_setting('search_path'), ','), 1),
                                array_upper(string_to_array(current_setting('search_path'), ','), 1)) AS i,
                string_to_array(current_setting('search_path'), ',') s
       ) THEN quote_ident(table_name) ELSE quote_ident(table_schema) || '.' || quote_ident(table_name) END AS "table"
FROM information_schema.tables WHERE quote_ident(table_schema) NOT IN ('information_schema', 'pg_catalog')
ORDER BY CASE WHEN quote_ident(table_schema) IN (SELECT current_setting('search_path')) THEN 0 ELSE 1 END, 1;

-- name: grafana_columns
SELECT quote_ident(column_name) AS "column", data_type AS "type" FROM information_schema.columns
WHERE CASE WHEN array_length(parse_ident('main.survey'), 1) = 2
           THEN quote_ident(table_schema) = (parse_ident('main.survey'))[1]
                AND quote_ident(table_name) = (parse_ident('main.survey'))[2] END
ORDER BY ordinal_position;

-- name: jdbc_array_types
SELECT typinput = 'pg_catalog.array_in'::regproc AS is_array, typtype, typname, pg_type.oid FROM pg_catalog.pg_type
LEFT JOIN (SELECT ns.oid AS nspoid, r.r FROM pg_namespace AS ns
           JOIN (SELECT s.r, (current_schemas(false))[s.r] AS nspname
                 FROM generate_series(1, array_upper(current_schemas(false), 1)) AS s(r)) AS r USING (nspname)) AS sp
  ON sp.nspoid = typnamespace
WHERE typname IN ('_int4', 'json') ORDER BY sp.r, pg_type.oid DESC;

-- name: odbc_key_positions
SELECT name::name, keys[i] AS key
FROM (SELECT relname AS name, ARRAY[7, 8] AS keys, generate_series(array_lower(ARRAY[7, 8], 1), 2) AS i
      FROM pg_catalog.pg_class WHERE relname = 'survey') AS positions ORDER BY i;

-- name: column_details
SELECT column_name, udt_schema, udt_name, character_maximum_length, character_octet_length, numeric_precision,
       numeric_precision_radix, numeric_scale, datetime_precision
FROM information_schema.columns WHERE table_name = 'survey' ORDER BY ordinal_position;

-- name: attributes
SELECT attname, atttypid, atttypid::regtype, format_type(atttypid, atttypmod), attlen, atttypmod, attnotnull, attstorage
FROM pg_attribute WHERE attrelid = 'survey'::regclass AND attnum > 0 ORDER BY attnum;

-- name: schemas
SELECT schema_name FROM information_schema.schemata WHERE schema_name NOT IN ('public', 'pg_toast', 'information_schema') ORDER BY 1;

-- name: object_identifiers
SELECT 'SALES."Order Lines"'::regclass AS a, 'main.survey'::regclass::text AS b, to_regclass('absent') AS c,
       'int4'::regtype::oid AS d, 1007::regtype AS e, to_regtype('double precision') AS f, 'sales'::regnamespace AS g,
       NULL::regclass AS h, obj_description('survey'::regclass, 'pg_class') AS i;

-- name: column_names
SELECT pg_catalog.count(*), pg_catalog.row_number() OVER (), 'survey'::regclass, 1 + 1, max(relname)::text AS Folded,
       min(relname) AS "Quoted", CASE WHEN true THEN 1 END
FROM pg_class WHERE relname = 'survey';

-- name: quoting
SELECT quote_ident(name), quote_literal(name), parse_ident(quote_ident(name) || '.Next')
FROM (VALUES ('plain_1'), ('Upper'), ('two words'), ('1st'), ('a"b''c.d'), ('select'), ('user'), ('time'), ('year'),
             ('é'), (NULL)) AS names(name);

-- name: array_literals
SELECT relname FROM pg_class WHERE relkind = ANY('{r,v}') AND relname = ANY('{adults,"Order Lines"}'::name[]) ORDER BY 1;

-- name: regular_expressions
SELECT nspname ~ 'al' AS a, nspname !~ 'al' AS b, nspname ~* 'AL' AS c, nspname !~* '^S' AS d, nspname SIMILAR TO 'al' AS e
FROM pg_namespace WHERE nspname OPERATOR(pg_catalog.~) '^(sales|main)$' COLLATE pg_catalog.default ORDER BY nspname;

-- name: sizes
SELECT pg_size_pretty(n) FROM (VALUES (0::bigint), (10239), (10240), (1234567), (20000000), (99999999999)) AS sizes(n);

-- name: setting_list
SELECT name, setting FROM pg_settings WHERE name IN ('DateStyle', 'max_index_keys') ORDER BY lower(name);

-- name: settings
SELECT current_setting('DateStyle') AS a, current_setting('absent.name', true) AS b, pg_advisory_unlock_all() AS c;

-- name: psql_table_flags
SELECT c.relkind, c.relispartition, am.amname,
       pg_catalog.array_to_string(c.reloptions || array(select 'toast.' || x from pg_catalog.unnest(c.reloptions) x), ', ') <> 'x' IS NOT FALSE AS options,
       CASE WHEN c.reloftype = 0 THEN '' ELSE c.reloftype::pg_catalog.regtype::pg_catalog.text END AS row_type
FROM pg_catalog.pg_class c LEFT JOIN pg_catalog.pg_am am ON (c.relam = am.oid)
WHERE c.relname OPERATOR(pg_catalog.~) '^(pg_rating|adults)$' COLLATE pg_catalog.default
  AND pg_catalog.pg_table_is_visible(c.oid) ORDER BY c.relname;

-- name: psql_referencing_tables
SELECT conname, conrelid::pg_catalog.regclass AS ontable FROM pg_catalog.pg_constraint c
WHERE confrelid IN (SELECT pg_catalog.pg_partition_ancestors('survey'::regclass)
                    UNION ALL VALUES ('survey'::pg_catalog.regclass));

-- name: psql_publication_columns
SELECT (SELECT string_agg(attname, ', ')
        FROM pg_catalog.generate_series(0, pg_catalog.array_upper(pr.prattrs::pg_catalog.int2[], 1)) s, pg_catalog.pg_attribute
        WHERE attrelid = pr.prrelid AND attnum = prattrs[s]) AS names
FROM pg_catalog.pg_publication_rel pr;
