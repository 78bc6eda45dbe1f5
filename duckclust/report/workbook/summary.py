"""The sheet Summary: what was used and left out, the segments' sizes, and what sets each apart."""

from duckclust.report import assessment, descriptions
from duckclust.report.analysis import Analysis
from duckclust.report.workbook.sheets import NOTE, WARNING_COLOR, Sheet, SheetFactory, make_segment_style
from duckclust.report.workbook.typing_tool import TypingTool
from duckclust.runtime.errors import format_names

_MAX_LISTED_COLUMNS = 150  # More would exceed the height of a row.


def write_summary(factory: SheetFactory, analysis: Analysis, tool: TypingTool | str) -> None:
    """`tool` is the reason why there is no typing tool, if it is a string."""
    sheet = factory.create_sheet("Summary", [30, 14, 16, 16, 34], assessment.describe_overview(analysis))
    warnings = assessment.list_warnings(analysis)
    for warning in warnings:
        sheet.write_paragraph(warning, font_color=WARNING_COLOR, bg_color="#FDF0E6")
    sheet.row -= not warnings
    _write_inputs(sheet, analysis)
    _write_sizes(sheet, analysis)
    _write_differences(sheet, analysis)
    sheet.write_heading("Typing tool")
    if isinstance(tool, str):
        sheet.write_paragraph(f"This workbook has no calculator: {tool}")
        return
    form, batch, accuracy = map(factory.format_name, ("Calculator", "Batch", "Accuracy"))
    sheet.write_paragraph(
        f"{tool.describe_accuracy()} Enter one respondent on the sheet {form}, or paste many on {batch}. "
        f"The sheet {accuracy} has the details."
        + " The tool was built without the noise rows, and assigns every respondent to a segment."
        * bool(analysis.noise)
    )


def _write_inputs(sheet: Sheet, analysis: Analysis) -> None:
    basis, descriptors = (
        format_names((column.name for column in columns), _MAX_LISTED_COLUMNS)
        for columns in (analysis.basis, analysis.descriptors)
    )
    sheet.write_heading("What was used and left out")
    sheet.write_entry("Segments", descriptions.describe_origin(analysis))
    sheet.write_entry("Rows", descriptions.describe_rows(analysis))
    sheet.write_entry("Weights", descriptions.describe_weights(analysis))
    sheet.write_entry("Basis variables", basis or "Unknown, so every column is a descriptor.")
    sheet.write_entry("Descriptor variables", descriptors or "None.")
    omitted = [
        f"{format_names((column.name for column in columns), _MAX_LISTED_COLUMNS)}: {reason}"
        for reason, columns in descriptions.group_omitted_columns(analysis).items()
    ]
    for index, text in enumerate(omitted or ["No column."]):
        sheet.write_entry("" if index else "Left out", text)


def _write_sizes(sheet: Sheet, analysis: Analysis) -> None:
    sheet.write_heading("The segments")
    sheet.write_header(["Segment", "Rows", "Effective base", "Weighted share" if analysis.weights else "Share", ""])
    first_row, number_formats = sheet.row, ["", "#,##0", "#,##0", "0.0%", ";;;"]  # The last shows only a data bar.
    for row in analysis.sizes:
        cells = [analysis.display_names[row["cluster"]], row["n"], row["effective_n"], row["share"], row["share"]]
        sheet.write_row(
            cells,
            number_formats,
            **make_segment_style(row["cluster"]) | {"left_color": analysis.get_color(row["cluster"])},
        )
    bar = {"type": "data_bar", "bar_solid": True, "bar_color": "#7F9CC0", "min_type": "num", "min_value": 0}
    sheet.worksheet.conditional_format(first_row, 4, sheet.row - 1, 4, bar)
    total_count = sum(row["n"] for row in analysis.sizes)
    sheet.write_row(["Total", total_count, analysis.effective_base, 1, None], number_formats, bold=True)


def _write_differences(sheet: Sheet, analysis: Analysis) -> None:
    sheet.write_heading("What sets each apart")
    for cluster, name in analysis.segment_names.items():
        for kind, texts in descriptions.list_differences(analysis, cluster).items():
            for index, text in enumerate(texts):
                sheet.write_cell(0, name, bold=True, **make_segment_style(cluster))
                sheet.write_cell(1, "" if index else kind, **NOTE)
                sheet.write_cell(2, text, len(sheet.widths) - 1)
                sheet.row, name = sheet.row + 1, ""
        sheet.row += 1
    sheet.write_paragraph(descriptions.describe_difference_rules(analysis), **NOTE)
