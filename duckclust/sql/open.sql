SELECT __dc_open_job(
    $call,
    concat(current_query_id(), ' ', now()),  -- distinguishes executions of a prepared statement
    current_setting('threads'),
    current_setting('memory_limit'),
    current_setting('temp_directory'),
    current_setting('enable_progress_bar_print'),
    [$tables]::VARCHAR[]
) AS __dc_job_id
