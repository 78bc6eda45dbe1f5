"""The clustering algorithms. They see arrays and distances, never DuckDB or Arrow."""
