"""A source's columns, as DuckDB names their types. No numba here: the planner uses it."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from duckclust.runtime.errors import ClusterError, format_names, format_suggestion

_INTEGER_PATTERN = r"U?(?:TINYINT|SMALLINT|INTEGER|BIGINT|HUGEINT)|BIGNUM"
_NUMBER_PATTERN = rf'(?:{_INTEGER_PATTERN}|BOOLEAN|FLOAT|DOUBLE|DECIMAL\(\d+,\s*\d+\)|"NULL")'
_TOKEN = re.compile(r""""(?:[^"]|"")*"|'(?:[^']|'')*'|[(),]|[^"'(),]+""")


class Field(NamedTuple):
    name: str
    type: str

    @property
    def kind(self) -> str:
        """'number', 'vector', 'text', 'enum' or 'other'."""
        return _classify_type(self.type)

    @property
    def is_integer(self) -> bool:
        return bool(re.fullmatch(_INTEGER_PATTERN, self.type))

    @property
    def levels(self) -> list[str]:
        """An ENUM's values, in order."""
        quoted = [token for token in _TOKEN.findall(self.type) if token.startswith("'")]
        return [token[1:-1].replace("''", "'") for token in quoted]


class ColumnMetadata(NamedTuple):
    """What a survey file declares about a column, besides its values."""

    label: str | None = None  # The question's text.
    value_labels: Sequence[tuple[float, str]] = ()  # By increasing value.
    is_nominal: bool = False  # Its declared measurement level is nominal.
    missing_values: Sequence[float] = ()  # Declared codes, which the reader has already made NULL.


class Schema:
    def __init__(self, fields: Iterable[Field], metadata: Mapping[str, ColumnMetadata] | None = None) -> None:
        self.fields = list(fields)
        self.metadata = metadata or {}  # By column name. Empty unless the source is a survey file.
        self._indices = {normalize_identifier(field.name): i for i, field in enumerate(self.fields)}

    @classmethod
    def parse(cls, struct_type: str) -> Schema:
        """Parse the `typeof` of a struct of all the columns.

        DuckDB's `sqltype(...).children` needs a connection and is 8 times slower for 2,000 columns.
        """
        members, depth = [""], 0
        for token in _TOKEN.findall(struct_type.removeprefix("STRUCT(")[:-1]):
            depth += (token == "(") - (token == ")")
            if token == "," and not depth:
                members.append("")
            else:
                members[-1] += token
        return cls(_parse_field(member.strip()) for member in members)

    def __iter__(self) -> Iterator[Field]:
        return iter(self.fields)

    def __contains__(self, name: str) -> bool:
        return normalize_identifier(name) in self._indices

    def get_index(self, name: str) -> int:
        return self._indices[normalize_identifier(name)]

    def get_field(self, name: str, argument: str) -> Field:
        """The column that an argument names, in any letter case."""
        if name not in self:
            names = [field.name for field in self]
            hint = format_suggestion(name, names) or f" It has {format_names(names)}."
            raise ClusterError(f"{argument} names {name}, but the source has no such column.{hint}")
        return self.fields[self.get_index(name)]


_ASCII_LOWER = {code: code + 32 for code in range(ord("A"), ord("Z") + 1)}


def normalize_identifier(name: str) -> str:
    """A name as DuckDB compares it: it ignores the case of ASCII letters only."""
    return name.lower() if name.isascii() else name.translate(_ASCII_LOWER)


@lru_cache(256)
def _classify_type(type_name: str) -> str:
    if re.fullmatch(_NUMBER_PATTERN, type_name):
        return "number"
    if re.fullmatch(rf"{_NUMBER_PATTERN}\[\d*\]", type_name):
        return "vector"
    if type_name.startswith("ENUM(") and type_name.endswith(")"):
        return "enum"
    return "text" if type_name == "VARCHAR" else "other"


def _parse_field(member: str) -> Field:
    if member.startswith('"'):
        quoted = _TOKEN.findall(member)[0]
        return Field(quoted[1:-1].replace('""', '"'), member[len(quoted) :].strip())
    name, _, type_name = member.partition(" ")
    return Field(name, type_name)
