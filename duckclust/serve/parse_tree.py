"""DuckDB's parse tree of a query, as JSON values."""

import json
import threading
from collections.abc import Iterator
from typing import Any

import duckdb

from duckclust.serve.errors import READ_ONLY_MESSAGE, READ_ONLY_TRANSACTION, SYNTAX_ERROR, PostgresError

type Node = dict[str, Any]

_parser_lock = threading.Lock()
_parser = duckdb.connect(config={"threads": 1, "enable_external_access": False})


def parse_query(query: str) -> Node:
    """Return the tree of `query`, which must be one SELECT statement."""
    with _parser_lock:
        [(text,)] = _parser.execute("SELECT json_serialize_sql(?::VARCHAR)", [query]).fetchall()
    try:
        tree: Node = json.loads(text)
    except RecursionError:
        raise PostgresError(SYNTAX_ERROR, "the query is nested too deeply. Split it into CTEs.") from None
    if tree["error"] and tree["error_type"] == "parser":
        raise PostgresError(SYNTAX_ERROR, " ".join(tree["error_message"].split()))
    if tree["error"] or len(tree["statements"]) != 1:
        raise PostgresError(READ_ONLY_TRANSACTION, READ_ONLY_MESSAGE)
    return tree


def format_query(tree: Node) -> str:
    """The inverse of `parse_query`."""
    with _parser_lock:
        [(text,)] = _parser.execute("SELECT json_deserialize_sql(?::VARCHAR)", [json.dumps(tree)]).fetchall()
    return str(text)


def walk_nodes(tree: Any) -> Iterator[Node]:
    """Yield every JSON object in `tree`, each before its descendants."""
    stack = [tree]
    while stack:
        node = stack.pop()
        if isinstance(node, dict):
            yield node
            stack.extend(node.values())
        elif isinstance(node, list):
            stack.extend(node)


def get_string_literal(node: Node) -> str | None:
    match node:
        case {"class": "CONSTANT", "literal": {"kind": "STRING", "text": str(text)}}:
            return text
    return None


def get_arguments(call: Node) -> list[Node]:
    return [argument["expression"] for argument in call["arguments"]]


def build_select(template: str, *operands: Node) -> Node:
    """Return the SELECT node of `template`, with the operands in place of $1, $2 and so on."""
    select: Node = parse_query(template)["statements"][0]["node"]
    for node in [node for node in walk_nodes(select) if node.get("class") == "PARAMETER"]:
        replace_node(node, operands[int(node["identifier"]) - 1])
    return select


def build_expression(template: str, *operands: Node) -> Node:
    expression: Node = build_select(f"SELECT {template}", *operands)["select_list"][0]
    return expression


def replace_node(node: Node, replacement: Node) -> None:
    """Overwrite `node` in place, keeping its alias."""
    contents = replacement | {"alias": node["alias"]}
    node.clear()
    node.update(contents)
