-- The model.
CREATE OR REPLACE TEMP TABLE report_model AS FROM $source;
