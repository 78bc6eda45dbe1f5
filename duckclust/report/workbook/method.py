"""The sheet Method: how the segments were made and checked, how the columns were read, and the SQL."""

import re

from duckclust.report import assessment, descriptions
from duckclust.report.analysis import Analysis
from duckclust.report.request import ReportRequest
from duckclust.report.workbook.sheets import NOTE, RULED, Sheet, SheetFactory, make_segment_style
from duckclust.report.workbook.typing_tool import TypingTool

# A row shows about 3,000 characters, so a longer line is split after an item of a list or a map.
_SQL_LINE_PART = re.compile(r""".{1,2500}(?:$|', (?=')|\], (?="))|.+""")


def write_method(factory: SheetFactory, request: ReportRequest, analysis: Analysis, tool: TypingTool | str) -> None:
    sheet = factory.create_sheet("Method", [34, 13, 17, 13, 17, 13], descriptions.describe_origin(analysis))
    sheet.row -= 1
    if text := descriptions.describe_method(analysis):
        sheet.write_heading("How rows were compared")
        sheet.write_paragraph(text)
    if text := assessment.explain_k(request, analysis):
        sheet.write_heading(f"Why {descriptions.format_count(analysis.k, 'segment')}")
        sheet.write_paragraph(text)
    _write_quality(sheet, request, analysis)
    _write_columns(sheet, analysis)
    sheet.write_heading("The SQL")
    statements = analysis.statements + ([tool.statement] if isinstance(tool, TypingTool) else [])
    for line in "".join(statements).splitlines():
        for part in _SQL_LINE_PART.findall(line):
            sheet.write_paragraph(part, font_name="Courier New", font_size=9)


def _write_quality(sheet: Sheet, request: ReportRequest, analysis: Analysis) -> None:
    sheet.write_heading("Quality and stability")
    if analysis.basis:
        titles = ["Segment", "Silhouette", "Separation", *["Match", "Stability"] * bool(analysis.stability)]
        titles += ["p"] * bool(analysis.stability and not analysis.is_density_based)
        sheet.write_header(titles)
        for segment in assessment.assess_segments(analysis):
            cluster, stability = segment.summary["cluster"], segment.stability
            cells = [analysis.segment_names[cluster], segment.summary["silhouette"], segment.separation_rating]
            cells += [stability.get("jaccard"), segment.stability_rating, stability.get("p_value")]
            number_formats = ["", "0.00", "@", "0.00", "@", '[<0.001]"< 0.001";0.000']
            sheet.write_row(cells[: len(titles)], number_formats, **make_segment_style(cluster))
        sheet.write_paragraph(
            "The silhouette, from −1 to 1, says how much nearer rows are to their own segment than to the next. "
            f"{assessment.describe_silhouette_limits(analysis)}".rstrip(),
            **NOTE,
        )
    sheet.write_paragraph(
        descriptions.describe_skipped_checks(analysis)
        or f"Match is the mean Jaccard similarity to the nearest segment in {analysis.resample_count} fits to "
        f"resamples. {assessment.describe_p_value(analysis)}".rstrip(),
        **NOTE,
    )


def _write_columns(sheet: Sheet, analysis: Analysis) -> None:
    sheet.write_heading("How the columns were read")
    for column in analysis.basis + analysis.descriptors:
        sheet.write_cell(0, column.short_name, **RULED)
        sheet.write_cell(1, "Basis" if column.is_used else "Descriptor", **RULED)
        sheet.write_cell(2, descriptions.describe_recoding(column) or "unchanged", len(sheet.widths) - 1, **RULED)
        sheet.row += 1
