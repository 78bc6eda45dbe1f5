"""One client's settings and transaction status. The database is read-only, so only settings roll back."""

import shlex
from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

from duckclust.serve.errors import LIMIT_EXCEEDED, SYNTAX_ERROR, PostgresError
from duckclust.serve.setting_table import MILLISECOND_UNITS, SETTINGS, parse_quantity

IDLE, OPEN, FAILED = b"I", b"T", b"E"
_MAX_CUSTOM_SETTINGS = 100  # those with a dot in their name, per connection
_MAX_SETTING_LENGTH = 1000  # characters of a name and its value
_MAX_SAVEPOINTS = 1000  # Older ones are dropped: pgJDBC's autosave never releases any.
_CONNECTION_PARAMETERS = ("user", "database", "options")


class _Values(NamedTuple):
    """Values that differ from those at login. The dicts are never mutated, so snapshots share them."""

    session: Mapping[str, str]
    local: Mapping[str, str]  # until the end of the transaction


class SessionState:
    """Outside a transaction block, the messages up to each Sync form an implicit transaction."""

    def __init__(self, startup_parameters: Mapping[str, str]) -> None:
        self.status = IDLE
        self._initial_values = {name: setting.default for name, setting in SETTINGS.items()}
        self._values = self._committed_values = _Values({}, {})
        self._savepoints: deque[tuple[str, _Values]] = deque(maxlen=_MAX_SAVEPOINTS)
        self._reported_values: dict[str, str] = {}
        for name, value in _list_startup_settings(startup_parameters):
            self.set_value(name, value)
        self._initial_values |= self._values.session
        self._values = self._committed_values

    def get_values(self) -> dict[str, str]:
        """Return every setting's value in force, by lowercase name."""
        values = self._initial_values | dict(self._values.session)
        values["transaction_isolation"] = values["default_transaction_isolation"]
        return values | dict(self._values.local)

    def get_value(self, name: str) -> str:
        if (value := self.get_values().get(name.lower())) is None:
            raise _make_unknown_setting_error(name)
        return value

    def get_statement_timeout(self) -> float | None:
        """Return statement_timeout in seconds, or None if it is disabled."""
        return parse_quantity(self.get_value("statement_timeout"), MILLISECOND_UNITS) / 1000 or None

    def set_value(self, name: str, text: str | None, is_local: bool = False) -> None:
        """A `text` of None restores the value at login."""
        name = name.lower()
        if name not in SETTINGS and "." not in name:
            raise _make_unknown_setting_error(name)
        is_full = len(self.get_values().keys() | {name}) > len(SETTINGS) + _MAX_CUSTOM_SETTINGS
        if is_full or len(name) + len(text or "") > _MAX_SETTING_LENGTH:
            raise PostgresError(
                LIMIT_EXCEEDED,
                f'cannot set "{name[:63]}": the limits are {_MAX_CUSTOM_SETTINGS} custom settings, '
                f"and {_MAX_SETTING_LENGTH:,} characters for a name and its value.",
            )
        if text is None:
            value = self._initial_values.get(name, "")
        else:
            value = SETTINGS[name].parse_value(text) if name in SETTINGS else text
        session, local = self._values
        if is_local or (name.startswith("transaction_") and name != "transaction_timeout"):
            self._values = _Values(session, {**local, name: value})
        else:
            self._values = _Values({**session, name: value}, {key: local[key] for key in local.keys() - {name}})

    def reset_values(self) -> None:
        self._values = _Values({}, {})

    def collect_changed_reports(self) -> dict[str, str]:
        """Return the reported settings whose value has changed since the previous call."""
        values = {
            SETTINGS[k].name: v for k, v in self.get_values().items() if k in SETTINGS and SETTINGS[k].is_reported
        }
        changed_values = {name: value for name, value in values.items() if self._reported_values.get(name) != value}
        self._reported_values = values
        return changed_values

    def end_transaction(self, is_commit: bool) -> None:
        if is_commit:
            self._committed_values = _Values(self._values.session, {})
        self._values, self.status = self._committed_values, IDLE
        self._savepoints.clear()

    def add_savepoint(self, name: str) -> None:
        self._savepoints.append((name, self._values))

    def release_savepoint(self, name: str) -> _Values:
        """Remove the latest savepoint called `name` and all later ones. Return the values that it saved."""
        if all(name != saved_name for saved_name, _ in reversed(self._savepoints)):
            raise PostgresError("3B001", f'savepoint "{name}" does not exist')
        while (savepoint := self._savepoints.pop())[0] != name:
            pass
        return savepoint[1]

    def restore_savepoint(self, name: str) -> None:
        self._values, self.status = self.release_savepoint(name), OPEN
        self.add_savepoint(name)


def _make_unknown_setting_error(name: str) -> PostgresError:
    message = f'unrecognized configuration parameter "{name[:63]}". DuckDB\'s own settings are locked.'
    return PostgresError("42704", message)


def _list_startup_settings(parameters: Mapping[str, str]) -> list[tuple[str, str]]:
    """Return (name, value) for each `-c name=value` or `--name=value` in `options`, then the other parameters."""
    lexer = shlex.shlex(parameters.get("options", ""), posix=True)
    lexer.whitespace_split, lexer.quotes, lexer.commenters = True, "", ""  # Only a backslash escapes.
    settings = []
    for argument in lexer:
        assignment = next(lexer, "") if argument == "-c" else argument[2:]
        name, separator, value = assignment.partition("=")
        if not separator or not argument.startswith(("-c", "--")):
            raise PostgresError(SYNTAX_ERROR, f'invalid startup option "{argument}". Use -c name=value.')
        settings.append((name.replace("-", "_"), value))
    ignored_names = {name for name in parameters if name in _CONNECTION_PARAMETERS or name.startswith("_pq_.")}
    return settings + [(name, value) for name, value in parameters.items() if name not in ignored_names]
