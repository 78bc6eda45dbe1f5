"""The clusters' names, from the `names` argument or from the column `cluster_name`."""

from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from duckclust.plot import colors, relations
from duckclust.runtime.errors import ClusterError
from duckclust.schema import settings
from duckclust.schema.fields import Schema, normalize_identifier

type Names = Mapping[Any, str] | relations.Relation | None

_NAME_COLUMNS = ("cluster", "cluster_name")


def read_names(names: Names) -> dict[Any, str]:
    """Convert a mapping, a model table or rows with `cluster_name` to a dictionary from label to name."""
    if names is None or isinstance(names, Mapping):
        return {label: name for label, name in (names or {}).items() if name is not None}
    if not isinstance(names, relations.Relation):
        raise ClusterError(
            f"names must be a mapping or a relation, got a {type(names).__name__}. Pass {{1: 'Loyal'}} or a model."
        )
    columns = ["cluster", "cluster_name" if "cluster_name" in relations.read_schema(names) else "name"]
    table = relations.read_columns(names, columns, "cluster_fit or cluster_predict as names")
    if (result := _build_mapping(list_name_pairs(table))) is None:
        raise ClusterError("names has several names for one cluster. Filter it to one model and group.")
    return result


def find_name_columns(schema: Schema, label_column: str) -> list[str]:
    """Return `cluster` and `cluster_name` as `schema` spells them, if it has both and `label_column` is one of them."""
    if normalize_identifier(label_column) in _NAME_COLUMNS and all(name in schema for name in _NAME_COLUMNS):
        return [schema.get_field(name, "cluster").name for name in _NAME_COLUMNS]
    return []


def list_name_pairs(table: pa.Table) -> list[tuple[Any, Any]]:
    """Return the distinct rows of a table whose columns are a label and a name."""
    pairs = table.group_by(table.column_names, use_threads=False).aggregate([])
    return list(zip(pairs[0].to_pylist(), pairs[1].to_pylist(), strict=True))


def resolve_names(pairs: Iterable[tuple[Any, Any]], names: Names) -> dict[Any, str]:
    """Return the names in `pairs`, overridden by `names`. Pairs that conflict are from another fit, and are ignored."""
    return (_build_mapping(pairs) or {}) | read_names(names)


def find_noise_label(settings_texts: Iterable[str], label_column: str, names: Mapping[Any, str]) -> Any:
    """Return the label of `label_column` that marks noise according to the rows' settings, or None."""
    if not any(map(settings.implies_noise, settings_texts)):
        return None
    return {"cluster": 0, "cluster_name": names.get(0)}.get(normalize_identifier(label_column))


def fill_noise_name(rows: pa.Table, schema: Schema, name_columns: list[str]) -> pa.Table:
    """Name a density model's unnamed noise, which `cluster_name` would not tell from unassigned rows."""
    number_column, name_column = name_columns
    is_text = schema.get_field(name_column, "cluster").type == "VARCHAR"
    if not (is_text and schema.get_field(number_column, "cluster").is_integer):
        return rows
    if not any(map(settings.implies_noise, relations.list_settings_texts(rows, schema))):
        return rows
    is_unnamed_noise = pc.and_(pc.equal(rows[number_column], 0).fill_null(False), rows[name_column].is_null())
    names = pc.if_else(is_unnamed_noise, colors.NOISE_NAME, rows[name_column])
    return rows.set_column(rows.column_names.index(name_column), name_column, names)


def _build_mapping(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, str] | None:
    """Return None if a label has several names."""
    distinct_pairs = {(label, name) for label, name in pairs if label is not None and name is not None}
    mapping = dict(distinct_pairs)
    return mapping if len(mapping) == len(distinct_pairs) else None
