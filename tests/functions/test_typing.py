"""cluster_typing: its selection, its reported accuracy and its model."""

import numpy as np
import pytest

import naive
from helpers import generate_answers, generate_blobs, is_close

AGREEMENT = ["Strongly disagree", "Disagree", "Neither agree nor disagree", "Agree", "Strongly agree"]
MIXED_QUESTIONS = ["amount", "opinion", "brand", "media", "owner", "ticked", "tier"]


def fetch_summary(db, call):
    return db(f"SELECT cluster, n, accuracy, confusion, questions, accuracy_by_size FROM {call} ORDER BY ALL")


def fetch_questions(db, call):
    return db.fetch_value(f"SELECT DISTINCT questions FROM {call}")


def fetch_accuracy(db, call):
    return db.fetch_value(f"SELECT DISTINCT overall_accuracy FROM {call}")


def assert_sql_matches_prediction(db, source, model="m"):
    expected = db(f"SELECT cluster FROM cluster_predict({source}, {model})")
    assert db(f"SELECT {db.fetch_value(f'FROM cluster_sql({model})')} FROM {source}") == expected


@pytest.fixture
def segments(db):
    """The table t: 10 questions with missing values, weights w and groups g. s is its fit."""
    rng, rows = np.random.default_rng(0), generate_answers(600, 10, missing_fraction=0.05)
    rows[40:50] = rows[:10]
    db.create_table("t", rows, id=np.arange(600), w=rng.lognormal(size=600), g=rng.choice(["a", "b"], 600))
    db("CREATE TABLE s AS FROM kmeans(t, 3, columns := '^x')")


@pytest.fixture
def mixed(db):
    """The table t: one question of each kind, all related to `cluster`."""
    rng, row_count = np.random.default_rng(1), 500
    labels = rng.integers(3, size=row_count)

    def draw_answers(levels):
        indices = np.where(rng.random(row_count) < 0.5, labels, rng.integers(len(levels), size=row_count))
        return [None if rng.random() < 0.1 else levels[index % len(levels)] for index in indices]

    db.create_table(
        "t",
        np.empty((row_count, 0)),
        amount=draw_answers([1, 2, 4, 5, 3, 99]),
        opinion=draw_answers([*AGREEMENT, "Don't know"]),
        brand=draw_answers(["Zed", "Acme", "O'Neil", "Bolt"]),
        media=draw_answers(["TV", "TV;Radio", "Web;Radio", "Web", "TV;Web"]),
        owner=draw_answers(["Yes", "No"]),
        ticked=draw_answers(["Selected", None]),
        tier=draw_answers(["low", "mid", "top"]),
        cluster=labels + 1,
    )
    db("ALTER TABLE t ALTER tier TYPE ENUM('low', 'mid', 'top')")


def test_rule_matches_naive_discriminant_analysis(db):
    rows, labels = generate_blobs(3000, 5, spread=0.7)
    db.create_table("t", rows * [1, 100, 0.01, 1, 1] + 1000, cluster=labels + 1)
    db("CREATE TABLE m AS FROM cluster_typing(t)")
    expected = naive.compute_discriminant_posteriors(rows, labels)
    actual = np.array(db.fetch_column("SELECT cluster_membership FROM cluster_predict(t, m)"))
    np.testing.assert_allclose(actual, expected, atol=2e-3)
    assert is_close(db.fetch_column("SELECT cluster_probability FROM cluster_predict(t, m)"), actual.max(1).tolist())
    centers = db.fetch_array("SELECT center['x1'] FROM m ORDER BY cluster")
    np.testing.assert_allclose(centers, db.fetch_array("SELECT avg(x1) FROM t GROUP BY cluster ORDER BY cluster"))


def test_reported_accuracy_matches_new_rows(db):
    rows, labels = generate_blobs(12_000, 12, k=4, spread=0.6)
    db.create_table("t", rows[:3000], cluster=labels[:3000])
    db.create_table("u", rows[3000:], label=labels[3000:])
    db("CREATE TABLE m AS FROM cluster_typing(t, 4)")
    counts = db.fetch_array(
        "SELECT count(*) FROM cluster_predict(u, m) GROUP BY label, cluster ORDER BY label, cluster"
    )
    counts = counts.reshape(4, 4)
    confusion = np.array(db.fetch_column("SELECT confusion FROM m"))
    np.testing.assert_allclose(confusion, counts / counts.sum(axis=1, keepdims=True), atol=0.08)
    assert db.fetch_column("SELECT accuracy FROM m") == confusion.diagonal().tolist()
    by_size = db.fetch_value("SELECT DISTINCT accuracy_by_size FROM m")
    assert by_size == sorted(by_size)
    assert by_size[3:] == [fetch_accuracy(db, "m")] == [pytest.approx(counts.trace() / 9000, abs=0.025)]
    assert by_size[3] == pytest.approx(db.fetch_value("SELECT sum(n * accuracy) / sum(n) FROM m"))


def test_accuracy_on_noise_is_near_chance_also_with_copied_rows(db):
    rng = np.random.default_rng(0)
    db.create_table("t", rng.integers(1, 6, (120, 300)), cluster=np.arange(120) % 2)
    db("CREATE TABLE m AS FROM cluster_typing(t)")
    assert 0.35 < fetch_accuracy(db, "m") < 0.62
    assert (
        db.fetch_value("SELECT avg((p.cluster = t.cluster)::INT) FROM cluster_predict(t, m) p POSITIONAL JOIN t") > 0.75
    )
    assert fetch_accuracy(db, "cluster_typing('SELECT t.* FROM t, range(10)')") == pytest.approx(
        fetch_accuracy(db, "m")
    )


@pytest.mark.parametrize("columns", ["i % 2 AS a, i % 4 // 2 AS b", "['n', 'e', 's', 'w'][i % 4 + 1] AS a"])
def test_patterns_that_repeat_by_chance_are_not_held_out_whole(db, columns):
    db(f"CREATE TABLE t AS SELECT {columns}, i % 4 + 1 AS cluster FROM range(203) r(i)")
    assert db("SELECT DISTINCT accuracy, overall_accuracy FROM cluster_typing(t)") == [(1, 1)]


def test_swaps_find_a_pair_that_forward_selection_misses(db):
    rng, labels = np.random.default_rng(0), np.arange(1000) % 2
    noise, style = rng.normal(size=(1000, 3)), 5 * rng.normal(size=1000)
    rows = np.c_[noise[:, 0] + labels, style + 0.2 * noise[:, 1] + 2 * labels, style + 0.2 * noise[:, 2]]
    db.create_table("t", rows, cluster=labels)
    assert fetch_questions(db, "cluster_typing(t, 1)") == ["x1"]
    assert fetch_questions(db, "cluster_typing(t, 2)") == ["x2", "x3"]
    assert fetch_questions(db, "cluster_typing(t, 2, include := ['X3'])") == ["x3", "x2"]


def test_question_with_many_levels_has_no_advantage(db):
    rng, labels = np.random.default_rng(0), np.arange(400) % 2
    db.create_table(
        "t", rng.normal(size=(400, 1)) + 0.7 * labels[:, None], code=rng.integers(80, size=400), cluster=labels
    )
    assert fetch_questions(db, "cluster_typing(t, 1, categorical := ['code'])") == ["x1"]


def test_separating_constant_and_collinear_questions(db):
    rows, labels = generate_blobs(300, 2, spread=0.5)
    db.create_table("t", np.c_[rows, rows.sum(axis=1), rows[:, 0], np.full(300, 7), labels], cluster=labels)
    db("CREATE TABLE m AS FROM cluster_typing(t, 50)")
    questions = fetch_questions(db, "m")
    assert (questions[0], sorted(questions)) == ("x6", ["x1", "x2", "x3", "x4", "x6"])
    assert db.fetch_value("SELECT DISTINCT accuracy_by_size FROM m") == [1] * 5
    assert db.fetch_column("SELECT cluster FROM cluster_predict(t, m)") == labels.tolist()
    assert_sql_matches_prediction(db, "t")
    expected = fetch_accuracy(db, "cluster_typing(t, columns := 'x1..x2')")
    assert fetch_accuracy(db, "cluster_typing(t, exclude := 'x6', include := 'x5')") == pytest.approx(
        expected, abs=0.01
    )


def test_missing_answer_is_no_evidence_for_the_middle_cluster(db):
    rng, labels = np.random.default_rng(0), np.arange(900) % 3
    db.create_table("t", labels[:, None] + rng.normal(0, [0.1, 0.25], (900, 2)), cluster=labels)
    db("CREATE TABLE m AS FROM cluster_typing(t); CREATE TABLE u AS SELECT NULL AS x1, x2 FROM range(3) r(x2)")
    assert db.fetch_column("SELECT cluster FROM cluster_predict(u, m)") == [0, 1, 2]


def test_cluster_of_one_row_has_accuracy_zero(db):
    rows, labels = generate_blobs(60, 3, spread=5)
    db.create_table("t", np.r_[rows, [[40, 40, 40]]], cluster=np.r_[labels + 1, 4])
    db("CREATE TABLE m AS FROM cluster_typing(t)")
    assert db("SELECT n, accuracy, list_sum(confusion) FROM m WHERE cluster = 4") == [(1, 0, 1)]
    assert db.fetch_value("SELECT cluster FROM cluster_predict(t, m) WHERE x1 = 40") == 4


def test_tie_goes_to_the_first_cluster(db):
    db("CREATE TABLE t AS FROM (VALUES (0.1, 5), (0.2, 5), (0.4, 3), (0.5, 3)) v(x, cluster)")
    db("CREATE TABLE m AS FROM cluster_typing(t); CREATE TABLE u AS SELECT (0.1 + 0.5) / 2 AS x")
    assert db.fetch_value("SELECT cluster FROM cluster_predict(u, m)") == 3
    assert_sql_matches_prediction(db, "u")


@pytest.mark.usefixtures("mixed")
def test_parameters_reproduce_the_prediction_for_every_kind_of_question(db):
    db("CREATE TABLE m AS FROM cluster_typing(t, ordinal := ['tier'], missing_values := {'amount': [99]})")
    assert sorted(fetch_questions(db, "m")) == sorted(MIXED_QUESTIONS)
    db("INSERT INTO t SELECT * REPLACE ('New' AS brand) FROM t LIMIT 20")
    terms = {}
    for *key, value in db("SELECT variable, level, parameter, value FROM cluster_parameters(m) ORDER BY cluster"):
        terms[tuple(key)] = np.append(terms.get(tuple(key), []), value)

    def compute_term(name, answer):
        if name == "ticked":
            return terms[name, "true" if answer else "false", "score"]
        if answer in (None, 99, "Don't know", "New"):
            return terms[name, None, "missing"]
        if name == "amount":
            return answer * terms[name, None, "coefficient"]
        return sum(terms[name, {"Yes": "true", "No": "false"}.get(item, item), "score"] for item in answer.split(";"))

    query = f"SELECT {', '.join(MIXED_QUESTIONS)}, cluster FROM cluster_predict(t, m) WHERE cluster IS NOT NULL"
    rows = db(query)
    scores = [
        terms[None, None, "intercept"] + sum(map(compute_term, MIXED_QUESTIONS, row, strict=False)) for row in rows
    ]
    assert len(rows) > 500
    assert (np.argmax(scores, axis=1) + 1).tolist() == [row[-1] for row in rows]
    assert_sql_matches_prediction(db, "t")


@pytest.mark.usefixtures("mixed")
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_model_survives_a_file(db, tmp_path, suffix):
    db(f"CREATE TABLE m AS FROM cluster_typing(t, 4, by := 'owner'); COPY m TO '{tmp_path}/m.{suffix}'")
    for query in ("cluster_predict(t, {})", "cluster_parameters({})", "cluster_sql({})"):
        actual = db(f"SELECT COLUMNS(lambda c: c <> 'owner') FROM {query.format(f"'{tmp_path}/m.{suffix}'")}")
        assert actual == db(f"SELECT COLUMNS(lambda c: c <> 'owner') FROM {query.format('m')}")


@pytest.mark.usefixtures("segments")
@pytest.mark.parametrize(
    "fit",
    [
        "kmeans(t, 3, columns := '^x', row_scale := 'zscore', transform := 'log', missing := 'drop')",
        "kmeans(t, 3, columns := '^x', metric := 'correlation', ordinal := ['x1', 'x2'], weights := 'w')",
        "pam(t, 3, columns := '^[xg]', metric := 'gower', column_weights := {'x1': 2})",
        "pam(t, 3, columns := '^[xg]', metric := 'gower', typing_version := 1)",
        "latent_class(t, 2, columns := '^x', nstart := 1)",
        "pam(t, 3, columns := '^x', metric := 'hamming')",
    ],
)
def test_model_needs_only_the_chosen_questions_whatever_the_fit(db, fit):
    db(f"CREATE TABLE f AS FROM {fit}; CREATE TABLE m AS FROM cluster_typing(f, 4)")
    db(f"CREATE TABLE u AS SELECT {', '.join(fetch_questions(db, 'm'))} FROM t")
    query = "SELECT count(p.cluster), avg((p.cluster = f.cluster)::INT) FROM cluster_predict(u, m) p POSITIONAL JOIN f"
    [(assigned_count, accuracy)] = db(query)
    assert assigned_count > 590
    assert accuracy == pytest.approx(fetch_accuracy(db, "m"), abs=0.06)
    assert db.fetch_value("SELECT count(*) FROM cluster_profile('FROM cluster_predict(u, m)')")
    has_coefficients = db.fetch_value("SELECT bool_or(parameter = 'coefficient') FROM cluster_parameters(m)")
    assert has_coefficients != ("latent_class" in fit or "hamming" in fit)
    assert_sql_matches_prediction(db, "u")


@pytest.mark.usefixtures("segments")
def test_candidates(db):
    fit_columns = {f"x{j}" for j in range(1, 11)}
    assert set(fetch_questions(db, "cluster_typing(s, 50)")) == fit_columns
    assert set(fetch_questions(db, "cluster_typing(s, 50, include := ['g'])")) == fit_columns | {"g"}
    assert set(fetch_questions(db, "cluster_typing(s, columns := ['g', 'x1'])")) == {"g", "x1"}
    db("CREATE TABLE u AS SELECT * EXCLUDE (cluster_settings), id AS serial, cluster AS label FROM s")
    for columns in ("NULL", "'.'", "['id', 'x1..x10', 'g', 'w', 'label', 'cluster', 'cluster_distance']"):
        call = f"cluster_typing(u, 50, cluster := 'label', weights := 'w', columns := {columns})"
        assert set(fetch_questions(db, call)) == fit_columns | {"g"}


@pytest.mark.usefixtures("segments")
def test_integer_labels_keep_their_numbers_and_names(db):
    db("CREATE TABLE u AS SELECT * REPLACE ([7, 0, 3][cluster] AS cluster), 'S' || cluster AS cluster_name FROM s")
    db("CREATE TABLE m AS FROM cluster_typing(u, 3); CREATE TABLE original AS FROM cluster_typing(s, 3)")
    assert db("SELECT cluster, name FROM m") == [(0, "S2"), (3, "S3"), (7, "S1")]
    expected = db("SELECT [7, 0, 3][cluster], 'S' || cluster FROM cluster_predict(t, original)")
    assert db("SELECT cluster, cluster_name FROM cluster_predict(t, m)") == expected
    assert_sql_matches_prediction(db, "t")
    assert db.fetch_column("SELECT DISTINCT cluster FROM cluster_parameters(m) ORDER BY 1") == [0, 3, 7]
    for label_type in ("VARCHAR", "DOUBLE", "DECIMAL(4, 1)"):
        source = f"SELECT * REPLACE (cluster::{label_type} AS cluster) FROM u"
        assert db.fetch_column(f"SELECT cluster FROM cluster_typing('{source}', 1)") == [0, 3, 7]
    stale_names = "SELECT *, g AS cluster_name FROM s"
    assert db.fetch_value(f"SELECT count(name) FROM cluster_typing('{stale_names}')") == 0
    db.assert_query_error("FROM cluster_predict(t, 'FROM m WHERE cluster > 0')", "damaged")


@pytest.mark.usefixtures("segments")
@pytest.mark.parametrize("label_type", ["VARCHAR", "ENUM('b', 'a', 'c')"])
def test_other_labels_become_names(db, label_type):
    db(f"CREATE TABLE u AS SELECT * REPLACE (['c', 'a', 'b'][cluster]::{label_type} AS cluster) FROM s")
    assert db("SELECT cluster, name FROM cluster_typing(u)") == [(1, "c"), (2, "a"), (3, "b")]
    assert is_close(fetch_summary(db, "cluster_typing(u)"), fetch_summary(db, "cluster_typing(s)"))


@pytest.mark.usefixtures("segments")
def test_each_group_has_its_own_questions(db):
    db("UPDATE s SET x2 = x5, x5 = x2 WHERE g = 'a'")
    db("CREATE TABLE m AS FROM cluster_typing(s, 2, by := 'g', weights := 'w', min_answered := 1)")
    assert len(db("SELECT DISTINCT list_sort(questions) FROM m")) == 2
    db("CREATE TABLE b AS FROM s WHERE g = 'b'")
    db("CREATE TABLE separate AS FROM cluster_typing(b, 2, weights := 'w', min_answered := 1)")
    assert is_close(fetch_summary(db, "m WHERE g = 'b'"), fetch_summary(db, "separate"))
    first, second = fetch_questions(db, "separate")
    for arguments, condition in (("", "OR"), (", min_answered := 0.5", "AND")):
        labels = db.fetch_column(f"SELECT cluster FROM cluster_predict(b, m{arguments})")
        assert labels == db.fetch_column(f"SELECT cluster FROM cluster_predict(b, separate{arguments})")
        unanswered = db.fetch_column(f"SELECT {first} IS NULL {condition} {second} IS NULL FROM b")
        assert [label is None for label in labels] == unanswered
    assert db("SELECT g, count(DISTINCT variable) FROM cluster_parameters(m) GROUP BY g ORDER BY g") == [
        ("a", 2),
        ("b", 2),
    ]
    assert_sql_matches_prediction(db, "t")


@pytest.mark.usefixtures("segments")
def test_weights(db):
    db("CREATE TABLE u AS SELECT * REPLACE (id % 3 AS w) FROM s")
    db("CREATE TABLE repeated AS SELECT u.* FROM u, range(2) r(i) WHERE i < w")
    query = "SELECT confusion, questions, center FROM cluster_typing({})"
    weighted = db(query.format("u, weights := 'w'"))
    assert is_close(weighted, db(query.format("repeated")))
    assert is_close(weighted, db(query.format("'SELECT * REPLACE (w * 1e-200 AS w) FROM u', weights := 'w'")))
    assert not is_close(weighted, db(query.format("u")))
    db("CREATE TABLE f AS FROM kmeans(t, 3, columns := '^x', weights := 'w')")
    assert db(query.format("f")) == db(query.format("f, weights := 'w'")) != db(query.format("f, weights := []"))


def test_result_is_independent_of_row_order_threads_and_memory_limit(db, tmp_path):
    rows, labels = generate_blobs(100_000, 10, spread=0.5)
    weights = np.random.default_rng(0).random(len(rows))
    db.create_table("t", np.rint(rows), id=np.arange(len(rows)), w=weights, cluster=labels)
    expected = db("FROM cluster_typing(t, 3, weights := 'w')")
    db(f"COPY (FROM t ORDER BY hash(id)) TO '{tmp_path}/t.parquet'; DROP TABLE t")
    db(f"SET temp_directory = '{tmp_path}/spill'; SET memory_limit = '40MB'; SET threads = 1")
    assert db(f"FROM cluster_typing('{tmp_path}/t.parquet', 3, weights := 'w')") == expected


@pytest.mark.usefixtures("segments")
@pytest.mark.parametrize("name", ["accuracy", "questions"])
def test_other_model_can_have_a_group_column_named_like_a_typing_column(db, name):
    db(f"ALTER TABLE t RENAME g TO {name}; CREATE TABLE m AS FROM cluster_fit(t, 2, columns := '^x', by := '{name}')")
    assert db.fetch_column(f"SELECT DISTINCT {name} FROM cluster_parameters(m) ORDER BY 1") == ["a", "b"]
    assert db.fetch_value("SELECT count(cluster_distance) FROM cluster_predict(t, m)") == 600


@pytest.mark.usefixtures("segments")
def test_errors(db):
    db("CREATE TABLE m AS FROM cluster_typing(s, 2)")
    db.create_table("wide", np.eye(3, 2001), cluster=[1, 1, 2])
    for arguments, pattern in {
        "s, 0": "questions is 0",
        "s, 51": "50 or less",
        "s, 1, include := ['x1', 'x2']": "include names 2 columns, but questions is 1",
        "s, include := ['x11']": "include.*x11",
        "s, include := ['cluster_distance']": "not a question",
        "s, include := ['id']": "identifier",
        "s, include := ['w'], weights := 'w'": "sampling weights",
        "s, include := ['x1'], exclude := ['x1']": "excluded",
        "s, columns := ['id']": "no candidate",
        "s, columns := ['w'], categorical := ['w']": "600 levels",
        "s, cluster := 'id'": "600 labels; the limit is 100",
        "t": "cluster",
        "wide": "2,001 .* the limit is 2,000",
        "'FROM s WHERE cluster = 1'": "only 1 label",
        "'FROM s WHERE false'": "no rows",
        "'FROM s WHERE x1 = 3', columns := ['x1']": "no candidate question varies",
        "'SELECT * REPLACE (NULL::INT AS cluster) FROM s'": "no rows have answers and a label",
        "'SELECT *, g AS accuracy FROM s', by := 'accuracy'": "Rename it",
    }.items():
        db.assert_query_error(f"FROM cluster_typing({arguments})", "cluster_typing: ", pattern)
    db.assert_query_error("FROM cluster_predict(t, 'SELECT * EXCLUDE (confusion) FROM m')", "confusion is gone")
    db.assert_query_error("FROM kmeans(t, init := m)", "no centroids")
