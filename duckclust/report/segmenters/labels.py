"""What a stored model and a label column share: rows whose labels come from an earlier fit."""

from typing import Any

from duckclust.functions import catalog
from duckclust.functions.framework.method_spec import MethodSpec
from duckclust.report.columns import SourceTyping
from duckclust.report.queries import Script, read_schema
from duckclust.runtime.errors import ClusterError, format_names
from duckclust.runtime.quoting import quote_literal
from duckclust.schema import settings
from duckclust.schema.column_arguments import build_options
from duckclust.schema.fields import Schema

_TYPING_ARGUMENTS = ("categorical", "ordinal", "levels", "missing_values")


def merge_arguments(settings_texts: list[str], schema: Schema, explicit: dict[str, Any]) -> dict[str, Any]:
    """Return the fit's arguments, overridden by `explicit`. Its groups and descriptor types add to the fit's."""
    if "columns" in explicit:  # Another basis, to which the fit's choices for its own columns do not apply.
        explicit = {"categorical": [], "ordinal": [], "column_weights": {}} | explicit
        return settings.read_arguments(settings_texts, schema, explicit)
    additive_names = [name for name in ("by", *_TYPING_ARGUMENTS) if explicit.get(name)]
    overrides = {name: value for name, value in explicit.items() if name not in additive_names}
    arguments = settings.read_arguments(settings_texts, schema, overrides)
    options, basis = build_options(explicit, schema), arguments["columns"]
    for name in (*additive_names, "exclude"):
        value, inherited = getattr(options, name), arguments.get(name)
        if name in ("levels", "missing_values") and inherited and not isinstance(value, dict):
            raise ClusterError(f'{name} would also change the basis variables. Give a map, such as {{"age": [99]}}.')
        # A later wave can add a word to a scale, so `levels` may name any column.
        if name != "levels" and (isinstance(value, dict) or name != "missing_values"):
            names = [schema.get_field(column, name).name for column in value]
            if conflicts := [column for column in names if column in basis]:
                raise ClusterError(
                    f"{name} names {format_names(conflicts)}, from which the segments were made. "
                    "Name only other columns."
                )
        if isinstance(value, dict):
            by_column = dict.fromkeys(basis, inherited) if isinstance(inherited, list) else inherited
            value = (by_column or {}) | value
        elif name in ("by", "categorical", "ordinal"):
            value = list(dict.fromkeys([*(inherited or []), *names]))
        arguments[name] = value
    return arguments


def find_method(method_arguments: dict[str, Any]) -> MethodSpec | None:
    """Return None for a format that does not record the method, or a rule that is not a clustering method."""
    return next((method for method in catalog.METHODS if method.name == method_arguments.get("method")), None)


def copy_segments(script: Script, table: str, typing: SourceTyping, method_arguments: dict[str, Any]) -> None:
    """Create `segments` from labelled rows, with the settings that the report resolved instead of the fit's."""
    schema, select = read_schema(script.con, table), "*"
    if settings.SETTINGS_COLUMN in schema:
        select += f" EXCLUDE ({settings.SETTINGS_COLUMN})"
    if typing.basis:
        codes = {column.name: column.missing_values for column in typing.basis}
        text = settings.format_settings(schema, build_options(typing.fit_arguments, schema), codes)
        select += f", {quote_literal(text + settings.format_method(method_arguments))} AS {settings.SETTINGS_COLUMN}"
    script.run_template("copy_segments", select=select, rows=table)


def fetch_user_names(script: Script) -> dict[int, str]:
    """Return the `cluster_name` of each label of `segments` that has exactly one."""
    query = "SELECT cluster, min(cluster_name) FROM segments WHERE cluster IS NOT NULL GROUP BY cluster"
    return dict(script.con.execute(query + " HAVING count(DISTINCT cluster_name) = 1").fetchall())
