-- Labels each batch without retaining it. The join with an empty relation keeps the job's
-- estimated cardinality at or below the source's, so that the source is not materialized.
WITH __dc_job AS MATERIALIZED (SELECT *, __dc_get_settings(__dc_job_id) AS __dc_settings $group_values FROM ($open))
SELECT $columns
FROM (
    SELECT __dc_predict_$layout(__dc_job_id, $numbers, $others) AS __dc_prediction,
           __dc_job_id, __dc_settings $source_columns
    FROM __dc_source, (FROM __dc_job POSITIONAL JOIN (SELECT 1 AS __dc_padding WHERE false))
) AS __dc_rows
