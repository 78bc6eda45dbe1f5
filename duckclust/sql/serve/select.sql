-- Convert each column to its wire representation.
SELECT $columns FROM (
$query
)
