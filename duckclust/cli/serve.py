"""`duckclust serve`: a database file and the clustering functions, for PostgreSQL clients."""

import argparse
import os
import secrets
from pathlib import Path
from typing import Any

from duckclust.cli import files
from duckclust.runtime.errors import ClusterError
from duckclust.serve.settings import Settings

_FLAGS = [
    ("host", str, "HOST", "the address to listen on; any but loopback needs TLS (%(default)s)"),
    ("port", int, "PORT", "the port; 0 takes a free one (%(default)s)"),
    ("user", str, "NAME", "the one user who may log in (%(default)s)"),
    ("tls_cert", Path, "FILE", "a PEM certificate; every client must then use TLS"),
    ("tls_key", Path, "FILE", "its private key, unless the certificate's file holds that too"),
    ("max_connections", int, "N", "the maximum number of concurrent clients (%(default)s)"),
    ("query_timeout", float, "SECONDS", "the time limit per query; 0 for none (%(default)g)"),
    ("threads", int, "N", "DuckDB's threads (one per core)"),
    ("memory_limit", str, "SIZE", "DuckDB's memory_limit, such as 4GB"),
]


def add_subcommand(commands: Any) -> None:
    parser = commands.add_parser(
        "serve",
        help="serve a database to BI tools, over the PostgreSQL protocol",
        description="Serve a database read-only, with the clustering functions, to PostgreSQL clients.",
        epilog="The password is DUCKCLUST_PASSWORD. If that is unset, one is generated and printed.",
    )
    parser.add_argument("file", metavar="FILE", type=Path, help="a DuckDB database")
    for name, value_type, metavar, help_text in _FLAGS:
        flag = "--" + name.replace("_", "-")
        parser.add_argument(flag, type=value_type, metavar=metavar, default=getattr(Settings, name), help=help_text)
    parser.set_defaults(run=run_command)


def run_command(options: argparse.Namespace) -> None:
    configured_password = os.environ.get("DUCKCLUST_PASSWORD")
    password = secrets.token_hex(16) if configured_password is None else configured_password
    settings = Settings(options.file, password, **{name: getattr(options, name) for name, *_ in _FLAGS})
    files.check_database_header(settings.file)
    try:
        from duckclust.serve.server import serve
    except ModuleNotFoundError as error:
        raise ClusterError(
            f'the server needs {error.name}. In a clone of duckclust, run: pip install ".[serve]"'
        ) from None

    def print_banner(port: int) -> None:
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        address = f"postgresql://{settings.user}@{host}:{port}/{settings.file.stem}"
        print(f"Serving {settings.file} read-only at {address}")
        if configured_password is None:
            print(f"Password: {password}")
        print("Press Ctrl-C to stop.", flush=True)

    serve(settings, print_banner)
