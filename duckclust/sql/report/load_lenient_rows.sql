-- The rows, with any column of ambiguous numbers as text.
CREATE OR REPLACE TEMP TABLE report_rows AS
SELECT COLUMNS(lambda name: NOT regexp_full_match(name, $pattern)) FROM $call;
