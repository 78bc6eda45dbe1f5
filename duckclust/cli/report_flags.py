"""The flags of `duckclust report`, most of which mirror SQL arguments."""

import argparse
import csv
from pathlib import Path
from typing import Any

import duckdb

from duckclust.cli.report_errors import format_flag, rewrite_message
from duckclust.functions import catalog, read_survey
from duckclust.functions.duckclust_help import format_default
from duckclust.functions.framework import validators
from duckclust.functions.framework.common_arguments import FEATURE_ARGUMENTS
from duckclust.functions.framework.specs import Argument, FunctionSpec
from duckclust.report.request import DISTANCE_ARGUMENTS
from duckclust.runtime.errors import ClusterError
from duckclust.runtime.quoting import quote_literal

_NAME_VALIDATORS = (validators.validate_names, validators.validate_selection, validators.validate_optional_name)
_LIST_ARGUMENTS = ("levels", "missing_values")
_OMITTED_ARGUMENTS = ("k", "cluster", "noise", "sample", "transpose", "typing_version")


def get_function_spec() -> FunctionSpec:
    """Return the function whose arguments the flags mirror: it takes k, any method, and the common arguments."""
    return catalog.FUNCTIONS["cluster_stability"]


def list_argument_names() -> list[str]:
    """Return the SQL name of every argument that has a flag."""
    return [
        "k",
        "cluster",
        "questions",
        *read_survey.FUNCTION.arguments_by_name,
        *(item.name for item in _list_flag_arguments()),
    ]


def _list_flag_arguments() -> list[Argument]:
    return [argument for argument in get_function_spec().arguments if argument.name not in _OMITTED_ARGUMENTS]


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a CSV, Excel, SPSS, Stata or Parquet file, or a DuckDB database")
    parser.add_argument("--table", help="the database's table or view (default: its only one, besides --model)")
    for argument in read_survey.FUNCTION.arguments:
        description = f"{argument.description} (default: {format_default(argument)})"
        parser.add_argument(f"--{argument.name}", type=_make_flag_parser(argument), help=description)
    parser.add_argument("--title", help="the report's heading (default: Segments of FILE)")
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        type=Path,
        default=Path("report.html"),
        help="the .html page or .xlsx workbook to write (default: report.html)",
    )
    questions = catalog.FUNCTIONS["cluster_typing"].arguments_by_name["questions"]
    parser.add_argument(
        "--questions",
        type=_make_flag_parser(questions),
        help=f"the most questions that a workbook's typing calculator asks (default: {format_default(questions)})",
    )
    origin_group = parser.add_argument_group("the segments", "Without --model or --cluster, they are fitted.")
    origin_group.add_argument(
        "-k",
        type=_make_flag_parser(get_function_spec().arguments_by_name["k"]),
        help="how many segments to fit (default: the recommended k)",
    )
    origin_group.add_argument("--model", help="a stored model: a Parquet, CSV or JSON file, or a table of the database")
    origin_group.add_argument("--cluster", metavar="COLUMN", help="the column that holds each row's segment")
    origin_group.add_argument(
        "--noise", metavar="LABEL", help="the label in --cluster that marks noise (default: that of a density fit)"
    )
    data_group = parser.add_argument_group(
        "the data", "Separate several values with commas. Write a map as JSON: '{\"q1\": [9]}'."
    )
    method_group = parser.add_argument_group("the method")
    for argument in _list_flag_arguments():
        default = format_default(argument).strip("'").replace("[]", "none")
        default += ", and fewer on a large table" * (argument.name == "resamples")
        (data_group if argument in FEATURE_ARGUMENTS else method_group).add_argument(
            format_flag(argument.name),
            type=_make_flag_parser(argument),
            help=f"{argument.description} (default: {default})".replace("%", "%%"),
        )


def check_conflicts(options: argparse.Namespace) -> None:
    """Reject the flags that ask for a fit, if the segments are given."""
    if options.metric == "precomputed":
        raise ClusterError("a report describes columns, and distances have none. Use duckclust sql.")
    if options.questions and options.output.suffix.lower() != ".xlsx":
        raise ClusterError(f"--questions is for a workbook, and -o is {options.output}. Use a name that ends in .xlsx.")
    if isinstance(options.k, list):
        raise ClusterError(f"-k must be one number, got {options.k}. Leave it out to use the recommended k.")
    if options.model is not None and options.cluster is not None:
        raise ClusterError("--model and --cluster both give the segments. Keep one.")
    if options.noise is not None and options.cluster is None:
        raise ClusterError("--noise names a label of --cluster. Give that too, or leave it out.")
    if options.model is None and options.cluster is None:
        if options.k and not needs_k(options):
            raise ClusterError(
                f"-k is {options.k}, but --method {options.method} finds the number of segments itself. Leave -k out."
            )
        return
    origin = "--cluster" if options.model is None else "--model"
    if not (options.model or options.cluster):
        raise ClusterError(f"{origin} is empty. Give it a name.")
    method_names = [item.name for item in _list_flag_arguments() if item not in FEATURE_ARGUMENTS]
    for name in ("k", *method_names, *(DISTANCE_ARGUMENTS if options.model else ())):
        if name != "resamples" and getattr(options, name) is not None:
            raise ClusterError(
                f"{format_flag(name)} is for a new fit, and {origin} gives segments that exist. Leave one of them out."
            )


def needs_k(options: argparse.Namespace) -> bool:
    return all(method.k_argument for method in catalog.METHODS if method.name == options.method)


def read_arguments(con: duckdb.DuckDBPyConnection, source: str, options: argparse.Namespace) -> dict[str, Any]:
    """Return the explicit SQL arguments. `source` decides whether a text is column names or a regular expression."""
    arguments = {argument.name: getattr(options, argument.name) for argument in _list_flag_arguments()}
    arguments = {name: value for name, value in arguments.items() if value is not None}
    for name, text in arguments.items():
        argument = get_function_spec().arguments_by_name[name]
        if argument.validator in (validators.validate_names, validators.validate_selection):
            arguments[name] = names = _split_list(text)
        if (argument.accepts_pattern or name == "columns") and not _is_name_list(con, source, names, text):
            arguments[name] = text
    return arguments


def is_survey_file(source: str) -> bool:
    return source.startswith("read_survey(")


def _make_flag_parser(argument: Argument) -> Any:
    """Return an argparse `type` that validates a flag. Column names are parsed later, against the source."""

    def parse_flag(text: str) -> Any:
        if argument.validator in _NAME_VALIDATORS:
            return text
        value = _parse_number(text)
        if argument.name in _LIST_ARGUMENTS and not text.startswith(("{", "[")):
            items = _split_list(text)
            value = items if argument.name == "levels" else list(map(_parse_number, items))
        try:
            return argument.validator(argument.name, value)
        except ClusterError as error:
            message = rewrite_message(str(error), list_argument_names())
            raise argparse.ArgumentTypeError(message.removeprefix(f"{format_flag(argument.name)} ")) from None

    return parse_flag


def _split_list(text: str) -> list[str]:
    return next(csv.reader([text], skipinitialspace=True), [])


def _parse_number(text: str) -> Any:
    for number_type in (int, float):
        try:
            return number_type(text)
        except ValueError:
            continue
    return text


def _is_name_list(con: duckdb.DuckDBPyConnection, source: str, names: list[str], text: str) -> bool:
    """Return whether the `text` of a flag is a list of names instead of a regular expression."""
    if len(names) > 1 and not set(text) & set("^$*+?{[(|\\"):
        return True
    if is_survey_file(source):  # Only bound, never run. Unlike read_survey, it accepts ambiguous numbers.
        source = f"kmeans({quote_literal(source)}, 1)"
    column_names = {name.lower() for name in con.sql(f"FROM {source}").columns}
    return all(name.lower() in column_names for name in names)
