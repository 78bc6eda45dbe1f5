"""Adds scikit-learn's results to the tables that make_density.R saves."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.cluster import DBSCAN, HDBSCAN

for path in sorted(Path(__file__).with_name("density").glob("*.csv")):
    table = pd.read_csv(path)
    rows = table.filter(regex="^x").to_numpy()
    weighted = DBSCAN(table["eps"][0], min_samples=5).fit(rows, sample_weight=table["w"])
    table["sklearn_weighted_core"] = np.isin(np.arange(len(rows)), weighted.core_sample_indices_).astype(int)
    # With two points, no two edges tie, so scikit-learn's result does not depend on the order of the rows.
    fit = HDBSCAN(10, min_samples=2, copy=True).fit(rows)
    table["sklearn_hdbscan"], table["sklearn_probability"] = fit.labels_ + 1, fit.probabilities_.round(8)
    table.to_csv(path, index=False)
