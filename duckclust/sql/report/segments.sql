-- Every row, with its segment in the column cluster.
CREATE OR REPLACE TEMP TABLE segments AS
FROM $call;
