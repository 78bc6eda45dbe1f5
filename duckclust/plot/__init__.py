"""Matplotlib figures of DuckDB relations.

    duckclust.plot.clusters(con.sql("FROM kmeans(penguins, 3)")).savefig("map.png")

Each function executes its relation once, and runs any further SQL on a private connection.
"""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError(
        'plots and reports need Matplotlib. In a clone of duckclust, run: pip install ".[plot]"'
    ) from error

from duckclust.plot.colors import color
from duckclust.plot.density import condensed_tree, k_distance
from duckclust.plot.embedding import clusters
from duckclust.plot.indices import choose_k
from duckclust.plot.items import item_probabilities
from duckclust.plot.matrices import distances, heatmap
from duckclust.plot.profiles import profile
from duckclust.plot.row_bars import membership, silhouette
from duckclust.plot.scatter import pairs
from duckclust.plot.segment_bars import profile_bars
from duckclust.plot.stability_by_k import flow, stability
from duckclust.plot.trees import dendrogram

__all__ = [
    "choose_k",
    "clusters",
    "color",
    "condensed_tree",
    "dendrogram",
    "distances",
    "flow",
    "heatmap",
    "item_probabilities",
    "k_distance",
    "membership",
    "pairs",
    "profile",
    "profile_bars",
    "silhouette",
    "stability",
]
