"""Regular expressions, ranges and maps in the arguments that name columns."""

import pytest


@pytest.fixture(autouse=True)
def create_source(db):
    db("""CREATE TABLE t AS SELECT i % 2 AS q1, i % 3 AS q10, 1 + i % 4 AS w, i % 5 AS "a..b", i % 7 AS z
          FROM range(40) r(i)""")


@pytest.mark.parametrize(
    ("arguments", "expected_arguments"),
    [
        ("exclude := '^q'", "exclude := ['q1', 'q10']"),
        ("exclude := 'Q1'", "exclude := ['q1']"),
        ("ordinal := '0$|z'", "ordinal := ['q10', 'z']"),
        ("categorical := 'q', metric := 'gower'", "categorical := ['q1', 'q10'], metric := 'gower'"),
        ("columns := 'q1..W'", "columns := ['q1', 'q10', 'w']"),
        ("columns := 'q10..a..b', weights := 'w'", "columns := ['q10', 'a..b'], weights := 'w'"),
        ("columns := ['q1..q10', 'z']", "columns := ['q1', 'q10', 'z']"),
        ("columns := 'q..$'", "columns := ['q10']"),
        ("column_weights := {'Q1': 2}", "column_weights := MAP {'q1': 2}"),
    ],
)
def test_patterns_and_ranges_resolve_to_names(db, arguments, expected_arguments):
    assert db(f"FROM pam(t, 2, {arguments})") == db(f"FROM pam(t, 2, {expected_arguments})")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("exclude := '^x'", "matches no column"),
        ("exclude := ['q']", "exclude names q, but"),
        ("ordinal := '('", "ordinal is neither"),
        ("columns := 'z..q1'", r"Use q1\.\.z"),
        ("columns := 'q1..q99'", "columns names q99"),
        ("levels := MAP {'x': ['a', 'b']}", "levels names x"),
        ("levels := ['a', 'A']", "without duplicates"),
        ("missing_values := {'q1': ['a']}", r"missing_values\['q1'\].*numbers"),
        ("missing_values := MAP {'q1': [1], 'Q1': [2]}", "q1 twice"),
        ("transform := 'sqrt'", "transform 'sqrt' is not known"),
        ("column_weights := 2", "must be a map"),
        ("column_weights := {'q1': -1}", r"column_weights\['q1'\] is -1"),
        ("column_weights := {'q1': 2}, metric := 'mahalanobis'", "no meaning with metric 'mahalanobis'"),
        ("column_weights := {'q1': 2}, transpose := true", "no meaning with transpose"),
    ],
)
def test_invalid_arguments_fail_at_bind_time(db, arguments, message):
    db.assert_query_error(f"DESCRIBE FROM pam(t, 2, {arguments})", message)
