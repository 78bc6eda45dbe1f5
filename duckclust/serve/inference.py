"""Infer the types of a query's undeclared parameters from DuckDB's plan.

DuckDB reports no plan if any parameter's type is ambiguous. Each parameter is therefore replaced by a
marker, a literal that can be found in the plan, and takes the type to which DuckDB casts its marker.
"""

import contextlib
import json
from collections.abc import Callable, Mapping

from duckclust.runtime.quoting import quote_literal
from duckclust.serve.errors import PostgresError
from duckclust.serve.parameters import ParameterizedText, get_oid
from duckclust.serve.parse_tree import Node, build_expression, format_query, parse_query, walk_nodes
from duckclust.serve.types import JSON

_MAX_SEPARATE_PARAMETERS = 16  # Each takes up to 7 bindings of the query.
# Arithmetic rejects a string. The narrowest number is cast to the other operand's type, as in PostgreSQL.
# random() prevents constant folding.
_OPERAND_TYPE, _OPERAND_TEMPLATE = "TINYINT", "CASE WHEN random() < 1 THEN CAST({} AS TINYINT) END"
_CONSTANT_SAMPLES = {
    "VARCHAR": "'1'",
    "DOUBLE": "0.5",
    "BIGINT": "2",
    "INTEGER": "2",
    "INTERVAL": "'1 day'",
    "TIMESTAMP": "'2000-01-01'",
}


def infer_parameter_types(text: ParameterizedText, bind_query: Callable[[str], str]) -> None:
    """Set every unknown OID in `text`. `bind_query` returns json_serialize_plan of a query."""
    parameters = text.parameters
    for index, type_name in _find_cast_types(text, bind_query).items():
        parameters[index].oid = get_oid(type_name)
    unknown_indices = [index for index in sorted(set(text.indices.values())) if not parameters[index].oid]
    type_names: dict[int, str] = {}

    def render_sample(index: int) -> str:
        parameter = parameters[index]
        if not parameter.oid:
            type_name = type_names.get(index, "")
            return f"CAST({_CONSTANT_SAMPLES[type_name]} AS {type_name})" if type_name in _CONSTANT_SAMPLES else "NULL"
        sample, cast = parameter.get_sample(), parameter.get_cast()
        literal = quote_literal(sample) if isinstance(sample, str | int | float) else "NULL"
        return f"CAST({literal} AS {cast})" if cast and index not in text.list_indices else literal

    def build_plan(replacements: Mapping[int, str]) -> Node | None:
        query = text.render(lambda index: replacements.get(index) or render_sample(index), text.list_indices)
        return _load_plan(bind_query, query)

    def find_types(indices: list[int]) -> dict[int, str]:
        markers = {_make_marker(index): index for index in indices}
        literals = {index: quote_literal(marker) for marker, index in markers.items()}
        literals |= {i: _OPERAND_TEMPLATE.format(literals[i]) for i in text.operand_indices & literals.keys()}
        found_types = _read_marker_types(build_plan(literals), markers)
        return {index: "INTEGER" if name == _OPERAND_TYPE else name for index, name in found_types.items()}

    type_names |= find_types(unknown_indices) if unknown_indices else {}
    # DuckDB evaluates some arguments as it binds, such as range's, which removes or rejects their markers.
    for index in [index for index in unknown_indices if index not in type_names][:_MAX_SEPARATE_PARAMETERS]:
        type_names |= find_types([index]) if len(unknown_indices) > 1 else {}
        for type_name, sample in _CONSTANT_SAMPLES.items():
            if index not in type_names and build_plan({index: f"CAST({sample} AS {type_name})"}):
                type_names[index] = type_name
    for index, parameter in enumerate(parameters):
        type_name = type_names.get(index, "VARCHAR") + "[]" * (index in text.list_indices)
        parameter.oid = parameter.oid or get_oid(type_name)


def _find_cast_types(text: ParameterizedText, bind_query: Callable[[str], str]) -> dict[int, str]:
    """Bind the explicit casts on their own, since DuckDB folds a cast of a literal in a function's argument."""
    tree, casts, markers = parse_query(text.render(lambda index: f"${index + 1}")), [], {}
    for node in walk_nodes(tree):
        match node:
            case {"class": "CAST", "child": {"class": "PARAMETER", "identifier": str(number)}} if number.isdecimal():
                if 0 <= (index := int(number) - 1) < text.used_count and not text.parameters[index].oid:
                    markers[_make_marker(index)] = index
                    casts.append(node | {"child": build_expression(quote_literal(_make_marker(index)))})
    if not casts:
        return {}
    tree = parse_query("SELECT 1")
    tree["statements"][0]["node"]["select_list"] = casts
    return _read_marker_types(_load_plan(bind_query, format_query(tree)), markers)


def _load_plan(bind_query: Callable[[str], str], query: str) -> Node | None:
    with contextlib.suppress(PostgresError, RecursionError):
        plan: Node = json.loads(bind_query(query))
        return None if plan["error"] else plan
    return None


def _make_marker(index: int) -> str:
    """Return a string that is a valid number, and whose trailing whitespace encodes `index`."""
    return "1" + f"{index:016b}".replace("0", " ").replace("1", "\t")


def _read_marker_types(plan: Node | None, markers: Mapping[str, int]) -> dict[int, str]:
    """Return the type of a cast of each marker in `plan`, or VARCHAR for a marker that is never cast."""
    cast_types: dict[int, str] = {}
    found_indices = set()
    for node in walk_nodes(plan):
        match node:
            case {"type": "OPERATOR_CAST", "children": [{"case_checks": [{"then_expr": {"children": [operand]}}]}]}:
                pass
            case {"type": "OPERATOR_CAST", "children": [operand]}:
                pass
            case _:
                operand = node
        match operand:
            case {"expression_class": "BOUND_CONSTANT", "value": {"value": str(marker)}} if marker in markers:
                found_indices.add(markers[marker])
                if operand is not node:
                    cast_type = node["return_type"]
                    element_type = (cast_type.get("type_info") or {}).get("child_type")
                    type_name = f"{element_type['id']}[]" if element_type else cast_type["id"]
                    cast_types.setdefault(markers[marker], type_name)
    # A struct or map is sent as JSON, but read from DuckDB's own notation.
    scalar_types = {index: name for index, name in cast_types.items() if get_oid(name) != JSON.oid}
    return dict.fromkeys(found_indices, "VARCHAR") | scalar_types
