"""Resolves a source's text to the query that reads it, and reads survey files."""
