-- Opens a job, sends it the source rows, and polls until its fit ends. DuckDB checks for interrupts
-- between polls.
WITH
__dc_job AS MATERIALIZED ($open),
-- The join with an empty relation keeps the numbered rows in order for any source query,
-- and turns a correlated source into a binder error.
__dc_numbered AS (
    FROM (SELECT row_number() OVER () AS __dc_row, * FROM __dc_source)
    POSITIONAL JOIN (SELECT 1 AS __dc_padding WHERE false)
),
__dc_rows AS MATERIALIZED (
    SELECT coalesce(
        __dc_add_batch(__dc_job_ids[1], __dc_row, $numbers, $others),
        error(__dc_get_error(__dc_job_ids[1]))
    ) AS __dc_row $source_columns
    -- The same join on both sides equalizes their cardinality estimates, so that the large side is not materialized.
    -- Without a list among its columns, DuckDB can reorder batches of different sizes here.
    FROM __dc_numbered, (
        FROM (SELECT [__dc_job_id] AS __dc_job_ids FROM __dc_job)
        POSITIONAL JOIN (SELECT 1 AS __dc_job_padding WHERE false)
    )
),
__dc_job_state AS MATERIALIZED (
    SELECT CASE WHEN state.error IS NULL THEN state ELSE error(state.error) END AS state
    FROM (
        SELECT __dc_poll_job((FROM __dc_job), (SELECT max(__dc_row) FROM __dc_rows), tick) AS state
        FROM range(9000000000000000) AS ticks(tick)
    )
    WHERE state IS NOT NULL
    LIMIT 1
),
-- An address encodes a job id and a row of its result. Joining the job id instead could
-- make DuckDB materialize the whole stream. The last expression closes the job after its last row.
__dc_results AS (
    SELECT $results,
           CASE WHEN __dc_address & $last_offset = $last_offset THEN __dc_close_job(__dc_address)
                ELSE true END AS __dc_is_valid
    FROM range((SELECT state.start FROM __dc_job_state), (SELECT state.stop FROM __dc_job_state)) AS r(__dc_address)
)
