"""Decides, from DuckDB's own parse of a query, whether a client may run it.

The `__dc_*` UDFs trust their arguments: job numbers, thread counts, a folder to spill to. Only
the SQL that the planner writes may call them. So every way in which text becomes SQL is closed:

- a statement is checked before it is bound;
- a function's sources, which can be any expression, are checked once they have a value;
- `query()` takes only a literal, which is checked in turn;
- built-in table functions are allowed by name, since others run text, take pointers or change
  settings in spite of the lock;
- a macro stored in the file is refused if it could pass a client's text to any of those.
"""

import json
import threading
from collections.abc import Iterator
from typing import Any

import duckdb

from duckclust.functions import catalog
from duckclust.io.sources import build_source_query
from duckclust.runtime.templates import render_template
from duckclust.serve.errors import FORBIDDEN, READ_ONLY, SYNTAX, Refusal

_TABLE_FUNCTIONS = frozenset(
    {"generate_series", "range", "repeat", "repeat_row", "unnest", "json_each", "json_tree"}
    | {"query_table", "histogram", "histogram_values", "pg_timezone_names"}
    | {"pragma_show", "pragma_table_info", "pragma_version"}
    | {f"duckdb_{name}" for name in ("columns", "constraints", "functions", "indexes", "keywords")}
    | {f"duckdb_{name}" for name in ("schemas", "sequences", "tables", "types", "views")}
)
_SCALARS_REFUSED = frozenset({"json_serialize_plan", "write_log"})
_WRITES = ("INSERT", "UPDATE", "DELETE", "MERGE", "COPY")
ONLY_QUERIES = "the server is read-only and runs only queries. Make changes in the file itself."

_parsing = threading.Lock()
_parser = duckdb.connect(config={"threads": 1, "enable_external_access": False})


class Guard:
    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        functions = connection.execute(render_template("serve/functions")).fetchall()
        built_in = {name for name, is_table, _ in functions if is_table}
        self._refused = set(built_in - _TABLE_FUNCTIONS - {"query"} | _SCALARS_REFUSED)
        macros = [(name, body) for name, _, body in functions if body]
        while unsafe := {n for n, body in macros if n not in self._refused and self._fails(body)}:
            self._refused |= unsafe

    def check(self, query: str) -> None:
        for node in _nodes(_parse(query)):
            kind = node.get("type")
            if isinstance(kind, str) and kind.endswith("_NODE") and kind.startswith(_WRITES):
                raise Refusal(READ_ONLY, ONLY_QUERIES)
            name = node.get("function_name")
            name = name.lower() if isinstance(name, str) else ""
            if name.startswith("__dc_") or name in self._refused:
                raise Refusal(
                    FORBIDDEN,
                    f"{name}() is not available through the server. Query the tables and views of the served file.",
                )
            if name == "query":
                self.check(_only_literal(node))

    def objection(self, name: str, arguments: str) -> str:
        """Why a clustering function may not read these sources, or nothing if it may."""
        function, values = catalog.FUNCTIONS.get(name), json.loads(arguments)
        if function is None:
            return ""
        try:
            for key in [function.source_argument, *(a.name for a in function.arguments if a.is_table)]:
                if isinstance(values.get(key), str) and values[key].strip():
                    self.check(build_source_query(values[key]))
        except Refusal as refusal:
            return f"{name}: {refusal}"
        return ""

    def _fails(self, query: str) -> bool:
        try:
            self.check(query)
        except Refusal:
            return True
        return False


def _parse(query: str) -> Any:
    with _parsing:
        [(text,)] = _parser.execute("SELECT json_serialize_sql(?::VARCHAR)", [query]).fetchall()
    try:
        tree = json.loads(text)
    except RecursionError:
        raise Refusal(SYNTAX, "the query is nested too deeply. Split it into CTEs.") from None
    if tree["error"] and tree["error_type"] == "parser":
        raise Refusal(SYNTAX, " ".join(tree["error_message"].split()))
    if tree["error"] or len(tree["statements"]) != 1:
        raise Refusal(READ_ONLY, ONLY_QUERIES)
    return tree


def _nodes(tree: Any) -> Iterator[dict[str, Any]]:
    waiting = [tree]
    while waiting:
        node = waiting.pop()
        if isinstance(node, dict):
            yield node
            waiting.extend(node.values())
        elif isinstance(node, list):
            waiting.extend(node)


def _only_literal(call: dict[str, Any]) -> str:
    match [node for node in _nodes(call) if "class" in node]:
        case [_, {"class": "CONSTANT", "literal": {"kind": "STRING", "text": str(text)}}]:
            return text
    raise Refusal(FORBIDDEN, "through the server, query() takes only a literal. Send the SQL itself.")
