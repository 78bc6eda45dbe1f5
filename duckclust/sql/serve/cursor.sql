-- A TEMP macro shadows the UDF of the same name, so every clustering function, even one in a
-- stored view, has its sources validated by the guard before planning.
CREATE TEMP MACRO __dc_plan_call(name, owner, arguments) AS
CASE WHEN __dc_source_error($server_key, name, arguments) = ''
     THEN system.main.__dc_plan_call(name, owner, arguments)
     ELSE error(__dc_source_error($server_key, name, arguments)) END
