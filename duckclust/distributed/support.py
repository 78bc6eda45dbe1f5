"""The arguments that cannot run on Dask. It is checked at bind time, so it imports neither numba nor dask."""

from collections.abc import Mapping
from typing import Any

from duckclust.runtime.quoting import quote_literal
from duckclust.schema.options import Options

SUPPORTED_METHODS = ("kmeans", "clara", "gmm", "latent_class")


def find_unsupported(options: Options, method_name: str, arguments: Mapping[str, Any]) -> str | None:
    """Return the error message for the first unsupported argument, or None. `arguments` are the explicit ones."""
    if method_name not in SUPPORTED_METHODS:
        return (
            f"method {quote_literal(method_name)} cannot run with engine := 'dask'. "
            f"Use one of {', '.join(SUPPORTED_METHODS)}, or the local engine."
        )
    conditions = {
        "by": bool(options.by),
        "transpose": options.transpose,
        "metric 'precomputed'": options.metric == "precomputed",
        "init": "init" in arguments,
    }
    if argument := next((name for name, is_unsupported in conditions.items() if is_unsupported), None):
        return f"{argument} cannot run with engine := 'dask'. Leave it out, or use the local engine."
    return None
