"""A cluster keeps its color when it is named."""

import pytest
from matplotlib.colors import to_hex

from duckclust import plot

NAMES = {1: "Zealots", 2: "Moderates", 3: "Agnostics"}  # Not in alphabetical order.
EXPECTED = [(name, plot.color(cluster)) for cluster, name in NAMES.items()]


@pytest.fixture(autouse=True)
def create_scored_rows(db):
    db("CREATE TABLE m AS FROM cluster_fit(smooth, 3, nstart := 2)")
    db(f"UPDATE m SET name = {list(NAMES.values())}[cluster]")
    db("CREATE TABLE scored AS FROM cluster_predict(smooth, m)")


def pair_names_with_colors(texts, patches):
    return [
        (text.get_text().split()[0], to_hex(patch.get_facecolor()).upper())
        for text, patch in zip(texts, patches, strict=True)
    ]


def read_legend(figure):
    legend = [*figure.legends, figure.axes[0].get_legend()][0]
    return pair_names_with_colors(legend.get_texts(), legend.get_patches())


@pytest.mark.parametrize(
    ("draw", "column"),
    [
        (plot.clusters, "cluster"),
        (plot.clusters, "cluster_name"),
        (plot.heatmap, "cluster"),
        (plot.distances, "cluster_name"),
    ],
)
def test_row_plots_show_names_in_the_cluster_colors(db, draw, column):
    assert read_legend(draw(db.con.sql("FROM scored WHERE cluster > 1"), cluster=column)) == EXPECTED[1:]


@pytest.mark.parametrize("column", ["cluster", "cluster_name"])
def test_silhouette_and_profiles_show_names_in_the_cluster_colors(db, column):
    ax = plot.silhouette(db.con.sql(f"FROM silhouette(scored, cluster := '{column}')"), cluster=column).axes[0]
    assert pair_names_with_colors(ax.get_yticklabels(), ax.patches) == EXPECTED
    profile = db.con.sql(f"FROM cluster_profile(scored, cluster := '{column}')")
    for names in (NAMES, db.con.table("m"), db.con.table("scored")):
        ax = plot.profile(profile, names=names).axes[0]
        assert pair_names_with_colors(ax.get_xticklabels(), ax.patches) == EXPECTED
    panels = plot.profile_bars(profile, names=NAMES).axes
    assert [
        (ax.get_title("left").split()[0], to_hex(ax.spines["top"].get_edgecolor()).upper()) for ax in panels
    ] == EXPECTED


def test_partial_and_shared_names(db):
    rows = db.con.sql("SELECT * REPLACE (['A', NULL, 'A'][cluster] AS cluster_name) FROM scored")
    assert read_legend(plot.clusters(rows)) == [("A", plot.color(1)), ("2", plot.color(2)), ("A", plot.color(3))]
    assert read_legend(plot.clusters(rows, cluster="cluster_name")) == [
        ("A", plot.color(1)),
        ("NULL", plot.color(None)),
    ]


def test_names_from_an_earlier_fit_are_ignored(db):
    rows = db.con.sql("SELECT * REPLACE (1 AS cluster) FROM scored")
    assert read_legend(plot.clusters(rows)) == [("1", plot.color(1))]


def test_invalid_names_are_rejected(db):
    for names, message in [
        (["a"], "mapping or a relation, got a list"),
        (db.con.sql("SELECT 1 AS cluster, name FROM m"), "several names for one cluster"),
        (db.con.table("smooth"), "no column cluster"),
    ]:
        with pytest.raises(ValueError, match=message):
            plot.clusters(db.con.table("scored"), names=names)
