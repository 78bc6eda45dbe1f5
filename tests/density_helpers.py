"""Rows with known density-based clusters."""

import numpy as np


def generate_islands():
    """Return [108, 2]: dense squares of 60 and 40 rows, then 8 rows that are over 3 from any other."""
    rng = np.random.default_rng(0)
    outliers = np.column_stack([np.linspace(-8, 20, 8), np.tile([-7.5, 17.5], 4)])
    return np.vstack([rng.random((60, 2)) * 2, rng.random((40, 2)) * 1.5 + 8, outliers])
