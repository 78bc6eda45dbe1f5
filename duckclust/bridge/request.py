"""What the bind-time planner passes to the run-time UDFs."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from duckclust.functions import catalog
from duckclust.functions.framework.specs import FunctionCall
from duckclust.schema.fields import ColumnMetadata, Schema

ADDRESSES_PER_JOB = 1 << 44  # The result rows of job n have the addresses just below n × this.


class Request(NamedTuple):
    """A call, serialized into the SQL text so that Python holds no state for a query that never runs."""

    function: str
    owner_id: str  # the registration that created the macro
    explicit_arguments: dict[str, Any]
    on_main_thread: bool
    struct_types: list[str]  # of the source, then of the table arguments
    metadata: Mapping[str, Sequence[Any]]  # the fields of each source column's ColumnMetadata
    paths: Sequence[str] = ()  # the source's files, if Dask workers read them

    @classmethod
    def parse(cls, request_json: str) -> Request:
        return cls(*json.loads(request_json))

    def build_call(self, table_rows: Sequence[list[dict[str, Any]]] = ()) -> FunctionCall:
        function = catalog.FUNCTIONS[self.function]
        source, *table_schemas = map(Schema.parse, self.struct_types)
        tables = function.list_table_arguments(self.explicit_arguments)
        return FunctionCall(
            function,
            self.explicit_arguments,
            Schema(source, {name: _parse_metadata(*fields) for name, fields in self.metadata.items()}),
            dict(zip(tables, table_schemas, strict=True)),
            dict(zip(tables, table_rows, strict=False)),
            paths=self.paths,
        )


def _parse_metadata(label: str | None, value_labels: list[list[Any]], *other_fields: Any) -> ColumnMetadata:
    """JSON has turned the tuples into lists."""
    return ColumnMetadata(label, [(value, text) for value, text in value_labels], *other_fields)
