-- DuckDB reads the bytes, so that its access settings apply. Python decodes them to one list per column.
SELECT $columns FROM (SELECT __dc_decode_file(content, $options) AS cells FROM read_blob($path))
