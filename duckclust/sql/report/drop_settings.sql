-- The calls below state their settings, and must not inherit others.
ALTER TABLE report_rows DROP COLUMN cluster_settings;
