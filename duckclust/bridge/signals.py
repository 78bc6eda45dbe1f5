"""Makes SIGINT (Ctrl-C) visible to DuckDB's worker threads.

Python runs signal handlers on the main thread only, and DuckDB 2.0 can block that thread while a
worker polls. The wake-up descriptor is written immediately, from any thread. It is process-wide,
so it is installed only if no other is set.
"""

import contextlib
import signal
import socket
import threading
from functools import cache


@cache
def _get_wakeup_sockets() -> tuple[socket.socket, socket.socket]:
    reader, writer = socket.socketpair()
    reader.setblocking(False)
    writer.setblocking(False)
    return reader, writer


def install_wakeup_fd() -> bool:
    """Install the wake-up descriptor, and return whether SIGINT should cancel this thread's next query."""
    if threading.current_thread() is not threading.main_thread():
        return False
    if signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        return False
    wakeup_fd = _get_wakeup_sockets()[1].fileno()
    previous_fd = signal.set_wakeup_fd(wakeup_fd, warn_on_full_buffer=False)
    if previous_fd not in (-1, wakeup_fd):
        signal.set_wakeup_fd(previous_fd)
    return True


def consume_sigint() -> bool:
    """Whether SIGINT arrived since the previous call."""
    signal_numbers = b""
    with contextlib.suppress(BlockingIOError):
        while True:
            signal_numbers += _get_wakeup_sockets()[0].recv(4096)
    return signal.SIGINT in signal_numbers
