"""A CSV source yields every row and value of the file, or an error."""

import gzip

import duckdb
import pytest


@pytest.mark.parametrize(("name", "delimiter"), [("a.csv", ","), ("a.TSV", "\t"), ("a.txt", ";"), ("a.csv.gz", ",")])
def test_types_and_quoting_hold_for_the_whole_file(db, tmp_path, name, delimiter):
    text = "x,y,remark\n" + "1,2,ok\n" * 25_000 + '1.4,NA,"good,\nthanks"\n'
    data = text.replace(",", delimiter).encode()
    (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    rows = db("SELECT x, remark, cluster FROM kmeans(?, 2)", str(tmp_path / name))
    assert len(rows) == 25_001
    assert rows[-1] == (1.4, f"good{delimiter}\nthanks", 2)


def test_types_hold_for_every_file_of_a_glob(db, tmp_path):
    for index in range(40):
        (tmp_path / f"{index:02}.csv").write_text(f"x,y\n{1.4 if index == 39 else 1},2\n")
    assert db.fetch_column(f"SELECT x FROM kmeans('{tmp_path}/*.csv', 2)") == [1] * 39 + [1.4]


def test_no_row_is_a_comment(db, tmp_path):
    (tmp_path / "a.csv").write_text("age,x\n" + "20,1\n30,2\n#N/A,3\n" * 10)
    query = f"SELECT x FROM kmeans('{tmp_path}/a.csv', 2, columns := ['x'])"
    assert db.fetch_column(query) == [1, 2, 3] * 10


@pytest.mark.parametrize(
    ("delimiter", "text"), [(",", "a;b;c;d;e"), (",", "a|b|c|d"), (";", "a, b, c, d"), ("\t", "1,5")]
)
def test_other_delimiters_in_a_field_are_text(db, tmp_path, delimiter, text):
    lines = [("x", "remark"), ("1", "a"), ("2", text), ("9", "b")]
    (tmp_path / "a.csv").write_text("".join(delimiter.join(line) + "\n" for line in lines))
    query = f"SELECT remark FROM kmeans('{tmp_path}/a.csv', 2, columns := ['x'])"
    assert db.fetch_column(query) == ["a", text, "b"]


@pytest.mark.parametrize("pattern", ["b.csv", "*.csv"])
@pytest.mark.parametrize("line", [2, 42, 2000])
@pytest.mark.parametrize("rest", ["", "1,2\n" * 60, "1,2,3\n" * 60], ids=["end", "short", "long"])
def test_extra_fields_are_an_error_with_the_line(db, tmp_path, pattern, line, rest):
    (tmp_path / "a.csv").write_text("x,y\n" + "3,4\n" * 5000)
    (tmp_path / "b.csv").write_text("x,y\n" + "1,2\n" * (line - 2) + "1,2,3\n" + rest)
    with pytest.raises(duckdb.Error, match=rf"(?i)line:? {line}\b"):
        db(f"SELECT count(*) FROM kmeans('{tmp_path}/{pattern}', 1)")


@pytest.mark.parametrize("line", [2049, 25_000])
def test_late_extra_fields_are_an_error(db, tmp_path, line):
    (tmp_path / "a.csv").write_text("x,y\n" + "1,2\n" * (line - 2) + "1,2,3\n" * 60)
    with pytest.raises(duckdb.Error, match=rf"line {line} of .*a\.csv"):
        db(f"FROM kmeans('{tmp_path}/a.csv', 1)")


def test_too_few_fields_are_an_error_with_the_line(db, tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n1,2\n3\n5,6\n")
    db.assert_query_error(f"FROM kmeans('{tmp_path}/a.csv', 1)", "line 3 of")


@pytest.mark.parametrize("preamble", ["", "\n", "Wave 1\n", "Wave 1\n\n"])
@pytest.mark.parametrize("delimiter", [",", ";"])
def test_valid_files_match_read_csv(db, tmp_path, preamble, delimiter):
    text = preamble + 'x,flag,day,note\n1,true,2020-01-01,"a;b|c"\n\n2,false,2020-01-02,\n'
    path = tmp_path / "a.csv"
    path.write_text(text.replace(",", delimiter))
    query = f"SELECT COLUMNS(lambda c: c NOT LIKE 'cluster%') FROM kmeans('{path}', 1)"
    assert db(query) == db(f"FROM '{path}'")
    assert db(f"DESCRIBE {query}") == db(f"DESCRIBE FROM '{path}'")
