-- Objects that DuckDB lacks, or that a client that cannot write has no use for: defaults, keys and indexes.
CREATE TABLE pg_attrdef (oid UINTEGER, adrelid UINTEGER, adnum SMALLINT, adbin TEXT);
CREATE TABLE pg_auth_members (oid UINTEGER, roleid UINTEGER, member UINTEGER, grantor UINTEGER, admin_option BOOLEAN);
CREATE TABLE pg_collation (oid UINTEGER, collname TEXT, collnamespace UINTEGER);
CREATE TABLE pg_constraint (
    oid UINTEGER, conname TEXT, connamespace UINTEGER, contype pg_char, condeferrable BOOLEAN, condeferred BOOLEAN,
    convalidated BOOLEAN, conrelid UINTEGER, contypid UINTEGER, conindid UINTEGER, conparentid UINTEGER,
    confrelid UINTEGER, confupdtype pg_char, confdeltype pg_char, confmatchtype pg_char, conislocal BOOLEAN,
    coninhcount SMALLINT, connoinherit BOOLEAN, conkey SMALLINT[], confkey SMALLINT[], conbin TEXT
);
CREATE TABLE pg_cursors (name TEXT, statement TEXT, is_holdable BOOLEAN, is_binary BOOLEAN, is_scrollable BOOLEAN);
CREATE TABLE pg_depend (
    classid UINTEGER, objid UINTEGER, objsubid INTEGER, refclassid UINTEGER, refobjid UINTEGER, refobjsubid INTEGER,
    deptype pg_char
);
CREATE TABLE pg_enum (oid UINTEGER, enumtypid UINTEGER, enumsortorder FLOAT, enumlabel TEXT);
CREATE TABLE pg_extension (
    oid UINTEGER, extname TEXT, extowner UINTEGER, extnamespace UINTEGER, extrelocatable BOOLEAN, extversion TEXT
);
CREATE TABLE pg_foreign_table (ftrelid UINTEGER, ftserver UINTEGER, ftoptions TEXT[]);
CREATE TABLE pg_index (
    indexrelid UINTEGER, indrelid UINTEGER, indnatts SMALLINT, indnkeyatts SMALLINT, indisunique BOOLEAN,
    indnullsnotdistinct BOOLEAN, indisprimary BOOLEAN, indisexclusion BOOLEAN, indimmediate BOOLEAN,
    indisclustered BOOLEAN, indisvalid BOOLEAN, indisreplident BOOLEAN, indkey SMALLINT[], indcollation UINTEGER[],
    indclass UINTEGER[], indoption SMALLINT[], indexprs TEXT, indpred TEXT
);
CREATE TABLE pg_indexes (schemaname TEXT, tablename TEXT, indexname TEXT, tablespace TEXT, indexdef TEXT);
CREATE TABLE pg_inherits (inhrelid UINTEGER, inhparent UINTEGER, inhseqno INTEGER, inhdetachpending BOOLEAN);
CREATE TABLE pg_matviews (
    schemaname TEXT, matviewname TEXT, matviewowner TEXT, tablespace TEXT, hasindexes BOOLEAN, ispopulated BOOLEAN,
    definition TEXT
);
CREATE TABLE pg_opclass (oid UINTEGER, opcname TEXT, opcdefault BOOLEAN);
CREATE TABLE pg_policy (
    oid UINTEGER, polname TEXT, polrelid UINTEGER, polcmd pg_char, polpermissive BOOLEAN, polroles UINTEGER[],
    polqual TEXT, polwithcheck TEXT
);
CREATE TABLE pg_publication (oid UINTEGER, pubname TEXT, puballtables BOOLEAN);
CREATE TABLE pg_publication_namespace (oid UINTEGER, pnpubid UINTEGER, pnnspid UINTEGER);
CREATE TABLE pg_publication_rel (oid UINTEGER, prpubid UINTEGER, prrelid UINTEGER, prqual TEXT, prattrs SMALLINT[]);
CREATE TABLE pg_range (rngtypid UINTEGER, rngsubtype UINTEGER, rngmultitypid UINTEGER, rngcollation UINTEGER);
CREATE TABLE pg_rewrite (oid UINTEGER, rulename TEXT, ev_class UINTEGER, ev_type pg_char, ev_enabled pg_char);
CREATE TABLE pg_sequence (
    seqrelid UINTEGER, seqtypid UINTEGER, seqstart BIGINT, seqincrement BIGINT, seqmax BIGINT, seqmin BIGINT,
    seqcache BIGINT, seqcycle BOOLEAN
);
CREATE TABLE pg_statistic_ext (
    oid UINTEGER, stxrelid UINTEGER, stxname TEXT, stxnamespace UINTEGER, stxstattarget SMALLINT, stxkind pg_char[]
);
CREATE TABLE pg_trigger (
    oid UINTEGER, tgrelid UINTEGER, tgname TEXT, tgfoid UINTEGER, tgenabled pg_char, tgisinternal BOOLEAN
);
