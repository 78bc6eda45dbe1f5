-- The rows.
CREATE OR REPLACE TEMP TABLE report_rows AS FROM $source;
