"""Plots type survey columns as a fit does."""

import numpy as np
import pytest

from duckclust import plot

from helpers import generate_answers

AGREEMENT = ["Strongly disagree", "Disagree", "Neutral", "Agree", "Strongly agree"]
FEATURE_NAMES = ["words", "coded", "tick", "shops = App", "shops = Web", "region = North", "region = South"]


@pytest.fixture
def expected_values(db):
    """Create the table raw, and return the values of `FEATURE_NAMES` in it."""
    rng, answers = np.random.default_rng(0), generate_answers(80, 2)
    answers[:5], answers[5:8, 0], answers[8:11, 1] = np.arange(1, 6)[:, None], np.nan, np.nan
    flags = rng.random((80, 4)) < 0.5
    flags[:, 2] |= ~flags[:, 1]
    db.create_table(
        "raw",
        np.empty((80, 0)),
        words=["Don't know" if np.isnan(value) else AGREEMENT[int(value) - 1] for value in answers[:, 0]],
        coded=np.nan_to_num(answers[:, 1], nan=99).astype(int),
        tick=["Yes, I do" if flag else None for flag in flags[:, 0]],
        shops=[";".join(np.array(["App", "Web"])[mask]) for mask in flags[:, 1:3]],
        region=np.where(flags[:, 3], "North", "South"),
    )
    return np.column_stack([answers, flags, ~flags[:, 3]])


def test_heatmap_draws_the_typed_values(db, expected_values):
    rows = db.con.sql("FROM kmeans(raw, 2, columns := 'words..region', scale := 'none')")
    ax = plot.heatmap(rows).axes[0]
    names = [label.get_text() for label in ax.get_xticklabels()]
    actual = np.ma.filled(ax.images[0].get_array(), -1)[:, [names.index(name) for name in FEATURE_NAMES]]
    assert sorted(actual.tolist()) == sorted(np.nan_to_num(expected_values, nan=-1).tolist())


@pytest.mark.usefixtures("expected_values")
def test_pairs_labels_the_levels_in_order(db):
    figure = plot.pairs(db.con.table("raw"), columns=["words", "coded", "tick", "region"])
    axes = {ax.get_xlabel(): ax for ax in figure.axes}
    labels = {name: [label.get_text() for label in ax.get_xticklabels()] for name, ax in axes.items()}
    assert (labels["words"], labels["tick"], labels["region"]) == (AGREEMENT, ["no", "yes"], ["North", "South"])
    assert axes["words"].get_xticks().tolist() == [1, 2, 3, 4, 5] and axes["coded"].get_xlim()[1] < 6


@pytest.mark.usefixtures("expected_values")
@pytest.mark.parametrize("draw", [plot.clusters, plot.pairs, plot.heatmap, plot.distances])
def test_row_plots_take_maps_and_patterns(db, draw):
    arguments = {"levels": {"region": ["South", "North"]}, "column_weights": {"tick": 2}, "exclude": "^sh"}
    assert draw(db.con.table("raw"), missing_values={"coded": [99]}, **arguments).axes


def test_long_labels_keep_the_item_of_a_matrix_question(db):
    question = "To what extent do you agree with each of these statements? - "
    db(f"""CREATE TABLE t AS SELECT range % 2 AS cluster, sin(range) AS "{question}Price matters to me",
           cos(range) AS "{question}Style matters to me" FROM range(20)""")
    labels = plot.profile(db.con.sql("FROM cluster_profile(t)")).axes[0].get_yticklabels()
    assert [label.get_text() for label in labels] == ["Price matters to me", "Style matters to me"]
