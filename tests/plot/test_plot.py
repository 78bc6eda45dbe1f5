import io
import re

import duckdb
import numpy as np
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.text import Text
from scipy.spatial.distance import pdist, squareform

import duckclust
from duckclust import plot

from helpers import generate_blobs, run_python

BODY_COLUMNS = "columns := '_mm$|_g$'"
FIT_QUERY = f"FROM kmeans(penguins, 3, {BODY_COLUMNS})"
FIRST_COLORS = [plot.color(cluster).lower() for cluster in (1, 2, 3)]
ROW_PLOTS = [plot.clusters, plot.pairs, plot.heatmap, plot.distances]


def render_text(figure):
    """Render `figure` and return all of its text."""
    figure.savefig(io.BytesIO(), format="png", dpi=30)
    return " ".join(" ".join(text.get_text() for text in figure.findobj(Text)).split())


def to_hex_colors(colors):
    return [to_hex(color) for color in colors]


def get_tick_labels(axis):
    return [label.get_text() for label in axis.get_ticklabels()]


def get_legend_colors(figure):
    legend = [*figure.legends, figure.axes[0].get_legend()][0]
    return {
        text.get_text(): to_hex(patch.get_facecolor())
        for text, patch in zip(legend.get_texts(), legend.get_patches(), strict=True)
    }


@pytest.mark.parametrize("draw", ROW_PLOTS)
def test_cluster_color_and_count_survive_filtering(db, draw):
    assert get_legend_colors(draw(db.con.sql(FIT_QUERY))) == dict(
        zip(["1 (132)", "2 (123)", "3 (87)"], FIRST_COLORS, strict=True)
    )
    assert get_legend_colors(draw(db.con.sql(FIT_QUERY).filter("cluster = 3"))) == {"3 (87)": FIRST_COLORS[2]}


def test_map_equals_mds_with_the_fit_settings(db):
    fit = f"FROM pam(penguins, 3, {BODY_COLUMNS}, metric := 'manhattan', scale := 'range')"
    [points] = plot.clusters(db.con.sql(fit)).axes[0].collections
    actual = sorted(zip(points.get_offsets()[:, 0], to_hex_colors(points.get_facecolors()), strict=True))
    expected = db(f"WITH s AS ({fit}) SELECT mds1, cluster FROM mds(s) WHERE cluster > 0 ORDER BY 1")
    np.testing.assert_allclose([x for x, _ in actual], [x for x, _ in expected], atol=1e-6)
    assert [color for _, color in actual] == [FIRST_COLORS[cluster - 1] for _, cluster in expected]


@pytest.mark.parametrize("draw", ROW_PLOTS)
def test_large_inputs_are_sampled_repeatably(db, draw):
    db.create_table("t", generate_blobs(140_000, 3)[0], respondent=np.arange(140_000))
    images = [io.BytesIO(), io.BytesIO()]
    for image in images:
        figure = draw(db.con.table("t"), sample=80)
        figure.savefig(image, format="raw", dpi=30)
    assert images[0].getvalue() == images[1].getvalue()
    assert "sample of 80 of 140,000 rows" in render_text(figure)
    assert "respondent" not in render_text(figure)


@pytest.mark.parametrize("draw", ROW_PLOTS)
def test_plot_scans_the_relation_once_and_creates_no_tables(tmp_path, draw):
    with duckdb.connect(tmp_path / "d.db") as con:
        con.execute("CREATE TABLE t AS SELECT sin(range) x, cos(range * 3) y FROM range(40)")
    scanned_values = []
    with duckdb.connect(tmp_path / "d.db", read_only=True) as con:  # duckclust is not registered on this connection.
        con.create_function("spy", lambda x: scanned_values.append(x) or x, ["DOUBLE"], "DOUBLE", side_effects=True)
        draw(con.sql("SELECT spy(x) AS x, y FROM t"))
        assert len(scanned_values) == 40
        assert con.execute("SELECT name FROM (SHOW ALL TABLES)").fetchall() == [("t",)]


@pytest.mark.parametrize("draw", ROW_PLOTS)
def test_legend_escapes_text_labels_and_shows_null(db, draw):
    rows = db.con.sql(r"""
        SELECT sin(range) AS "$\bad{$", cos(range * 3) AS y, ['$a^^$', '_b', NULL][range % 3 + 1] AS kind
        FROM range(30)""")
    figure = draw(rows, cluster="kind")
    assert get_legend_colors(figure) == {
        r"\$a^^\$ (10)": FIRST_COLORS[0],
        " _b (10)": FIRST_COLORS[1],
        "NULL (10)": "#bbbbbb",
    }
    render_text(figure)


@pytest.mark.parametrize("draw", ROW_PLOTS)
def test_plots_accept_mixed_types_lists_and_weights(db, draw):
    db("CREATE TYPE size AS ENUM ('s', 'm', 'l')")
    db("""CREATE TABLE t AS SELECT 'r' || range AS name, ['s', 'm', 'l'][range % 3 + 1]::size AS size,
          range % 2 = 0 AS even, if(range = 3, 'NA', sin(range)::VARCHAR) AS x, [range % 5, cos(range)] AS v,
          range % 4 AS wt FROM range(24)""")
    fit = "FROM pam(t, 2, exclude := ['v'], metric := 'gower', ordinal := 'size', weights := 'wt', id := 'name')"
    assert "cluster" in render_text(draw(db.con.sql(fit), id="name"))
    assert "size" in render_text(draw(db.con.table("t"), columns=["v", "x"], cluster="size"))


def test_groups_are_drawn_one_at_a_time(db):
    by = f"{BODY_COLUMNS}, by := 'island'"
    db(f"CREATE TABLE s AS FROM fanny(penguins, 2, {by})")
    for draw, sql in [
        (plot.clusters, "FROM s"),
        (plot.membership, "FROM s"),
        (plot.silhouette, "FROM silhouette(s)"),
        (plot.profile, "FROM cluster_profile(s, by := 'island')"),
        (plot.dendrogram, f"FROM hclust_tree(penguins, {by})"),
        (plot.choose_k, f"FROM choose_k(penguins, 3, indices := ['silhouette'], {by})"),
    ]:
        with pytest.raises(ValueError, match=r"several groups.*island = "):
            draw(db.con.sql(sql))
        draw(db.con.sql(sql).filter("island = 'Dream'"))


@pytest.mark.parametrize("horizontal", [False, True])
def test_dendrogram_matches_tree_order_heights_and_clusters(db, horizontal):
    db.create_table("t", generate_blobs(25)[0], name=[f"n{i}" for i in range(25)])
    db("CREATE TABLE tree AS FROM hclust_tree(t, 'average', id := 'name')")
    ax = plot.dendrogram(db.con.sql("FROM tree ORDER BY hash(node)"), 3, horizontal=horizontal).axes[0]
    leaves = db("SELECT id, cluster FROM cutree(tree, 3) JOIN tree USING (id) ORDER BY position")
    assert get_tick_labels(ax.yaxis if horizontal else ax.xaxis) == [name for name, _ in leaves]
    [lines] = ax.collections
    paths = np.array(lines.get_segments())[:, :, :: -1 if horizontal else 1]
    stems = sorted(
        (path[0, 0], color)
        for path, color in zip(paths, to_hex_colors(lines.get_colors()), strict=True)
        if not path[0, 1]
    )
    assert [color for _, color in stems] == [FIRST_COLORS[cluster - 1] for _, cluster in leaves]
    assert list(paths[::2, 1, 1]) == db.fetch_column("SELECT height FROM tree WHERE size > 1 ORDER BY node")


def test_a_deep_tree_is_truncated(db):
    tree = db.con.sql("FROM hclust_tree('SELECT range ** 2 AS x FROM range(5000)', 'single')")
    figure = plot.dendrogram(tree, max_leaves=10)
    assert "top 10 branches of 5,000 leaves" in render_text(figure)
    assert sorted(get_tick_labels(figure.axes[0].xaxis)) == ["(4,991)", *map(str, range(4992, 5001))]


def test_color_by_accepts_relation_mapping_sequence_and_column(db):
    db(
        "CREATE TABLE t AS SELECT range AS id, range // 4 * 10 + range AS x, if(range < 3, 'a', 'b') AS kind FROM range(8)"
    )
    tree, pairs = db.con.sql("FROM hclust_tree(t, id := 'id')"), db("SELECT id, kind FROM t")
    for rows, classes in [
        (tree, db.con.sql("SELECT id, kind FROM t")),
        (tree, dict(pairs)),
        (tree, [kind for _, kind in pairs]),
        (db.con.sql("FROM hclust_tree(t, id := 'id') LEFT JOIN t USING (id)"), "kind"),
    ]:
        figure = plot.dendrogram(rows, color_by=classes)
        names, ax = get_tick_labels(figure.axes[0].xaxis), figure.axes[0]
        actual = {int(names[round(bar.get_center()[0])]): to_hex(bar.get_facecolor()) for bar in ax.patches}
        assert actual == {i: get_legend_colors(figure)[kind] for i, kind in pairs}


def test_silhouette_bars_preserve_weighted_means(db):
    db.create_table("t", generate_blobs(3000)[0], wt=np.arange(3000) % 3 + 1)
    db("CREATE TABLE s AS WITH f AS (FROM kmeans(t, 3, weights := 'wt')) FROM silhouette(f)")
    figure = plot.silhouette(db.con.table("s"))
    expected = db("SELECT cluster, count(*), sum(silhouette * wt) / sum(wt), sum(wt) FROM s GROUP BY 1 ORDER BY 1")
    ax = figure.axes[0]
    assert get_tick_labels(ax.yaxis) == [
        f"{cluster} ({row_count:,}): {mean:.2f}" for cluster, row_count, mean, _ in expected
    ]
    assert to_hex_colors(bars.get_facecolor() for bars in ax.patches) == FIRST_COLORS
    for bars, (_, _, mean, weight) in zip(ax.patches, expected, strict=True):
        widths, edges, _ = bars.get_data()
        assert (np.diff(widths) <= 0).all()
        assert widths @ np.diff(edges) == pytest.approx(mean * weight)
    assert "All 3,000 rows, averaged" in render_text(figure)


def test_memberships_stack_to_one(db):
    ax = plot.membership(db.con.sql(f"FROM fanny(penguins, 3, {BODY_COLUMNS})")).axes[0]
    assert to_hex_colors(bars.get_facecolor() for bars in ax.patches[::3]) == FIRST_COLORS
    tops = np.concatenate([bars.get_data().values for bars in ax.patches[2::3]])
    np.testing.assert_allclose(tops, np.ones(342))


def test_choose_k_marks_the_best_k_of_each_index(db):
    db(f"CREATE TABLE c AS FROM choose_k(penguins, 5, indices := ['silhouette', 'withinss'], {BODY_COLUMNS})")
    vote, width, _ = plot.choose_k(db.con.table("c")).axes
    assert [bar.get_height() for bar in vote.patches] == db.fetch_column(
        "SELECT value FROM c WHERE index = 'vote' ORDER BY k"
    )
    assert [tuple(xy) for xy in width.lines[1].get_xydata()] == db(
        "SELECT k, value FROM c WHERE index = 'silhouette' AND best"
    )
    ax = Figure().add_subplot()
    assert plot.choose_k(db.con.table("c"), "withinss", ax=ax) is ax.figure


def test_profile_shows_the_variables_with_the_largest_z(db):
    db(f"CREATE TABLE p AS WITH s AS ({FIT_QUERY}) FROM cluster_profile(s, exclude := ['species', 'island'])")
    figure = plot.profile(db.con.table("p"), max_variables=4)
    ax = figure.axes[0]
    assert get_tick_labels(ax.yaxis) == ["bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g"]
    assert list(ax.collections[0].get_array()[6]) == db.fetch_column(
        "SELECT z FROM p WHERE variable = 'body_mass_g' ORDER BY cluster"
    )
    assert "5,076" in render_text(figure) and "The 4 of 7 variables" in render_text(figure)
    assert to_hex_colors(bar.get_facecolor() for bar in ax.patches) == FIRST_COLORS


def test_matrices_hold_the_values_in_tree_order(db):
    rows = generate_blobs(12, 5)[0]
    db.create_table("t", rows)
    relation = db.con.table("t")
    order = np.array(
        db.fetch_column(
            "SELECT id - 1 FROM hclust_tree(t, 'average', scale := 'none') WHERE size = 1 ORDER BY position"
        )
    )
    image = plot.distances(relation, scale="none").axes[0].images[0].get_array()
    np.testing.assert_allclose(image, squareform(pdist(rows[order])), atol=1e-5)

    ax = plot.heatmap(relation, scale="none", linkage="average").axes[0]
    columns = [int(name[1:]) - 1 for name in get_tick_labels(ax.xaxis)]
    assert get_tick_labels(ax.yaxis) == [str(i + 1) for i in order]
    np.testing.assert_allclose(ax.images[0].get_array(), rows[np.ix_(order, columns)])

    weight = np.arange(12) % 3
    db.create_table("t", rows, wt=weight)
    ax = plot.heatmap(db.con.table("t"), of="correlations", weights="wt").axes[0]
    columns = [int(name[1:]) - 1 for name in get_tick_labels(ax.xaxis)]
    np.testing.assert_allclose(ax.images[0].get_array(), np.corrcoef(rows.repeat(weight, 0)[:, columns].T))


@pytest.mark.parametrize("draw", [plot.clusters, plot.distances])
def test_transposed_and_precomputed_items_are_labeled_by_name(db, draw):
    db.create_table("t", generate_blobs(50, 6)[0])
    figure = draw(db.con.table("t"), transpose=True, labels=db.con.sql("FROM hclust(t, 2, transpose := true)"))
    assert re.search(r"x\d", render_text(figure)) and len(get_legend_colors(figure)) == 2
    db.create_table("d", squareform(pdist(generate_blobs(6)[0])), town=[f"x{j + 1}" for j in range(6)])
    figure = draw(db.con.sql("FROM pam(d, 2, metric := 'precomputed', id := 'town')"))
    assert re.search(r"x\d", render_text(figure)) and len(get_legend_colors(figure)) == 2


@pytest.mark.parametrize(
    ("draw", "sql", "arguments", "message"),
    [
        (plot.dendrogram, "FROM penguins", {}, "plot.dendrogram: .* result of hclust_tree"),
        (plot.dendrogram, "FROM hclust_tree(smooth) WHERE node > 1", {}, "nodes missing"),
        (plot.dendrogram, "FROM hclust_tree(smooth)", {"k": 2, "height": 1}, "one of them"),
        (plot.dendrogram, "FROM hclust_tree(smooth)", {"color_by": [1]}, "1 classes for 60"),
        (plot.silhouette, FIT_QUERY, {}, "result of silhouette"),
        (plot.clusters, "FROM penguins LIMIT 0", {}, "no rows"),
        (plot.clusters, "FROM penguins", {"metrik": "gower"}, "Did you mean metric"),
        (plot.heatmap, "FROM penguins", {"of": "rows"}, "data, correlations"),
    ],
)
def test_invalid_input_raises_value_error(db, draw, sql, arguments, message):
    with pytest.raises(ValueError, match=message):
        draw(db.con.sql(sql), **arguments)


def test_matplotlib_is_optional():
    assert duckclust.plot is plot
    process = run_python("""
        import sys, duckclust
        assert "matplotlib" not in sys.modules
        sys.modules["matplotlib"] = None
        duckclust.plot
    """)
    assert 'pip install ".[plot]"' in process.stderr


def test_pairs_draws_listed_categories_in_level_order(db):
    db("""CREATE TABLE t AS SELECT ['s', 'm', 'l'][range % 3 + 1]::ENUM('s', 'm', 'l') AS size, sin(range) AS x
          FROM range(30)""")
    figure = plot.pairs(db.con.table("t"), columns=["x", "size"])
    assert get_tick_labels(figure.axes[-1].xaxis) == ["s", "m", "l"]
