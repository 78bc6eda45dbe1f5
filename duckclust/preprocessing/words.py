"""Compares answers regardless of case and spacing, and finds non-answers such as "Don't know"."""

import re
import tomllib
from collections.abc import Iterable
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from duckclust.preprocessing import text
from duckclust.runtime.arrays import Array
from duckclust.runtime.quoting import quote_literal

# The Unicode blocks of scripts. Arrow compiles a pattern on every call, and \pL would take 2 ms each time.
LETTER = r"[A-Za-z\x{c0}-\x{1fff}\x{3040}-\x{d7ff}]"
# Applied to lower-case text. A hyphen is dropped only between letters, so A- differs from A, and -1 from 1.
_REPLACEMENTS = [(r"[\s\pZ_'’]+", ""), (f"({LETTER})[-–,]+({LETTER})", r"\1\2"), (f"({LETTER})[.!]+$", r"\1")]


@cache
def load_vocabulary() -> dict[str, Any]:
    return tomllib.loads(files("duckclust").joinpath("data/scales.toml").read_text(encoding="utf-8"))


def normalize_strings(strings: pa.Array) -> pa.Array:
    strings = pc.utf8_lower(strings)
    for pattern, replacement in _REPLACEMENTS:
        strings = pc.replace_substring_regex(strings, pattern, replacement)
    return strings


def normalize_words(words: Iterable[str]) -> list[str]:
    return list(_normalize_tuple(tuple(words)))


@lru_cache(256)
def _normalize_tuple(words: tuple[str, ...]) -> list[str]:
    return normalize_strings(pa.array(words, pa.string())).to_pylist()


def build_normalize_sql(text_sql: str) -> str:
    text_sql = f"lower({text_sql})"
    for pattern, replacement in _REPLACEMENTS:
        text_sql = f"regexp_replace({text_sql}, {quote_literal(pattern)}, {quote_literal(replacement)}, 'g')"
    return text_sql


def is_non_answer(normalized: pa.Array) -> Array:
    return text.match_pattern(normalized, _build_non_answer_pattern())


def build_non_answer_sql(normalized_sql: str) -> str:
    return f"regexp_full_match({normalized_sql}, {quote_literal(_build_non_answer_pattern())})"


@cache
def _build_non_answer_pattern() -> str:
    """One or more non-answers, with an optional code, as in "99 - Don't know / Refused"."""
    phrases = "|".join(map(re.escape, normalize_words(load_vocabulary()["non_answers"])))
    code = r"[-–+=:.()\d]*"
    return f"{code}(?:(?:/|or)?(?:i|id|im|iwould)?(?:{phrases}))+{code}"
