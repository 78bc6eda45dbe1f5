import pytest

SOURCE = """
    SELECT i AS respondent_id, i + 1000 AS serial, i % 5 AS q1, nullif(i % 7, 0) AS q2, i % 2 = 0 AS owner,
           ['north', 'south', 'NA'][i % 3 + 1] AS region, 'comment ' || i AS remark, DATE '2020-01-01' AS day,
           ['low', 'high'][i % 2 + 1]::ENUM('low', 'high') AS income, [i % 3, i % 4]::DOUBLE[] AS pair,
           NULL::INTEGER AS blank, 1 + i % 2 AS w, {'a': i} AS nested, (i % 4)::VARCHAR AS digits
    FROM range(84) t(i)
"""


@pytest.fixture
def source(db):
    db(f"CREATE OR REPLACE TEMP TABLE typed AS {SOURCE}")
    return "typed"


def test_every_column_has_a_type_and_unused_ones_have_a_reason(db, source):
    rows = db(f"""SELECT "column", type, reason, levels, n FROM cluster_columns({source}, weights := 'w')""")
    assert rows == [
        ("respondent_id", "identifier", "an identifier, by its name", None, 84),
        ("serial", "identifier", "an identifier: it numbers the rows", None, 84),
        ("q1", "number", None, None, 84),
        ("q2", "number", None, None, 72),
        ("owner", "boolean", None, None, 84),
        ("region", "nominal", "categories, where this metric needs numbers", ["north", "south"], 56),
        ("remark", "text", "text, with 84 different values", None, 84),
        ("day", "other", "of type DATE, neither number nor category", None, 84),
        ("income", "nominal", "categories, where this metric needs numbers", ["low", "high"], 84),
        ("pair", "list", None, None, 84),
        ("blank", "number", "empty", None, 0),
        ("w", "number", "holds the sampling weights", None, 84),
        ("nested", "other", "of type STRUCT, neither number nor category", None, None),
        ("digits", "number", None, None, 84),
    ]


@pytest.mark.parametrize(
    "arguments", ["exclude := ['pair']", "metric := 'gower', exclude := ['pair']", "columns := '^q', ordinal := ['q1']"]
)
def test_used_columns_are_those_of_the_fit(db, source, arguments):
    expected = db.fetch_value(f"SELECT map_keys(center) FROM cluster_fit({source}, 1, method := 'pam', {arguments})")
    assert db.fetch_column(f'SELECT "column" FROM cluster_columns({source}, {arguments}) WHERE used') == expected


def test_ordinal_levels_are_in_order(db, source):
    query = f"SELECT levels FROM cluster_columns({source}, ordinal := ['income', 'q1']) WHERE type = 'ordinal'"
    assert db.fetch_column(query) == [["0", "1", "2", "3", "4"], ["low", "high"]]


def test_settings_are_inherited_from_a_grouped_fit(db, source):
    db(f"CREATE OR REPLACE TEMP TABLE fitted AS FROM kmeans({source}, 2, columns := '^q', by := 'owner')")
    reasons = dict(db('SELECT "column", reason FROM cluster_columns(fitted)'))
    assert [name for name, reason in reasons.items() if reason is None] == ["q1", "q2"]
    assert reasons["owner"] == "defines the groups"
    assert reasons["cluster"] == reasons["cluster_settings"] == "the result of an earlier clustering"


def test_by_counts_the_rows_of_each_group(db, source):
    query = f"""SELECT owner, n FROM cluster_columns({source}, by := 'owner') WHERE "column" = 'q2'"""
    assert db(query) == [(False, 36), (True, 36)]


def test_invalid_values_in_unused_columns_are_not_errors(db):
    db("""CREATE OR REPLACE TEMP TABLE invalid AS
          SELECT i % 3 AS x, 'inf'::DOUBLE AS infinite, range(i + 1) AS ragged, if(i = 0, 'oops', '1') AS mixed
          FROM range(9) t(i)""")
    rows = db("SELECT type, used FROM cluster_columns(invalid, columns := ['x'])")
    assert rows == [("number", True), ("other", False), ("other", False), ("nominal", False)]


def test_a_source_without_features_is_listed(db):
    assert db("SELECT type, used FROM cluster_columns('SELECT ''a'' AS word')") == [("nominal", False)]
