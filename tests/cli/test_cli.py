import io
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import duckdb
import pytest

from duckclust.cli import main
from duckclust.cli.demo import PENGUINS

from helpers import wait_until

FIT_QUERY = f"FROM kmeans('{PENGUINS}', 3)"
LONG_QUERIES = [
    "SELECT sum(hash(range)) FROM range(1000000000000000)",
    "FROM kmeans('SELECT random() AS x, random() AS y FROM range(1000000000)', 50)",
]


def test_demo_prints_query_result_and_credit(capfd):
    assert main(["demo"]) == 0
    stdout = capfd.readouterr().out
    for part in ("kmeans(penguins, 3", "Gentoo", "123", "Gorman"):
        assert part in stdout


def test_sql_prints_the_last_result(capfd):
    assert main(["sql", f"CREATE TABLE s AS {FIT_QUERY}; SELECT count(cluster) AS assigned FROM s"]) == 0
    assert "342" in capfd.readouterr().out


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_output_file_equals_the_query_result(db, tmp_path, suffix):
    output_path = tmp_path / f"out{suffix}"
    for _ in range(2):
        assert main(["sql", FIT_QUERY, "-o", str(output_path)]) == 0
    assert db(f"FROM '{output_path}'") == db(FIT_QUERY)
    assert list(tmp_path.iterdir()) == [output_path]


@pytest.mark.parametrize(
    "query", ["FROM kmeans('in.csv', 1)", "FROM kmeans('./*.csv', 1)", "FROM kmeans('FROM ''in.csv''', 1)", "FROM v"]
)
def test_never_overwrites_its_input(tmp_path, monkeypatch, capsys, query):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.csv").write_text("x\n1\n")
    assert main(["sql", "CREATE VIEW v AS FROM 'in.csv'" if query == "FROM v" else "CHECKPOINT", "--db", "d.db"]) == 0
    assert main(["sql", query, "--db", "d.db", "-o", str(tmp_path / "in.csv")]) == 1
    assert "one of the inputs" in capsys.readouterr().err
    assert (tmp_path / "in.csv").read_text() == "x\n1\n"


def test_a_failed_query_keeps_the_old_output(tmp_path, capsys):
    output_path = tmp_path / "out.csv"
    output_path.write_text("old")
    assert main(["sql", f"FROM kmeans('{PENGUINS}', 999)", "-o", str(output_path)]) == 1
    assert capsys.readouterr().err.splitlines()[-1].startswith("duckclust: kmeans: k is 999")
    assert output_path.read_text() == "old"


def test_a_database_is_written_only_when_asked(tmp_path):
    path = tmp_path / "d.duckdb"
    assert main(["sql", "SELECT 1", "--db", str(path)]) == 1
    assert not path.exists()
    assert main(["sql", f"CREATE TABLE s AS {FIT_QUERY}", "--db", str(path)]) == 0
    with duckdb.connect(path) as con:
        assert con.execute("SELECT count(*) FROM s").fetchall() == [(344,)]


@pytest.mark.parametrize("arguments", [["sql", "SELEC"], ["sql", ""], ["sql", "SELECT 1", "-o", "a.xls"]])
def test_errors_are_one_line(capsys, arguments):
    assert main(arguments) == 1
    assert len(capsys.readouterr().err.splitlines()) == 1


def test_wrong_usage_exits_2():
    with pytest.raises(SystemExit) as exit_info:
        main([])
    assert exit_info.value.code == 2


@pytest.fixture
def input_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "in.csv"
    path.write_text("x\n1\n")
    return path


def set_stdin(monkeypatch, data):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("-- last year's survey\nSELECT count(*) FROM kmeans('in.csv', 1)", "one of the inputs"),
        ("FROM read_csv('in' || '.csv')", "one of the inputs"),
        ("SET VARIABLE p = 'in.csv'; FROM read_csv(getvariable('p'))", "one of the inputs"),
        ("BEGIN; CREATE TABLE t AS FROM 'i?.csv'; FROM t", "one of the inputs"),
        ("FROM 'symlink.csv'", "one of the inputs"),
        ("SELECT content FROM read_text('in.csv')", "one of the inputs"),
        ("ATTACH 'views.duckdb'; FROM views.v", "one of the inputs"),
        ("CREATE TABLE t AS FROM 'in.csv'; CALL truncate_duckdb_logs(); FROM t", "of the inputs"),
        ("CALL disable_logging(); FROM 'in.csv'", "logging"),
        ("SET enable_logging = false; FROM 'in.csv'; SET enable_logging = true; SELECT 1", "logging"),
        ("SET logging_level = 'error'; FROM 'in.csv'", "logging"),
        ("CALL enable_logging('QueryLog'); FROM 'in.csv'", "logging"),
        ("FROM 'in.csv', truncate_duckdb_logs()", "logging"),
    ],
)
def test_opened_file_is_not_replaced(input_file, capsys, query, message):
    Path("symlink.csv").symlink_to(input_file)
    with duckdb.connect("views.duckdb") as con:
        con.execute("CREATE VIEW v AS FROM 'in.csv'")
    assert main(["sql", "-o", "in.csv", "--", query]) == 1
    assert message in capsys.readouterr().err
    assert input_file.read_text() == "x\n1\n"


@pytest.mark.parametrize("arguments", [["FROM t", "--db", "d.duckdb"], ["ATTACH 'd.duckdb'; DETACH d; SELECT 1"]])
def test_database_is_not_replaced(input_file, capsys, arguments):
    assert main(["sql", "CREATE TABLE t AS SELECT 1", "--db", "d.duckdb"]) == 0
    Path("link.csv").symlink_to("d.duckdb")
    assert main(["sql", *arguments, "-o", "link.csv"]) == 1
    assert "one of the inputs" in capsys.readouterr().err
    assert main(["sql", "FROM t", "--db", "d.duckdb"]) == 0


@pytest.mark.parametrize(
    "query",
    [
        "SELECT 2 AS y WHERE 'in.csv' <> ''",
        "SELECT 2 AS y; -- end",
        "SELECT 'é;'; /* a; */ SELECT 2 AS y WHERE 'é' <> ';' ;; /* b */ -- c\n",
        "SET lock_configuration = true; BEGIN; CREATE TABLE t AS SELECT 2 AS y; FROM t",
        "SELECT 1; PIVOT (SELECT 'y' AS a, 2 AS b) ON a USING sum(b); -- end",
    ],
)
def test_query_replaces_an_output_that_it_did_not_open(input_file, query):
    assert main(["sql", query]) == 0
    assert main(["sql", query, "-o", "in.csv"]) == 0
    assert input_file.read_text() == "y\n2\n"


def test_error_in_an_earlier_statement_stops_the_script(input_file, capsys):
    query = "SELECT if(range = 999999, error('last row'), 0) FROM range(1000000); SELECT 2"
    assert main(["sql", query, "-o", "in.csv"]) == 1
    assert "last row" in capsys.readouterr().err


@pytest.mark.parametrize(
    "statement",
    [
        "CREATE TABLE s AS SELECT 1",
        "CREATE TABLE s AS PIVOT t ON x",
        "INSERT INTO t VALUES (1)",
        "COPY t TO 'copy.csv'",
        "CALL checkpoint()",
    ],
)
def test_non_query_with_output_is_rejected_before_execution(input_file, capsys, statement):
    script = f"CREATE TABLE t AS SELECT 1 AS x; {statement}"
    assert main(["sql", script, "--db", "d.duckdb", "-o", "in.csv"]) == 1
    assert "needs a query as the last statement" in capsys.readouterr().err
    assert os.listdir() == ["in.csv"]
    assert input_file.read_text() == "x\n1\n"


@pytest.mark.parametrize("name", ["results", "results.csv"])
def test_output_directory_is_rejected(input_file, capsys, name):
    Path(name).mkdir()
    assert main(["sql", "SELECT 1", "-o", name]) == 1
    assert f"-o {name} is a directory" in capsys.readouterr().err


@pytest.mark.parametrize("command", [["serve"], ["sql", "CREATE TABLE t (x INT)", "--db"]])
def test_data_file_is_rejected_as_database(input_file, capsys, command):
    assert main([*command, "in.csv"]) == 1
    assert "in.csv is not a DuckDB database" in capsys.readouterr().err


@pytest.mark.parametrize("argument", ["-", os.fsdecode(b"SELECT '\xe9'")])
def test_sql_must_be_utf8(monkeypatch, capsys, argument):
    set_stdin(monkeypatch, b"SELECT '\xe9'")
    assert main(["sql", argument]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert "not UTF-8: byte 0xe9 at offset 8" in line


def test_stdin_may_start_with_a_byte_order_mark(monkeypatch, capfd):
    set_stdin(monkeypatch, "SELECT 'café'".encode("utf-8-sig"))
    assert main(["sql", "-"]) == 0
    assert "café" in capfd.readouterr().out


def assert_signal_stops_command(arguments, signal_number, started_glob):
    """Send the signal once a file matches `started_glob`."""
    script = f"""
import signal, sys
from duckclust.cli import main
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
sys.exit(main({arguments!r}))
"""
    with subprocess.Popen([sys.executable, "-c", script]) as process:
        try:
            wait_until(lambda: process.poll() is not None or list(Path().glob(started_glob)), 120)
            time.sleep(0.5)  # Let the query start; the assertions also hold if it has not.
            process.send_signal(signal_number)
            assert process.wait(timeout=30) == 128 + signal_number
        finally:
            process.kill()


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT])
@pytest.mark.parametrize("query", LONG_QUERIES)
def test_signal_during_a_query_leaves_no_partial_file(input_file, query, signal_number):
    assert_signal_stops_command(["sql", query, "-o", "in.csv"], signal_number, ".duckclust*")
    assert os.listdir() == ["in.csv"]
    assert input_file.read_text() == "x\n1\n"


@pytest.mark.parametrize("query", [*LONG_QUERIES, f"CREATE TABLE t AS {LONG_QUERIES[0]}; SELECT 1"])
def test_sigint_stops_a_query_without_an_output_file(input_file, query):
    assert_signal_stops_command(["sql", f"COPY (SELECT 1) TO 'started.csv'; {query}"], signal.SIGINT, "started.csv")
