"""Avoids creating a Python thread state on DuckDB's threads for every batch."""

import ctypes
import threading

_thread_local = threading.local()  # lives as long as the thread state


def retain_thread_state() -> None:
    """Python frees a foreign thread's state when its last `PyGILState_Ensure` is released.

    This call is never released, so the state leaks when the thread exits. Use it only for long reads.
    """
    if not hasattr(_thread_local, "gil_state"):
        _thread_local.gil_state = ctypes.pythonapi.PyGILState_Ensure()
