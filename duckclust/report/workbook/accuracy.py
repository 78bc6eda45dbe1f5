"""The sheet Accuracy: the typing tool's confusion matrix, and its accuracy by number of questions."""

from duckclust.report.workbook.sheets import DARK_COLOR, HEADER, NOTE, RULED, Sheet, SheetFactory, make_segment_style
from duckclust.report.workbook.typing_tool import TypingTool


def write_accuracy(factory: SheetFactory, tool: TypingTool) -> None:
    widths = [30, 11, 11, *[14] * max(4, len(tool.rows))]
    sheet = factory.create_sheet("Accuracy", widths, tool.describe_accuracy())
    sheet.write_paragraph(
        "Each respondent was scored by a tool whose questions and rule were chosen without that respondent, "
        "so these figures estimate the accuracy on new respondents from the same population."
    )
    _write_confusion_matrix(sheet, tool)
    _write_accuracy_by_size(sheet, tool)


def _write_confusion_matrix(sheet: Sheet, tool: TypingTool) -> None:
    sheet.write_heading("Confusion matrix")
    sheet.write_paragraph("Each row is a true segment, and shows the shares that the tool assigns to each.", **NOTE)
    sheet.write_header(["True segment", "Rows", "Accuracy", *tool.segment_names])
    first_row, number_formats = sheet.row, ["", "#,##0", *["0%"] * (len(tool.rows) + 1)]
    for name, row in zip(tool.segment_names, tool.rows, strict=True):
        cells = [name, row["n"], row["accuracy"], *row["confusion"]]
        sheet.write_row(cells, number_formats, **make_segment_style(row["cluster"]))
    scale = {"type": "2_color_scale", "min_color": "#FFFFFF", "max_color": "#8FB4DC"}
    scale |= {"min_type": "num", "min_value": "0", "max_type": "num", "max_value": "1"}
    sheet.worksheet.conditional_format(first_row, 3, sheet.row - 1, len(tool.rows) + 2, scale)
    total = ["Total", sum(row["n"] for row in tool.rows), tool.rows[0]["overall_accuracy"]]
    sheet.write_row(total, number_formats, bold=True)


def _write_accuracy_by_size(sheet: Sheet, tool: TypingTool) -> None:
    sheet.write_heading("Accuracy by number of questions")
    sheet.write_paragraph(
        "A shorter tool needs its own rule: leaving this one's questions blank is less accurate.", **NOTE
    )
    first_row, last_column = sheet.row + 1, len(sheet.widths) - 1
    sheet.write_cell(2, "Question, in order of importance", last_column, indent=1, align="left", **HEADER)
    sheet.write_header(["Questions", "Accuracy"])
    for count, (question, value) in enumerate(
        zip(tool.rule.questions, tool.rows[0]["accuracy_by_size"], strict=True), 1
    ):
        sheet.write_cell(2, tool.columns[question.name].display_name, last_column, indent=1, align="left", **RULED)
        sheet.write_row([count, value], ["", "0%"])
    chart, name = sheet.factory.workbook.add_chart({"type": "line"}), sheet.worksheet.name
    marker = {"type": "circle", "fill": {"color": DARK_COLOR}, "border": {"color": DARK_COLOR}}
    categories, values = ([name, first_row, column, sheet.row - 1, column] for column in (0, 1))
    chart.add_series({"categories": categories, "values": values, "line": {"color": DARK_COLOR}, "marker": marker})
    chart.set_x_axis({"name": "Questions"})
    gridlines = {"visible": True, "line": {"color": "#D9D9D9"}}
    chart.set_y_axis({"name": "Accuracy", "min": 0, "max": 1, "num_format": "0%", "major_gridlines": gridlines})
    chart.set_legend({"none": True})
    chart.set_title({"none": True})
    chart.set_size({"width": 620, "height": 280})
    sheet.worksheet.insert_chart(sheet.row + 1, 0, chart, {"description": "Accuracy by number of questions"})
