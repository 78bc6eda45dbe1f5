"""The k-distance curve, the condensed tree, and noise in the other figures."""

import numpy as np
import pytest
from density_helpers import generate_islands
from matplotlib.colors import to_hex

from duckclust import plot
from duckclust.plot.colors import NOISE_COLOR, NULL_COLOR


@pytest.fixture(autouse=True)
def create_fit(db):
    db.create_table("t", generate_islands())
    db("CREATE TABLE fit AS FROM dbscan(t, 1, scale := 'none')")


def format_color(color):
    return to_hex(color).upper()


def read_legend(figure):
    legend = [*figure.legends, figure.axes[0].get_legend()][0]
    pairs = zip(legend.get_texts(), legend.get_patches(), strict=True)
    return [(text.get_text(), format_color(patch.get_facecolor())) for text, patch in pairs]


def list_marked_levels(figure):
    return [line.get_ydata()[0] for line in figure.axes[0].lines[1:]]


def test_k_distance_marks_the_explicit_eps_or_the_fits_or_the_knee(db):
    rows = db.con.sql("FROM k_distance(fit)")
    knee = db.fetch_value("SELECT any_value(k_distance_knee) FROM k_distance(fit)")
    figure = plot.k_distance(rows)
    assert list_marked_levels(figure) == [1, knee]
    distances = db.fetch_column("SELECT k_distance FROM k_distance(fit) ORDER BY 1")
    assert figure.axes[0].lines[0].get_ydata()[1:].tolist() == distances
    assert f"{db.fetch_value('SELECT avg(cluster_core::INT) FROM fit'):.1%}" in figure.get_suptitle()
    assert list_marked_levels(plot.k_distance(rows, eps=2)) == [2, knee]
    assert list_marked_levels(plot.k_distance(db.con.sql("FROM k_distance(t, scale := 'none')"))) == [knee]


def test_condensed_tree_nests_boxes_and_colors_the_selected_nodes(db):
    db("CREATE TABLE tree AS FROM hdbscan_tree(t, 4)")
    figure = plot.condensed_tree(db.con.table("tree"), names={1: "Large"})
    [boxes] = figure.axes[0].collections
    nodes = db("SELECT node, parent, size, cluster, selected FROM tree ORDER BY selected, node")
    spans = {row[0]: path.vertices[:2, 0] for row, path in zip(nodes, boxes.get_paths(), strict=True)}
    for (node, parent, size, cluster, is_selected), fill in zip(nodes, boxes.get_facecolors(), strict=True):
        assert np.ptp(spans[node]) == pytest.approx(size)
        assert parent is None or spans[parent][0] - 1e-9 <= spans[node][0] < spans[node][1] <= spans[parent][1] + 1e-9
        assert (format_color(fill) == plot.color(cluster)) == is_selected
    assert read_legend(figure)[0][0].startswith("Large (")


def test_condensed_tree_without_clusters_says_so(db):
    assert "every row is noise" in plot.condensed_tree(db.con.sql("FROM hdbscan_tree(t, 100)")).get_suptitle()


@pytest.mark.parametrize(
    ("draw", "query", "message"),
    [
        (plot.k_distance, "FROM k_distance('SELECT *, x1 > 5 AS g FROM t', by := 'g')", "several groups"),
        (plot.k_distance, "FROM k_distance(t, 1000)", "no row has a finite k_distance"),
        (plot.k_distance, "FROM fit", "Pass the result of k_distance"),
        (plot.condensed_tree, "FROM hdbscan_tree('SELECT *, x1 > 5 AS g FROM t', by := 'g')", "several groups"),
        (plot.condensed_tree, "FROM hdbscan_tree(t) WHERE selected", "lacks the parent"),
        (plot.stability, "FROM cluster_stability(t, method := 'hdbscan', min_size := 100)", "every row is noise"),
    ],
)
def test_unusable_relation_is_rejected(db, draw, query, message):
    with pytest.raises(ValueError, match=message):
        draw(db.con.sql(query))


@pytest.mark.parametrize("draw", [plot.clusters, plot.pairs, plot.heatmap, plot.distances])
def test_noise_is_gray_and_last_in_the_legend(db, draw):
    expected = [("1 (60)", plot.color(1)), ("2 (40)", plot.color(2)), ("Noise (8)", NOISE_COLOR)]
    assert read_legend(draw(db.con.table("fit"))) == expected


@pytest.mark.parametrize(("draw", "axes_index"), [(plot.clusters, 0), (plot.pairs, 1)])
def test_noise_is_drawn_first(db, draw, axes_index):
    fills = draw(db.con.table("fit")).axes[axes_index].collections[0].get_facecolors()
    assert [format_color(fill) == NOISE_COLOR for fill in fills] == [True] * 8 + [False] * 100


def test_unnamed_noise_of_a_model_is_noise_when_drawn_by_name(db):
    db("CREATE TABLE m AS FROM cluster_fit(t, method := 'dbscan', eps := 1, scale := 'none')")
    db("UPDATE m SET name = ['Large', 'Small'][cluster]")
    expected = [("Large (60)", plot.color(1)), ("Small (40)", plot.color(2)), ("Noise (8)", NOISE_COLOR)]
    assert read_legend(plot.pairs(db.con.sql("FROM cluster_predict(t, m)"), cluster="cluster_name")) == expected


def test_zero_is_an_ordinary_label_without_density_settings(db):
    rows = db.con.sql("SELECT x1, x2, cluster - 1 AS cluster FROM fit")
    assert [text for text, _ in read_legend(plot.pairs(rows))] == ["-1 (8)", "0 (60)", "1 (40)"]
    assert [text for text, _ in read_legend(plot.pairs(rows, noise=-1))] == ["0 (60)", "1 (40)", "Noise (8)"]
    rows = db.con.sql("SELECT *, cluster AS other FROM fit")
    assert read_legend(plot.pairs(rows, cluster="other"))[0] == ("0 (8)", plot.color(0))


def test_long_legend_keeps_noise_apart_from_unassigned_rows(db):
    rows = db.con.sql("SELECT * REPLACE (if(cluster = 1, rowid % 30 + 1, nullif(cluster, 2)) AS cluster) FROM fit")
    more, noise, unassigned = read_legend(plot.pairs(rows))[-3:]
    assert (more[0], noise, unassigned[0]) == ("and 15 more", ("Noise (8)", NOISE_COLOR), "NULL (40)")
    assert unassigned[1] not in (NOISE_COLOR, NULL_COLOR)


def test_profiles_show_noise_last_and_silhouettes_omit_it(db):
    profile = db.con.sql("FROM cluster_profile(fit)")
    assert [text.get_text() for text in plot.profile(profile).axes[0].get_xticklabels()] == ["1", "2", "Noise"]
    assert plot.profile_bars(profile).axes[-1].get_title("left") == "Noise\nn = 8"
    note = plot.silhouette(db.con.sql("FROM silhouette(fit)")).get_suptitle()
    assert "Noise rows left out: 8." in note and "lack of" not in note
