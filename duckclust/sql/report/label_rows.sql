-- Each row's segment, as a number in cluster and a name in cluster_name.
CREATE OR REPLACE TEMP TABLE labeled_rows AS
SELECT $select FROM $source;
