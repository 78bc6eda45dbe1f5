"""`duckclust report`: describes the segments of a file or table, in one HTML page or workbook."""

import argparse
import glob
import shlex
from pathlib import Path
from typing import Any

import duckdb

from duckclust.cli import files, report_flags
from duckclust.cli.report_errors import rewrite_errors
from duckclust.functions import read_survey
from duckclust.io.sources import is_self_describing
from duckclust.report.request import ModelSource, ReportRequest
from duckclust.runtime.errors import ClusterError, format_names, format_single_line, format_suggestion
from duckclust.runtime.quoting import quote_identifier, quote_literal
from duckclust.runtime.templates import render_template


def add_subcommand(commands: Any) -> None:
    parser = commands.add_parser(
        "report",
        help="describe the segments of a file or table in a report",
        description="Describe the segments of a file or table: new ones, a stored model's or those in a column.",
        epilog="Example: duckclust report survey.csv -k 5 --columns '^q' --weights wt",
    )
    report_flags.add_flags(parser)
    parser.set_defaults(run=run_command)


def run_command(options: argparse.Namespace) -> None:
    report_flags.check_conflicts(options)
    path, output = Path(options.file).expanduser(), options.output
    input_paths = [path] if path.is_file() else [Path(match) for match in glob.glob(str(path))]
    if not input_paths or not input_paths[0].is_file():
        raise ClusterError(f"there is no file at {path}. Name a survey file or a DuckDB database.")
    file_format = _read_format(input_paths[0])
    _check_reader_flags(path, file_format, options)
    try:
        from duckclust.report import page, workbook  # Matplotlib is optional, and slow to import
    except ImportError as error:
        raise ClusterError(str(error)) from None

    is_database = file_format == "database"
    with files.open_database(path if is_database else None, read_only=True) as con:
        tables = _list_tables(con) if is_database else {}
        model = _resolve_model(con, options.model, tables) if options.model else None
        if is_database:
            source_name = _select_table(path, tables, options.table, model)
            source = tables[source_name]
        else:
            source_name, source = path.name, _build_reader_call(path, file_format, options)
        files.check_output_is_not_input(output, input_paths + ([Path(options.model).expanduser()] if model else []))
        files.check_output_path(output, ".html", ".htm", ".xlsx")
        title = options.title or f"Segments of {source_name}"
        with (
            files.replace_atomically(con, output) as temporary_path,
            files.protect_inputs(con, output),
            rewrite_errors(report_flags.list_argument_names()),
        ):
            request = _build_request(con, source, model, options)
            if output.suffix.lower() == ".xlsx":
                workbook.write_workbook(con, request, title, temporary_path, options.questions)
            else:
                command = "duckclust sql - " + f"--db {shlex.quote(str(path))} " * is_database + "< report.sql"
                temporary_path.write_text(page.render_page(con, request, title, command), encoding="utf-8")
    print(f"Wrote {output}")


def _read_format(path: Path) -> str:
    """Return 'database', 'parquet' or 'other'."""
    with path.open("rb") as file:
        header = file.read(12)
    return "database" if header[8:] == b"DUCK" else "parquet" if header.startswith(b"PAR1") else "other"


def _check_reader_flags(path: Path, file_format: str, options: argparse.Namespace) -> None:
    if options.table and file_format != "database":
        raise ClusterError(f"--table is for a DuckDB database, and {path} is not one. Leave it out.")
    for name in read_survey.FUNCTION.arguments_by_name:
        if file_format != "other" and getattr(options, name) is not None:
            raise ClusterError(f"--{name} is for a survey file, and {path} is a {file_format} file. Leave it out.")


def _build_reader_call(path: Path, file_format: str, options: argparse.Namespace) -> str:
    if file_format == "parquet":
        return f"read_parquet({quote_literal(str(path))})"
    values = {name: getattr(options, name) for name in read_survey.FUNCTION.arguments_by_name}
    arguments = "".join(f", {name} := {quote_literal(value)}" for name, value in values.items() if value is not None)
    return f"read_survey({quote_literal(str(path))}{arguments})"


def _list_tables(con: duckdb.DuckDBPyConnection) -> dict[str, str]:
    """Return the quoted SQL name of each table and view, by its display name."""
    return {
        name if schema == "main" else f"{schema}.{name}": f"{quote_identifier(schema)}.{quote_identifier(name)}"
        for schema, name in con.execute(render_template("report/list_tables")).fetchall()
    }


def _find_table(tables: dict[str, str], requested_name: str) -> str | None:
    return next((name for name in tables if name.lower() == requested_name.lower().removeprefix("main.")), None)


def _select_table(path: Path, tables: dict[str, str], requested_name: str | None, model: ModelSource | None) -> str:
    """Return the display name of the requested table, or of the only one that is not the model."""
    candidates = {name: sql for name, sql in tables.items() if not model or sql != model.source}
    if not candidates:
        raise ClusterError(f"{path} has no tables{' besides the model' * bool(tables)}. Name another file.")
    if not requested_name and len(candidates) == 1:
        return next(iter(candidates))
    if requested_name and (name := _find_table(candidates, requested_name)):
        return name
    cause = "several tables."
    if requested_name:
        cause = f"no table of rows named {requested_name}.{format_suggestion(requested_name, candidates)}"
    raise ClusterError(f"{path} has {cause} Give --table with one of {format_names(candidates)}.")


def _resolve_model(con: duckdb.DuckDBPyConnection, text: str, tables: dict[str, str]) -> ModelSource:
    """A table of the database takes precedence over a file."""
    if name := _find_table(tables, text):
        return ModelSource(name, tables[name])
    path = Path(text).expanduser()
    if not path.is_file():
        table_advice = f", or one of the tables {format_names(tables)}" * bool(tables)
        raise ClusterError(
            f"--model is {text}, but there is no such file{' or table' * bool(tables)}. "
            f"Name a Parquet, CSV or JSON file{table_advice}."
        )
    if (file_format := _read_format(path)) == "database":
        raise ClusterError(f"--model is the database {path}. Give that as FILE, and its table's name as --model.")
    reader = "read_parquet" if file_format == "parquet" else "read_json" if is_self_describing(text) else "read_csv"
    source = f"{reader}({quote_literal(str(path))})"
    try:
        columns = con.sql(f"FROM {source}").columns
    except duckdb.Error as error:
        cause = format_single_line(error).split(". ")[0]
        raise ClusterError(f"cannot read --model {path}: {cause}. Name a Parquet, CSV or JSON file.") from None
    if reader == "read_csv" and "name" in columns:  # Otherwise the names Yes and No would become booleans.
        source = f"read_csv({quote_literal(str(path))}, types := {{name: 'VARCHAR'}})"
    return ModelSource(path.name, source)


def _build_request(
    con: duckdb.DuckDBPyConnection, source: str, model: ModelSource | None, options: argparse.Namespace
) -> ReportRequest:
    arguments = report_flags.read_arguments(con, source, options)
    # With labels, only the silhouettes use the metric, and pam accepts every metric.
    origin_arguments = {"method": "pam"} if options.cluster else {}
    # An empty name, as in --weights '', declines an inherited column.
    values = {name: value for name, value in arguments.items() if value != ""}
    k = options.k or (1 if report_flags.needs_k(options) else None)
    call = report_flags.get_function_spec().validate_call(values | origin_arguments | {"k": k})
    return ReportRequest(
        source,
        options.k,
        call.method,
        options.resamples,
        {name: value for name, value in arguments.items() if name not in ("method", "resamples")},
        report_flags.is_survey_file(source),
        model,
        options.cluster,
        options.noise,
    )
