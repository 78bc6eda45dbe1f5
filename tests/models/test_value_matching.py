"""Categories and groups are compared by value, in a fit, its model and its SQL."""

import pytest

GOWER = "method := 'pam', metric := 'gower'"
# The fit's type, a later wave's type, and three values.
TYPE_CHANGES = [
    ("VARCHAR", "BOOLEAN", ["Yes", "No", "No"]),
    ("VARCHAR", "INTEGER", ["01", "02", "03"]),
    ("VARCHAR", "DATE", ["2026-1-1", "2026-1-2", "2026-1-3"]),
    ("VARCHAR", "BIGINT", [str(4 * 10**18 + i) for i in range(3)]),
    ("HUGEINT", "BIGINT", [str(4 * 10**18 + i) for i in range(3)]),
    ("DATE", "TIMESTAMP", ["2026-01-01", "2026-01-02", "2026-01-03"]),
    ("TIMESTAMP", "TIMESTAMPTZ", ["2026-01-01", "2026-01-02", "2026-01-03"]),
    ("FLOAT", "DOUBLE", ["0.1", "0.2", "0.3"]),
    ("DECIMAL(4, 2)", "DOUBLE", ["0.1", "1", "0.3"]),
    ("VARCHAR", "INTERVAL", ["24 hours", "2 day", "30 days"]),
]


def create_wave(db, name, type_name, values):
    db(
        f"CREATE TABLE {name} AS SELECT sin(i) + i % 2 * 3 AS x, "
        f"{values}[1 + i % 3]::{type_name} AS v FROM range(30) r(i)"
    )


def get_sql_labels(db, source):
    return db.fetch_column(f"SELECT {db.fetch_value('FROM cluster_sql(m)')} FROM {source}")


def assert_prediction(db, source, expected):
    assert None not in expected
    assert db.fetch_column(f"SELECT cluster FROM cluster_predict({source}, m)") == expected
    assert get_sql_labels(db, source) == expected


def assert_scoring_error(db, source, pattern):
    db.assert_query_error(f"FROM cluster_predict({source}, m)", pattern)
    db.assert_query_error(f"SELECT {db.fetch_value('FROM cluster_sql(m)')} FROM {source}", pattern)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(("fit_type", "later_type", "values"), TYPE_CHANGES)
def test_a_changed_type_keeps_categories_and_groups(db, fit_type, later_type, values, reverse):
    create_wave(db, "later" if reverse else "t", fit_type, values)
    create_wave(db, "t" if reverse else "later", later_type, values)
    db(f"CREATE TABLE m AS FROM cluster_fit(t, 3, {GOWER}, categorical := ['v'])")
    expected = db.fetch_column("SELECT cluster FROM pam(t, 3, metric := 'gower', categorical := ['v'])")
    assert_prediction(db, "later", expected)

    db("CREATE OR REPLACE TABLE m AS FROM cluster_fit(t, 2, by := 'v')")
    expected = db.fetch_column("SELECT cluster FROM kmeans(t, 2, by := 'v')")
    assert_prediction(db, "later", expected)
    # Repeated rows reverse the cluster sizes, so only init can keep the numbers.
    db("CREATE TABLE second AS SELECT x, v FROM cluster_predict(later, m) WHERE cluster = 2")
    db("INSERT INTO later SELECT second.* FROM second, range(5)")
    assert db.fetch_column("SELECT cluster FROM kmeans(later, init := m)")[:30] == expected


@pytest.mark.parametrize("arguments", ["by := 'v'", f"{GOWER}, categorical := ['v']"])
def test_another_time_zone_keeps_labels(db, arguments):
    create_wave(db, "t", "TIMESTAMPTZ", ["2026-01-01 00:00", "2026-01-01 09:00", "2026-01-03"])
    db(f"CREATE TABLE m AS FROM cluster_fit(t, 3, {arguments})")
    expected = db.fetch_column("SELECT cluster FROM cluster_predict(t, m)")
    db("SET TimeZone = 'Asia/Tokyo'")
    assert_prediction(db, "t", expected)


@pytest.mark.parametrize("arguments", ["by := 'v'", f"{GOWER}, categorical := ['v']"])
@pytest.mark.parametrize("values", [["01", "1", "02"], ["red", "green", "blue"]])
def test_ambiguous_or_incomparable_values_are_rejected(db, arguments, values):
    create_wave(db, "t", "VARCHAR", values)
    create_wave(db, "later", "INTEGER", [1, 1, 2])
    db(f"CREATE TABLE m AS FROM cluster_fit(t, 2, {arguments})")
    assert_scoring_error(db, "later", "column v")


@pytest.mark.parametrize(
    ("type_name", "values"),
    [
        ("DOUBLE", "['0.0', '-0.0', '1']"),
        ("DOUBLE", "['nan', '-nan', NULL]"),
        ("INTERVAL", ["1 month", "30 days", "1 day"]),
        ("VARCHAR COLLATE NOCASE", ["north", "NORTH", "south"]),
        ("VARCHAR COLLATE NOACCENT", ["é", "e", "E"]),
        ("VARCHAR", "['NA', '', NULL]"),
        ("BIGINT", [4 * 10**18 + i for i in range(3)]),
        ("DECIMAL(38, 30)", [f"1.{i:030}" for i in range(3)]),
        ("STRUCT(a DOUBLE)", ["{a: 0.0}", "{a: -0.0}", "{a: 1}"]),
        ("VARCHAR[]", ["[a]", "[a, b]", "[]"]),
    ],
)
def test_by_groups_as_group_by_does(db, type_name, values):
    db(f"CREATE TABLE t (x DOUBLE, v {type_name})")
    db(f"INSERT INTO t SELECT sin(i) + i % 2 * 3, {values}[1 + i % 3] FROM range(30) r(i)")
    db("CREATE TABLE m AS FROM cluster_fit(t, 2, by := 'v'); CREATE TABLE s AS FROM kmeans(t, 2, by := 'v')")
    assert db.fetch_value("SELECT count(*) FROM m") == 2 * len(db("SELECT v FROM t GROUP BY v"))
    assert_prediction(db, "t", db.fetch_column("SELECT cluster FROM s"))
    assert len(db("FROM cluster_sql(m, 'v')")) == len(db("SELECT v FROM t GROUP BY v"))


@pytest.mark.parametrize(
    ("type_name", "values"),
    [
        ("INTERVAL", ["2 days", "10 days", "1 year"]),
        ("DATE", ["-infinity", "9999-01-01", "10000-01-01"]),
        ("BIGINT", [10**18 - 2, 10**18 - 1, 10**18]),
    ],
)
def test_ordinal_levels_rank_by_value(db, type_name, values):
    db(f"CREATE TABLE t AS SELECT unnest({values})::{type_name} AS v")
    query = "SELECT distance FROM dist(t, ordinal := ['v'], scale := 'none') ORDER BY a, b"
    assert db.fetch_column(query) == [1, 2, 1]


@pytest.mark.parametrize("arguments", ["", ", categorical := ['v']"])
def test_codes_above_double_precision_stay_distinct(db, arguments):
    db("CREATE TABLE t AS SELECT 4000000000000000000 + i AS v FROM range(3) r(i)")
    assert db.fetch_column(f"SELECT distance FROM dist(t, metric := 'hamming'{arguments})") == [1, 1, 1]


def test_one_padded_value_is_a_number_but_postal_codes_are_not(db):
    db("""CREATE TABLE t AS SELECT if(i = 7, '05', (18 + i % 60)::VARCHAR) AS age, sin(i) AS y,
          if(i = 7, '02134', (90210 + i % 9)::VARCHAR) AS zip FROM range(200) r(i)""")
    db("CREATE TABLE m AS FROM cluster_fit(t, 2)")
    expected = db.fetch_column("SELECT cluster FROM kmeans('SELECT age::INT AS age, y FROM t', 2)")
    assert_prediction(db, "t", expected)


@pytest.mark.parametrize(
    "model",
    [
        "SELECT * REPLACE (1 - g AS g) FROM m",
        "SELECT * REPLACE (g + 2 AS g) FROM m",
        "FROM m WHERE cluster = 1 UNION ALL FROM other WHERE cluster = 2",
        "FROM m WHERE g = 0 UNION ALL FROM other WHERE g = 1",
    ],
)
def test_a_spliced_or_regrouped_model_is_rejected(db, model):
    db("CREATE TABLE t AS SELECT sin(i) AS x, i % 2 AS g FROM range(40) r(i)")
    db("CREATE TABLE m AS FROM cluster_fit(t, 2, by := 'g')")
    db("CREATE TABLE other AS FROM cluster_fit(t, 2, by := 'g', method := 'pam')")
    db.assert_query_error(f"FROM cluster_predict(t, '{model}')", "model is damaged")


@pytest.mark.parametrize(
    "replacement",
    ["'plenty' AS x", "'1_0' AS x", "'inf' AS x", "1 / 0 AS x", "1e200 AS x", "today() AS x",
     "[1, 1 / 0] AS v", "[1, 2, 3] AS v"],
)  # fmt: skip
def test_sql_raises_where_predict_does(db, replacement):
    db("CREATE TABLE t AS SELECT sin(i) AS x, [i % 2, i % 3] AS v FROM range(30) r(i)")
    db("CREATE TABLE m AS FROM cluster_fit(t, 2)")
    db(f"CREATE TABLE later AS SELECT * REPLACE ({replacement}) FROM t")
    assert_scoring_error(db, "later", f"column {replacement[-1]}")


@pytest.mark.parametrize("missing", ["pairwise", "drop", "mean"])
def test_predict_takes_min_answered(db, missing):
    db("CREATE TABLE t AS SELECT i % 2 AS a, a AS b, a AS c FROM range(9) r(i)")
    db(f"CREATE TABLE m AS FROM cluster_fit(t, 2, missing := '{missing}')")
    db("CREATE TABLE later AS SELECT a, NULL::INT AS b, NULL::INT AS c FROM t")
    assert db.fetch_value("SELECT count(cluster) FROM cluster_predict(later, m)") == 0
    assert db.fetch_value("SELECT count(cluster) FROM cluster_predict(later, m, min_answered := 0.3)") == 9


def test_a_group_column_named_twice_is_scored(db):
    create_wave(db, "t", "INTEGER", [1, 2, 3])
    db("CREATE TABLE m AS FROM cluster_fit(t, 2, by := ['v', 'V'])")
    assert_prediction(db, "t", db.fetch_column("SELECT cluster FROM kmeans(t, 2, by := 'v')"))
