SELECT table_schema, table_name
FROM information_schema.tables
WHERE table_catalog = current_database()
ORDER BY ALL
