"""Fits on a Dask cluster, whose workers hold the rows."""
