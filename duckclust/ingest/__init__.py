"""Converts DuckDB's Arrow batches to column chunks."""
