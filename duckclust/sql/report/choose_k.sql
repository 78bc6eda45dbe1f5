-- The recommended k, and the validity indices for each k.
CREATE OR REPLACE TEMP TABLE choice AS
FROM $call;
