"""The emulation of PostgreSQL's catalog: the tables and macros of sql/serve/catalog, in a hidden database.

The served file cannot change, so the catalog is built once and shared by all clients. DuckDB's own
listings omit a hidden database, and only `translation` directs a query to it.
"""

import re
from collections.abc import Iterable, Mapping

import duckdb

from duckclust.functions import read_survey
from duckclust.functions.catalog import FUNCTIONS
from duckclust.runtime.quoting import quote_literal
from duckclust.runtime.templates import render_template
from duckclust.serve import translation, types
from duckclust.serve.setting_table import SERVER_VERSION, SETTINGS
from duckclust.serve.settings import Settings
from duckclust.serve.types import Column

_SCRIPTS = ("types", "objects", "empty", "functions", "information_schema")
_DEFINITION = re.compile(r"^CREATE (TABLE|VIEW|MACRO) (\w+)(?:\S* AS (TABLE))?", re.MULTILINE)
_RELATION_PREFIXES = ("pg_", "information_schema_")

# "char" is an enum, because that is the one kind of text type that DuckDB tracks through a query.
_CHAR_TYPE = f"ENUM({', '.join(map(quote_literal, ['', *'*,ABCDEGINPRSTUVXZabcdefghijklmnopqrstuvwxyz']))})"
_WIRE_TYPES = {
    _CHAR_TYPE: types.TEXT._replace(name="char", display_name='"char"', oid=18, array_oid=1002, size=1),
    "UINTEGER": types.PostgresType("oid", "oid", 26, 1028, 4, "UINTEGER", binary_sql="unhex(printf('%08x', {0}))"),
}


class Catalog:
    def __init__(self, cursor: duckdb.DuckDBPyConnection, settings: Settings) -> None:
        """Build the catalog. This changes the default database of `cursor`, which the caller then closes."""
        objects = cursor.execute(render_template("serve/catalog/names")).fetchall()

        def list_names(requested_kind: str) -> list[str]:
            return [name for kind, name in objects if kind == requested_kind]

        fragments = {
            "database": quote_literal(list_names("database")[0]),
            "user": quote_literal(settings.user),
            "file_size": str(settings.file.stat().st_size),
            "function_names": quote_literal([name for name in FUNCTIONS if name != read_survey.FUNCTION.name]),
            "column_types": _format_column_types(["VARCHAR", *list_names("column_type")]),
            "keywords": quote_literal(list_names("keyword")),
            "char_type": _CHAR_TYPE,
        }
        script = "".join(render_template(f"serve/catalog/{name}", **fragments) for name in _SCRIPTS)
        cursor.execute(f"USE {translation.CATALOG_DATABASE}; {script}")
        definitions = _DEFINITION.findall(script)
        self._names = translation.CatalogNames(
            relations=frozenset(
                n for kind, n, _ in definitions if kind != "MACRO" and n.startswith(_RELATION_PREFIXES)
            ),
            functions=frozenset(n for kind, n, _ in definitions if kind == "MACRO" and not n.startswith("__")),
            settings=frozenset(SETTINGS),
            table_functions=frozenset(
                [*list_names("table_function"), *(n for _, n, is_table in definitions if is_table)]
            ),
            user_objects=frozenset(objects),
        )

    def translate_query(self, query: str) -> str | None:
        """Return `query` rewritten to use the catalog, or None if it does not refer to the catalog."""
        return translation.translate_query(query, self._names)


def create_identity_macros(connection: duckdb.DuckDBPyConnection, user: str) -> None:
    version = quote_literal(SERVER_VERSION)
    connection.execute(render_template("serve/identity", user=quote_literal(user), version=version))


def publish_settings(connection: duckdb.DuckDBPyConnection, values: Mapping[str, str]) -> None:
    """Make `values` the result of current_setting() and pg_settings on `connection`."""
    connection.execute("SET VARIABLE __dc_settings = map(?, ?)", [list(values), list(values.values())])


def describe_catalog_column(name: str, duckdb_type: str) -> Column:
    """Like `Column.from_duckdb_type`, with the types oid and "char", on which drivers' introspection depends."""
    column = Column.from_duckdb_type(name, duckdb_type)
    return column._replace(type=_WIRE_TYPES.get(duckdb_type.removesuffix("[]"), column.type))


def _format_column_types(duckdb_types: Iterable[str]) -> str:
    """Return the rows of a VALUES list: DuckDB's type, and its OID and modifier on the wire."""
    columns = {name: Column.from_duckdb_type("", name) for name in duckdb_types}
    return ", ".join(f"({quote_literal(name)}, {column.oid}, {column.modifier})" for name, column in columns.items())
