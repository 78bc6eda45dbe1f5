"""SQL helpers and data generators for the tests."""

import math
import re
import subprocess
import sys
import textwrap
import time

import duckdb
import numpy as np
import pyarrow as pa
import pytest


class Database:
    def __init__(self, con):
        self.con = con

    def __call__(self, sql, *parameters):
        return self.con.execute(sql, parameters).fetchall()

    def fetch_value(self, sql):
        [(value,)] = self(sql)
        return value

    def fetch_column(self, sql):
        return [value for (value,) in self(sql)]

    def fetch_array(self, sql):
        """Return a float array with NULL as NaN; 1-D if the result has one column."""
        table = np.array(self(sql), dtype=float)
        return table[:, 0] if table.shape[1] == 1 else table

    def create_table(self, name, matrix, /, **extra_columns):
        """Create a table with columns x1, x2, ... from `matrix`, plus `extra_columns`. NaN becomes NULL."""
        columns = {f"x{j + 1}": values for j, values in enumerate(np.asarray(matrix).T)} | extra_columns
        rows = pa.table({key: pa.array(values, from_pandas=True) for key, values in columns.items()})
        self.con.register("incoming", rows)
        self(f"CREATE OR REPLACE TABLE {name} AS FROM incoming")
        self.con.unregister("incoming")

    def assert_query_error(self, sql, *patterns):
        """Assert that `sql` raises a one-line error that matches every pattern, and the connection stays usable."""
        with pytest.raises(duckdb.Error) as error_info:
            self(sql)
        message = str(error_info.value).split("\n\nLINE ")[0]
        assert "\n" not in message, message
        assert not re.search("Python exception|internal error", message), message
        for pattern in patterns:
            assert re.search(pattern, message), message
        assert self.fetch_value("SELECT 1") == 1


def generate_blobs(n, width=4, k=3, seed=0, spread=3.0):
    rng = np.random.default_rng(seed)
    true_labels = rng.choice(k, n, p=np.arange(1, k + 1) / (k * (k + 1) / 2))
    return rng.normal(0, spread, (k, width))[true_labels] + rng.normal(size=(n, width)), true_labels


def generate_answers(n, width=6, k=3, seed=0, missing_fraction=0.0):
    """Generate five-point Likert responses, with many ties and duplicate rows."""
    rows = np.clip(np.rint(3 + generate_blobs(n, width, k, seed, 1.0)[0]), 1, 5)
    return add_missing_values(rows, missing_fraction, seed)


def add_missing_values(rows, missing_fraction, seed=0):
    """The first two columns stay complete, so every pair of rows has observed columns in common."""
    missing_mask = np.random.default_rng(seed + 1).random(rows.shape) < missing_fraction
    missing_mask[:, :2] = False
    missing_mask[missing_mask.sum(axis=1) * 2 > rows.shape[1]] = False
    return np.where(missing_mask, np.nan, rows)


def is_same_partition(a, b):
    return len(set(a)) == len(set(b)) == len(set(zip(a, b, strict=True)))


def wait_until(condition, timeout=30):
    """Poll `condition`. The default `timeout`, in seconds, is long enough for a loaded machine."""
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"condition is still false after {timeout} s"
        time.sleep(0.02)


def run_python(script, **options):
    command = [sys.executable, "-c", textwrap.dedent(script)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


def is_close(a, b):
    """Compare recursively, with a tolerance for floats."""
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(map(is_close, a, b, strict=False))
    if isinstance(a, dict) and isinstance(b, dict):
        return is_close(list(a.items()), list(b.items()))
    if isinstance(a, float) and isinstance(b, float):
        return math.isclose(a, b, rel_tol=1e-6, abs_tol=1e-9)
    return a == b
