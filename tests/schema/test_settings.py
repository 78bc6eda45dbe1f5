"""Functions that read labelled rows inherit the fit's settings."""

import pytest

from duckclust.schema.fields import Field, Schema
from duckclust.schema.options import Options
from duckclust.schema.settings import format_settings, read_arguments

SILHOUETTE_QUERY = "SELECT silhouette FROM silhouette({})"
SOURCE_WITHOUT_SETTINGS = "'SELECT * EXCLUDE (cluster_settings) FROM s'"


def test_settings_text_has_the_stored_format(db):
    texts = db.fetch_column("SELECT DISTINCT cluster_settings FROM kmeans(penguins, 2)")
    assert texts == [
        "columns=bill_length_mm..body_mass_g,year; check=802c8639; metric=euclidean; scale=zscore; missing=pairwise; "
        "typing=2; method=kmeans"
    ]


@pytest.mark.parametrize(
    "arguments",
    [
        "columns := '_mm$', scale := 'none'",
        "columns := ['year', 'BILL_depth_mm'], metric := 'minkowski', p := 1.5, scale := 'mad'",
        "metric := 'gower', categorical := ['year'], ordinal := ['sex'], levels := ['male', 'female'], missing := 'drop'",
        "columns := '_mm$|_g$', weights := 'year', by := ['island', 'sex'], row_scale := 'center'",
        "by := 'year', min_answered := 1e-9",
    ],
)
def test_silhouette_inherits_settings(db, arguments):
    db(f"CREATE TABLE s AS FROM pam(penguins, 2, {arguments})")
    assert db(SILHOUETTE_QUERY.format("s")) == db(SILHOUETTE_QUERY.format(f"{SOURCE_WITHOUT_SETTINGS}, {arguments}"))


def test_an_explicit_argument_overrides_settings(db):
    db("CREATE TABLE s AS FROM kmeans(penguins, 2, columns := '_mm$', scale := 'none', weights := 'year')")
    explicit = f"{SOURCE_WITHOUT_SETTINGS}, columns := '_mm$', scale := 'none', metric := 'manhattan'"
    assert db(SILHOUETTE_QUERY.format("s, metric := 'manhattan', weights := []")) == db(
        SILHOUETTE_QUERY.format(explicit)
    )


def test_new_columns_are_ignored(db):
    db("CREATE TABLE s AS FROM kmeans(penguins, 2)")
    assert db(SILHOUETTE_QUERY.format("'SELECT random() a, *, random() b FROM s'")) == db(SILHOUETTE_QUERY.format("s"))


@pytest.mark.parametrize(
    "columns",
    ["* EXCLUDE (x2)", "* EXCLUDE (x1)", "* EXCLUDE (x5)", "x1, x3, x2, x4, x5, cluster, cluster_settings",
     "x1, g, x2, x3, x4, x5, cluster, cluster_settings", "* RENAME (x2 AS y)"],
)  # fmt: skip
def test_changed_columns_are_an_error(db, columns):
    db("CREATE TABLE s AS FROM kmeans(smooth, 2, columns := '^x')")
    db.assert_query_error(f"FROM silhouette('SELECT {columns} FROM s')", r"x1\.\.x5.*dropped.*columns :=")
    assert db(f"FROM silhouette('SELECT {columns} FROM s', columns := ['x3'])")


def test_names_with_special_characters_round_trip(db):
    db("""CREATE TABLE t AS SELECT x1 "a..b", x2 "c; d=e", g, x3 "f,""g", x4 "é" FROM smooth""")
    db("CREATE TABLE s AS FROM kmeans(t, 2, exclude := ['g'])")
    assert db(SILHOUETTE_QUERY.format("s")) == db(
        SILHOUETTE_QUERY.format(f"{SOURCE_WITHOUT_SETTINGS}, exclude := ['g']")
    )


def test_dropped_weights_mixed_fits_and_corrupt_settings_are_errors(db):
    db("CREATE TABLE s AS FROM kmeans(smooth, 2, weights := 'g')")
    db.assert_query_error("FROM silhouette('SELECT * EXCLUDE (g) FROM s')", "weights := 'g'.*gone")
    db.assert_query_error("WITH u AS (FROM s UNION ALL FROM kmeans(smooth, 2)) FROM silhouette(u)", "different")
    db.assert_query_error("FROM silhouette('SELECT * REPLACE (''what'' AS cluster_settings) FROM s')", "damaged")


def test_settings_round_trip_through_csv(db, tmp_path):
    db("CREATE TABLE s AS FROM kmeans(penguins, 3, columns := '_mm$')")
    db(f"COPY s TO '{tmp_path}/s.csv' (NULL 'NA')")
    assert db(SILHOUETTE_QUERY.format(f"'{tmp_path}/s.csv'")) == db(SILHOUETTE_QUERY.format("s"))


REFITTING_CALLS = ["choose_k({}, 3, indices := ['objective']", "cluster_stability({}, 2, resamples := 3"]


@pytest.mark.parametrize("call", REFITTING_CALLS)
@pytest.mark.parametrize(
    ("arguments", "explicit"),
    [
        ("columns := '_mm$', scale := 'none', weights := 'year'", "method := 'kmeans', seed := 1"),
        ("metric := 'gower', categorical := ['year']", "method := 'pam'"),
    ],
)
def test_refitting_functions_inherit_settings(db, call, arguments, explicit):
    db(f"CREATE TABLE s AS FROM pam(penguins, 2, {arguments})")
    expected = db(f"FROM {call.format('penguins')}, {arguments}, {explicit})")
    assert db(f"FROM {call.format('s')}, {explicit})") == expected


@pytest.mark.parametrize("call", REFITTING_CALLS)
def test_refitting_functions_prefer_explicit_arguments(db, call):
    db("CREATE TABLE s AS FROM pam(penguins, 2, columns := '_mm$', metric := 'maximum', by := 'island')")
    db.assert_query_error(f"FROM {call.format('s')})", r"by := \['island'\].*by := \[\]")
    db.assert_query_error(f"FROM {call.format('s')}, by := [], method := 'kmeans')", "'maximum'.*method := 'pam'")
    explicit = "by := 'island', metric := 'euclidean'"
    expected = db(f"FROM {call.format('penguins')}, columns := '_mm$', method := 'pam', {explicit})")
    assert db(f"FROM {call.format('s')}, {explicit})") == expected


@pytest.mark.parametrize("call", REFITTING_CALLS)
def test_refitting_functions_reject_transposed_labels(db, call):
    db("CREATE TABLE s AS FROM kmeans(smooth, 2, transpose := true)")
    db.assert_query_error(f"FROM {call.format('s')})", "original source and transpose := true")


@pytest.mark.parametrize("call", REFITTING_CALLS)
def test_refitting_functions_inherit_the_method_and_its_parameters(db, call):
    db("CREATE TABLE s AS FROM hclust(smooth, 2, linkage := 'flexible', alpha := 0.75)")
    assert db.fetch_value("SELECT DISTINCT cluster_settings FROM s").endswith(
        "; method=hclust; linkage=flexible; alpha=0.75"
    )
    for explicit, expected in [
        ("", ", method := 'hclust', linkage := 'flexible', alpha := 0.75"),
        (", alpha := 0.5", ", method := 'hclust', linkage := 'flexible', alpha := 0.5"),
        (", linkage := 'single'", ", method := 'hclust', linkage := 'single'"),
        (", method := 'pam'", ", method := 'pam'"),
    ]:
        assert db(f"FROM {call.format('s')}{explicit})") == db(f"FROM {call.format('smooth')}{expected})")
    db.assert_query_error(f"FROM {call.format('s')}, nstart := 2)", "nstart belongs to method := 'kmeans'")
    db.assert_query_error(f"DESCRIBE FROM {call.format('smooth')}, linkage := 'ward')", "method := 'hclust'")


def test_only_refitting_functions_require_one_method(db):
    db("CREATE TABLE s AS FROM kmeans(smooth, 2) UNION ALL BY NAME FROM clara(smooth, 2)")
    assert db(SILHOUETTE_QUERY.format("s"))
    db.assert_query_error("FROM choose_k(s, 3)", "different cluster_settings.*method")


@pytest.mark.parametrize(
    "options",
    [
        {"levels": ["1", "true", 'a "b"), c', "; method=pam", "é", "x:(y)"], "missing_values": [-9.0, 0.5, 1e30]},
        {"levels": {"a b": ["x", "y"], "c": ["x", "y"], "d:(e)": ["(", ")"]}, "missing_values": []},
        {"transform": "log", "column_weights": {"c": 1e-6, "d:(e)": 2.5}, "missing_values": [0.0]},
        {"transform": {"c": "log"}, "missing_values": {"a b": [98.0, 99.0], "c": [], "d:(e)": []}},
    ],
)
def test_column_options_round_trip(options):
    schema = Schema(Field(name, "DOUBLE") for name in ("a b", "c", "d:(e)"))
    codes = options["missing_values"] if isinstance(options["missing_values"], dict) else {}
    text = format_settings(schema, Options(**options), {name: codes.get(name, ()) for name in ("a b", "c")})
    assert read_arguments([text], schema, {}).items() >= options.items()


def test_settings_without_the_typing_key_have_typing_version_1():
    text = "columns=a..b; check=15e87871; metric=euclidean; scale=zscore; missing=pairwise"
    schema = Schema([Field("a", "DOUBLE"), Field("b", "DOUBLE")])
    assert read_arguments([text], schema, {})["typing_version"] == 1
    assert read_arguments([text + "; typing=2"], schema, {})["typing_version"] == 2
