"""The map's variance shares, loadings, row counts and labels."""

import io
import re
from itertools import combinations

import numpy as np
import pytest
from matplotlib.colors import to_hex
from matplotlib.legend import Legend
from scipy.spatial.distance import pdist, squareform

from duckclust import plot

from helpers import generate_blobs


def get_percentages(ax):
    return [int(re.search(r"(\d+)%", label)[1]) for label in (ax.get_xlabel(), ax.get_ylabel())]


@pytest.mark.parametrize(("metric", "scipy_metric"), [("euclidean", "euclidean"), ("manhattan", "cityblock")])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_variance_shares_are_fractions_of_the_positive_eigenvalues(db, metric, scipy_metric, is_weighted):
    rows = np.random.default_rng(1).normal(size=(60, 8)) * np.linspace(2, 1, 8)
    weight = np.arange(60) % 4 if is_weighted else np.ones(60, int)
    db.create_table("t", rows, wt=weight)
    arguments = {"weights": "wt"} if is_weighted else {}
    ax = plot.clusters(db.con.table("t"), columns="^x", metric=metric, scale="none", **arguments).axes[0]
    centering = np.eye(weight.sum()) - 1 / weight.sum()
    gram = -0.5 * centering @ squareform(pdist(rows.repeat(weight, 0), scipy_metric)) ** 2 @ centering
    eigenvalues = np.linalg.eigvalsh(gram).clip(0)
    assert get_percentages(ax) == pytest.approx(100 * eigenvalues[:-3:-1] / eigenvalues.sum(), abs=0.5)


def test_variance_shares_are_estimated_for_sorted_rows_with_missing_values(db):
    rows = (
        generate_blobs(1000, 8)[0] + np.random.default_rng(2).normal(size=(1000, 8)) * np.linspace(0, 4, 1000)[:, None]
    )
    rows[np.random.default_rng(1).random(rows.shape) < 0.1] = np.nan
    db.create_table("t", rows)
    [(trace,)] = db("SELECT sum(distance ** 2) / 1000 FROM dist(t)")
    [squares] = db("SELECT sum(mds1 ** 2), sum(mds2 ** 2) FROM mds(t)")
    actual = get_percentages(plot.clusters(db.con.table("t")).axes[0])
    assert actual == pytest.approx(100 * np.array(squares) / trace, abs=1)


def test_arrows_are_proportional_to_the_correlations_with_the_axes(db):
    db("CREATE TABLE t AS SELECT COLUMNS('_mm$|_g$') FROM penguins")
    ax = plot.clusters(db.con.table("t")).axes[0]
    tips = {text.get_text(): text.xy for text in ax.texts if text.get_text()}
    assert list(tips) == db.con.table("t").columns
    expected = np.array([db(f"SELECT corr({name}, mds1), corr({name}, mds2) FROM mds(t)")[0] for name in tips])
    actual = np.array(list(tips.values()))
    np.testing.assert_allclose(actual / actual[0, 0], expected / expected[0, 0], atol=1e-4)
    assert not plot.clusters(db.con.table("t"), loadings=0).axes[0].texts


def test_discs_show_the_row_count_of_each_position_and_cluster(db):
    rows = db.con.sql("""SELECT x, y, cluster FROM (VALUES (0, 0, 1, 30), (0, 0, 2, 10), (1, 0, 1, 1), (0, 1, 2, 10))
                         v(x, y, cluster, n), range(n)""")
    ax = plot.clusters(rows).axes[0]
    [discs] = ax.collections
    areas = discs.get_sizes()
    assert [to_hex(color).upper() for color in discs.get_facecolors()] == [plot.color(i) for i in (1, 2, 2, 1)]
    assert areas[1] / areas[0] == pytest.approx(10 / 40)
    [key] = [artist for artist in ax.artists if isinstance(artist, Legend)]
    assert [text.get_text() for text in key.get_texts()] == ["1", "10", "40"]
    assert [handle.get_markersize() ** 2 for handle in key.legend_handles] == pytest.approx(areas[[3, 2, 0]])


def test_labels_neither_overlap_nor_leave_the_axes(db):
    db.create_table("t", generate_blobs(40, 5)[0], name=[f"respondent {i}" for i in range(40)])
    figure = plot.clusters(db.con.table("t"), id="name")
    figure.savefig(io.BytesIO(), format="raw")
    ax = figure.axes[0]
    boxes = [text.get_window_extent() for text in ax.texts if text.get_text()]
    assert len(boxes) == 45
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
    assert all(ax.bbox.contains(*corner) for box in boxes for corner in box.corners())


def test_sample_is_independent_of_data_simulated_with_the_same_seed(db):
    db.create_table("t", generate_blobs(1000)[0], cluster=1 + (np.random.default_rng(0).random(1000) > 0.5))
    [points] = plot.clusters(db.con.table("t"), sample=100).axes[0].collections
    assert 30 < [to_hex(color).upper() for color in points.get_facecolors()].count(plot.color(1)) < 70


@pytest.mark.parametrize("columns", ["1 AS x, 2 AS y", "range AS x"])
def test_map_accepts_axes_without_variance(db, columns):
    figure = plot.clusters(db.con.sql(f"SELECT {columns} FROM range(9)"), columns=["x"])
    figure.savefig(io.BytesIO(), format="raw", dpi=30)
    assert get_percentages(figure.axes[0]) == [100 * ("range" in columns), 0]
