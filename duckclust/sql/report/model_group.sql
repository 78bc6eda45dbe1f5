$relation AS model
SEMI JOIN (SELECT $by FROM labeled_rows WHERE $condition LIMIT 1) AS rows ON $matches
