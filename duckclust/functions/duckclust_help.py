"""`duckclust_help`: the arguments of every function. It has no source, so it is answered at bind time."""

from duckclust.functions.catalog import FUNCTIONS
from duckclust.functions.framework.specs import Argument, FunctionSpec
from duckclust.functions.framework.validators import make_choice_validator
from duckclust.runtime.quoting import quote_literal

HELP_FUNCTION = "duckclust_help"

_SOURCE_DESCRIPTIONS = {
    "source": "A table, view, CTE, data frame, file or the text of a query",
    "path": "A CSV, Excel, SPSS or Stata file, or a glob",
    "model": "The result of cluster_fit, as any kind of source",
    "tree": "The result of hclust_tree, as any kind of source",
}


def format_default(argument: Argument) -> str:
    return argument.default_text or quote_literal(argument.default)


def build_help_query(name: str | None) -> str:
    """Return the query that lists the arguments of function `name`, or of all functions."""
    if name is not None:
        name = make_choice_validator([*FUNCTIONS, HELP_FUNCTION])("function", name)
    rows = [row for function in FUNCTIONS.values() for row in _list_arguments(function)]
    rows.append((HELP_FUNCTION, "name", "all", "The function whose arguments to list"))
    values = ", ".join(f"({', '.join(map(quote_literal, row))})" for row in rows if name in (None, row[0]))
    return f'FROM (VALUES {values}) AS help("function", argument, default_value, description)'


def _list_arguments(function: FunctionSpec) -> list[tuple[str, str, str, str]]:
    source = f"{_SOURCE_DESCRIPTIONS[function.source_argument]}. {function.description}: FROM {function.example}"
    return [(function.name, function.source_argument, "required", source)] + [
        (function.name, argument.name, format_default(argument), argument.description)
        for argument in function.arguments
        if not argument.hidden
    ]
