"""Hierarchical clustering: linkages, the algorithms that build trees, and cuts."""
