"""One pass over a file's cells, which finds each column's kinds of value and the rows that are no respondents."""

from collections.abc import Iterable
from typing import NamedTuple

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from duckclust.io import footer
from duckclust.io.cells import Cells, make_text_batch
from duckclust.io.value_kinds import ColumnProfile


class FileScan(NamedTuple):
    cells: Cells
    profiles: list[ColumnProfile]
    row_condition: str = ""  # SQL over the text columns, if some rows are no respondents.


def scan_cells(cursor: duckdb.DuckDBPyConnection, cells: Cells) -> FileScan:
    width = len(cells.layout.names)
    profiles = [ColumnProfile() for _ in range(width)]
    if cells.decoded and cells.decoded.has_only_respondents:
        add_batches(profiles, cells.iterate_batches(cursor))
        return FileScan(cells, profiles)
    tail, has_empty_rows = pa.table(make_text_batch([], width)), False
    for batch in cells.iterate_batches(cursor):
        filled_rows = drop_empty_rows(batch)
        has_empty_rows |= len(filled_rows) < len(batch)
        table = pa.concat_tables([tail, pa.table(filled_rows).cast(tail.schema)])
        tail_start = max(0, len(table) - footer.MAX_FOOTER_ROWS)
        add_batches(profiles, table[:tail_start].to_batches())
        tail = table[tail_start:]
    rows = [[cell or "" for cell in row] for row in zip(*tail.to_pydict().values(), strict=True)]
    footer_start = len(rows)
    while footer_start and footer.is_footer_candidate(rows[footer_start - 1]):
        footer_start -= 1
    add_batches(profiles, tail[:footer_start].to_batches())
    if candidates := rows[footer_start:]:
        respondent_count = footer.count_respondents(cursor, cells, profiles, candidates)
        add_batches(profiles, tail.slice(footer_start, respondent_count).to_batches())
        footer_start += respondent_count
    return FileScan(cells, profiles, footer.build_row_condition(width, rows[footer_start:], has_empty_rows))


def add_batches(profiles: list[ColumnProfile], batches: Iterable[pa.RecordBatch]) -> None:
    for batch in batches:
        for profile, values in zip(profiles, batch.columns, strict=True):
            profile.add_values(values)


def drop_empty_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    empty_mask = pa.repeat(True, len(batch))
    for values in batch.columns:
        empty_mask = pc.and_(empty_mask, pc.utf8_is_space(values).fill_null(True))
        if not empty_mask.true_count:
            return batch
    return batch.filter(pc.invert(empty_mask))
