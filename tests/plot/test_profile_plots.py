"""The profile heatmap and bars, and their labels."""

import io
from itertools import combinations

import numpy as np
import pytest
from matplotlib.figure import Figure

from duckclust import plot

STEM = "How far do you agree with each of these statements about shopping?"
ITEMS = ["I would pay $5 or $10 more for a delivery on the next working day", "_I stick to what I know"]


@pytest.fixture
def profile(db):
    """Clusters 1 and 2 have 100 rows each, and cluster 3 has a small base."""
    db("""CREATE TABLE t AS SELECT range // 100 + 1 AS cluster,
          ['Disagree', 'Neutral', 'Agree'][if(cluster = 2, 3, range % 2 + 1)] AS words,
          range % 10 < if(cluster = 1, 9, 1) AS owns, 50000 + range % 10 * 1000.5 AS income,
          cluster - 2.5 + range % 2 / 4 AS balance FROM range(210)""")
    db("CREATE TABLE p AS FROM cluster_profile(t)")
    return db.con.table("p")


def get_row_labels(ax, minor=False):
    return [" ".join(label.get_text().split()).replace("\\$", "$") for label in ax.get_yticklabels(minor=minor)]


def test_profile_shows_labels_shares_and_scale_levels(db, profile):
    db("UPDATE p SET label = 'Owns a car' WHERE variable = 'owns'")
    ax = plot.profile(profile).axes[0]
    assert get_row_labels(ax) == ["words", "Owns a car", "income", "balance"]
    assert [text.get_text() for text in ax.texts[3:6]] == ["90%", "10%", "10%*"]
    levels = [f"words = {level}" for level in ("Strongly disagree", "Disagree", "Neutral", "Agree", "Strongly agree")]
    assert get_row_labels(plot.profile(profile, scale_levels=True).axes[0])[:6] == ["words = mean", *levels]
    assert get_row_labels(plot.profile(profile.filter("level IS NOT NULL")).axes[0]) == levels


def test_bars_and_dots_are_proportional_to_means_and_totals(db, profile):
    for cluster, ax in enumerate(plot.profile_bars(profile).axes, 1):
        mean, total = db.fetch_array(f"SELECT mean, overall FROM p WHERE cluster = {cluster} AND level IS NULL").T
        zeros, widths = np.array([(bar.get_x(), bar.get_width()) for bar in ax.patches]).T
        np.testing.assert_allclose(widths / (ax.lines[0].get_xdata() - zeros), mean / total)
        assert widths[1] == pytest.approx(mean[1])  # A share is drawn from 0% to 100%.
        assert (zeros + widths >= 0).all() and (zeros + widths <= 1).all()


def test_markers_are_large_significant_differences_on_a_sound_base(db, profile):
    def list_markers():
        return [[bar.get_facecolor()[3] == 1 for bar in ax.patches] for ax in plot.profile_bars(profile).axes]

    assert list_markers() == [[True, True, False, True], [True, True, False, True], [False] * 4]
    db("UPDATE p SET q_value = 0.2 WHERE variable = 'owns'")
    assert list_markers()[0] == [True, False, False, True]


def test_bars_reject_too_many_clusters(db):
    profile = db.con.sql("FROM cluster_profile('SELECT range % 25 AS cluster, sin(range) AS x FROM range(50)')")
    with pytest.raises(ValueError, match="25 clusters; the limit is 24"):
        plot.profile_bars(profile)


@pytest.mark.parametrize(
    "draw", [plot.profile, plot.profile_bars, lambda rows: plot.profile(rows, ax=Figure((7, 1.8)).add_subplot())]
)
def test_long_labels_wrap_under_their_stem_without_overlap(db, profile, draw):
    for variable, item in zip(["words", "owns"], ITEMS, strict=True):
        db(f"UPDATE p SET label = '{STEM} - {item}' WHERE variable = '{variable}'")
    figure = draw(profile)
    figure.savefig(io.BytesIO(), format="raw")
    ax = figure.axes[0]
    assert (get_row_labels(ax, minor=True), get_row_labels(ax)[:2]) == ([STEM], ITEMS)
    boxes = [label.get_window_extent() for label in ax.get_yticklabels(which="both")]
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))


@pytest.mark.parametrize("template", [f"{STEM} - {{}}", f"{STEM} [{{}}]", f"{STEM} {{}}", f"{STEM[:-1]} {{}}"])
def test_heatmap_states_a_shared_stem_once(db, template):
    columns = ", ".join(f'sin(range * {i}) AS "{template.format(item)}"' for i, item in enumerate(ITEMS, 1))
    figure = plot.heatmap(db.con.sql(f"SELECT {columns} FROM range(20)"), of="correlations")
    assert sorted(label.removeprefix("[A] ").strip("[]") for label in get_row_labels(figure.axes[0])) == ITEMS
    assert f"[A] {STEM[:-1]}" in figure.get_suptitle()
