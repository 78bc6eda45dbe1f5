import numpy as np
import pytest
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist

from duckclust.functions.hclust import LINKAGES

from helpers import generate_answers, generate_blobs

SMALL_TREE = (
    "hclust_tree('VALUES (''b'', 5), (''it''''s (a): b;'', 0), (NULL, 1), (''d'', 1)', id := 'col0', scale:='none')"
)


def test_tree_table_has_one_row_per_node(db):
    assert db(f"SELECT node, parent, height, size, id, position FROM {SMALL_TREE}") == [
        (1, 7, 0, 1, "b", 4),
        (2, 6, 0, 1, "it's (a): b;", 1),
        (3, 5, 0, 1, None, 2),
        (4, 5, 0, 1, "d", 3),
        (5, 6, 0, 2, None, None),
        (6, 7, 1, 3, None, None),
        (7, None, 5, 4, None, None),
    ]


def test_summary_gives_quoted_newick_text(db):
    summary = db(f"WITH t AS (FROM {SMALL_TREE}) FROM tree_summary(t)")
    assert summary == [(4, pytest.approx(0.7), "(('it''s (a): b;':0.5,('':0,'d':0):0.5):2,'b':2.5);")]
    assert db("WITH t AS (FROM hclust_tree('SELECT 1 x')) FROM tree_summary(t)") == [(1, None, "('1');")]


@pytest.mark.parametrize("linkage", LINKAGES)
@pytest.mark.parametrize("extra_arguments", ["", ", weights := 'w', by := 'g'", ", prototypes := 20"])
def test_cutting_a_stored_tree_matches_hclust(db, tmp_path, linkage, extra_arguments):
    db.create_table(
        "t", generate_answers(200, 4), id=np.arange(200) * 7, w=np.arange(200) % 5 / 3, g=np.arange(200) % 2
    )
    arguments = f"columns := '^x', linkage := '{linkage}'{extra_arguments}"
    db(f"COPY (FROM hclust_tree(t, id := 'id', {arguments}) ORDER BY random()) TO '{tmp_path}/tree.csv'")
    by = ", by := 'g'" * ("by" in extra_arguments)
    for k in (1, 6, 19):
        stored = db(f"SELECT id, cluster FROM cutree('{tmp_path}/tree.csv', {k}{by}) ORDER BY id")
        assert stored == db(f"SELECT id, cluster FROM hclust(t, {k}, {arguments})")


def test_cutree_accepts_a_list_of_k_or_a_height(db):
    db(f"CREATE TABLE tree AS FROM {SMALL_TREE}")
    assert db("SELECT k, list(cluster) FROM cutree(tree, [3, 2]) GROUP BY k ORDER BY k") == [
        (2, [2, 1, 1, 1]),
        (3, [3, 2, 1, 1]),
    ]
    assert db.fetch_column("SELECT cluster FROM cutree(tree, height := 1)") == [2, 1, 1, 1]
    db.assert_query_error("FROM cutree(tree, 4)", "k is 4.*3 distinct")


def test_cophenetic_and_coefficients_match_r(db, r):
    for linkage in ("diana", "average"):
        db(f"CREATE OR REPLACE TABLE tree AS FROM hclust_tree(smooth, '{linkage}', columns := '^x')")
        assert db.fetch_value("SELECT coefficient FROM tree_summary(tree)") == pytest.approx(r["coefficient"][linkage])
    assert db.fetch_array("SELECT distance FROM cophenetic(tree)") == pytest.approx(r["cophenetic"])
    assert db("SELECT a, b FROM cophenetic(tree)") == db("SELECT a, b FROM dist(smooth)")


def test_cophenetic_with_inversions_matches_scipy(db):
    rows = generate_blobs(800, 5)[0]
    db.create_table("t", rows)
    actual = db.fetch_array(
        "WITH s AS (FROM hclust_tree(t, 'median', scale := 'none')) SELECT distance FROM cophenetic(s)"
    )
    assert actual == pytest.approx(hierarchy.cophenet(hierarchy.linkage(pdist(rows), "median")))


def test_zero_weight_leaves_do_not_change_the_coefficient(db):
    tree = "hclust_tree('{}', columns := '^x', weights := 'w')"
    query = f"WITH t AS (FROM {tree}) SELECT coefficient FROM tree_summary(t)"
    source = "SELECT *, g - 1 AS w FROM smooth"
    assert db.fetch_value(query.format(source)) == pytest.approx(db.fetch_value(query.format(source + " WHERE g > 1")))


def test_tree_of_depth_100000_can_be_summarized_and_cut(db):
    db("CREATE TABLE tree AS FROM hclust_tree('SELECT (i * i)::DOUBLE x FROM range(100001) r(i)', 'single')")
    assert db("SELECT leaves, newick LIKE repeat('(', 100000) || '%' FROM tree_summary(tree)") == [(100001, True)]
    assert db.fetch_column("SELECT id FROM cutree(tree, 3) WHERE cluster > 1") == [100000, 100001]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("FROM tree WHERE node <> 3", "node 3 is missing"),
        ("FROM tree WHERE node < 7", "root is missing"),
        ("FROM tree UNION ALL FROM tree", "twice.*pass by"),
        ("FROM tree WHERE false", "no rows"),
        ("SELECT * EXCLUDE (parent) FROM tree", "no column parent"),
        ("SELECT * REPLACE (if(node = 6, 5, parent) AS parent) FROM tree", "parent of node 6"),
        ("SELECT * REPLACE (if(node = 1, 6, parent) AS parent) FROM tree", "two children"),
        ("SELECT * REPLACE (NULL::DOUBLE AS height) FROM tree", "valid height"),
        ("SELECT * REPLACE (node AS position) FROM tree", None),
        ("SELECT * REPLACE (1 AS position) FROM tree", "positions"),
        ("SELECT * REPLACE (today() AS node) FROM tree", "node is DATE"),
    ],
)
@pytest.mark.parametrize("call", ["cutree('{}', 2)", "cophenetic('{}')", "tree_summary('{}')"])
def test_tree_tables_are_validated(db, source, message, call):
    db(f"CREATE TABLE tree AS FROM {SMALL_TREE}")
    if message:
        db.assert_query_error(f"FROM {call.format(source)}", message)
    else:  # a valid tree with a different child order
        assert db(f"FROM {call.format(source)}")
