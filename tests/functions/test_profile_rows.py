"""The rows, labels and maps of cluster_profile and cluster_crosstab."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from helpers import generate_answers, is_close

NPS_ENUM = f"ENUM({', '.join(repr(str(number)) for number in range(11))})"
parametrize_by_function = pytest.mark.parametrize("function", ["cluster_profile", "cluster_crosstab"])


def create_answer_table(db, expression):
    db(f"CREATE TABLE t AS SELECT 1 AS cluster, {expression} AS q FROM range(12) r(i)")


@pytest.mark.parametrize(
    ("expression", "ordinal", "mean", "shares"),
    [
        (
            "['Agree', 'Strongly agree', 'Disagree', 'Agree'][1 + i % 4]",
            [],
            3.0,
            {"Strongly disagree": 0, "Disagree": 0.25, "Agree": 0.5, "Strongly agree": 0.25},
        ),
        (
            "['0 - Not at all', '1', '3 - Extremely', '1'][1 + i % 4]",
            [],
            1.25,
            {"0 - Not at all": 0.25, "1": 0.5, "2": 0, "3 - Extremely": 0.25},
        ),
        ("['top', 'low'][1 + i % 2]::ENUM('low', 'mid', 'top')", ["q"], 2.0, {"low": 0.5, "mid": 0, "top": 0.5}),
        ("['0', '2'][1 + i % 2]::ENUM('0', '1', '2')", ["q"], 1.0, {"0": 0.5, "1": 0, "2": 0.5}),
        ("[2, 4][1 + i % 2]", ["q"], 3.0, {"2": 0.5, "3": 0, "4": 0.5}),
        ("[1000, 2.5, 20, 20][1 + i % 4]", ["q"], 260.625, {"2.5": 0.25, "20": 0.5, "1000": 0.25}),
        ("DATE '2020-01-01' + (i % 2)::INT", ["q"], 1.5, {"2020-01-01": 0.5, "2020-01-02": 0.5}),
    ],
)
def test_an_ordered_scale_has_a_mean_and_all_its_levels_in_order(db, expression, ordinal, mean, shares):
    create_answer_table(db, expression)
    expected = [(None, "mean", mean), *((level, "share", float(share)) for level, share in shares.items())]
    assert is_close(db(f"SELECT level, statistic, mean FROM cluster_profile(t, ordinal := {ordinal})"), expected)
    query = f"SELECT level, statistic, total FROM cluster_crosstab(t, ordinal := {ordinal})"
    assert is_close(db(f"{query} WHERE statistic <> 'top_two_box'"), expected)


@pytest.mark.parametrize(
    ("expression", "mean"),
    [(f"(7 + i % 4)::VARCHAR::{NPS_ENUM}", 8.5), ("['mid', 'top'][1 + i % 2]::ENUM('low', 'mid', 'top')", 2.5)],
)
def test_fit_parameters_and_profile_agree_on_the_scale_numbering(db, expression, mean):
    create_answer_table(db, expression)
    db("CREATE TABLE m AS FROM cluster_fit(t, 1, ordinal := 'q'); CREATE TABLE s AS FROM cluster_predict(t, m)")
    assert db.fetch_value("SELECT center['q'] FROM m") == pytest.approx(mean)
    assert db.fetch_value("SELECT value FROM cluster_parameters(m)") == pytest.approx(mean)
    assert db.fetch_value("SELECT mean FROM cluster_profile(s) WHERE level IS NULL") == pytest.approx(mean)


def test_ordinal_words_of_unknown_order_are_an_error(db):
    create_answer_table(db, "['cold', 'warm'][1 + i % 2]")
    db.assert_query_error("FROM cluster_profile(t, ordinal := 'q')", "ordinal names q.*levels")


def test_a_boolean_is_one_share(db):
    create_answer_table(db, "['Yes', 'No', 'No', 'No'][1 + i % 4]")
    assert db("SELECT level, statistic, mean FROM cluster_profile(t)") == [(None, "share", 0.25)]
    assert db("SELECT level, statistic, total FROM cluster_crosstab(t)") == [(None, "share", 0.25)]


def test_only_the_crosstab_lists_the_levels_of_plain_integers(db):
    create_answer_table(db, "[1, 2, 4, 5, 5, 99][1 + i % 6]")
    assert is_close(db("SELECT level, n, mean FROM cluster_profile(t)"), [(None, 10, 3.4)])
    shares = [(str(number), "share", share) for number, share in enumerate([0.2, 0.2, 0.0, 0.2, 0.4], 1)]
    expected = [(None, "mean", 3.4), *shares, ("4 + 5", "top_two_box", 0.6)]
    assert is_close(db("SELECT level, statistic, value[1] FROM cluster_crosstab(t)"), expected)


@pytest.mark.parametrize("expression", ["18 + i % 5", "i % 5 / 2", "3"])
def test_other_numbers_have_only_a_mean_in_the_crosstab(db, expression):
    create_answer_table(db, expression)
    assert db("SELECT statistic FROM cluster_crosstab(t)") == [("mean",)]


@parametrize_by_function
def test_labels_come_from_the_source_file_or_the_codebook(db, function, tmp_path):
    path = tmp_path / "survey.sav"
    frame = pd.DataFrame({"cluster": [1, 2] * 6, "region": [3, 1, 1] * 4, "rating": [1, 2, 2, 3] * 3})
    value_labels = {"region": {1: "West", 2: "North", 3: "East"}, "rating": {1: "Not at all", 3: "Extremely"}}
    options = {"variable_value_labels": value_labels, "variable_measure": {"region": "nominal"}}
    pyreadstat.write_sav(frame, path, column_labels={"region": "Where?", "rating": "How much?"}, **options)
    db(f"CREATE TABLE t AS FROM read_survey('{path}')")
    expected = [("Where?", level) for level in ("West", "North", "East")]
    expected += [("How much?", level) for level in (None, "Not at all", "2", "Extremely")]
    for arguments in (f"'{path}'", f"t, codebook := '{path}'"):
        assert db(f"SELECT label, level FROM {function}({arguments}) LIMIT 7") == expected
    db.assert_query_error(f"DESCRIBE FROM {function}(t, codebook := 't')", "codebook is 't'")


@pytest.fixture
def segments(db):
    db.create_table("t", generate_answers(200, 4), age=np.arange(200) % 50 + 20, Wt=np.arange(200) % 3 + 1)
    db("CREATE TABLE s AS FROM kmeans(t, 2, columns := 'x1..x3', weights := 'wt')")


@pytest.mark.usefixtures("segments")
@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("s", ["x1", "x2", "x3"]),
        ("s, columns := ['x2', 'age']", ["x2"]),
        ("'SELECT * EXCLUDE (x2) FROM s'", ["x1", "x3"]),
        ("'SELECT * EXCLUDE (x3) FROM s'", ["x1", "x2"]),
        ("'SELECT * EXCLUDE (cluster_settings) FROM s'", []),
        ("s, fitted := []", []),
        ("s, fitted := ['AGE', 'x3..x4']", ["age", "x3", "x4"]),
        ("s, fitted := '[14]$'", ["x1", "x4"]),
    ],
)
def test_fitted_columns_have_no_test(db, arguments, expected):
    for function, is_untested in (("cluster_profile", "p_value IS NULL"), ("cluster_crosstab", "letters[1] IS NULL")):
        rows = db(f"SELECT variable, fitted, {is_untested} FROM {function}({arguments}) WHERE level IS NULL")
        assert sorted({name for name, is_fitted, _ in rows if is_fitted}) == expected
        assert all(is_fitted is has_no_test for _, is_fitted, has_no_test in rows)


def test_fitted_is_null_if_the_fitted_range_lost_an_endpoint(db):
    db("CREATE TABLE s AS SELECT * EXCLUDE (flipper_length_mm) FROM kmeans(penguins, 2, columns := '_mm$')")
    rows = db("SELECT variable, fitted FROM cluster_crosstab(s, columns := '_mm$')")
    assert rows == [("bill_length_mm", True), ("bill_depth_mm", None)]


@pytest.mark.usefixtures("segments")
@parametrize_by_function
def test_the_weights_are_stated(db, function):
    sources = {"s": "Wt", "s, weights := 'age'": "age", "s, weights := []": None, "'SELECT cluster, age FROM s'": None}
    for arguments, expected in sources.items():
        assert db(f"SELECT DISTINCT weights FROM {function}({arguments})") == [(expected,)]


@pytest.mark.usefixtures("segments")
def test_bad_arguments_fail_at_bind_time(db):
    db.assert_query_error("DESCRIBE FROM cluster_profile(s, fitted := ['x9'])", "fitted names x9")
    db.assert_query_error("DESCRIBE FROM cluster_crosstab(s, fitted := 'x3..x1')", "fitted has the range x3..x1")
    db.assert_query_error("DESCRIBE FROM cluster_crosstab(s, alpha := 95)", "alpha is 95")


def test_crosstab_matches_the_profile_in_groups_with_different_clusters(db):
    arguments = "penguins, 'species', by := 'island', weights := 'year', fitted := []"
    profile = db(f"""SELECT island, variable, level, cluster, mean, n, effective_n, small_base, overall
                     FROM cluster_profile({arguments}) ORDER BY ALL""")
    crosstab = db(f"""SELECT island, variable, level, c, value[c], base[c], effective_base[c], small_base[c], total
                      FROM cluster_crosstab({arguments}), unnest(map_keys(value)) u(c) ORDER BY ALL""")
    assert is_close(crosstab, profile)
    bases = db(f"""SELECT island, letter, total_base, total_weighted_base FROM cluster_crosstab({arguments})
                   WHERE variable = 'body_mass_g' AND island = 'Biscoe'""")
    [totals] = db("SELECT count(*), sum(year) FROM penguins WHERE island = 'Biscoe' AND body_mass_g > 0")
    assert bases == [("Biscoe", {"Adelie": "A", "Gentoo": "C"}, *totals)]


@pytest.mark.parametrize(
    ("expression", "labels"),
    [
        ("['z', 'a'][1 + i % 2]::ENUM('z', 'm', 'a')", ["z", "a"]),
        ("(9 + i % 2)::HUGEINT", [9, 10]),
        ("i % 2 = 1", [False, True]),
        ("""['', '"\\''{a=1}, '][1 + i % 2]""", ["", "\"\\'{a=1}, "]),
        ("['A', 'a'][1 + i % 2]", ["A", "a"]),
    ],
)
def test_map_keys_are_the_labels_in_their_order(db, expression, labels):
    db(f"CREATE TABLE t AS SELECT {expression} AS cluster, i % 2 + sin(i) AS x FROM range(200) r(i)")
    [(letter, letters)] = db("SELECT letter, letters FROM cluster_crosstab(t)")
    assert list(letter.items()) == list(zip(labels, "AB", strict=True))
    assert list(letters.values()) == ["", "A"]


def test_letters_beyond_z_are_separated_by_spaces(db):
    db("CREATE TABLE t AS SELECT 1 + i % 28 AS cluster, sin(i) - i % 28 AS x FROM range(2800) r(i)")
    rows = db("SELECT letter[27], letter[28], letters[25], letters[28] FROM cluster_crosstab(t)")
    assert rows == [("AA", "AB", "Z AA AB", "")]


def test_too_many_pairs_are_refused(db):
    db("CREATE TABLE t AS SELECT i AS cluster, sin(i) AS x FROM range(4000) r(i)")
    db.assert_query_error("FROM cluster_crosstab(t)", "4,000 labels of cluster.*limit is 5,000,000")
