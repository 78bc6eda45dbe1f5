-- Drivers read the version to choose their catalog queries.
CREATE TEMP MACRO version() AS
    'PostgreSQL ' || $version || ' (duckclust on DuckDB ' || system.main.version() || ')';
CREATE TEMP MACRO "current_user"() AS $user;
CREATE TEMP MACRO "session_user"() AS $user;
CREATE TEMP MACRO "user"() AS $user;
CREATE TEMP MACRO "current_role"() AS $user;
