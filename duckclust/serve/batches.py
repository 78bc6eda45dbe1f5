"""Stream a DuckDB result as Arrow batches of any requested size."""

import duckdb
import pyarrow as pa

BATCH_ROWS = 4096  # rows fetched and encoded at a time


class BatchReader:
    def __init__(self, relation: duckdb.DuckDBPyRelation) -> None:
        self._reader = relation.to_arrow_reader(BATCH_ROWS)
        self._pending: pa.RecordBatch | None = None

    def read_rows(self, count: int) -> pa.RecordBatch:
        """Return `count` rows, or fewer at the end of the result."""
        rows = self._pending
        while (rows is None or len(rows) < count) and (batch := self._read_batch()) is not None:
            rows = pa.concat_batches([rows, batch]) if rows else batch
        if rows is None:
            return pa.record_batch([], names=[])
        self._pending = rows.slice(count) if len(rows) > count else None
        return rows.slice(0, count)

    def _read_batch(self) -> pa.RecordBatch | None:
        try:
            return next(self._reader, None)
        except (OSError, pa.ArrowException) as error:
            # Arrow's stream interface keeps only the message, which starts with the exception's type.
            type_name = str(error).partition(" Error: ")[0].title().replace(" ", "")
            raise getattr(duckdb, f"{type_name}Exception", duckdb.Error)(str(error)) from None
