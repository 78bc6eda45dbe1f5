"""Jobs can be cancelled, and release their threads and memory."""

import gc
import os
import pty
import signal
import subprocess
import sys
import threading

import duckdb
import pytest

import duckclust
from duckclust.bridge import jobs

from helpers import run_python, wait_until

CREATE_TABLE = "CREATE TABLE big AS SELECT random() x, random() y, random() z FROM range(15000)"
SLOW_QUERY = "SELECT count(cluster) FROM kmeans(big, 200, nstart := 200000)"
FAST_QUERY = "SELECT count(cluster) FROM kmeans(big, 2)"
PRELUDE = f"""
import duckclust, signal, sys, threading, time
from duckclust.bridge import jobs
con = duckclust.connect()
con.execute("SET enable_progress_bar = false").fetchall()
con.execute({CREATE_TABLE!r}).fetchall()
con.execute({FAST_QUERY!r}).fetchall()
def is_fitting():
    return any(job.thread and job.thread.is_alive() for job in list(jobs._jobs.values()))
def run_during_fit(action):
    def wait_and_run():
        while not is_fitting():
            time.sleep(0.01)
        time.sleep(0.1)
        action()
    threading.Thread(target=wait_and_run, daemon=True).start()
"""


@pytest.fixture(autouse=True)
def close_stale_jobs():
    for job_id in list(jobs._jobs):
        jobs.close_job(job_id)


def list_job_threads():
    return [thread for thread in threading.enumerate() if thread.name == "duckclust"]


def get_used_bytes():
    gc.collect()
    return sum(job.context.memory.used_bytes for job in jobs._jobs.values())


@pytest.mark.parametrize("query", ["FROM pam(penguins, 3)", "SELECT count(*) FROM dist(penguins)"])
def test_a_finished_query_releases_its_job_and_threads(db, query):
    assert db(query)
    assert not jobs._jobs
    wait_until(lambda: not list_job_threads())


def test_a_failed_query_releases_its_memory(db):
    db.assert_query_error("FROM kmeans(penguins, 5000)", "distinct")
    wait_until(lambda: not list_job_threads() and get_used_bytes() == 0)


def test_an_unread_result_is_released_by_the_next_query_or_with_the_connection():
    con = duckclust.connect()
    con.execute(CREATE_TABLE).fetchall()
    for _ in range(3):
        con.execute("FROM dist(big) LIMIT 1").fetchall()
        assert len(jobs._jobs) == 1
    con.execute("PREPARE p AS FROM dist(big) LIMIT 1").fetchall()
    for _ in range(3):
        con.execute("EXECUTE p").fetchall()
        assert len(jobs._jobs) == 1
    del con
    gc.collect()
    assert not jobs._jobs


def test_a_slowly_read_result_survives_other_connections(db):
    db(CREATE_TABLE)
    stream = db.con.execute("FROM dist('FROM big LIMIT 1500')")
    row_count = len(stream.fetchmany(10))
    assert duckclust.register(db.con.cursor()).execute(FAST_QUERY).fetchall() == [(15000,)]
    assert row_count + len(stream.fetchall()) == 1500 * 1499 // 2


def test_interrupt_cancels_the_fit(db):
    db(CREATE_TABLE)

    def interrupt_fit():
        wait_until(list_job_threads)
        db.con.interrupt()

    threading.Thread(target=interrupt_fit).start()
    with pytest.raises(duckdb.InterruptException):
        db(SLOW_QUERY)
    wait_until(lambda: not list_job_threads() and get_used_bytes() == 0, 90)
    assert db.fetch_value(FAST_QUERY) == 15000


def test_sigint_cancels_the_fit_on_any_polling_thread():
    process = run_python(f"""{PRELUDE}
import os
for _ in range(8):
    run_during_fit(lambda: os.kill(os.getpid(), signal.SIGINT))
    try:
        try:
            con.execute({SLOW_QUERY!r}).fetchall()
        finally:
            time.sleep(0.05)
    except (KeyboardInterrupt, Exception) as error:
        print("stopped")
    while is_fitting():
        time.sleep(0.01)
print(con.execute({FAST_QUERY!r}).fetchall())
""")
    assert process.stdout.split() == ["stopped"] * 8 + ["[(15000,)]"], process.stderr


def test_sigint_does_not_cancel_other_threads_or_later_queries():
    process = run_python(f"""{PRELUDE}
worker = threading.Thread(target=lambda: con.execute({SLOW_QUERY!r}).fetchall(), daemon=True)
worker.start()
while not is_fitting():
    time.sleep(0.01)
try:
    signal.raise_signal(signal.SIGINT)
except KeyboardInterrupt:
    time.sleep(0.2)
print(is_fitting(), duckclust.register(con.cursor()).execute({FAST_QUERY!r}).fetchall())
""")
    assert process.stdout.strip() == "True [(15000,)]", process.stderr
    assert process.returncode == 0, "exit with a daemon thread in a query must be clean"


def test_an_existing_wakeup_descriptor_is_not_replaced():
    process = run_python(f"""{PRELUDE}
import socket
reader, writer = socket.socketpair()
writer.setblocking(False)
signal.set_wakeup_fd(writer.fileno())
con.execute({FAST_QUERY!r}).fetchall()
print(signal.set_wakeup_fd(-1) == writer.fileno())
""")
    assert process.stdout.strip() == "True", process.stderr


def test_a_fit_resumes_after_the_process_is_suspended():
    script = f"""{PRELUDE}
import os
run_during_fit(lambda: os.kill(os.getpid(), signal.SIGSTOP))
print(con.execute("SELECT count(cluster) FROM kmeans(big, 50, nstart := 100)").fetchall())
"""
    child = subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True)
    assert os.WIFSTOPPED(os.waitpid(child.pid, os.WUNTRACED)[1])
    threading.Timer(1.5, child.send_signal, [signal.SIGCONT]).start()
    assert child.communicate(timeout=120)[0].strip() == "[(15000,)]"


def test_a_terminal_shows_progress():
    reader_fd, terminal_fd = pty.openpty()
    script = f"{PRELUDE}\ncon.execute({SLOW_QUERY!r}).fetchall()"
    child = subprocess.Popen([sys.executable, "-c", script], stderr=terminal_fd)
    os.close(terminal_fd)
    output = b""
    try:
        while b"%|" not in output:
            output += os.read(reader_fd, 1000)
    finally:
        child.kill()
        child.wait()
        os.close(reader_fd)
    assert b"kmeans: " in output
