WITH typed AS (
    SELECT $columns FROM sampled
)
SELECT $select FROM $source
