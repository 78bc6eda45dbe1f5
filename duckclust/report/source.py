"""Copies the report's source to the table report_rows."""

from collections.abc import Mapping
from typing import NamedTuple

import duckdb

from duckclust.functions import read_survey
from duckclust.io.cursors import open_plain_cursor
from duckclust.io.sources import parse_survey_arguments
from duckclust.io.survey import build_survey_query
from duckclust.report.queries import Script, count_rows, fetch_settings_texts, read_schema
from duckclust.report.request import ReportRequest
from duckclust.runtime.errors import ClusterError
from duckclust.runtime.quoting import quote_literal
from duckclust.schema.fields import ColumnMetadata, Schema
from duckclust.schema.settings import SETTINGS_COLUMN


class Source(NamedTuple):
    schema: Schema  # Of report_rows.
    argument: str  # A function's first argument, with the same rows and any file metadata.
    metadata: Mapping[str, ColumnMetadata]
    settings_texts: list[str]  # Of the column cluster_settings, which report_rows does not keep.


def load_source(script: Script, request: ReportRequest, lenient_call: str, added_pattern: str) -> Source:
    """read_survey rejects any column of ambiguous numbers, but other functions return it as text unless it is a
    feature. `lenient_call` is such a call on the source, and the regex `added_pattern` matches the columns it adds.
    """
    con = script.con
    try:
        script.run_template("load_rows", source=request.source)
    except duckdb.InvalidInputException as reader_error:
        if not request.is_survey_file:
            raise
        try:
            script.run_template("load_lenient_rows", call=lenient_call, pattern=quote_literal(f"(?i){added_pattern}"))
        except duckdb.InvalidInputException:
            raise reader_error from None
    if not count_rows(con, "report_rows"):
        raise ClusterError("the source has no rows to report on.")
    argument, metadata = "report_rows", {}
    if survey_arguments := parse_survey_arguments(request.source):
        argument = quote_literal(request.source)
        with open_plain_cursor(con) as cursor:
            metadata = build_survey_query(cursor, read_survey.validate_source(survey_arguments), [], False).metadata
    settings_texts = fetch_settings_texts(con, "report_rows")
    if SETTINGS_COLUMN in read_schema(con, "report_rows"):
        script.run_template("drop_settings")
        argument = "report_rows"
    return Source(read_schema(con, "report_rows"), argument, metadata, settings_texts)
