"""Scale points that carry a label, such as `1 - Not at all` and `I love it!+5`."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from duckclust.preprocessing.scales import find_scales
from duckclust.preprocessing.words import LETTER, normalize_words
from duckclust.runtime.quoting import quote_literal

_SPACE, _NUMBER = r"[\s\pZ]", r"(?P<number>[-+]?\d{1,3})"
# The number comes first or last. A label has no digits, which rules out ranges and addresses.
_PATTERNS = [
    rf"^{_SPACE}*[(\[]?{_NUMBER}(?:[-–—=:.)\]]|{_SPACE})*(?P<label>\(?{LETTER}\D*|\+|){_SPACE}*$",
    rf"^{_SPACE}*(?P<label>{LETTER}\D*?)(?:[–—=:(\[]|-{_SPACE}|{_SPACE})*{_NUMBER}[)\]]?{_SPACE}*$",
]
_END_LABEL_PATTERN = re.compile(
    r"\b(at all|very|extremely|strongly|completely|totally|definitely|never|always|least|most|lowest|highest|worst"
    r"|best|hate|love)\b",
    re.IGNORECASE,
)


def split_labelled_numbers(strings: pa.Array) -> list[tuple[float, str] | None]:
    """Return each string's number and label, or None. The label of a bare number is empty."""
    matches = zip(*(pc.extract_regex(strings, pattern).to_pylist() for pattern in _PATTERNS), strict=True)
    groups = (first or last for first, last in matches)
    return [group and (float(group["number"]), group["label"].strip()) for group in groups]


def build_labelled_number_sql(text_sql: str) -> str:
    first, last = (f"regexp_extract({text_sql}, {quote_literal(p)}, {i})" for i, p in enumerate(_PATTERNS, 1))
    return f"TRY_CAST({first} || {last} AS DOUBLE)"


def find_point_labels(strings: pa.Array, is_ordered: bool) -> tuple[tuple[float, str], ...] | None:
    """Return each number and its text, if the distinct answers `strings` are a scale with labelled points.

    `is_ordered` means that the user has declared the order of the numbers meaningful.
    """
    parts = split_labelled_numbers(strings)
    points = {part: string.strip() for part, string in zip(parts, strings.to_pylist(), strict=True) if part}
    if None in parts or not any(label for _, label in points):
        return None
    numbers = [number for number, _ in points]
    labels = dict(zip(numbers, (label for _, label in points), strict=True))
    words = set(zip(numbers, normalize_words([label for _, label in points]), strict=True))
    if len(words) > len(labels) or len(labels) < 2:  # "Less than 1" beside "1".
        return None
    if min(labels) < 0 and not labels.keys() & {0, min(labels) + 1}:  # The hyphen of "Never-1" is no sign.
        return None
    if not is_ordered and not has_ordered_labels(labels):
        return None
    return tuple(sorted({number: string for (number, _), string in points.items()}.items()))


def has_ordered_labels(labels: dict[float, str]) -> bool:
    """Whether the numbers are points of a scale, rather than codes of categories. An empty label is none."""
    words = normalize_words([label for label in labels.values() if label])
    if len(words) < len(labels):
        return len(set(words)) == len(words) <= 3 or len(words) * 2 <= len(labels) + 1
    ends = labels[min(labels)], labels[max(labels)]
    has_end_labels = len(set(words)) == len(words) and any(map(_END_LABEL_PATTERN.search, ends))
    return has_end_labels or bool(find_scales(frozenset(words)))
