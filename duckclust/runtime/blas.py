"""Limits BLAS to one thread while any fit runs, because the executor's threads supply the parallelism."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_active_fit_count = 0
_limiter: Any = None


@cache
def _get_controller() -> Any:
    return ThreadpoolController()


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """The limit is process-wide, so the first fit to enter sets it and the last to exit restores it."""
    global _active_fit_count, _limiter
    with _lock:
        if not _active_fit_count:
            _limiter = _get_controller().limit(limits=1, user_api="blas")
        _active_fit_count += 1
    try:
        yield
    finally:
        with _lock:
            _active_fit_count -= 1
            if not _active_fit_count:
                _limiter.restore_original_limits()
