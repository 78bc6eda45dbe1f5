"""Selects the differences that set a segment apart."""

from duckclust.report.analysis import Analysis
from duckclust.report.queries import Row

MAX_Q_VALUE = 0.05
_MAX_DIFFERENCES = 5
_MIN_ANSWERED_FRACTION = 0.5  # Of the segment's rows. A question that fewer answered does not characterize it.
_MIN_SHARE = 0.1  # Nor does an answer that is rare both in the segment and in the total.
_MIN_TESTED_EFFECT = 0.1
_MIN_BASIS_EFFECT = 0.2
_MIN_BASIS_STANDARD_ERRORS = 2


def select_differences(analysis: Analysis, cluster: int, is_basis: bool) -> list[Row]:
    """Return the profile rows of a segment's largest sound differences, on the basis variables or the descriptors."""
    columns = {column.name: column for column in (analysis.basis if is_basis else analysis.descriptors)}
    size = next(row["n"] - row["zero_weight_count"] for row in analysis.summary if row["cluster"] == cluster)
    rows = [
        row
        for row in analysis.profile
        if row["cluster"] == cluster and row["column"] in columns and _is_sound(row, size, is_basis)
    ]
    if not is_basis:  # A file labels the codes of a region as it does those of a scale, and their mean says nothing.
        coded_names = {row["column"] for row in analysis.profile if _is_share(row)}
        coded_names &= {name for name, column in columns.items() if column.code_labels}
        rows = [row for row in rows if _is_share(row) or row["column"] not in coded_names]
    # Each question has one row: its mean, or else its most overrepresented level, or else its most underrepresented.
    rows.sort(key=lambda row: (_is_share(row), _is_share(row) and row["mean"] < row["overall"], -_measure_effect(row)))
    rows_by_question: dict[tuple[str, str | None], Row] = {}
    for row in rows:
        option = row["level"] if columns[row["column"]].type == "multi_select" else None
        rows_by_question.setdefault((row["variable"], option), row)
    return sorted(rows_by_question.values(), key=_measure_effect, reverse=True)[:_MAX_DIFFERENCES]


def _is_share(row: Row) -> bool:
    return row["level"] is not None


def _measure_effect(row: Row) -> float:
    """In standard deviations. A share has the SD of an even split, since its own would inflate rare answers."""
    return abs(row["mean"] - row["overall"]) / 0.5 if _is_share(row) else abs(row["z"] or 0)


def _is_sound(row: Row, segment_size: int, is_basis: bool) -> bool:
    if row["mean"] is None or row["small_base"] or row["n"] < _MIN_ANSWERED_FRACTION * segment_size:
        return False
    if _is_share(row) and max(row["mean"], row["overall"]) < _MIN_SHARE:
        return False
    if is_basis:  # It differs by construction, so it has no test.
        exceeds_noise = abs(row["mean"] - row["overall"]) > _MIN_BASIS_STANDARD_ERRORS * (row["se"] or 0)
        return exceeds_noise and _measure_effect(row) >= _MIN_BASIS_EFFECT
    return row["q_value"] is not None and row["q_value"] < MAX_Q_VALUE and _measure_effect(row) >= _MIN_TESTED_EFFECT
