"""The checks of segments that a density method found, whose number nobody chose."""

from typing import NamedTuple

from duckclust.report.queries import Script, count_rows, fetch_settings_texts
from duckclust.report.segmenters.base import MAX_SEGMENTS, NoSegmentsError, Segmentation
from duckclust.schema import settings

REFIT_ADVICE = "Fit them again, with a larger value of eps or min_size"


class FlagAdvice(NamedTuple):
    """Sentences that name the flags to change."""

    less_noise: str = ""
    more_clusters: str = ""
    fewer_clusters: str = ""


_FLAG_ADVICE = {
    "dbscan": FlagAdvice(
        "Raise --eps or lower --min-points.", "A lower --eps may split it.", "Raise --eps or --min-points."
    ),
    "hdbscan": FlagAdvice("Lower --min-size or --min-points.", "A lower --min-size may split it.", "Raise --min-size."),
}


def get_flag_advice(segmentation: Segmentation) -> FlagAdvice:
    """The sentences are empty unless the segments are a new density fit."""
    method = segmentation.method if segmentation.origin == "fit" else None
    return _FLAG_ADVICE.get(method.name if method else "", FlagAdvice())


def check_segment_count(script: Script, segmentation: Segmentation) -> None:
    """Reject the table `segments` if it has only noise, or more segments than a report can show."""
    query = f"(SELECT DISTINCT cluster FROM segments WHERE cluster <> {segmentation.noise_label})"
    if 0 < (count := count_rows(script.con, query)) <= MAX_SEGMENTS:
        return
    cause = f"which form {count:,} clusters, over a report's limit of {MAX_SEGMENTS}"
    cause = cause if count else "all of which are noise"
    if segmentation.origin != "fit" or not segmentation.method:
        raise NoSegmentsError(f"{cause}. {REFIT_ADVICE}" if count else cause)
    eps = settings.read_method_arguments(fetch_settings_texts(script.con, "segments")).get("eps")
    fit = segmentation.method.title + ("" if eps is None else f" at --eps {eps:g}")
    advice = get_flag_advice(segmentation)
    fix = advice.fewer_clusters if count else advice.less_noise
    raise NoSegmentsError(f"{cause}{',' * bool(count)} under {fit}. {fix.removesuffix('.')}")
