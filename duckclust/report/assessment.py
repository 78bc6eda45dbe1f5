"""Describes the choice of k and the segments' quality. A favorable rating needs the other checks to agree."""

from typing import NamedTuple

from duckclust.report.analysis import Analysis
from duckclust.report.descriptions import format_count
from duckclust.report.queries import Row
from duckclust.report.request import ReportRequest
from duckclust.report.segmenters.density import get_flag_advice
from duckclust.runtime.errors import format_names

_SIGNIFICANCE_LEVEL = 0.05
_MAX_DRIFT_REASONS = 3
_MIN_STABLE_JACCARD = 0.75
_MAX_WEAK_SILHOUETTE = 0.5
_SEPARATION_BANDS = ((0.7, "strong"), (_MAX_WEAK_SILHOUETTE, "reasonable"), (0.25, "weak"))  # Kaufman and Rousseeuw
_STABILITY_BANDS = ((0.85, "very stable"), (_MIN_STABLE_JACCARD, "stable"), (0.6, "doubtful"))  # Hennig
_MAX_NOISE_SHARE = 0.5
_MAX_SEGMENT_SHARE = 0.95  # Of the weight that is not noise.
_UNCONFIRMED_RATING = "not confirmed"


class SegmentAssessment(NamedTuple):
    summary: Row
    stability: Row  # Empty if it was not measured.
    separation_rating: str
    stability_rating: str
    is_confirmed: bool  # It is stable, and no check contradicts it.


def assess_segments(analysis: Analysis) -> list[SegmentAssessment]:
    stability_by_cluster = {row["cluster"]: row for row in analysis.stability}
    lacks_clusters = 1 in (analysis.recommended_k, analysis.find_best_k("gap"))

    def assess_segment(summary: Row) -> SegmentAssessment:
        stability, width = stability_by_cluster.get(summary["cluster"], {}), summary["silhouette"]
        is_stable = _is_stable(stability)
        is_confirmed = is_stable and not (
            lacks_clusters or _is_insignificant(stability) or _is_misplaced(analysis, summary)
        )
        separation_rating = _classify_score(width, _SEPARATION_BANDS, "overlapping")
        if width is not None and _is_silhouette_inconclusive(analysis, width):
            separation_rating = "not compact"
        stability_rating = _classify_score(stability.get("jaccard"), _STABILITY_BANDS, "unstable")
        if stability and not is_confirmed:
            separation_rating = _UNCONFIRMED_RATING if (width or 0) >= _MAX_WEAK_SILHOUETTE else separation_rating
            stability_rating = _UNCONFIRMED_RATING if is_stable else stability_rating
        return SegmentAssessment(summary, stability, separation_rating, stability_rating, is_confirmed)

    return list(map(assess_segment, analysis.summary))


def describe_overview(analysis: Analysis) -> str:
    assigned_count = sum(row["n"] for row in analysis.summary)
    basis = f", from {format_count(len(analysis.basis), 'column')}" * bool(analysis.basis)
    sentences = [f"{format_count(assigned_count, 'row')} in {format_count(analysis.k, 'segment')}{basis}."]
    if noise := analysis.noise:
        sentences.append(f"Another {noise['n']:,} ({noise['share']:.1%}) {'is' if noise['n'] == 1 else 'are'} noise.")
    if (width := _compute_mean_silhouette(analysis)) is None:
        return " ".join(sentences)
    confirmed_count = sum(segment.is_confirmed for segment in assess_segments(analysis))
    rating, subject = _classify_score(width, _SEPARATION_BANDS, ""), "The segments'" if analysis.noise else "Their"
    if _is_silhouette_inconclusive(analysis, width):
        sentences.append(f"The segments are not compact (mean silhouette {width:z.2f}), as dense regions need not be.")
    elif width >= _MAX_WEAK_SILHOUETTE and _list_failed_checks(analysis):
        sentences.append(f"{subject} mean silhouette is {width:z.2f}, but other checks raise doubts.")
    else:
        separation_text = f"{subject} separation is {rating}" if rating else "They overlap heavily"
        sentences.append(f"{separation_text} (mean silhouette {width:z.2f}).")
    if analysis.stability:
        count = f"{confirmed_count or 'None'} of {analysis.k} {'passes' if confirmed_count == 1 else 'pass'}"
        checks = "check of stability" if analysis.is_density_based else "checks of stability and distinctness"
        sentences.append(f"{count} the {checks}.")
    return " ".join(sentences)


def list_warnings(analysis: Analysis) -> list[str]:
    return _list_origin_warnings(analysis) + _list_density_warnings(analysis) + _list_failed_checks(analysis)


def describe_silhouette_limits(analysis: Analysis) -> str:
    return (analysis.noise_label is not None) * (
        "It leaves out noise. It is low for a long or curved segment even if a gap surrounds it, so below "
        f"{_MAX_WEAK_SILHOUETTE} it says only that the segment is not compact. "
    )


def describe_p_value(analysis: Analysis) -> str:
    text = "A p below 0.05 says that a segment is more distinct from its neighbour than in data without clusters. "
    return text * (not analysis.is_density_based)


def _list_density_warnings(analysis: Analysis) -> list[str]:
    warnings, advice = [], get_flag_advice(analysis)
    shares = [row["share"] for row in analysis.summary]
    if analysis.noise_label is not None and max(shares) > _MAX_SEGMENT_SHARE * sum(shares):
        cause = "There is only one segment" if analysis.k == 1 else "One segment has nearly all the clustered rows"
        warnings.append(f"{cause}, so this says little about how rows differ. {advice.more_clusters}".strip())
    if analysis.noise and analysis.noise["share"] > _MAX_NOISE_SHARE:
        warnings.append(f"Most of the rows are noise, so the segments describe a minority. {advice.less_noise}".strip())
    return warnings


def _list_origin_warnings(analysis: Analysis) -> list[str]:
    warnings = []
    if analysis.absent_weights:
        warnings.append(
            f"The model was fitted with the weights {analysis.absent_weights}, which these rows lack, "
            "so this report is unweighted."
        )
    if not analysis.is_converged:
        warnings.append("The fit stopped at its limit on iterations before it converged.")
    if empty_labels := [
        label for label in analysis.known_labels if label not in (*analysis.segment_names, analysis.noise_label)
    ]:
        names = (analysis.user_names.get(label) or f"Segment {label}" for label in empty_labels)
        warnings.append(f"Segments of the model that have no rows here: {format_names(names)}.")
    return warnings + _list_drift_warnings(analysis)


def _list_drift_warnings(analysis: Analysis) -> list[str]:
    names = {column.name: column.short_name for column in analysis.columns}
    rows = [row for row in analysis.drift if row["drifted"]]
    texts = [
        f"{names.get(row['variable']) or row['variable'].strip('()').capitalize()}: {row['reason']}" for row in rows
    ]
    if other_names := [row["variable"].strip("()") for row in rows[_MAX_DRIFT_REASONS:]]:
        texts[_MAX_DRIFT_REASONS:] = [f"Also changed: {format_names(other_names)}."]
    return ["These rows differ from those that the model was fitted on.", *texts] if texts else []


def _list_failed_checks(analysis: Analysis) -> list[str]:
    """Return a warning for each check that contradicts the segments."""
    recommended_k, max_k, warnings = analysis.recommended_k, analysis.max_tried_k, []
    advice = "Read the segments as convenient slices of one population, not as natural groups."
    if recommended_k == 1:
        warnings.append(f"The recommended number of segments is 1: these data show no clusters. {advice}")
    elif analysis.find_best_k("gap") == 1:
        warnings.append("The gap statistic finds no clusters in these data, so the segments may be slices of one.")
    if recommended_k and recommended_k >= max_k:
        position = "at the edge of" if recommended_k == max_k else "beyond the edge of"
        warnings.append(
            f"The recommended k, {recommended_k}, lies {position} the range that was tried, 1 to {max_k}. "
            f"Use -k {recommended_k} to try more."
        )
    elif recommended_k not in (None, 1, analysis.k):
        warnings.append(f"The recommended number of segments is {recommended_k}, not {analysis.k}.")
    if analysis.k > 1:
        failures = {
            "No better separated than in data without clusters": filter(_is_insignificant, analysis.stability),
            "Not stable when the rows are resampled": (row for row in analysis.stability if not _is_stable(row)),
            "Nearer another segment than their own": (row for row in analysis.summary if _is_misplaced(analysis, row)),
        }
        for description, rows in failures.items():
            if names := [analysis.segment_names[row["cluster"]] for row in rows]:
                warnings.append(f"{description}: {', '.join(names)}.")
    return warnings


def explain_k(request: ReportRequest, analysis: Analysis) -> str:
    """Return '' unless the segments are a new fit."""
    if analysis.density_function:
        return _explain_density(request) + " A row counts as many times as its weight." * bool(analysis.weights)
    if not analysis.choice:
        return ""
    k, recommended_k = analysis.k, analysis.recommended_k
    is_sampled = analysis.choice_row_count < analysis.row_count
    sample_note = f" on a sample of {analysis.choice_row_count:,} rows" * is_sampled
    sentences = [f"Every k from 1 to {analysis.max_tried_k} was tried{sample_note}."]
    sentences.append(f"The recommended k is {recommended_k}." if recommended_k else "No k could be recommended.")
    if request.k:
        sentences.append(f"k = {k} was asked for.")
    elif k != recommended_k:
        sentences.append(f"The report shows k = {k}, the nearest division that was tried.")
    if vote_k := analysis.find_best_k("vote"):
        votes = {row["k"]: int(row["value"]) for row in analysis.choice if row["index"] == "vote"}
        sentences.append(
            f"The vote of the indices favours k = {vote_k}, with {votes[vote_k]} of {sum(votes.values())}."
        )
    if gap_k := analysis.find_best_k("gap"):
        sentences.append(f"The gap statistic, which compares with data that have no clusters, picks k = {gap_k}.")
    if bic_k := analysis.find_best_k("bic"):
        sentences.append(f"The model's BIC is lowest at k = {bic_k}.")
    return " ".join(sentences)


def _explain_density(request: ReportRequest) -> str:
    arguments = request.method.defaults | request.arguments
    if request.method.name == "hdbscan":
        return (
            "HDBSCAN finds the number of segments itself. As the distance that links rows falls, the data split into "
            f"candidates of at least {arguments['min_size']:,} rows (--min-size). Those that persist longest are the "
            "segments, and the other rows are noise."
        )
    origin = "eps is the knee of the k-distance curve, where the sparse rows begin."
    return (
        f"DBSCAN finds the number of segments itself. A core row has {format_count(arguments['min_points'], 'row')} "
        "(--min-points) within the distance eps, itself included. Core rows within eps of each other form a segment, "
        "with the rows within eps of them, and the other rows are noise. "
        + (origin if arguments["eps"] is None else f"eps = {arguments['eps']:g} was asked for.")
    )


def _is_silhouette_inconclusive(analysis: Analysis, width: float) -> bool:
    """Density-based clusters can have any shape, and concentric rings have negative silhouettes."""
    return analysis.noise_label is not None and width < _MAX_WEAK_SILHOUETTE


def _is_misplaced(analysis: Analysis, summary: Row) -> bool:
    width = summary["silhouette"] or 0
    return width < 0 and not _is_silhouette_inconclusive(analysis, width)


def _is_stable(stability: Row) -> bool:
    return (stability.get("jaccard") or 0) >= _MIN_STABLE_JACCARD


def _is_insignificant(stability: Row) -> bool:
    """False where the metric has no test."""
    return (stability.get("p_value") or 0) >= _SIGNIFICANCE_LEVEL


def _classify_score(score: float | None, bands: tuple[tuple[float, str], ...], lowest_band: str) -> str:
    return "–" if score is None else next((band for threshold, band in bands if score >= threshold), lowest_band)


def _compute_mean_silhouette(analysis: Analysis) -> float | None:
    scored_rows = [row for row in analysis.summary if row["silhouette"] is not None and row["share"]]
    total_share = sum(row["share"] for row in scored_rows)
    return sum(row["silhouette"] * row["share"] for row in scored_rows) / total_share if scored_rows else None
