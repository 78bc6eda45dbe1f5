-- Passes the sources' column types to the planner without reading a row. typeof() and a struct's key are
-- both evaluated while binding, and the left side of a union is bound first. That side is empty,
-- so the optimiser removes it.
WITH $sources
SELECT * EXCLUDE (__dc_probe) FROM (
    SELECT struct_extract({'recorded': 1}, __dc_record_types($bind_id, [$types])) AS __dc_probe WHERE false
    UNION ALL BY NAME
    FROM query(__dc_build_query($bind_id, $call, current_setting('preserve_insertion_order')))
)
