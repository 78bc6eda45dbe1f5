"""The metric names and their traits. This module does not import numba."""

from typing import NamedTuple


class MetricTraits(NamedTuple):
    standardizes: bool = False  # scale := 'auto' means z-scores
    accepts_categories: bool = False
    is_angular: bool = False  # compares directions, so a row with zero norm cannot be assigned
    is_centered: bool = False  # subtracts the row mean first
    is_ranked: bool = False  # ranks the values within each row first


METRICS = {
    "euclidean": MetricTraits(standardizes=True),
    "sqeuclidean": MetricTraits(standardizes=True),
    "manhattan": MetricTraits(standardizes=True),
    "maximum": MetricTraits(standardizes=True),
    "minkowski": MetricTraits(standardizes=True),
    "canberra": MetricTraits(),
    "binary": MetricTraits(),
    "bray": MetricTraits(),
    "hamming": MetricTraits(accepts_categories=True),
    "gower": MetricTraits(accepts_categories=True),
    "cosine": MetricTraits(is_angular=True),
    "correlation": MetricTraits(is_angular=True, is_centered=True),
    "abscorrelation": MetricTraits(is_angular=True, is_centered=True),
    "spearman": MetricTraits(is_angular=True, is_centered=True, is_ranked=True),
    "kendall": MetricTraits(is_angular=True, is_centered=True, is_ranked=True),
    "mahalanobis": MetricTraits(),
    "precomputed": MetricTraits(),
}

ALIASES = {"cityblock": "manhattan", "chebyshev": "maximum", "braycurtis": "bray", "jaccard": "binary"}

# The metrics whose optimal center is a mean or a median.
CENTROID_METRICS = ("euclidean", "manhattan", "mahalanobis", "cosine", "correlation")
