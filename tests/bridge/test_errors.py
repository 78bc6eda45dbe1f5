"""Errors name the function, the cause and the fix. Argument errors are raised at bind time."""

import pytest

from duckclust.functions.catalog import FUNCTIONS

BIND_TIME_ERRORS = [
    ("kmeans(penguins)", "kmeans: k is missing"),
    ("kmeans(penguins, 0)", "k is 0.*1 or more"),
    ("kmeans(penguins, 2.5)", "whole number"),
    ("kmeans(penguins, 'three')", "'three'"),
    ("kmeans(NULL, 2)", "source is NULL"),
    ("kmeans(penguins, 2, nstart := -1)", "nstart"),
    ("kmeans(penguins, 2, metric := 'gower')", "Use pam"),
    ("pam(penguins, 2, metric := 'euclidian')", "Did you mean euclidean.*manhattan"),
    ("pam(penguins, 2, scale := true)", "scale true.*zscore"),
    ("pam(penguins, 2, p := 3)", "minkowski"),
    ("pam(penguins, 2, min_answered := 2)", "up to 1"),
    ("pam(penguins, 2, columns := ['wing'])", "pam: columns names wing.*It has species"),
    ("pam(penguins, 2, exclude := ['yaer'])", "Did you mean year"),
    ("pam(penguins, 2, columns := '^q')", "matches no column"),
    ("pam(penguins, 2, columns := '(')", "regular expression"),
    ("pam(penguins, 2, columns := [])", "no column"),
    ("pam(penguins, 2, weights := 'w')", "weights names w"),
    ("pam(penguins, 2, by := ['wave'])", "by names wave"),
    ("pam('SELECT today() d', 1, columns := ['d'])", "d is DATE.*epoch"),
    ("clara(penguins, 5, sample_size := 3)", "sample_size must be at least k = 5, got 3"),
    ("hclust(penguins)", "either k or height"),
    ("hclust(penguins, 2, height := 1)", "either k or height"),
    ("hclust(penguins, 2, method := 'ward')", "linkage := 'ward'"),
    ("hclust(penguins, 2, linkage := 'wald')", "wald.*complete"),
    ("silhouette(penguins)", "cluster names cluster"),
    ("duckclust_help('kmean')", "Did you mean kmeans"),
]

RUN_TIME_ERRORS = [
    ("kmeans('FROM penguins WHERE false', 2)", "kmeans: the source has no rows"),
    ("kmeans('SELECT species FROM penguins', 2)", "no numeric column.*gower"),
    ("kmeans(penguins, 2, columns := ['island'], row_scale := 'center')", "island holds categories"),
    ("kmeans('SELECT unnest([1, 1, 4]) x', 3)", "k is 3.*only 2 distinct rows. Use k := 2"),
    ("kmeans('SELECT unnest([1, ''-inf''::DOUBLE]) pay', 1)", "pay holds an infinite value"),
    ("kmeans('SELECT unnest([1, 1e200]) pay', 1)", "pay.*too large"),
    ("kmeans('SELECT NULL::INT x', 1, columns := ['x'])", "kmeans: "),
    ("pam(penguins, 2, max_rows := 100)", "342 distinct rows.*100.*clara.*max_rows := 342"),
    ("hclust(penguins, 2, max_rows := 100)", "prototypes"),
    ("silhouette(penguins, 'species', max_rows := 100)", "sample"),
]


@pytest.mark.parametrize(("call", "message"), BIND_TIME_ERRORS)
def test_invalid_arguments_fail_at_bind_time(db, call, message):
    db.assert_query_error(f"DESCRIBE FROM {call}", message)


@pytest.mark.parametrize(("call", "message"), RUN_TIME_ERRORS)
def test_invalid_data_fails_at_run_time(db, call, message):
    db.assert_query_error(f"FROM {call}", message)


def test_an_error_is_raised_even_if_no_column_is_read(db):
    db.assert_query_error("SELECT count(*) FROM kmeans(penguins, 999)", "distinct")


def test_sql_in_an_argument_is_not_executed(db):
    db("CREATE TABLE sentinel (x INT)")
    db.assert_query_error("FROM pam(penguins, 2, metric := '''); DROP TABLE sentinel; --')", "not known")
    db.assert_query_error("FROM pam(penguins, 2, exclude := ['\"); DROP TABLE sentinel; -- $job'])", "no such column")
    assert db("FROM sentinel") == []


def test_help_lists_every_argument(db):
    assert set(db.fetch_column("SELECT function FROM duckclust_help()")) == {*FUNCTIONS, "duckclust_help"}
    defaults = dict(db("SELECT argument, default_value FROM duckclust_help('kmeans')"))
    assert (defaults["nstart"], defaults["metric"], defaults["columns"]) == ("10", "'euclidean'", "automatic")
    assert db.fetch_value("SELECT min(length(description)) FROM duckclust_help()") > 10
