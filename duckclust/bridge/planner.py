"""The UDFs that run while DuckDB binds a call, and return the SQL that executes it.

`plan_call` validates the arguments and resolves the sources, `record_types` receives their column
types, and `build_query` validates the call against those types and builds the query.
"""

import itertools
import json
import threading
from collections.abc import Callable
from typing import Any

from duckclust.bridge import connections, signals
from duckclust.bridge.dask_source import list_source_paths
from duckclust.bridge.query_builder import build_call_query
from duckclust.bridge.request import Request
from duckclust.functions import catalog, read_survey
from duckclust.functions.duckclust_help import HELP_FUNCTION, build_help_query
from duckclust.functions.framework.engine_arguments import uses_dask
from duckclust.io.sources import SurveySource, build_source_query, is_self_describing, parse_survey_arguments
from duckclust.runtime.errors import ClusterError, format_error
from duckclust.runtime.quoting import quote_identifier, quote_literal
from duckclust.runtime.templates import render_template
from duckclust.schema.fields import ColumnMetadata
lazy from duckclust.io.survey import build_survey_query

type _ResolvedSource = tuple[str, dict[str, ColumnMetadata]]  # The query, and its columns' metadata.

_bind_counter = itertools.count()
_bind_state = threading.local()  # a query is bound on one thread


def plan_call(function: str, owner_id: str, arguments: str) -> str:
    return _build_or_raise_in_sql(function, lambda: _build_probe_query(function, owner_id, json.loads(arguments)))


def record_types(bind_id: int, struct_types: list[str]) -> str:
    _bind_state.recorded_types = bind_id, struct_types
    return "recorded"


def build_query(bind_id: int, request_json: str, preserves_order: bool) -> str:
    request = Request.parse(request_json)

    def build_bound_query() -> str:
        recorded_id, struct_types = _bind_state.recorded_types
        assert recorded_id == bind_id, "the sources were not bound first"
        return build_call_query(request._replace(struct_types=struct_types), preserves_order)

    return _build_or_raise_in_sql(request.function, build_bound_query)


def _build_or_raise_in_sql(function: str, build_sql: Callable[[], str]) -> str:
    try:
        return build_sql()
    except Exception as error:
        return f"FROM query(error({quote_literal(format_error(function, error))}))"  # Raises at bind time.


def _build_probe_query(name: str, owner_id: str, values: dict[str, Any]) -> str:
    if name == HELP_FUNCTION:
        return build_help_query(values["name"])
    search_directories = list(filter(None, values["__dc_search_path"].split(",")))
    function = catalog.FUNCTIONS[name]
    if function is read_survey.FUNCTION:
        return _resolve_survey(read_survey.validate_source(values), owner_id, search_directories, is_strict=True)[0]
    source = values[function.source_argument]
    if not isinstance(source, str) or not source.strip():
        raise ClusterError(
            f"{function.source_argument} is {quote_literal(source)[:60]}, but must name a table or a file, or be "
            f"the text of a query, as in {function.example}."
        )
    call, paths = function.validate_call(values), []
    explicit_arguments = call.explicit_arguments
    if uses_dask(call):
        with connections.open_cursor(owner_id) as cursor:
            paths = list_source_paths(cursor, source, search_directories)
        source = f"FROM read_parquet({quote_literal(paths[0])}) LIMIT 0"  # The workers check the other files.
    tables = {name: values[name] for name in function.list_table_arguments(explicit_arguments)}
    sources = {
        f"__dc_{key}": _resolve_source(text, owner_id, search_directories)
        for key, text in ({"source": source} | tables).items()
    }
    metadata = sources["__dc_source"][1]
    if codebook := explicit_arguments.get("codebook"):
        metadata = _read_codebook(codebook, owner_id, search_directories)
    request = Request(name, owner_id, explicit_arguments, signals.install_wakeup_fd(), [], metadata, paths)
    return render_template(
        "probe",
        sources=", ".join(f"{cte} AS ({query})" for cte, (query, _) in sources.items()),
        types=", ".join(f"typeof((SELECT struct_pack(*COLUMNS(*)) FROM {cte}))" for cte in sources),
        bind_id=quote_literal(next(_bind_counter)),
        call=quote_literal(json.dumps(request)),
    )


def _resolve_source(text: str, owner_id: str, search_directories: list[str]) -> _ResolvedSource:
    if arguments := parse_survey_arguments(text):
        # Column typing reports an ambiguous number format, and only if the column is a feature.
        return _resolve_survey(read_survey.validate_source(arguments), owner_id, search_directories, is_strict=False)
    return build_source_query(text), {}


def _read_codebook(text: str, owner_id: str, search_directories: list[str]) -> dict[str, ColumnMetadata]:
    if not parse_survey_arguments(text):
        raise ClusterError(
            f"codebook is {quote_literal(text)[:60]}, but must be a survey file's path or a call of read_survey, "
            "as in codebook := 'survey.sav'."
        )
    return _resolve_source(text, owner_id, search_directories)[1]


def _resolve_survey(
    source: SurveySource, owner_id: str, search_directories: list[str], is_strict: bool
) -> _ResolvedSource:
    if is_self_describing(source.path):
        return f"FROM {quote_identifier(source.path)}", {}
    with connections.open_cursor(owner_id) as cursor:
        return build_survey_query(cursor, source, search_directories, is_strict)
