"""Handle SIGINT, SIGTERM and SIGHUP while the main thread is blocked in a DuckDB query."""

import os
import shutil
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from duckclust.bridge import signals


@contextmanager
def interrupt_on_sigint(interrupt_query: Callable[[], None]) -> Iterator[None]:
    """On SIGINT, call `interrupt_query`, which unblocks the main thread."""
    with _dispatch_signals({signal.SIGINT: lambda _: interrupt_query()} if _can_handle_signals() else {}):
        yield


@contextmanager
def remove_on_termination(directory: Path) -> Iterator[None]:
    """On SIGTERM or SIGHUP, remove `directory` and exit with 128 + the signal number."""

    def terminate_process(number: int, frame: object = None) -> None:
        for _ in range(2):  # DuckDB can create the output file during the first pass.
            shutil.rmtree(directory, ignore_errors=True)
        os._exit(128 + number)

    handled_signals = [
        number
        for number in ((signal.SIGTERM, signal.SIGHUP) if _can_handle_signals() else ())
        if signal.getsignal(number) is signal.SIG_DFL  # nohup sets SIGHUP to SIG_IGN
    ]
    with _dispatch_signals(dict.fromkeys(handled_signals, terminate_process)):
        try:
            for number in handled_signals:
                signal.signal(number, terminate_process)
            yield
        finally:
            for number in handled_signals:
                signal.signal(number, signal.SIG_DFL)


def _can_handle_signals() -> bool:
    return os.name == "posix" and threading.current_thread() is threading.main_thread()


@contextmanager
def _dispatch_signals(handlers: dict[int, Callable[[int], None]]) -> Iterator[None]:
    """Call `handlers` on a second thread, which reads signal numbers from the wake-up descriptor.

    Python runs its own handlers on the main thread, which can be blocked for a whole query. Each
    number is forwarded to the previous descriptor, so these contexts nest.
    """
    if not handlers:
        yield
        return

    def read_signals() -> None:
        while data := os.read(read_fd, 1):
            if previous_fd != -1:
                with suppress(BlockingIOError):
                    os.write(previous_fd, data)
            if handler := handlers.get(data[0]):
                handler(data[0])

    signals.install_wakeup_fd()  # Installs the descriptor that running fits poll for SIGINT.
    read_fd, write_fd = os.pipe()
    os.set_blocking(write_fd, False)
    previous_fd = signal.set_wakeup_fd(write_fd, warn_on_full_buffer=False)
    dispatcher = threading.Thread(target=read_signals, name="duckclust-signals", daemon=True)
    dispatcher.start()
    try:
        yield
    finally:
        signal.set_wakeup_fd(previous_fd, warn_on_full_buffer=False)
        os.close(write_fd)
        dispatcher.join()
        os.close(read_fd)
