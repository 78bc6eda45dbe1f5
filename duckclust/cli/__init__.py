"""The command line. It calls the methods through SQL, like any other client.

Exit codes: 0 for success, 1 for an error, 2 for a usage error and 130 for Ctrl-C.
"""

import argparse
import os
import re
import sys
from collections.abc import Sequence

import duckdb

import duckclust
from duckclust.cli import demo, query, report, serve
from duckclust.runtime.errors import ClusterError, format_single_line

_INTERRUPT_MESSAGE = re.compile(r"^Query interrupted|^[\w :]+: interrupted\.|UDF: KeyboardInterrupt")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="duckclust",
        description="Cluster analysis inside DuckDB.",
        epilog='For the SQL functions, run: duckclust sql "FROM duckclust_help()"',
    )
    parser.add_argument("--version", action="version", version=duckclust.__version__)
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for module in (demo, query, report, serve):
        module.add_subcommand(commands)
    options = parser.parse_args(arguments)
    try:
        options.run(options)
        sys.stdout.flush()
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (KeyboardInterrupt, RuntimeError, duckdb.Error, ClusterError, OSError) as error:
        is_interrupted = isinstance(error, KeyboardInterrupt) or bool(_INTERRUPT_MESSAGE.search(str(error)))
        print(f"duckclust: {'interrupted' if is_interrupted else format_single_line(error)}", file=sys.stderr)
        return 130 if is_interrupted else 1
    return 0
