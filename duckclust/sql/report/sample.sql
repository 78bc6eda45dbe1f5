-- An evenly spread sample, by multiplicative hashing of the row number.
CREATE OR REPLACE TEMP TABLE sample_rows AS
FROM $rows QUALIFY row_number() OVER () * 2654435761 % 4294967296 < $bound;
