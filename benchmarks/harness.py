"""Times each implementation in a separate process, on the same generated rows."""

import multiprocessing
import re
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks import data

DUCKCLUST = "duckclust"


@dataclass
class Case:
    """`sql` reads the table t. A peer is a function of (preprocessed array, extra columns), or a SQL query."""

    name: str
    generate_data: Callable  # returns (matrix, extra columns)
    sql: str
    peers: dict
    objective: Callable | None = None  # (preprocessed array, extra columns, result) -> float
    preprocess: Callable = data.standardize
    setup: str = ""


@dataclass
class Timing:
    seconds: float
    peak_megabytes: float | None
    objective: float | None


class ExternallyTimedResult:
    """A result with a time measured by the peer itself, such as inside R."""

    def __init__(self, seconds, result):
        self.seconds, self.result = seconds, result


def load_table(connection, matrix, extra_columns, name="t"):
    columns = {f"q{j + 1}": matrix[:, j] for j in range(matrix.shape[1])}
    connection.register("incoming", pa.table(columns | extra_columns))
    connection.execute(f"CREATE OR REPLACE TABLE {name} AS FROM incoming").fetchall()
    connection.unregister("incoming")


def make_r_peer(code, packages="cluster", rscript="Rscript"):
    """In the R `code`, `x` is the preprocessed table. The value of `code` is the peer's result."""

    def run_peer(preprocessed, extra_columns):
        import pandas as pd

        with tempfile.TemporaryDirectory() as directory:
            pd.DataFrame(preprocessed).assign(**extra_columns).to_csv(Path(directory, "x.csv"), index=False)
            script = (
                f"suppressMessages(library({packages})); pdf(NULL); set.seed(1);"
                "x <- read.csv('x.csv', stringsAsFactors = TRUE);"
                f"elapsed <- system.time(result <- {{{code}}})[['elapsed']];"
                "cat('\\n', elapsed, format(result, digits = 15))"
            )
            process = subprocess.run([rscript, "-e", script], cwd=directory, capture_output=True, text=True)
        if process.returncode:
            raise RuntimeError(process.stderr)
        seconds, *result = map(float, process.stdout.splitlines()[-1].split())
        return ExternallyTimedResult(seconds, np.array(result))

    return run_peer


def read_memory_megabytes(key):
    """Read the field `key` of /proc/self/status. Returns None outside Linux."""
    status = Path("/proc/self/status")
    return int(re.search(rf"{key}:\s+(\d+)", status.read_text())[1]) / 1e3 if status.exists() else None


def _make_runner(case, name, matrix, extra_columns, preprocessed):
    implementation = case.sql if name == DUCKCLUST else case.peers[name]
    if not isinstance(implementation, str):
        return lambda: implementation(preprocessed, extra_columns)
    import duckclust

    connection = duckclust.connect()
    load_table(connection, matrix, extra_columns)
    connection.execute(f"SET enable_progress_bar = false; {case.setup}").fetchall()

    def run_query():
        columns = list(connection.execute(implementation).fetchnumpy().values())
        return columns[0] if len(columns) == 1 else columns

    run_query()  # compiles any uncached kernels
    return run_query


def _run_worker(case, name, pipe):
    """Run the implementation once per True received. On False, send its peak memory and objective."""
    warnings.simplefilter("ignore")
    matrix, extra_columns = case.generate_data()
    preprocessed = case.preprocess(matrix)
    run = _make_runner(case, name, matrix, extra_columns, preprocessed)
    pipe.send(None)
    peak = 0.0
    while pipe.recv():
        result = None
        if baseline := read_memory_megabytes("VmRSS"):
            Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        started = time.perf_counter()
        result = run()
        seconds = time.perf_counter() - started
        if isinstance(result, ExternallyTimedResult):
            seconds, result, baseline = result.seconds, result.result, None
        peak = baseline and max(peak, read_memory_megabytes("VmHWM") - baseline)
        pipe.send(seconds)
    pipe.send((peak, case.objective and float(case.objective(preprocessed, extra_columns, result))))


class _WorkerProcess:
    def __init__(self, case, name):
        context = multiprocessing.get_context("fork")
        self._pipe, child_pipe = context.Pipe()
        self._child = context.Process(target=_run_worker, args=(case, name, child_pipe), daemon=True)
        self._child.start()
        child_pipe.close()
        self._failure_message, self._times = f"{name} failed on {case.name}", []
        self._receive()

    @property
    def needs_more_runs(self):
        """Two to nine runs, or one if it takes 15 seconds."""
        run_count, total_seconds = len(self._times), sum(self._times)
        return run_count < 9 and total_seconds < (15 if run_count == 1 else 4)

    def run(self):
        self._pipe.send(True)
        self._times.append(self._receive())

    def finish(self):
        self._pipe.send(False)
        timing = Timing(min(self._times), *self._receive())
        self._child.join()
        return timing

    def _receive(self):
        try:
            return self._pipe.recv()
        except EOFError:
            raise SystemExit(self._failure_message) from None


def measure_case(case):
    """Return each implementation's minimum time. Runs are interleaved, so that host load affects all equally."""
    processes = {name: _WorkerProcess(case, name) for name in (DUCKCLUST, *case.peers)}
    while pending := [process for process in processes.values() if process.needs_more_runs]:
        for process in pending:
            process.run()
    return {name: process.finish() for name, process in processes.items()}


HEADER = """\
| Case | duckclust | Fastest peer | Speedup | Objective: duckclust / peer | Peak MB: duckclust / peer |
|---|---|---|---|---|---|"""


def measure_and_format(case):
    timings = measure_case(case)
    duckclust_timing = timings.pop(DUCKCLUST)
    name = min(timings, key=lambda name: timings[name].seconds, default=None)
    compared = [duckclust_timing, timings[name]] if name else [duckclust_timing]
    speedup = compared[-1].seconds / duckclust_timing.seconds
    cells = [
        case.name,
        f"{duckclust_timing.seconds:.3g} s",
        f"{name} {compared[1].seconds:.3g} s" if name else "",
        f"{speedup:.2f}×" if name else "",
        " / ".join(f"{timing.objective:.8g}" for timing in compared if timing.objective is not None),
        " / ".join("–" if timing.peak_megabytes is None else f"{timing.peak_megabytes:.0f}" for timing in compared),
    ]
    return f"| {' | '.join(cells)} |"
