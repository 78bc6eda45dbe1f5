-- Run once, before any client connects. The last line locks these settings.
ATTACH ':memory:' AS __dc_pg (READ_WRITE, HIDDEN true);  -- for the emulation of PostgreSQL's catalog
SET GLOBAL TimeZone = 'UTC';
SET GLOBAL allowed_configs = ['TimeZone'];  -- The server sets it per cursor. A client's SET never reaches DuckDB.
SET GLOBAL python_enable_replacements = false;
SET GLOBAL autoinstall_known_extensions = false;
SET GLOBAL autoload_known_extensions = false;
SET GLOBAL allow_community_extensions = false;
SET GLOBAL enable_external_access = false;
SET GLOBAL lock_configuration = true;
