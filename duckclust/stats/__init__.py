"""Weighted statistics of blocks: cluster sums, moments and medians."""
