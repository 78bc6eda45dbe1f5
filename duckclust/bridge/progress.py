"""A one-line progress bar, for a terminal or a notebook, once a call has taken two seconds."""

import shutil
import sys
import time
from typing import TextIO

_DELAY_SECONDS, _REFRESH_SECONDS = 2.0, 0.2


def _get_output_stream() -> TextIO | None:
    if "ipykernel" in sys.modules:
        return sys.stdout
    return sys.stderr if sys.stderr and sys.stderr.isatty() else None


class ProgressBar:
    def __init__(self, function: str, enabled: bool) -> None:
        self._function, self._stream = function, _get_output_stream() if enabled else None
        self._start_time = time.monotonic()
        self._next_refresh, self._line_length = self._start_time + _DELAY_SECONDS, 0

    def show(self, stage: str, fraction: float | None) -> None:
        now = time.monotonic()
        if not self._stream or now < self._next_refresh:
            return
        from tqdm import tqdm

        self._next_refresh = now + _REFRESH_SECONDS
        self._draw_line(
            tqdm.format_meter(
                fraction or 0.0,
                1.0,
                now - self._start_time,
                ncols=min(shutil.get_terminal_size().columns, 80) - 1,
                prefix=f"{self._function}: {stage}",
                ascii="utf" not in (self._stream.encoding or "").lower(),
                bar_format="{desc} {elapsed}" if fraction is None else "{l_bar}{bar}| {elapsed}",
            )
        )

    def close(self) -> None:
        if self._line_length:
            self._draw_line("")
        self._stream = None

    def _draw_line(self, line: str) -> None:
        if stream := self._stream:
            stream.write("\r" + line.ljust(self._line_length) + ("" if line else "\r"))
            stream.flush()
            self._line_length = len(line)
