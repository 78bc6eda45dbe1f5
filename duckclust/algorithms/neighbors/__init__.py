"""Nearest neighbors and minimum spanning trees."""
