-- The densities from which the segments were chosen.
CREATE OR REPLACE TEMP TABLE density AS
FROM $call;
