"""Describes the method, the columns and the segments in sentences for the report's readers."""

from duckclust.plot.figures import format_number
from duckclust.report.analysis import Analysis
from duckclust.report.columns import SourceColumn
from duckclust.report.differences import select_differences
from duckclust.report.queries import Row
from duckclust.schema.selection import Exclusion
from duckclust.stats.survey_means import MIN_SOUND_BASE

NOISE_NOTE = "Noise counts in the total, and has no letter."
_MAX_LEVELS = 12

_SCALE_DESCRIPTIONS = {
    "zscore": "Each column was standardised, so that its units do not matter.",
    "range": "Each column of numbers was scaled by its range.",
    "mad": "Each column was scaled by its median absolute deviation.",
    "none": "The columns were not scaled.",
    "auto": "Single columns were standardised, and lists were not.",
}
_MISSING_DESCRIPTIONS = {
    "pairwise": "A row with missing values was compared by the values that it has.",
    "drop": "Rows with missing values were left out.",
    "mean": "Missing values were filled with the column's mean.",
    "error": "No row has a missing value.",
}


def format_count(quantity: int, noun: str) -> str:
    return f"{quantity:,} {noun}{'s' * (quantity != 1)}"


def describe_origin(analysis: Analysis) -> str:
    """Say where the segments come from."""
    method = analysis.method and f"{analysis.method.title} ({analysis.method.name})"
    if analysis.origin == "fit":
        return f"Fitted for this report. The method is {method}."
    if analysis.origin == "model":
        text = f"Assigned by the stored model {analysis.origin_name}, which was not refitted."
        return text + f" Its method is {method}." * bool(method)
    text = f"Read from the column {analysis.origin_name}."
    if method:
        return f"{text} Its cluster_settings record the method: {method}."
    return f"{text} The source does not record {'their method' if analysis.basis else 'how they were made'}."


def describe_rows(analysis: Analysis) -> str:
    """Say how many rows were used, and why the others were left out."""
    assigned_count = sum(row["n"] for row in analysis.sizes)
    noise_text = ""
    if analysis.noise:
        noise_text = f" Noise rows, which are in no segment but count in the totals: {analysis.noise['n']:,}."
    if not (unassigned_count := analysis.row_count - assigned_count):
        return f"All {format_count(assigned_count, 'row')} were used.{noise_text}"
    cause = "no label" if analysis.origin == "column" else "too few values, or none that the method can compare"
    return (
        f"{format_count(assigned_count, 'row')} used. Not placed: {unassigned_count:,} of {analysis.row_count:,} "
        f"rows, with {cause}. They are in no table or total.{noise_text}"
    )


def describe_weights(analysis: Analysis) -> str:
    if not analysis.weights:
        return "None: every row counts once."
    subject = "The fit, the shares" if analysis.origin == "fit" else "The shares"
    text = f"{subject} and the means are weighted by {analysis.weights}."
    text += f" The effective base is {analysis.effective_base:,.0f}."
    if zero_count := sum(row["zero_weight_count"] for row in analysis.sizes):
        text += f" Rows without a positive weight, which count in no share or mean: {zero_count:,}."
    return text


def describe_method(analysis: Analysis) -> str:
    """Describe how rows were compared, or return '' if there is no basis."""
    if not analysis.basis:
        return ""
    fit_settings, method = analysis.fit_settings, analysis.method
    distance = f"{fit_settings['metric']} distance"
    if method and method.model_kind == "mixture":
        opening = f"Each row is in its most probable class under {method.title}. The silhouettes use {distance}."
    elif method:
        opening = f"Rows were compared by {distance} under {method.title}."
    else:
        opening = f"The silhouettes and the map use {distance}."
    sentences = [
        opening,
        {
            "center": "Each row was first centred on its own mean.",
            "zscore": "Each row was first standardised on its own.",
        }.get(fit_settings.get("row_scale", "")),
        _describe_transform(fit_settings.get("transform", "none")),
        _SCALE_DESCRIPTIONS[fit_settings["scale"]],
        *(f"{name} was multiplied by {weight:g}." for name, weight in fit_settings.get("column_weights", {}).items()),
        _MISSING_DESCRIPTIONS[fit_settings["missing"]],
    ]
    return " ".join(sentence for sentence in sentences if sentence)


def group_omitted_columns(analysis: Analysis) -> dict[str, list[SourceColumn]]:
    """Return the columns that are neither basis variables nor descriptors, by reason."""
    groups: dict[str, list[SourceColumn]] = {}
    for column in analysis.columns:
        if column.reason and not column.is_profiled:
            is_unexplained = column.reason in (Exclusion.UNREQUESTED, Exclusion.CATEGORIES)
            reason = "has too many levels, or values that a table cannot show" if is_unexplained else column.reason
            groups.setdefault(reason, []).append(column)
    return groups


def _describe_transform(transform: str | dict[str, str]) -> str:
    if isinstance(transform, str):
        return "Each amount x was replaced by ln(1 + x)." * (transform == "log")
    names = ", ".join(name for name, value in transform.items() if value == "log")
    return f"Each value x of {names} was replaced by ln(1 + x)." * bool(names)


def describe_recoding(column: SourceColumn) -> str:
    """Describe how the column's values were read, or return '' if they were used unchanged."""
    levels = " | ".join(column.levels[:_MAX_LEVELS] + ["…"] * (len(column.levels) > _MAX_LEVELS))
    descriptions = {"multi_select": f"a yes or no for each option: {levels}"}
    if column.is_used:
        descriptions["nominal"] = f"unordered categories: {levels}"
    if not column.is_numeric:
        descriptions |= {
            "ordinal": f"a scale, from low to high: {levels}",
            "boolean": "yes or no, as 1 or 0",
            "number": "text read as numbers",
        }
    codes = ", ".join(f"{code:g}" for code in column.missing_values)
    return "; ".join(filter(None, [descriptions.get(column.type), codes and f"missing codes: {codes}"]))


def describe_skipped_checks(analysis: Analysis) -> str:
    """Say which quality checks do not apply and why, or return '' if all were run."""
    if not analysis.basis:
        return (
            "Separation and stability were not measured, because the columns from which the segments were made are "
            "unknown. Naming them with --columns adds the silhouettes and a map."
        )
    if analysis.stability:
        return ""
    if analysis.method:
        return "Stability was not measured, because the method cannot be fitted to resamples of these rows."
    return "Stability was not measured, because no clustering method is recorded for these segments."


def describe_difference_rules(analysis: Analysis) -> str:
    return (
        "Each segment is shown against the total. "
        + "Basis variables cannot be tested, and are listed by the size of the difference. " * bool(analysis.basis)
        + "A descriptor is listed only if the segment differs significantly from the rest, at a false discovery rate "
        "of 5%. "
        * bool(analysis.descriptors)
        + f"Nothing is listed on an effective base under {MIN_SOUND_BASE}, for a question that under half of the "
        "segment answered, or for a rare answer."
    )


def list_differences(analysis: Analysis, cluster: int) -> dict[str, list[str]]:
    """Return, under a heading for each kind of variable, what sets a segment apart or why nothing does."""
    if any(row["cluster"] == cluster and round(row["effective_n"], 6) < MIN_SOUND_BASE for row in analysis.summary):
        return {"Small base": [f"Too few rows for a sound comparison: the effective base is under {MIN_SOUND_BASE}"]}
    columns = {column.name: column for column in analysis.columns}

    def describe_selection(is_basis: bool) -> list[str]:
        rows = select_differences(analysis, cluster, is_basis)
        return [_describe_difference(columns[row["column"]], row) for row in rows]

    texts = {}
    if analysis.basis:
        texts["Basis"] = describe_selection(is_basis=True) or ["Near the total on every variable"]
    if analysis.descriptors:
        texts["Descriptors"] = describe_selection(is_basis=False) or ["No difference is both significant and sizeable"]
    return texts


def _describe_difference(column: SourceColumn, row: Row) -> str:
    """The figures follow the last ': '."""
    mean, overall, label = row["mean"], row["overall"], column.short_label
    name = row["variable"] if column.type == "list" else column.name
    if row["level"] is not None:
        subject = f"“{row['level']}” on “{label}” ({name})" if label else f"{name} = {row['level']}"
        return f"{'More' if mean > overall else 'Less'} often {subject}: {mean:.0%}, against {overall:.0%}"
    mean_text, overall_text = format_number(mean), format_number(overall)
    if mean_text == overall_text:
        digits = next(
            (precision for precision in range(4, 17) if f"{mean:.{precision}g}" != f"{overall:.{precision}g}"), 17
        )
        mean_text, overall_text = f"{mean:,.{digits + 1}g}", f"{overall:,.{digits + 1}g}"
    subject = f"on “{label}” ({name})" if label else name
    return f"{'Higher' if mean > overall else 'Lower'} {subject}: {mean_text}, against {overall_text}"
