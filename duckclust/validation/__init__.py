"""Cluster validation: validity indices, silhouettes, stability and agreement."""
