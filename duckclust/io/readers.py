"""The registry of file formats."""

import json
import re
from collections.abc import Callable
from typing import NamedTuple

import duckdb
import pyarrow as pa

from duckclust.io import delimited, files, statistical, workbook
from duckclust.io.cells import Cells, DecodedFile
from duckclust.io.files import SurveyFile
from duckclust.io.scan import FileScan, scan_cells
from duckclust.runtime.errors import ClusterError


class Reader(NamedTuple):
    suffix_pattern: str
    decode: Callable[[SurveyFile, bytes], DecodedFile]
    options: tuple[str, ...]  # The arguments of read_survey that apply.
    # Tried before `decode`. Returns None if DuckDB cannot parse the file itself.
    scan_with_duckdb: Callable[[duckdb.DuckDBPyConnection, SurveyFile], FileScan | None] | None = None


_DELIMITED_READER = Reader(
    r"(?:[ct]sv|txt)(?:\.(?:gz|zst))?", delimited.decode_delimited, ("encoding",), delimited.scan_with_duckdb
)
READERS = [
    _DELIMITED_READER,
    Reader("xls[xm]", workbook.decode_workbook, ("sheet",)),
    Reader("z?sav", statistical.decode_spss, ("encoding",)),
    Reader("dta", statistical.decode_stata, ("encoding",)),
]


def find_reader(path: str) -> Reader | None:
    patterns = ((reader, rf".*\.{reader.suffix_pattern}") for reader in READERS)
    return next((reader for reader, pattern in patterns if re.fullmatch(pattern, path, re.IGNORECASE)), None)


def scan_file(cursor: duckdb.DuckDBPyConnection, file: SurveyFile) -> FileScan:
    """A file with an unknown suffix is read as CSV."""
    reader = find_reader(file.path) or _DELIMITED_READER
    for option in ("encoding", "sheet"):
        if getattr(file, option) is not None and option not in reader.options:
            raise ClusterError(f"{option} does not apply to {file.path}. Leave it out.")
    if reader.scan_with_duckdb and (scan := reader.scan_with_duckdb(cursor, file)):
        return scan
    return scan_cells(cursor, Cells.from_decoded(file, reader.decode(file, files.read_bytes(cursor, file))))


def decode_files(contents: pa.ChunkedArray, file_jsons: pa.ChunkedArray) -> pa.ChunkedArray:
    """The UDF of decoded.sql: for each file, a list of its columns, each a list of its cells."""
    results = []
    for content, file_json in zip(contents, file_jsons, strict=True):
        file = SurveyFile(*json.loads(file_json.as_py()))
        table = (find_reader(file.path) or _DELIMITED_READER).decode(file, content.as_py()).table
        values = pa.concat_arrays([column.combine_chunks() for column in table.columns])
        columns = pa.ListArray.from_arrays([index * len(table) for index in range(table.num_columns + 1)], values)
        results.append(pa.ListArray.from_arrays([0, len(columns)], columns))
    return pa.chunked_array(results)
