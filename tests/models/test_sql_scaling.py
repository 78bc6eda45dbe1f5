"""The structure of `cluster_sql` does not grow with groups or levels, and its lookups agree with `cluster_predict`."""

import re

import duckdb
import pytest

GOWER = "method := 'clara', metric := 'gower'"
# SQL for the value with index i. The text is not a number, so it is compared by spelling.
LEVEL_VALUES = {
    "text": "'It''s é ' || i",
    "padded_text": "lpad(i::VARCHAR, 5, '0')",
    "integer": "(i * i - 50)::INTEGER",
    "double": "-(i / 7)",
    "date": "DATE '2026-01-01' + i::INTEGER",
    "interval": "to_months(i::INTEGER)",
}


def get_expression(db):
    return db.fetch_value("FROM cluster_sql(m)")


def count_calls(expression):
    """Count function calls and CASE branches outside string literals."""
    return len(re.findall(r"\w\(|WHEN", re.sub(r"'[^']*'", "", expression)))


def assert_sql_matches_predict(db, source):
    expected = db.fetch_column(f"SELECT cluster FROM cluster_predict({source}, m)")
    assert len(set(expected) - {None}) > 1
    assert db.fetch_column(f"SELECT {get_expression(db)} FROM {source}") == expected
    return expected


def create_levels(db, name, value, level_count, row_count=600):
    db(f"""CREATE OR REPLACE TABLE {name} AS SELECT sin(n) AS x, {value} AS v
           FROM (SELECT n, n % {level_count} AS i FROM range({row_count}) r(n))""")


@pytest.mark.parametrize(
    "arguments",
    [
        "ordinal := ['a']",
        "metric := 'mahalanobis', missing := 'mean'",
        "method := 'gmm', covariance := 'diag'",
        "method := 'latent_class'",
    ],
)
def test_structure_does_not_grow_with_groups(db, arguments):
    call_counts = []
    for group_count in (12, 36):
        db(f"""CREATE OR REPLACE TABLE t AS SELECT sin(n) AS x, (n % 4) * (1 + g % 3) AS a, g, g % 2 = 0 AS h
               FROM (SELECT n, n // 24 AS g FROM range({24 * group_count}) r(n))""")
        db(f"CREATE OR REPLACE TABLE m AS FROM cluster_fit(t, 3, by := ['g', 'h'], nstart := 1, {arguments})")
        assert_sql_matches_predict(db, "t")
        call_counts.append(count_calls(get_expression(db)))
    assert call_counts[0] == call_counts[1]


def test_structure_does_not_grow_with_hashed_groups_or_levels(db):
    for arguments in ("by := 'v'", f"{GOWER}, categorical := ['v']"):
        call_counts = []
        for level_count in (70, 140):
            create_levels(db, "t", "'level ' || i", level_count)
            db(f"CREATE OR REPLACE TABLE m AS FROM cluster_fit(t, 2, {arguments})")
            call_counts.append(count_calls(get_expression(db)))
        assert call_counts[0] == call_counts[1]


@pytest.mark.parametrize("value", LEVEL_VALUES.values(), ids=LEVEL_VALUES)
@pytest.mark.parametrize("arguments", ["by := 'v'", f"{GOWER}, categorical := ['v']", "ordinal := ['v']"])
def test_many_levels_and_unseen_values_agree(db, value, arguments):
    create_levels(db, "t", value, 70, 280)
    create_levels(db, "later", f"CASE WHEN i < 79 THEN {value} END", 80)
    db(f"CREATE TABLE m AS FROM cluster_fit(t, 3, {arguments})")
    assert_sql_matches_predict(db, "later")


@pytest.mark.parametrize(
    ("fit_value", "later_value"),
    [
        ("'région ' || i", "('REGION ' || i) COLLATE NOCASE.NOACCENT"),
        ("lpad(i::VARCHAR, 5, '0')", "i"),
        ("i / 10", "(i / 10)::FLOAT"),
        ("i::DOUBLE", "if(i = 0, '-0.0'::DOUBLE, i)::VARCHAR"),
        ("to_months(i::INTEGER)", "to_days(30 * i::INTEGER)"),
        ("DATE '2026-01-01' + i::INTEGER", "TIMESTAMP '2026-01-01' + to_days(i::INTEGER)"),
        ("TIMESTAMPTZ '2026-01-01 00:00+00' + to_hours(i)", "(TIMESTAMP '2026-01-01 09:00' + to_hours(i)) || '+09'"),
    ],
)
def test_equal_values_find_the_same_hashed_group(db, fit_value, later_value):
    create_levels(db, "t", fit_value, 70, 280)
    create_levels(db, "later", later_value, 70, 280)
    db("CREATE TABLE m AS FROM cluster_fit(t, 2, by := 'v', nstart := 1)")
    assert assert_sql_matches_predict(db, "later") == db.fetch_column("SELECT cluster FROM cluster_predict(t, m)")


def test_a_long_word_scale_agrees(db):
    create_levels(db, "t", "'Step ' || chr(97 + i::INTEGER // 10) || chr(97 + i::INTEGER % 10)", 70)
    db(f"CREATE TABLE m AS FROM cluster_fit(t, 4, levels := {db.fetch_column('SELECT DISTINCT v FROM t ORDER BY v')})")
    db("UPDATE t SET v = upper(v)")
    assert_sql_matches_predict(db, "t")


def test_typing_rules_share_one_structure(db):
    call_counts = []
    for group_count in (12, 36):
        db(f"""CREATE OR REPLACE TABLE t AS
               SELECT sin(n) AS x, cos(3 * n) AS y, g, 1 + ([x, y][1 + g % 2] > 0)::INT AS cluster
               FROM (SELECT n, n // 40 AS g FROM range({40 * group_count}) r(n))""")
        db("CREATE OR REPLACE TABLE m AS FROM cluster_typing(t, questions := 1, columns := ['x', 'y'], by := 'g')")
        assert_sql_matches_predict(db, "t")
        call_counts.append(count_calls(get_expression(db)))
    assert call_counts[0] == call_counts[1]


def test_an_ambiguous_hashed_level_is_rejected(db):
    create_levels(db, "t", "if(i = 0, '1', lpad(i::VARCHAR, 5, '0'))", 70)
    db(f"CREATE TABLE m AS FROM cluster_fit(t, 2, {GOWER}, categorical := ['v'])")
    db.assert_query_error(f"SELECT {get_expression(db)} FROM (SELECT 0.5 AS x, 1 AS v)", "column v .* ambiguous")


@pytest.mark.parametrize("level_count", [12, 13, 144, 145, 400])
def test_ranks_are_interpolated_in_each_group(db, level_count):
    """Group 1 has three levels, group 2 has one, and group 3 has none."""
    db(f"""CREATE TABLE t AS SELECT g, sin(i) / 100 AS x, [i * i, i % 3 * 50, 7, NULL][g + 1] AS v
           FROM range({level_count}) r(i), range(4) s(g)""")
    db(f"""CREATE TABLE later AS SELECT g, sin(i) / 100 AS x, sign(i) * i * i / 9 AS v
           FROM range(-5, {3 * level_count + 5}) r(i), range(5) s(g)""")
    db("CREATE TABLE m AS FROM cluster_fit(t, 8, by := 'g', ordinal := ['v'], scale := 'none', nstart := 1)")
    assert_sql_matches_predict(db, "later")


def test_groups_with_different_mixture_layouts_agree(db):
    """Column a is categorical in group 0, continuous in group 1 and constant in group 2."""
    db("""CREATE TABLE t AS SELECT g, [i % 3, sin(i), 1][g + 1] AS a, 'level ' || (i % (20 + g)) AS b, i % 2 AS c
          FROM range(200) r(i), range(3) s(g)""")
    db("CREATE TABLE m AS FROM cluster_fit(t, 2, by := 'g', method := 'latent_class', categorical := ['b'])")
    db("CREATE TABLE later AS SELECT * REPLACE ((g + 1) % 4 AS g) FROM t UNION ALL FROM t")
    assert_sql_matches_predict(db, "later")


def test_expression_runs_in_stored_views_macros_and_updates(db, tmp_path):
    create_levels(db, "t", "'level ' || i", 70)
    db("CREATE TABLE m AS FROM cluster_fit(t, 2, by := 'v', ordinal := ['x'], nstart := 1)")
    expected, expression = assert_sql_matches_predict(db, "t"), get_expression(db)
    with duckdb.connect(tmp_path / "plain.duckdb") as plain:
        plain.register("incoming", db.con.sql("FROM t").to_arrow_table())
        plain.execute(f"""
            CREATE TABLE t AS SELECT *, 0 AS cluster FROM incoming;
            UPDATE t SET cluster = {expression};
            CREATE VIEW scored AS SELECT {expression} FROM t;
            CREATE MACRO get_cluster(x, v) AS {expression}""").fetchall()
    with duckdb.connect(tmp_path / "plain.duckdb") as plain:
        for query in ("SELECT cluster FROM t", "FROM scored", "SELECT get_cluster(x, v) FROM t"):
            assert [label for (label,) in plain.sql(query).fetchall()] == expected
