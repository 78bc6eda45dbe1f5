"""Metrics, and the distances between two blocks of rows."""
