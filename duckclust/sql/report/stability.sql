-- Whether the segments recur in resamples of the rows.
CREATE OR REPLACE TEMP TABLE stability AS
FROM $call;
