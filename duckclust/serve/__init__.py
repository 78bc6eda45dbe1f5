"""A read-only PostgreSQL wire protocol server, for BI tools.

`server` accepts connections, `protocol` handles messages, `executor` runs the statements that
`command_parser` recognizes, `streaming` sends rows, `session` runs one client's queries on DuckDB,
`guard` validates them, and `database` holds the restricted DuckDB instance.
"""
