"""SPSS and Stata files, through ReadStat."""

import io
from collections.abc import Callable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
lazy import pyreadstat

from duckclust.io import files
from duckclust.io.cells import DecodedFile
from duckclust.io.files import SurveyFile
from duckclust.io.layout import Layout
from duckclust.runtime.errors import ClusterError
from duckclust.schema.fields import ColumnMetadata


def decode_spss(file: SurveyFile, content: bytes) -> DecodedFile:
    return _decode_file(file, content, pyreadstat.read_sav)


def decode_stata(file: SurveyFile, content: bytes) -> DecodedFile:
    return _decode_file(file, content, pyreadstat.read_dta)


def _decode_file(file: SurveyFile, content: bytes, read_file: Callable[..., Any]) -> DecodedFile:
    options = {"encoding": file.encoding, "output_format": "dict"}
    try:
        # ReadStat reports the declared missing values only if it is asked to keep them.
        _, header = read_file(io.BytesIO(content), metadataonly=True, user_missing=True, **options)
        files.check_cell_count(file, (header.number_rows or 0) * header.number_columns)
        columns, _ = read_file(io.BytesIO(content), **options)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeDecodeError) as error:
        raise ClusterError(f"cannot read {file.path}: {error}. Check its format, or give its encoding.") from None
    layout = Layout(0, list(columns), [_build_metadata(header, name) for name in columns])
    table = pa.table({f"c{index}": _format_values(values) for index, values in enumerate(columns.values())})
    return DecodedFile(layout, table, has_only_respondents=True)


def _format_values(values: list[Any]) -> pa.Array:
    array = pa.array(values, from_pandas=True)
    if pa.types.is_floating(array.type) and pc.all(pc.less(pc.abs(array), 2.0**53)).as_py():
        # Arrow would write a long identifier with an exponent.
        array = array.cast(pa.int64()) if pc.all(pc.equal(pc.floor(array), array)).as_py() else array
    texts = array.cast(pa.string())
    return pc.if_else(pc.equal(texts, ""), None, texts)


def _build_metadata(header: Any, name: str) -> ColumnMetadata:
    labels = header.variable_value_labels.get(name, {})
    labels = {float(value): label for value, label in labels.items() if not isinstance(value, str)}
    ranges = [
        (item["lo"], item["hi"]) for item in header.missing_ranges.get(name, []) if not isinstance(item["lo"], str)
    ]
    # Of a declared range, the labelled codes stand for the rest.
    missing_values = {float(low) for low, high in ranges if low == high}
    missing_values |= {value for value in labels if any(low <= value <= high for low, high in ranges)}
    return ColumnMetadata(
        header.column_names_to_labels.get(name) or None,
        sorted(item for item in labels.items() if item[0] not in missing_values),
        header.variable_measure.get(name) == "nominal",
        sorted(missing_values),
    )
