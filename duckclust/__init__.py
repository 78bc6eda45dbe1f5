"""Cluster analysis inside DuckDB.

    con = duckclust.connect()
    con.sql("SELECT cluster, count(*) FROM kmeans('survey.csv', 5) GROUP BY ALL")

`FROM duckclust_help()` lists the functions and their arguments.
"""

from duckclust.bridge.registration import connect, register
lazy import duckclust.dask as dask  # noqa: F401  (Dask is optional and slow to import)
lazy import duckclust.plot as plot  # noqa: F401  (Matplotlib is optional and slow to import)

__all__ = ["connect", "register"]
__version__ = "0.8.0"
