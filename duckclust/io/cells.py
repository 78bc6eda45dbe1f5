"""A file's rows below its header, as text. Every reader gives these."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import duckdb
import pyarrow as pa

from duckclust.io.files import SurveyFile
from duckclust.io.layout import Layout, Row
from duckclust.runtime.quoting import quote_literal
from duckclust.runtime.templates import render_template

BATCH_ROW_COUNT = 65_536


class DecodedFile(NamedTuple):
    layout: Layout
    table: pa.Table  # String columns c0, c1, ...; an empty cell is null.
    has_only_respondents: bool = False  # The format has no empty rows or footer.


@dataclass(frozen=True)
class Cells:
    layout: Layout
    # (types, is_parallel) -> the query for the columns c0, c1, ..., whose values must cast to those types.
    build_query: Callable[[Sequence[str], bool], str]
    decoded: DecodedFile | None = None  # None if DuckDB parses the file.

    @classmethod
    def from_decoded(cls, file: SurveyFile, decoded: DecodedFile) -> Cells:
        def build_query(types: Sequence[str], is_parallel: bool) -> str:
            columns = ", ".join(f"unnest(cells[{i + 1}])::{type_name} AS c{i}" for i, type_name in enumerate(types))
            options = quote_literal(json.dumps(file))
            return render_template("io/decoded", columns=columns, options=options, path=file.path_sql)

        return cls(decoded.layout, build_query, decoded)

    @property
    def text_query(self) -> str:
        """Serial, so that the rows are in order whatever `preserve_insertion_order` is."""
        return self.build_query(["VARCHAR"] * len(self.layout.names), False)

    def iterate_batches(self, cursor: duckdb.DuckDBPyConnection) -> Iterator[pa.RecordBatch]:
        if self.decoded:
            return iter(self.decoded.table.to_batches(BATCH_ROW_COUNT))
        return iter(cursor.sql(self.text_query).to_arrow_reader(BATCH_ROW_COUNT))


def make_text_batch(rows: Sequence[Row], width: int) -> pa.RecordBatch:
    """Convert rows of at least `width` cells to the string columns c0, c1, ..."""
    columns = [pa.array([row[index] or None for row in rows], pa.string()) for index in range(width)]
    return pa.record_batch(columns, [f"c{index}" for index in range(width)])
