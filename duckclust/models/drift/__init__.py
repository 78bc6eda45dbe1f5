"""Compares new rows with the rows that a stored model was fitted on."""
