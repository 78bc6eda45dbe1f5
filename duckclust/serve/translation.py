"""Point a query's references to PostgreSQL's catalog at the emulation, by rewriting DuckDB's parse tree.

Only a table reference, a function call or a cast can refer to the catalog, and a CTE or an object in the
served file takes precedence over it. A query with no such reference is returned unchanged. This is not a
security check: the guard validates the rewritten query.
"""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from duckclust.runtime.quoting import quote_identifier, quote_literal
from duckclust.serve.parse_tree import (
    Node,
    build_expression,
    build_select,
    format_query,
    get_arguments,
    get_string_literal,
    parse_query,
    replace_node,
    walk_nodes,
)

CATALOG_DATABASE = "__dc_pg"
_SYSTEM_SCHEMAS = frozenset({"pg_catalog", "information_schema"})
# A value of these types is an OID, which becomes the object's name in a result or in a cast to text.
_OID_ALIAS_TYPES = frozenset({"regclass", "regtype", "regproc", "regnamespace", "regrole"})
_REGPROC_COLUMNS = frozenset({"typinput", "typoutput", "typreceive", "typsend"})
_DUCKDB_TYPES = dict.fromkeys(("oid", *_OID_ALIAS_TYPES), "UINTEGER") | {"name": "VARCHAR"}
_REGEX_OPERATORS = {
    "~": "regexp_matches($1, $2)",
    "!~": "NOT regexp_matches($1, $2)",
    "~*": "regexp_matches($1, $2, 'i')",
    "!~*": "NOT regexp_matches($1, $2, 'i')",
}
_FORMAT_SPECIFIERS = {
    "%s": "{}",
    "%I": CATALOG_DATABASE + ".quote_ident({})",
    "%L": CATALOG_DATABASE + ".quote_nullable({})",
}


class CatalogNames(NamedTuple):
    """All names are in lowercase."""

    relations: frozenset[str]  # emulated; those of information_schema have that prefix
    functions: frozenset[str]  # emulated
    settings: frozenset[str]
    table_functions: frozenset[str]
    user_objects: frozenset[tuple[str, str]]  # ("relation", "function" or "type", name) in the file's main schema


def translate_query(query: str, names: CatalogNames) -> str | None:
    """Return `query` rewritten to use the emulation, or None if it does not refer to the catalog."""
    words = set(re.findall(r"\w+", query.lower()))  # Most queries need no parsing.
    if all(map(words.isdisjoint, (names.relations, names.functions, _SYSTEM_SCHEMAS, _OID_ALIAS_TYPES))):
        return None
    tree = parse_query(query)
    rewriter = _Rewriter(tree, names)
    if not rewriter.refers_to_catalog():
        return None
    rewriter.rewrite_tree(query)
    return format_query(tree)


class _Rewriter:
    def __init__(self, tree: Node, names: CatalogNames) -> None:
        self._names, self._root, self._nodes = names, tree["statements"][0]["node"], list(walk_nodes(tree))
        self._oid_alias_types: dict[int, str] = {}  # by id() of a rewritten expression
        tables = [node for node in self._nodes if node.get("type") == "BASE_TABLE"]
        cte_references = {id(table) for table in _find_cte_references(self._nodes, names.relations)}
        self._catalog_tables = [
            table
            for table in tables
            if id(table) not in cte_references and self._is_catalog_name(table, "relation", names.relations)
        ]

    def refers_to_catalog(self) -> bool:
        return bool(self._catalog_tables) or any(
            self._is_catalog_function(node)
            if node.get("class") == "FUNCTION"
            else node.get("class") == "TYPE" and self._is_catalog_name(node, "type", _OID_ALIAS_TYPES)
            for node in self._nodes
        )

    def rewrite_tree(self, query: str) -> None:
        outputs = [(node, _get_column_name(node), json.dumps(node)) for node in _list_outputs(self._root)]
        for table in self._catalog_tables:
            schema, name = _split_name(table)
            if (name := f"{schema}_{name}" if schema == "information_schema" else name) in self._names.relations:
                table["alias"] = table["alias"] or table["table_name"]
                _rename_node(table, name, CATALOG_DATABASE)
        rewriters = {
            "COLUMN_REF": self._rewrite_column,
            "FUNCTION": self._rewrite_function,
            "OPERATOR_CAST": self._rewrite_cast,
            "COLLATE": _rewrite_collation,
            "SELECT_NODE": self._rewrite_select,
            "TABLE_FUNCTION": self._rewrite_table_function,
        }
        for node in reversed(self._nodes):  # operands first
            if node.get("class") == "WINDOW" and _split_name(node)[0] == "pg_catalog":
                _rename_node(node, node["function_name"])
            elif isinstance(node_type := node.get("type"), str) and node_type in rewriters:
                rewriters[node_type](node)
        for node, name, original in outputs:
            self._convert_oid_to_name(node)
            is_renamed = json.dumps(node) != original or bool(self._catalog_tables)
            if is_renamed and node["class"] not in ("COLUMN_REF", "STAR"):
                node["alias"] = name
            if self._catalog_tables and quote_identifier(node["alias"]) not in query:
                node["alias"] = node["alias"].lower()  # as PostgreSQL folds an unquoted name

    def _is_catalog_name(self, node: Node, kind: str, catalog_names: frozenset[str]) -> bool:
        schema, name = _split_name(node)
        if schema:
            return schema in _SYSTEM_SCHEMAS
        return name in catalog_names and (kind, name) not in self._names.user_objects

    def _is_catalog_function(self, call: Node) -> bool:
        if not self._is_catalog_name(call, "function", self._names.functions):
            return False
        if _split_name(call) != ("", "current_setting") or len(call["arguments"]) != 1:
            return True
        # DuckDB has a function of this name, for its own settings.
        name = get_string_literal(get_arguments(call)[0])
        return bool(self._catalog_tables) if name is None else "." in name or name.lower() in self._names.settings

    def _rewrite_column(self, column: Node) -> None:
        path = column["column_names"]
        if self._catalog_tables and len(path) == 3 and path[0].lower() in _SYSTEM_SCHEMAS:
            del path[0]
        if path[-1].lower() in _REGPROC_COLUMNS and any(t["table_name"] == "pg_type" for t in self._catalog_tables):
            self._oid_alias_types[id(column)] = "regproc"

    def _rewrite_function(self, call: Node) -> None:
        (schema, name), arguments = _split_name(call), get_arguments(call)
        if name in self._names.functions and self._is_catalog_function(call):
            _rename_node(call, name, CATALOG_DATABASE)
            if name.removeprefix("to_") in _OID_ALIAS_TYPES:
                self._oid_alias_types[id(call)] = name.removeprefix("to_")
            return
        if schema in _SYSTEM_SCHEMAS:
            _rename_node(call, name)
        elif schema or ("function", name) in self._names.user_objects:
            return
        if name in _REGEX_OPERATORS and len(arguments) == 2:  # OPERATOR(pg_catalog.~)
            replace_node(call, build_expression(_REGEX_OPERATORS[name], *arguments))
        elif name == "json_build_object":
            _rename_node(call, "json_object")
        elif name == "unnest" and arguments:  # also the parse of = ANY(...)
            _rewrite_array_literal(arguments[0])
        elif name in ("||", "concat", "format"):
            for argument in arguments:
                self._convert_oid_to_name(argument)
            if name == "format" and arguments:
                _rewrite_format(call)

    def _rewrite_cast(self, cast: Node) -> None:
        operand, target = cast["child"], cast["type_expr"]
        type_name = _split_name(target)[1]
        is_oid_alias = type_name in _OID_ALIAS_TYPES and self._is_catalog_name(target, "type", _OID_ALIAS_TYPES)
        for node in walk_nodes(target):
            if node.get("class") == "TYPE" and self._is_catalog_name(node, "type", frozenset(_DUCKDB_TYPES)):
                name = _split_name(node)[1]
                _rename_node(node, _DUCKDB_TYPES.get(name, name))
        if is_oid_alias:
            template = f"{CATALOG_DATABASE}.__cast_to_oid('{type_name}', $1::VARCHAR)"
            replace_node(cast, build_expression(template, operand))
            self._oid_alias_types[id(cast)] = type_name
        elif type_name in ("varchar", "text", "name"):
            self._convert_oid_to_name(operand)
        elif type_name == "list":
            _rewrite_array_literal(operand)

    def _rewrite_select(self, select: Node) -> None:
        """In PostgreSQL's select list, generate_series returns rows. In DuckDB's, it returns a list."""
        for node in select["select_list"] if self._catalog_tables else []:
            if node["class"] == "FUNCTION" and _split_name(node)[1] == "generate_series":
                replace_node(node, build_expression("unnest($1)", node))

    def _rewrite_table_function(self, table: Node) -> None:
        """In PostgreSQL, any function can be in FROM, and the alias of one with a single column names that column."""
        call = table["function"]
        name = _split_name(call)[1]
        if not self._catalog_tables and name not in self._names.functions:
            return
        if name not in self._names.table_functions:
            alias = quote_identifier(table["alias"] or name)
            subquery = build_select(f"FROM (SELECT $1 AS {alias})", call)["from_table"]
            table["alias"] = table["alias"] or name
            replace_node(table, subquery | {"column_name_alias": table["column_name_alias"]})
        elif name in ("generate_series", "unnest") and table["alias"] and not table["column_name_alias"]:
            table["column_name_alias"] = [table["alias"]]

    def _convert_oid_to_name(self, node: Node) -> None:
        if type_name := self._oid_alias_types.pop(id(node), None):
            replace_node(node, build_expression(f"{CATALOG_DATABASE}.__cast_to_name('{type_name}', $1)", node))


def _split_name(node: Node) -> tuple[str, str]:
    """Return the lowercase schema and name of a table, function or type. The schema is "" if it is unqualified."""
    path: list[str] = ["", *node["qualified_name"]["path"]]
    return path[-2].lower(), path[-1].lower()


def _rename_node(node: Node, name: str, database: str = "") -> None:
    schema = "main" if database else ""
    node["qualified_name"] = {"path": [database, schema, name] if database else [name]}
    fields = dict.fromkeys(("table_name", "function_name", "type_name"), name)
    fields |= {"schema": schema, "schema_name": schema, "catalog": database, "catalog_name": database}
    node.update({key: value for key, value in fields.items() if key in node})


def _find_cte_references(nodes: list[Node], names: frozenset[str]) -> Iterator[Node]:
    """Yield the table references that resolve to a CTE with one of `names`."""
    for node in nodes:
        ctes = node["cte_map"]["map"] if "cte_map" in node else []
        for index, cte in enumerate(ctes):
            if (name := cte["key"].lower()) in names:
                is_recursive = cte["value"]["query_node"]["type"] == "RECURSIVE_CTE_NODE"
                scope = node | {"cte_map": ctes[index if is_recursive else index + 1 :]}
                tables = (child for child in walk_nodes(scope) if child.get("type") == "BASE_TABLE")
                yield from (table for table in tables if _split_name(table) == ("", name))


def _list_outputs(query: Node) -> list[Node]:
    """Return the expressions of the result's columns, in every branch of a set operation."""
    outputs, branches = [], [query]
    while branches:
        branch = branches.pop()
        outputs += branch.get("select_list", [])
        branches += branch.get("children", [])
    return outputs


def _get_column_name(node: Node) -> str:
    """Return the name that PostgreSQL gives a result column. An expression of COLUMNS(...) keeps DuckDB's names."""
    if node["alias"] or any(child.get("class") == "STAR" and child["columns"] for child in walk_nodes(node)):
        return str(node["alias"])
    fallback = _split_name(node["type_expr"])[1] if node["class"] == "CAST" else "?column?"
    while node["class"] in ("CAST", "COLLATE"):
        node = node["child"]
    if node["class"] == "COLUMN_REF":
        return str(node["column_names"][-1])
    if node["class"] in ("FUNCTION", "WINDOW") and not node.get("is_operator"):
        return str(node["function_name"]).lower().removesuffix("_star")
    return "case" if node["class"] == "CASE" else fallback


def _rewrite_collation(node: Node) -> None:
    if node["collation"].lower().removeprefix("pg_catalog.") in ("default", "c"):
        replace_node(node, node["child"])


def _rewrite_array_literal(node: Node) -> None:
    """Replace a string such as '{r,v}' with a list."""
    if (text := get_string_literal(node)) and text.startswith("{") and text.endswith("}"):
        element_type = "BIGINT" if text[1:-1].replace(",", "").isdecimal() else "VARCHAR"
        replace_node(node, build_expression(f"{quote_literal(f'[{text[1:-1]}]')}::{element_type}[]"))


def _rewrite_format(call: Node) -> None:
    """Expand PostgreSQL's format() to concat(). DuckDB's own has braces for placeholders, and is left unchanged."""
    template, *values = get_arguments(call)
    parts = re.split(r"(%[sIL%])", get_string_literal(template) or "")
    if not values or sum(part in _FORMAT_SPECIFIERS for part in parts) != len(values):
        return
    placeholders = (f"${number}" for number in range(1, len(values) + 1))
    operands = [
        _FORMAT_SPECIFIERS[part].format(next(placeholders))
        if part in _FORMAT_SPECIFIERS
        else quote_literal(part.replace("%%", "%"))
        for part in parts
    ]
    replace_node(call, build_expression(f"concat({', '.join(operands)})", *values))
