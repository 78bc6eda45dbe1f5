"""The arguments that move a fit to a Dask cluster, and their bind-time checks."""

import re
from typing import Any

from duckclust.distributed.support import find_unsupported
from duckclust.functions.framework import validators
from duckclust.functions.framework.specs import Argument, FunctionCall
from duckclust.runtime.errors import ClusterError
from duckclust.runtime.quoting import quote_literal
from duckclust.schema.options import Options

_ADDRESS = re.compile(r"(?:\w+://)?[^\s/]+:(?P<port>\d{1,5})(?:/\S*)?|inproc://\S+")


def _validate_address(name: str, value: Any) -> str:
    match = isinstance(value, str) and _ADDRESS.fullmatch(value)
    if not match or int(match["port"] or 0) > 65_535:
        raise ClusterError(
            f"{name} is {quote_literal(value)[:60]}, but must be a host and a port, as in 'tcp://127.0.0.1:8786'."
        )
    return value


ENGINE_ARGUMENTS = (
    Argument(
        "engine",
        validators.make_choice_validator(("local", "dask")),
        "'dask' fits Parquet files on a Dask cluster, whose workers read the rows",
        default_text="'local', unless scheduler is given",
    ),
    Argument(
        "scheduler",
        _validate_address,
        "The address of a Dask scheduler",
        default_text="the current client's, or else a local cluster",
    ),
)


def uses_dask(call: FunctionCall) -> bool:
    return call.get("engine") == "dask" or call.get("scheduler") is not None


def check_engine_arguments(call: FunctionCall) -> None:
    if call["scheduler"] and call["engine"] == "local":
        raise ClusterError("scheduler belongs to engine := 'dask', and engine is 'local'. Leave one of them out.")


def check_dask_support(call: FunctionCall, options: Options) -> None:
    """Reject a method or an argument that cannot run on Dask."""
    if message := find_unsupported(options, call.method.name, call.explicit_arguments):
        raise ClusterError(message)
