-- The rows to describe. The functions below read any basis variables from cluster_settings.
CREATE OR REPLACE TEMP VIEW segments AS
SELECT $select FROM $rows;
