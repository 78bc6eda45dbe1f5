"""The sheet Crosstab: the banner table. Each segment has a column of numbers, and one of letters beside it."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from duckclust.report.analysis import Analysis
from duckclust.report.columns import SourceColumn
from duckclust.report.descriptions import NOISE_NOTE
from duckclust.report.queries import Row
from duckclust.report.workbook.sheets import DARK_COLOR, HEADER, LIGHT_COLOR, NOTE, RULED, Sheet, SheetFactory, Style
from duckclust.stats.survey_means import MIN_SOUND_BASE

_HIGHER: Style = {"bold": True, "font_color": "#1B6B3A"}
_SMALL_BASE: Style = {"italic": True, "font_color": "#888888"}
_BASE: Style = NOTE | {"font_size": 10}
_QUESTION: Style = {"bold": True, "bg_color": LIGHT_COLOR}


def write_crosstab(factory: SheetFactory, analysis: Analysis) -> None:
    letter_counts = (len(letters or "") for row in analysis.crosstab for letters in row["letters"].values())
    letter_width = min(max(4, 1.4 * max(letter_counts, default=0) + 1), 14)
    legend = (
        f"Weighted by {analysis.weights}. " * bool(analysis.weights)
        + "A letter marks a value that is significantly higher than in that column, at a false discovery rate of 5%. "
        + f"{NOISE_NOTE} " * bool(analysis.noise)
        + f"* Effective base under {MIN_SOUND_BASE}: indicative only."
    )
    sheet = factory.create_sheet("Crosstab", [46, 11, *[11, letter_width] * len(analysis.sizes)], legend)
    sheet.row -= 1
    first_header_row = sheet.row
    _write_banner(sheet, analysis)
    sheet.worksheet.freeze_panes(sheet.row, 2)
    header_rows = range(first_header_row, sheet.row)
    sheet.worksheet.repeat_rows(header_rows[0], header_rows[-1])
    basis_note = "The segments were made from these, so they differ by construction and have no letters."
    descriptor_note = "These had no part in making the segments."
    if not analysis.basis:
        descriptor_note = (
            "Any of these from which the segments were made differs by construction, whatever its letters."
        )
    block_rows = _write_section(sheet, analysis, "Basis variables", basis_note, analysis.basis)
    block_rows += _write_section(sheet, analysis, "Descriptor variables", descriptor_note, analysis.descriptors)
    sheet.row += 1
    sheet.write_paragraph(
        "The base is the rows that answered, and is repeated under a question that some did not. The effective base "
        "is the size of an unweighted sample with the same precision. The shares of a multi-select can exceed 100%.",
        **NOTE,
    )
    sheet.set_page_breaks(block_rows or [sheet.row], header_rows)


def _write_banner(sheet: Sheet, analysis: Analysis) -> None:
    letters = analysis.crosstab[0]["letter"] if analysis.crosstab else {}
    centered: Style = HEADER | {"align": "center"}
    sheet.write_cell(0, None, **HEADER)
    sheet.write_cell(1, "Total", align="right", **HEADER)
    for index, name in enumerate(analysis.display_names.values(), 1):
        sheet.write_cell(2 * index, name, 2 * index + 1, **centered)
    sheet.row += 1
    sheet.write_cell(0, None, 1, **HEADER)
    for index, cluster in enumerate(analysis.display_names, 1):
        sheet.write_cell(
            2 * index,
            letters.get(cluster),
            2 * index + 1,
            bottom=5,
            bottom_color=analysis.get_color(cluster),
            **centered,
        )
    sheet.row += 1
    bases = [row["n"] - row["zero_weight_count"] for row in analysis.sizes]
    effective_bases = [analysis.effective_base, *(row["effective_n"] for row in analysis.sizes)]
    _write_bases(
        sheet, {"Base, all rows": [sum(bases), *bases], "Effective base, all rows": effective_bases}, effective_bases
    )


def _write_section(
    sheet: Sheet, analysis: Analysis, title: str, note: str, columns: Sequence[SourceColumn]
) -> list[int]:
    """Return the rows before which a page can break."""
    columns_by_name = {column.name: column for column in columns}
    if not (rows := [row for row in analysis.crosstab if row["column"] in columns_by_name]):
        return []
    block_rows = [sheet.row]
    sheet.write_heading(title)
    sheet.write_paragraph(note, **NOTE)
    total_base, previous_stem = sum(row["n"] - row["zero_weight_count"] for row in analysis.sizes), ""
    for variable, group in groupby(rows, lambda row: row["variable"]):
        first, *others = group
        column = columns_by_name[first["column"]]
        if column.stem != previous_stem:
            sheet.write_paragraph(column.stem, bold=True, font_color=DARK_COLOR)
        previous_stem = column.stem
        sheet.write_paragraph(variable if column.type == "list" else column.short_name, **_QUESTION)
        for row in (first, *others):
            _write_values(sheet, analysis, row)
        if first["total_base"] != total_base:
            bases, effective_bases = (
                [first[f"total_{name}"], *map(first[name].get, analysis.display_names)]
                for name in ("base", "effective_base")
            )
            _write_bases(
                sheet,
                {"Base": bases} | ({"Effective base": effective_bases} if analysis.weights else {}),
                effective_bases,
            )
        block_rows.append(sheet.row)
    return block_rows[:-1]


def _write_values(sheet: Sheet, analysis: Analysis, row: Row) -> None:
    values = [row["value"].get(cluster) for cluster in analysis.display_names]
    title, number_format = row["level"], "0%"
    if row["statistic"] == "mean":
        title, number_format = "Mean", _select_mean_format([row["total"], *values])
    elif row["statistic"] == "top_two_box":
        title = f"Top two: {title}"
    style = RULED | ({} if row["statistic"] == "share" else {"bold": True})
    sheet.write_cell(0, title, indent=1, align="left", **style)
    total_format = _flag_format(number_format, _is_small_base(row["total_effective_base"]))
    sheet.write_cell(1, _fill_missing(row["total"]), num_format=total_format, align="right", **style)
    for index, (cluster, value) in enumerate(zip(analysis.display_names, values, strict=True), 1):
        is_small, letters = row["small_base"].get(cluster), row["letters"].get(cluster)
        value_style = style | (_SMALL_BASE if is_small else _HIGHER if letters else {})
        value_format = _flag_format(number_format, is_small)
        sheet.write_cell(2 * index, _fill_missing(value), num_format=value_format, align="right", **value_style)
        sheet.write_cell(2 * index + 1, letters, font_size=10, **RULED | _HIGHER)
    sheet.row += 1


def _write_bases(sheet: Sheet, rows: dict[str, list[Any]], effective_bases: list[float | None]) -> None:
    """Write `rows` by their titles. Each list starts with the total."""
    for title, values in rows.items():
        sheet.write_cell(0, title, indent=1, align="left", **_BASE)
        for index, (value, effective_base) in enumerate(zip(values, effective_bases, strict=True)):
            number_format = _flag_format("#,##0", _is_small_base(effective_base))
            sheet.write_cell(max(1, 2 * index), value or 0, num_format=number_format, **_BASE)
        sheet.row += 1


def _is_small_base(effective_base: float | None) -> bool:
    return round(effective_base or 0, 6) < MIN_SOUND_BASE


def _flag_format(number_format: str, is_small_base: bool) -> str:
    """Append an asterisk, or a space of its width. The cell remains a number."""
    return number_format + ('"*"' if is_small_base else "_)")


def _select_mean_format(values: list[float | None]) -> str:
    magnitude = max((abs(value) for value in values if value is not None), default=0)
    if magnitude >= 1e7 or 0 < magnitude < 0.1:
        return "0.00E+00" if not 0.001 <= magnitude < 0.1 else "0.0000"
    return "0.00" if magnitude < 10 else "0.0" if magnitude < 1000 else "#,##0"


def _fill_missing(value: float | None) -> float | str:
    return "–" if value is None else value
