"""A reproducible sample of rows, with their labels and the arguments of their fit."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

import duckclust
from duckclust.functions.framework import validators
from duckclust.functions.framework.common_arguments import FEATURE_ARGUMENTS
from duckclust.plot import cluster_names, colors, relations
from duckclust.runtime.arrays import Array
from duckclust.runtime.errors import ClusterError, format_suggestion
from duckclust.runtime.quoting import quote_identifier, quote_literal
from duckclust.runtime.templates import render_template
from duckclust.schema import settings
from duckclust.schema.column_arguments import build_options
from duckclust.schema.fields import Schema
from duckclust.schema.selection import Exclusion


@dataclass
class Sample:
    rows: pa.Table
    schema: Schema
    total_rows: int
    arguments: dict[str, Any]
    label_name: str  # Empty if the items have no labels.
    label_counts: Counter[Any]  # Over all rows, not only the sample.
    column_labels: dict[str, Any]  # With transpose, the label of each column.
    palette: colors.Palette

    @property
    def has_named_items(self) -> bool:
        """Whether results identify items by name instead of by row number in the sample."""
        is_precomputed = self.arguments.get("metric") == "precomputed"
        return bool(self.arguments.get("transpose") or (is_precomputed and self.arguments.get("id")))

    @cached_property
    def _connection(self) -> duckdb.DuckDBPyConnection:
        """A private connection for all queries of one plot. It closes when the sample is released."""
        return duckclust.connect()

    def run_function(self, function: str, select: str = "*", **overrides: Any) -> pa.Table:
        return self.select_from(self.format_call(function, **overrides), select)

    def format_call(self, function: str, source: str = "typed", **overrides: Any) -> str:
        """Return the SQL that calls `function` with the fit's arguments, for `select_from`."""
        arguments = {name: value for name, value in (self.arguments | overrides).items() if value != ""}
        if arguments.get("metric") != "minkowski":  # p may be inherited from a fit with another metric.
            arguments.pop("p", None)
        if arguments.get("id") and not self.has_named_items:  # Use row numbers as keys: ids may repeat.
            name = self.schema.get_field(arguments.pop("id"), "id").name
            if not isinstance(arguments.get("columns"), list):
                arguments["exclude"] = [*arguments.get("exclude", []), name]
        return relations.format_call(function, source, None, arguments)

    def evaluate_expressions(self, expressions: list[str]) -> list[pa.ChunkedArray]:
        select = ", ".join(f"{expression} AS __dc_{index}" for index, expression in enumerate(expressions))
        return self.select_from("typed", select).columns

    def select_from(self, source: str, select: str, rows: pa.Table | None = None) -> pa.Table:
        """`source` may refer to the sample, or to `rows` in its place, as `typed`."""
        columns = ", ".join(  # Restore the ENUM types, which Arrow does not preserve.
            f"{quote_identifier(name)}::{sql_type} AS {quote_identifier(name)}"
            if sql_type.startswith("ENUM(")
            else quote_identifier(name)
            for name, sql_type in self.schema
            if name.lower() != settings.SETTINGS_COLUMN
        )
        sql = render_template("plot/select_from_sample", columns=columns, select=select, source=source)
        return relations.run_query_on(self._connection, sql, sampled=self.rows if rows is None else rows)

    def get_row_indices(self, keys: list[Any]) -> list[int]:
        """Convert the item keys of a result to row indices in the sample."""
        if not self.has_named_items:
            return [key - 1 for key in keys]
        row_indices = {name: i for i, name in enumerate(self.get_column_values(self.arguments["id"]))}
        return [row_indices[key] for key in keys]

    def get_column_values(self, name: str) -> list[Any]:
        values = self.rows[self.schema.get_field(name, "id").name].to_pylist()
        return [value if value == value else None for value in values]

    def get_labels(self, keys: list[Any] | None = None) -> list[Any]:
        if keys is not None and self.arguments.get("transpose"):
            return [self.column_labels.get(key) for key in keys]
        row_labels = self.get_column_values(self.label_name) if self.label_name else [None] * self.rows.num_rows
        return row_labels if keys is None else [row_labels[i] for i in self.get_row_indices(keys)]

    def get_item_names(self, keys: list[Any]) -> list[Any] | None:
        if self.has_named_items:
            return keys
        if self.arguments.get("id"):
            ids = self.get_column_values(self.arguments["id"])
            return [ids[key - 1] for key in keys]
        return keys if self.total_rows == self.rows.num_rows else None

    def get_weights(self) -> Array:
        if not (name := self.arguments.get("weights")):
            return np.ones(self.rows.num_rows)
        return relations.to_floats(self.evaluate_expressions([f"try_cast({quote_identifier(name)} AS DOUBLE)"])[0])

    @property
    def sampling_note(self) -> str:
        size = self.rows.num_rows
        return f"A random sample of {size:,} of {self.total_rows:,} rows." * (size < self.total_rows)

    def build_notes(self, drawn_labels: list[Any]) -> list[str]:
        """Describe what the figure omits, given the labels of the items that it draws."""
        sample_size, notes = self.rows.num_rows, [self.sampling_note]
        if len(drawn_labels) < sample_size and not self.arguments.get("transpose"):
            notes.append(f"Rows left out for lack of values: {sample_size - len(drawn_labels):,}.")
        if undrawn_count := len(
            {label for label in self.label_counts.keys() - {*drawn_labels, None} if not self.palette[label].is_noise}
        ):
            notes.append(f"Clusters with no row drawn: {undrawn_count:,}.")
        return [*notes, colors.describe_repeated_colors(self.palette)]

    def build_legend_entries(self, drawn_labels: list[Any]) -> list[tuple[str, str]]:
        """Return the legend entries, with each cluster's count over all rows."""
        levels = colors.list_clusters(self.palette) + [None] * (None in drawn_labels and bool(self.label_name))
        return [
            (f"{self.palette[level].name} ({self.label_counts[level]:,})", self.palette[level].color)
            for level in levels
        ]


def draw_sample(
    relation: relations.Relation,
    size: int,
    cluster: str | None,
    names: cluster_names.Names,
    common_arguments: dict[str, Any],
    labels: relations.Relation | None = None,
    noise: Any = None,
) -> Sample:
    """Sample `size` rows in one pass, and count the labels of all rows."""
    schema, size = relations.read_schema(relation), validators.make_integer_validator(2)("sample", size)
    explicit_arguments = _validate_common_arguments(common_arguments)
    column_labels: dict[str, Any] = {}
    settings_texts: set[str] = set()
    if labels is not None:
        if not explicit_arguments.get("transpose"):
            raise ClusterError("labels requires transpose=True. Pass that too, or omit labels.")
        columns = ["id", cluster or "cluster", settings.SETTINGS_COLUMN]
        table = relations.read_columns(labels, columns, "a clustering function with transpose := true")
        column_labels = dict(zip(table[0].to_pylist(), table[1].to_pylist(), strict=True))
        settings_texts.update(table[2].unique().to_pylist())
        explicit_arguments = settings.read_arguments(settings_texts, schema, explicit_arguments)
    arguments, stream = relations.read_fit(relation, schema, explicit_arguments)
    options = build_options(arguments, schema)  # Expands patterns and ranges to names.
    arguments |= {name: getattr(options, name) for name in ("columns", "exclude") if name in arguments}
    label_column = ""
    if not arguments.get("transpose") and (cluster or "cluster" in schema):
        label_column = schema.get_field(cluster or "cluster", "cluster").name
    if arguments.get("metric") == "precomputed":  # A distance matrix must stay square.
        size = 2**62
    counts = Counter[Any](column_labels.values())
    name_columns, name_pairs = cluster_names.find_name_columns(schema, label_column), set[tuple[Any, Any]]()
    # Row numbers are not detectable in a sample, so integer columns are kept in full until a batch repeats a value.
    distinct_columns: dict[str, list[pa.Array]] = {
        field.name: [] for field in schema if field.is_integer and "columns" not in arguments
    }

    def scan_batches() -> Iterator[pa.Table]:
        for source_batch in stream:
            batch = cluster_names.fill_noise_name(source_batch, schema, name_columns) if name_columns else source_batch
            for entry in batch[label_column].value_counts().to_pylist() if label_column else []:
                value = entry["values"]
                counts[value if value == value else None] += entry["counts"]
            if name_columns:
                name_pairs.update(cluster_names.list_name_pairs(batch.select(name_columns)))
            for name in list(distinct_columns):
                if len(observed := batch[name].drop_null()) == len(observed.unique()):
                    distinct_columns[name] += batch[name].chunks
                else:
                    del distinct_columns[name]
            yield batch

    rows, total_rows = _sample_by_random_keys(scan_batches(), size, arguments.get("seed", 0))
    by = arguments.pop("by", [])
    if not isinstance(arguments.get("columns"), list):
        row_numbers = _find_row_number_columns(distinct_columns) if distinct_columns and total_rows > size else []
        if len(row_numbers) == sum(field.kind in ("number", "vector") for field in schema):
            row_numbers = []
        arguments["exclude"] = [*arguments.get("exclude", []), *by, *row_numbers, *filter(None, [label_column])]
    label_name = label_column or ((cluster or "cluster") if column_labels else "")
    names = cluster_names.resolve_names(name_pairs, names)
    if noise is None:
        noise = cluster_names.find_noise_label(
            settings_texts or relations.list_settings_texts(rows, schema), label_name, names
        )
    palette = colors.build_palette(counts, names, noise)
    return Sample(rows, schema, total_rows, arguments, label_name, counts, column_labels, palette)


def _find_row_number_columns(columns: dict[str, list[pa.Array]]) -> list[str]:
    """Return the names of the columns that `cluster_columns` excludes as row numbers."""
    table = pa.table({f"x{j}": pa.chunked_array(chunks) for j, chunks in enumerate(columns.values())})
    # The constant column is needed because row numbers count as features if nothing else does.
    call = "cluster_columns('SELECT *, 0 AS constant FROM candidates')"
    reasons = relations.run_query(f"SELECT reason FROM {call}", candidates=table)[0].to_pylist()
    return [name for name, reason in zip(columns, reasons, strict=False) if reason == Exclusion.ROW_NUMBER]


def _sample_by_random_keys(stream: Iterator[pa.Table], size: int, seed: int) -> tuple[pa.Table, int]:
    # A spawned stream, because data simulated by default_rng(seed) would correlate with that generator's keys.
    rng, total_rows, max_key = np.random.default_rng(seed).spawn(1)[0], 0, 1.0
    parts: list[pa.Table] = []
    keys = np.empty(0)
    for batch in stream:
        total_rows += batch.num_rows
        batch_keys = rng.random(batch.num_rows)
        parts.append(batch.filter(batch_keys <= max_key))
        keys = np.append(keys, batch_keys[batch_keys <= max_key])
        if len(keys) > size:
            max_key = np.partition(keys, size - 1)[size - 1]
            parts, keys = [pa.concat_tables(parts).filter(keys <= max_key)], keys[keys <= max_key]
    return pa.concat_tables(parts), total_rows


def _validate_common_arguments(common_arguments: dict[str, Any]) -> dict[str, Any]:
    declarations = {argument.name: argument for argument in FEATURE_ARGUMENTS}
    for name in common_arguments.keys() - declarations.keys():
        raise ClusterError(
            f"there is no argument {quote_literal(name)}.{format_suggestion(name, declarations)} "
            f"The common arguments are {', '.join(declarations)}."
        )
    return {
        name: value
        if declarations[name].accepts_pattern and isinstance(value, str) and value
        else declarations[name].validator(name, list(value) if isinstance(value, tuple) else value)
        for name, value in common_arguments.items()
        if value is not None
    }
