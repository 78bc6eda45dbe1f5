"""How one source column maps to numeric feature columns."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields, replace
from typing import Any, Literal

from duckclust.preprocessing.number_formats import NumberFormat
from duckclust.schema.fields import Field
from duckclust.schema.options import Options

# 'number' and 'vector' hold amounts, 'category' holds level indices, and 'order' is ranked within each fit.
# 'one_hot' and 'multi_select' hold a 0 or 1 for each level, all NaN if the answer is missing: one level is 1 in
# 'one_hot' (none for a level that the fit never saw), and any number of them in 'multi_select'.
# 'other' has no encoding, and occurs only with an exclusion reason.
type Role = Literal["number", "vector", "category", "order", "one_hot", "multi_select", "other"]
# How a column writes its numbers. 'scale' is words or labelled numbers. In a 'tick_box', a blank is 0.
type Notation = Literal["plain", "boolean", "tick_box", "scale"]


@dataclass(frozen=True)
class ColumnSpec:
    """`inference` decides it from a table's values, and `encoding` applies it to new values, in Arrow or in SQL."""

    name: str
    sql_type: str
    role: Role
    width: int = 1  # The number of feature columns.
    levels: list[Any] | None = None  # The strings or floats that the values 0, 1, ... or the indicators encode.
    exclusion_reason: str | None = None
    missing_codes: Sequence[float] = ()  # Numbers that are missing, whether or not the fit saw them.
    notation: Notation = "plain"
    words: Mapping[str, float] = field(default_factory=dict)  # The number of each normalized text.
    value_labels: Sequence[tuple[float, str]] = ()  # The text that displays each number, by increasing number.
    number_format: NumberFormat | None = None
    label: str | None = None  # The question's text.
    typing_version: int = 2  # As in `Options`.
    level_numbers: Sequence[float] = ()  # What the `levels` of an ordinal ENUM spell, if those are increasing numbers.

    @classmethod
    def from_stored(cls, stored: list[Any] | dict[str, Any]) -> ColumnSpec:
        """Read the array of model format 1, or the object of format 2."""
        if isinstance(stored, list):
            name, sql_type, role, width, levels = stored
            return cls(name, sql_type, role, width, levels, typing_version=1)
        converted: dict[str, Any] = {
            "missing_codes": tuple(map(float, stored.get("missing_codes", ()))),
            "level_numbers": tuple(map(float, stored.get("level_numbers", ()))),
            "words": {word: float(number) for word, number in dict(stored.get("words", {})).items()},
            "value_labels": tuple((float(number), str(text)) for number, text in stored.get("value_labels", ())),
        }
        return cls(**stored | converted)

    def to_stored(self) -> dict[str, Any]:
        """Return the JSON object of model format 2, without the fields that have their default."""
        values = ((member, getattr(self, member.name)) for member in fields(self))
        return {
            member.name: value
            for member, value in values
            if value != member.default and (value or member.default_factory is MISSING)
        }

    @property
    def has_indicators(self) -> bool:
        return self.role in ("one_hot", "multi_select")

    @property
    def is_boolean(self) -> bool:
        return self.sql_type == "BOOLEAN" or self.notation in ("boolean", "tick_box")

    @property
    def is_used(self) -> bool:
        return self.exclusion_reason is None

    @property
    def feature_names(self) -> list[str]:
        if self.has_indicators:
            return [f"{self.name}={level}" for level in self.level_labels]
        return [f"{self.name}[{i + 1}]" for i in range(self.width)] if self.role == "vector" else [self.name]

    @property
    def level_texts(self) -> list[str]:
        return [format_level(level) for level in self.levels or []]

    @property
    def level_labels(self) -> list[str]:
        """The levels as they are displayed."""
        labels = dict(self.value_labels)
        return [labels.get(level, format_level(level)) for level in self.levels or []]

    @property
    def scale_numbers(self) -> Sequence[float]:
        """The number of each ordered level on the scale's own numbering, in which words count from 1."""
        levels = self.levels or []
        is_numeric = levels and not isinstance(levels[0], str)
        return levels if is_numeric else self.level_numbers or range(1, len(levels) + 1)

    @property
    def level_type(self) -> str:
        """The SQL type in which levels are compared. Numeric levels are stored as doubles."""
        is_numeric = self.levels and not isinstance(self.levels[0], str)
        return "DOUBLE" if is_numeric and self.sql_type not in ("FLOAT", "BOOLEAN") else self.sql_type


def list_feature_names(specs: Iterable[ColumnSpec]) -> list[str]:
    return [name for spec in specs for name in spec.feature_names]


def declare_column_types(options: Options, specs: Mapping[Field, ColumnSpec]) -> Options:
    """Add to `options` what the specs know and a result table's columns do not show.

    That is the numbers that a survey file declares nominal, and the order of an ENUM that now arrives as text.
    """
    names = [spec.name for spec in specs.values() if spec.value_labels and spec.role in ("category", "one_hot")]
    levels = options.levels
    if not isinstance(levels, list) and options.typing_version > 1:
        texts = (spec for column, spec in specs.items() if column.kind == "text" and spec.role == "number")
        levels = {spec.name: spec.level_texts for spec in texts if spec.levels} | (levels or {})
    return replace(options, categorical=options.categorical + names, levels=levels)


def format_level(level: object) -> str:
    return repr(level).removesuffix(".0") if isinstance(level, float) else str(level)
