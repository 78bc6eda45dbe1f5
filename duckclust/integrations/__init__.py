"""Plugins that register the functions on the connections that other tools open."""
