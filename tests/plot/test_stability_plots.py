import numpy as np
import pytest

from duckclust import plot


@pytest.fixture
def result(db):
    db("CREATE TABLE result AS FROM cluster_stability(smooth, [2, 3, 4], resamples := 5)")
    return db.con.table("result")


def test_boxes_span_the_quartiles(db, result):
    [ax] = plot.stability(result.order("k DESC")).axes
    actual = np.array([(box.get_y(), box.get_y() + box.get_height()) for box in ax.patches])
    assert actual == pytest.approx(db.fetch_array("SELECT jaccard_q1, jaccard_q3 FROM result ORDER BY k, cluster"))
    assert [label.get_text() for label in ax.get_xticklabels()] == ["2", "3", "4"]


def test_flow_has_a_node_per_cluster_and_a_band_per_overlap(db, result):
    [ax] = plot.flow(result.filter("k >= 3")).axes
    shares = db.fetch_column("SELECT list_sum(parent_shares) FROM result WHERE k >= 3")
    assert [node.get_height() for node in ax.patches] == pytest.approx(shares)
    overlaps = db.fetch_column("SELECT unnest(parent_shares) FROM result WHERE k = 4")
    assert len(ax.collections) == np.count_nonzero(overlaps)


def test_incomplete_or_grouped_results_are_rejected(result):
    with pytest.raises(ValueError, match="has 1 value of k"):
        plot.flow(result.filter("k = 3"))
    with pytest.raises(ValueError, match="lacks clusters of k = 4"):
        plot.flow(result.filter("k <> 3"))
    with pytest.raises(ValueError, match="several groups"):
        plot.stability(result.union(result))
