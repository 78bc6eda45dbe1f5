"""Exception types and error message formatting."""

import difflib
import traceback
from collections.abc import Iterable
from pathlib import Path


class ClusterError(Exception):
    """An error that the user can correct. The message gives the cause, then the fix."""


class InfeasibleClusterCountError(ClusterError):
    """The rows cannot be partitioned into the requested number of clusters."""


class TooFewRowsError(InfeasibleClusterCountError):
    def __init__(self, k: int, distinct_count: int) -> None:
        noun = "row" if distinct_count == 1 else "rows"
        super().__init__(
            f"k is {k}, but the source has only {distinct_count} distinct {noun}. Use k := {distinct_count} or less."
        )
        self.distinct_count = distinct_count


class CancelledError(Exception):
    """The calling query was interrupted or closed."""


def format_names(names: Iterable[object], max_count: int = 8) -> str:
    """Join `names` with commas, truncated after `max_count`."""
    texts = [str(name) for name in names]
    suffix = f" and {len(texts) - max_count:,} more" if len(texts) > max_count else ""
    return ", ".join(texts[:max_count]) + suffix


def format_suggestion(name: str, candidates: Iterable[str]) -> str:
    """Return ' Did you mean x?' if a candidate is similar to `name`, otherwise ''."""
    spellings = {candidate.lower(): candidate for candidate in candidates}
    matches = difflib.get_close_matches(name.lower(), spellings, n=1)
    return f" Did you mean {spellings[matches[0]]}?" if matches else ""


def format_error(function_name: str, error: BaseException) -> str:
    """Return the single-line message shown to the user."""
    if isinstance(error, ClusterError):
        cause = str(error)
    elif isinstance(error, KeyboardInterrupt | CancelledError):
        cause = "interrupted."
    elif isinstance(error, MemoryError):
        cause = "the machine ran out of memory. Lower memory_limit, so that rows spill to disk."
    else:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        location = f"{Path(frame.filename).name}:{frame.lineno}"
        cause = f"internal error at {location} ({type(error).__name__}: {error}). Please report it."
    return " ".join(f"{function_name}: {cause}".splitlines())


def format_single_line(error: BaseException) -> str:
    """Return the message on one line, without DuckDB's query excerpt and 'Invalid Input Error' prefix."""
    message = str(error).split("\n\nLINE ")[0].removeprefix("Invalid Input Error: ")
    return " ".join(message.split())
