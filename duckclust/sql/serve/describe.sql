DESCRIBE $query
