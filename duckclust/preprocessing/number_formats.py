"""Numbers with a decimal comma, thousands separators, a currency sign or `%`, in Arrow and as SQL.

No numba here: `read_survey` uses it at bind time. Arrow and DuckDB both use RE2, so they share the patterns.
"""

from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from duckclust.runtime.errors import ClusterError
from duckclust.runtime.quoting import quote_literal

# Named after the decimal mark. Signs are dropped, so 45% is 45.
type NumberFormat = Literal["point", "comma"]

MISSING_MARKER_PATTERN = r"NA|N/A|NaN|NULL|\."
_SPACE = r"[\s\pZ]*"
_CURRENCY = r"(?:(?:US|CA|AU|NZ|HK|[ACR])?\$|\p{Sc}|EUR|USD|GBP|CHF)"
_GROUP_SEPARATOR = r"['’ \x{a0}\x{202f}]"
_DIGITS = {
    "point": (
        rf"(?:(?:[1-9]\d{{0,2}}(?:(?:,\d{{2,3}})*,\d{{3}}|(?:{_GROUP_SEPARATOR}\d{{3}})+)|0|[1-9]\d*)(?:\.\d+)?|\.\d+)"
    ),
    "comma": rf"(?:(?:[1-9]\d{{0,2}}(?:(?:\.\d{{3}})+|(?:{_GROUP_SEPARATOR}\d{{3}})+)|0|[1-9]\d*)(?:,\d+)?|,\d+)",
}
_EXPONENT = r"(?:[eE][-+]?\d+)?"
_PLAIN_PATTERN = rf"[-+]?(?:\d+\.?\d*|\.\d+){_EXPONENT}"


def detect_number_format(name: str, strings: pa.Array) -> NumberFormat | None:
    """Return the format of the column `name`, from its distinct `strings`. NULL, blanks and NA are ignored.

    Returns None if some string is no number, the currencies differ, or all are plain numbers such as -1.5.
    Raises if both formats fit and give different values.
    """
    strings = strings.drop_null()
    strings = strings.filter(pc.invert(_match_pattern(strings, f"(?i:{MISSING_MARKER_PATTERN}|)")))
    candidates: tuple[NumberFormat, ...] = ("point", "comma")
    formats = [
        candidate
        for candidate in candidates
        if all(_matches_all(part, _build_pattern(candidate)) for part in (strings[:16], strings))  # Words fail early.
    ]
    if not formats or _matches_all(strings, _PLAIN_PATTERN):
        return None
    units = pc.extract_regex(strings, f"(?P<unit>{_CURRENCY}|%)").drop_null().field(0).unique().to_pylist()
    if len(units) > 1:
        return None
    # Amounts in these currencies, and percentages without a comma, are written with a decimal point.
    if len(formats) == 1 or units in (["$"], ["£"], ["¥"], ["₹"], ["US$"], ["USD"], ["GBP"]):
        return formats[0]
    examples = strings.filter(pc.match_substring_regex(strings, "," if units == ["%"] else "[.,]"))
    if len(examples):
        raise ClusterError(
            f"column {name} holds numbers such as {pc.min(examples).as_py()!r}, where the separator may mark decimals "
            "or thousands. Give read_csv its decimal_separator or thousands, or exclude the column from the fit."
        )
    return "point"


def is_number_like(strings: pa.Array) -> pa.Array:
    """Whether each string is a plain number, or a number in either format."""
    return _match_pattern(strings, f"(?:{_PLAIN_PATTERN}|{_build_pattern('point')}|{_build_pattern('comma')})")


def parse_formatted_numbers(strings: pa.Array, number_format: NumberFormat) -> pa.Array:
    """Return float64, with NULL for each string that is not a number in that format."""
    strings = pc.if_else(_match_pattern(strings, _build_pattern(number_format)), strings, None)
    for pattern, replacement in _list_replacements(number_format):
        strings = pc.replace_substring_regex(strings, pattern, replacement)
    return strings.cast(pa.float64())


def build_formatted_number_sql(text_sql: str, number_format: NumberFormat) -> str:
    """Return SQL that gives the same DOUBLE or NULL as `parse_formatted_numbers`."""
    is_number = f"regexp_full_match({text_sql}, {quote_literal(_SPACE + _build_pattern(number_format) + _SPACE)})"
    for pattern, replacement in _list_replacements(number_format):
        text_sql = f"regexp_replace({text_sql}, {quote_literal(pattern)}, {quote_literal(replacement)}, 'g')"
    return f"CASE WHEN {is_number} THEN TRY_CAST({text_sql} AS DOUBLE) END"


def _build_pattern(number_format: NumberFormat) -> str:
    digits, sign, currency = _DIGITS[number_format], "[-+−]?", f"{_CURRENCY}{_SPACE}"
    suffix = f"(?:{_SPACE}(?:{_CURRENCY}|%))?"
    accounting = rf"\({currency}{digits}\)|{currency}\({digits}\)"  # A negative amount.
    return f"(?:{sign}{digits}{_EXPONENT}{suffix}|(?:{sign}{currency}|{currency}{sign}){digits}|{accounting})"


def _list_replacements(number_format: NumberFormat) -> list[tuple[str, str]]:
    """The (pattern, replacement) steps that turn a matching string into a plain number."""
    mark = "." if number_format == "point" else ","
    return [("[−(]", "-"), (rf"{_CURRENCY}|[^-\deE{mark}]", ""), *[(",", ".")] * (mark == ",")]


def _match_pattern(strings: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(strings, f"^{_SPACE}{pattern}{_SPACE}$")


def _matches_all(strings: pa.Array, pattern: str) -> bool:
    return bool(pc.all(_match_pattern(strings, pattern), min_count=0).as_py())
