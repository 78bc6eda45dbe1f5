-- Every function is this macro. query() evaluates its argument while binding, so the planner
-- runs then. NULL defaults distinguish an unset argument from its default.
CREATE OR REPLACE TEMP MACRO $name($parameters) AS TABLE
FROM query(__dc_plan_call($function, $owner, to_json({
    $arguments, '__dc_search_path': current_setting('file_search_path')
})::VARCHAR))
