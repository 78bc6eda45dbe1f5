"""Each kind of survey column is recognized, and its look-alikes are left alone."""

import numpy as np
import pytest

from duckclust.preprocessing.words import load_vocabulary, normalize_words

from helpers import generate_answers

AGREEMENT = ["Strongly disagree", "Disagree", "Neither agree nor disagree", "Agree", "Strongly agree"]
WORDINGS = [
    AGREEMENT,
    ["Strongly disagree", "Disagree", "Agree", "Strongly agree"],
    ["Disagree strongly", "Disagree moderately", "Disagree a little", "Agree a little", "Agree moderately", "Agree strongly"],
    ["Strongly disagree", "Disagree", "Somewhat disagree", "Neutral", "Somewhat agree", "Agree", "Strongly agree"],
    ["Extremely dissatisfied", "Somewhat dissatisfied", "Neither satisfied nor dissatisfied", "Somewhat satisfied", "Extremely satisfied"],
    ["Very unfavorably", "Somewhat unfavorably", "Neither favorably nor unfavorably (neutral)", "Somewhat favorably", "Very favorably"],
    ["Not at all important", "Slightly important", "Moderately important", "Very important", "Extremely important"],
    ["Not at all likely", "Not too likely", "Somewhat likely", "Very likely"],
    ["Poor", "Fair", "Good", "Very good", "Excellent"],
    ["Never", "Rarely", "Sometimes", "Often", "Always"],
    ["1 - Not at all", "2", "3", "4", "5 - Extremely"],
    ["Awful (1)", "2", "3", "So-so (4)", "5", "6", "Superb (7)"],
    ["1 = Very cold", "2 = Cold", "3 = Warm", "4 = Very warm"],
]  # fmt: skip


def create_column(db, values, name="x"):
    db.create_table("t", np.arange(len(values))[:, None] % 3, **{name: values})


def describe_column(db, values, outputs, arguments="", name="x"):
    create_column(db, values, name)
    return db(f"""SELECT {outputs} FROM cluster_columns(t{arguments}) WHERE "column" = '{name}'""")[0]


def fetch_typed_values(db, values, arguments=""):
    [expression] = describe_column(db, values, "expression", arguments)
    return db.fetch_column(f"SELECT {expression} FROM t")


def create_worded_table(db, name, numbers, wording, missing_text="Don't know"):
    """Write the numbers from 1 as words, in varying case and spacing."""
    styles = [str, str.upper, str.lower, lambda word: f" {word.replace(' ', '  ')} "]
    columns = {
        f"x{j + 1}": [missing_text if np.isnan(v) else styles[i % 4](wording[int(v) - 1]) for i, v in enumerate(column)]
        for j, column in enumerate(numbers.T)
    }
    db.create_table(name, np.empty((0, 0)), **columns)


def assert_model_agrees(db, source, arguments, later_source=None, expected_source=None):
    """The fit, the model and its SQL give `later_source` the clusters of `expected_source`."""
    expected = db.fetch_column(f"SELECT cluster FROM pam({expected_source or source}, 3{arguments})")
    db(f"CREATE OR REPLACE TABLE model AS FROM cluster_fit({source}, 3, method := 'pam'{arguments})")
    rule, later_source = db.fetch_value("FROM cluster_sql(model)"), later_source or source
    assert db.fetch_column(f"SELECT cluster FROM pam({source}, 3{arguments})") == expected
    assert db.fetch_column(f"SELECT cluster FROM cluster_predict({later_source}, model)") == expected
    assert db.fetch_column(f"SELECT {rule} FROM {later_source}") == expected


@pytest.mark.parametrize("wording", WORDINGS, ids=lambda wording: f"{wording[0]} {len(wording)}")
def test_any_wording_gives_the_clean_result(db, wording):
    rng = np.random.default_rng(len(wording))
    numbers = rng.integers(1, len(wording) + 1, (80, 5)).astype(float)
    numbers[rng.random(80) < 0.2, 4] = np.nan
    db.create_table("clean", numbers)
    db.create_table("coded", np.nan_to_num(numbers, nan=99))
    create_worded_table(db, "worded", numbers, wording)
    query = "SELECT cluster, cluster_distance FROM kmeans({}, 3)"
    assert db(query.format("worded")) == db(query.format("clean")) == db(query.format("coded"))
    for later_source in ("worded", "coded"):
        assert_model_agrees(db, "worded", "", later_source, "clean")


def test_every_listed_scale_keeps_its_order(db):
    for scales in load_vocabulary()["listed"].values():
        for scale in scales:
            wording = [level.split("|")[0] for level in scale]
            assert normalize_words(describe_column(db, wording, "levels")[0]) == normalize_words(wording)


def test_an_unused_level_keeps_its_number(db):
    assert fetch_typed_values(db, ["Agree", "neutral", "Strongly agree", "Prefer not to say"]) == [4, 3, 5, None]
    numbers = generate_answers(60)
    numbers[numbers[:, 0] == 3, 0] = 5
    create_worded_table(db, "worded", numbers, AGREEMENT)
    assert db.fetch_column("SELECT DISTINCT levels FROM cluster_columns(worded)") == [AGREEMENT]


def test_a_later_wave_may_use_a_new_level_but_no_unknown_word(db):
    create_column(db, ["Disagree", "Agree", "Strongly agree"] * 2)
    db("CREATE TABLE model AS FROM cluster_fit(t, 1, columns := ['x'], scale := 'none')")
    db("CREATE TABLE wave AS SELECT unnest(['STRONGLY-DISAGREE', 'Neutral', '4']) x")
    assert db.fetch_column("SELECT cluster_distance FROM cluster_predict(wave, model)") == [2, 0.5, 1]
    db("INSERT INTO wave VALUES ('Banana')")
    db.assert_query_error("FROM cluster_predict(wave, model)", "x holds 'Banana'")
    db.assert_query_error(f"SELECT {db.fetch_value('FROM cluster_sql(model)')} FROM wave", "column x")


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["I hate it!-2", "-1", "0", "1", "I love it!+2"], [-2, -1, 0, 1, 2]),
        (["1 - Low", "2", "3", "99 - Don't know"], [1, 2, 3, None]),
        (["Yes", "no ", "Not sure", None], [1, 0, None, None]),
        (["Y", "N"], [1, 0]),
        (["Tea", None, "", "Tea"], [1, 0, 0, 1]),
        ([True, None, True], [1, 0, 1]),
        ([True, None, False], [1, None, 0]),
        (["$1,200", "-$3.50", "NA"], [1200, -3.5, None]),
        (["1.234,5", "2", "Refused"], [1234.5, 2, None]),
        (["45%", "7.125%"], [45, 7.125]),
        (["12", "Don't know / Refused", "40"], [12, None, 40]),
        (["Tea;Milk", "Milk; Oil", "Tea", None], [[1, 0, 1], [1, 1, 0], [0, 0, 1], [None] * 3]),
        (["b", "a", "NA"], ["b", "a", None]),
    ],
)
def test_expression_gives_the_typed_values(db, values, expected):
    assert fetch_typed_values(db, values) == expected


@pytest.mark.parametrize(
    "values",
    [
        ["Tea"] * 4,
        ["Store 1", "Store 2", "Store 3"],
        ["1 - North", "2 - South", "3 - East"],
        ["18-24", "25-34", "35-44"],
        ["Good", "Bad", "Ugly"],
        ["Yes", "No", "Twice"],
        ["Cheap; but slow", "Fine", "Rude staff; never again", "Fine; thanks"],
        ["Only one written-in answer", None, None],
    ],
)
def test_other_text_is_not_a_feature(db, values):
    assert describe_column(db, values, "used") == (False,)


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        ([1, 2, 3, 4, 5, -1, 98, 99], [-1, 98, 99]),
        ([1, 2, -1], [-1]),
        ([*range(11), -9, 999], [-9, 999]),
        ([*range(-3, 4), 99], [99]),
        ([*np.linspace(-2, 40, 30), -200, -200], [-200]),
        ([*range(18, 80), -1, -1], [-1]),
        ([*range(11)], []),
        ([*range(-3, 4)], []),
        ([-3, -2, -1, 1, 2, 3], []),
        ([*range(18, 100)] * 2, []),
        ([5, 10, 99], []),
        ([49, 99, 149, 999], []),
        ([0, 1, 2, 3, 9], []),
        ([-1, 1], []),
        ([1, 99], []),
        ([*np.linspace(0, 40, 30), -200], []),
        ([*range(0, 5000, 50), -200, -200], []),
        ([*range(-60, 60)] * 2, []),
    ],
)
def test_only_detached_codes_are_missing(db, values, codes):
    for ordered in (values, values[::-1]):
        assert describe_column(db, np.array(ordered, float), "missing_values") == (codes,)


def test_typing_does_not_depend_on_the_first_rows(db):
    for values, codes in (([1, 2, -1] * 200 + [0], []), ([1, 2, 99] * 200 + [50], []), ([1, 2] * 200 + [99], [99])):
        for ordered in (values, values[::-1]):
            assert describe_column(db, ordered, "missing_values") == (codes,)


def test_missing_values_replaces_the_automatic_codes(db):
    assert fetch_typed_values(db, [0, 1, 2, 99], ", missing_values := [0]") == [None, 1, 2, 99]
    assert fetch_typed_values(db, [0, 1, 2, 99], ", missing_values := MAP {'X': []}") == [0, 1, 2, 99]
    assert fetch_typed_values(db, [0, 1, 2, 99], ", missing_values := MAP {'x1': []}") == [0, 1, 2, None]


def test_levels_orders_unknown_words(db):
    values = ["hot", "Cold", "Don't know"]
    assert fetch_typed_values(db, values, ", levels := ['Cold', 'Mild', 'Hot']") == [3, 1, None]
    assert describe_column(db, values, "type", ", levels := ['Cold', 'Mild']") == ("nominal",)
    db.assert_query_error("FROM kmeans(t, 2, levels := MAP {'x': ['Cold', 'Mild']})", "x holds 'hot'.*levels")
    db.assert_query_error("FROM kmeans(t, 2, ordinal := ['x'])", "ordinal names x.*order.*levels")


@pytest.mark.parametrize("metric", ["euclidean", "gower"])
def test_mixed_columns_agree_in_the_fit_the_model_and_its_sql(db, metric):
    db("""CREATE TABLE t AS SELECT ['a', 'b', 'c', NULL][1 + i % 4] AS region, ['Yes', 'No', 'Unsure'][1 + i % 3] AS owner,
          if(i % 5 < 2, 'Tea', NULL) AS tea, ['p;q', 'q', 'r;p', 'q;r', NULL, 'p', 'r'][1 + i % 7] AS owns,
          (i * i % 61) || ',5 €' AS price, [1, 2, 3, 99, 2][1 + i // 2 % 5] AS code, if(i % 6 = 0, true, NULL) AS seen
          FROM range(70) r(i)""")
    assert_model_agrees(db, "t", f", columns := '.', categorical := ['code'], metric := '{metric}'")


def test_the_number_of_one_hot_levels_is_limited(db):
    create_column(db, [f"town {i}" for i in range(201)] * 3)
    db.assert_query_error("FROM kmeans(t, 2, columns := ['x'])", "x has 201 levels.*limit.* 200")


def test_a_survey_of_categories_is_not_clustered_on_its_few_numbers(db):
    db.create_table("t", generate_answers(20, 1), **{f"q{j}": list("abcd") * 5 for j in range(3)})
    db.assert_query_error("FROM kmeans(t, 2)", "3 of 4 questions.*q0.*columns.*gower")
    assert db("FROM kmeans(t, 2, columns := ['x1'])")


@pytest.mark.parametrize(
    ("name", "values", "is_used"),
    [
        ("CUSTID", 3_100_000 + np.arange(40) // 2 * 977, False),
        ("custid", np.arange(40) * 17, False),
        ("created_at", 1_700_000_000 + np.arange(40) * 977, False),
        ("sent", [f"2026/03/0{i % 3 + 1} 1:00:07 PM" for i in range(40)], False),
        ("name", [f"Person {i}" for i in range(40)], False),
        ("final_wt", np.linspace(0.5, 1.5, 40), False),
        ("AFRAID", np.arange(40) % 5, True),
        ("AMOUNT_PAID", 10_000 + np.arange(40) * 977, True),
        ("weight", np.linspace(200, 900, 40), True),
        ("weight_kg", np.linspace(0.5, 1.5, 40), True),
        ("Progress", np.arange(40) % 9, True),
    ],
)
def test_values_decide_whether_a_column_is_a_question(db, name, values, is_used):
    assert describe_column(db, values, "used", ", metric := 'gower'", name) == (is_used,)


def test_an_undeclared_sampling_weight_is_an_error(db):
    create_column(db, np.linspace(0.5, 1.5, 40), "wgt")
    db.assert_query_error("FROM kmeans(t, 2)", "weights := 'wgt'.*exclude")
    assert db("FROM kmeans(t, 2, weights := 'wgt')")


def test_platform_columns_are_recognized_together(db):
    names = ["Status", "Progress", "Duration (in seconds)", "Q2_First Click", "Q2_Page Submit", "Q1"]
    db.create_table("t", np.empty((0, 0)), **dict.fromkeys(names, np.arange(20) % 7))
    for arguments in ("", ", columns := '^Q'"):
        assert db.fetch_column(f'SELECT "column" FROM cluster_columns(t{arguments}) WHERE used') == ["Q1"]


def test_profile_uses_the_same_types_and_skips_unreadable_columns(db):
    db("""CREATE TABLE t AS SELECT 1 AS cluster, ['Never', 'Always'][1 + i % 2] AS often, [1, 2, 3, 99][1 + i] AS coded,
          ['a;b', 'a', 'b', 'a'][1 + i] AS owns, 'inf'::DOUBLE AS infinite, ['1', '1', '1', 'one'][1 + i] AS mixed
          FROM range(4) r(i)""")
    assert db("SELECT variable, level, mean FROM cluster_profile(t) WHERE mean > 0") == [
        ("often", None, 2.5),
        ("often", "Never", 0.5),
        ("often", "Always", 0.5),
        ("coded", None, 2),
        ("owns", "a", 0.75),
        ("owns", "b", 0.5),
        ("mixed", "1", 0.75),
        ("mixed", "one", 0.25),
    ]
