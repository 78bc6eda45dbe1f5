"""Stored models and trees: their formats, prediction and SQL export."""
