"""Rows over the memory budget spill to anonymous files; work that cannot spill is rejected."""

import errno
import tempfile

import pytest

from duckclust.runtime.memory import MemoryBudget, _memory_maps

from helpers import run_python, wait_until

SOURCE = "'SELECT hash(i) % 9973 / 7 x, hash(i + 0.5) % 9973 / 7 y FROM range(700000) r(i)'"


@pytest.fixture
def limited_db(db, tmp_path):
    db(f"SET temp_directory = '{tmp_path}/spill'; SET memory_limit = '40MB'")
    return db


@pytest.mark.parametrize("k", [2, 10**6])
def test_spill_files_are_removed_after_success_and_error(limited_db, tmp_path, monkeypatch, k):
    file_options, create_file = [], tempfile.TemporaryFile
    monkeypatch.setattr(
        tempfile, "TemporaryFile", lambda **options: file_options.append(options) or create_file(**options)
    )
    query = f"SELECT count(cluster) FROM kmeans({SOURCE}, {k})"
    if k == 2:
        assert limited_db.fetch_value(query) == 700_000
    else:
        limited_db.assert_query_error(query, "distinct")
    assert tmp_path in [options["dir"] for options in file_options] or tmp_path / "spill" in [
        options["dir"] for options in file_options
    ]
    wait_until(lambda: not _memory_maps)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_full_disk_error_names_temp_directory(limited_db, monkeypatch):
    def raise_disk_full(self, size):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(MemoryBudget, "_create_slab", raise_disk_full)
    limited_db.assert_query_error(f"SELECT count(*) FROM kmeans({SOURCE}, 2)", "No space left.*temp_directory")


def test_spilling_without_temp_directory_is_an_error(limited_db):
    limited_db("SET temp_directory = ''")
    limited_db.assert_query_error(f"SELECT count(*) FROM kmeans({SOURCE}, 2)", "no temp_directory")


@pytest.mark.parametrize("method", ["pam", "hclust", "diana", "fanny"])
def test_pairwise_methods_over_memory_limit_are_rejected(limited_db, method):
    limited_db.assert_query_error(
        f"SELECT count(*) FROM {method}({SOURCE}, 2, max_rows := 10000000)", "memory_limit is 40 MB.*Use"
    )


def test_peak_memory_stays_within_twice_the_limit(tmp_path):
    """The features alone are 384 MB."""
    process = run_python(f"""
        import re, duckclust
        def get_peak_megabytes():
            return int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]) // 1000
        con = duckclust.connect(config={{"memory_limit": "150MB", "temp_directory": "{tmp_path}"}})
        columns = ", ".join(f"i % 2 * 9 + random() x{{j}}" for j in range(16))
        query = "SELECT count(cluster) FROM kmeans('SELECT {{}} FROM range({{}}) r(i)', 2)"
        con.execute(query.format(columns, 60000)).fetchall()
        before = get_peak_megabytes()
        con.execute(query.format(columns, 3000000)).fetchall()
        print(get_peak_megabytes() - before)
    """)
    assert int(process.stdout.split()[-1]) < 300, process.stderr
