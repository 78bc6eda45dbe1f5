-- Whether the rows still resemble those that the model was fitted on.
CREATE OR REPLACE TEMP TABLE drift AS
FROM $call;
