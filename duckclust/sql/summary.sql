$job
SELECT $columns FROM __dc_results WHERE __dc_is_valid
