"""Fits the typing tool of one group, and collects what its sheets show."""

from dataclasses import dataclass

import duckdb

from duckclust.models.storage import read_model
from duckclust.models.typing_rule import SourceValues, TypingRule, build_typing_rule
from duckclust.plot.relations import format_call
from duckclust.report import queries
from duckclust.report.analysis import Analysis
from duckclust.report.columns import SourceColumn
from duckclust.report.descriptions import format_count
from duckclust.report.queries import Row
from duckclust.report.request import ReportRequest
from duckclust.runtime.errors import format_single_line
from duckclust.runtime.quoting import quote_identifier, quote_literal
from duckclust.runtime.templates import render_template

_MAX_SPELLINGS = 100


@dataclass
class TypingTool:
    rule: TypingRule
    rows: list[Row]  # Of cluster_typing, in the order of `rule.clusters`.
    segment_names: list[str]  # In the same order.
    columns: dict[str, SourceColumn]
    statement: str

    def describe_accuracy(self) -> str:
        return (
            f"From {format_count(len(self.rule.questions), 'question')}, the typing tool assigns "
            f"{self.rows[0]['overall_accuracy']:.0%} of respondents to their own segment, by cross-validation."
        )


def fit_typing_tool(
    con: duckdb.DuckDBPyConnection, request: ReportRequest, analysis: Analysis, question_count: int | None
) -> TypingTool | str:
    """Return the tool, or the reason why these segments have none. The candidates are the basis, if it is known."""
    if analysis.k < 2:
        return "there is only one segment."
    arguments = {} if analysis.basis else analysis.profile_arguments | request.select_arguments("min_answered")
    # The report's other calls list only the codes that occur, but the tool scores later respondents.
    candidates = analysis.basis or analysis.descriptors
    if codes := {column.name: column.reserved_codes for column in candidates if column.reserved_codes}:
        arguments["missing_values"] = {column.name: [] for column in candidates if column.is_numeric} | codes
    source = quote_literal(f"FROM segments WHERE cluster <> {analysis.noise_label}") if analysis.noise else "segments"
    call = format_call("cluster_typing", source, question_count, arguments)
    script = queries.Script(con)
    try:
        script.run_template("typing", call=call)
    except duckdb.InvalidInputException as error:
        if question_count or queries.is_interrupt(error):  # The user asked for a calculator.
            raise
        return format_single_line(error).removeprefix("cluster_typing: ").partition(". ")[0].rstrip(".") + "."
    rows = queries.fetch_rows(con, "typing_model ORDER BY cluster")
    columns = {column.name: column for column in analysis.columns}
    source_values = {name: _fetch_source_values(con, columns[name]) for name in rows[0]["questions"]}
    rule = build_typing_rule(read_model(queries.read_schema(con, "typing_model"), rows), source_values)
    names = [analysis.segment_names[cluster] for cluster in rule.clusters]
    return TypingTool(rule, rows, names, columns, script.statements[0])


def _fetch_source_values(con: duckdb.DuckDBPyConnection, column: SourceColumn) -> SourceValues:
    def fetch_spellings(value_sql: str, condition: str) -> dict[str | None, float | None]:
        fragments = {"column": name, "value": value_sql, "condition": condition, "limit": str(_MAX_SPELLINGS)}
        return dict(con.execute(render_template("report/list_spellings", **fragments)).fetchall())

    values, name = SourceValues(code_labels=column.code_labels), quote_identifier(column.name)
    if column.type == "boolean" and column.expression:
        spellings = fetch_spellings(column.expression, "true")
        values.booleans = {text: value for text, value in spellings.items() if value is not None}
        values.spellings = list(filter(None, spellings))
    elif column.type in ("number", "ordinal"):
        if not column.is_numeric:
            values.spellings = list(filter(None, fetch_spellings("NULL", rf"regexp_matches({name}::VARCHAR, '\pL')")))
        query = render_template("report/measure_range", value=f"{column.expression}::DOUBLE")
        [(low, high, values.is_integer)] = con.execute(query).fetchall()
        values.value_range = None if low is None else (low, high)
    return values
