"""Parse the PostgreSQL statements that DuckDB must not receive: transactions, settings, cursors and COPY."""

import contextlib
from collections.abc import Callable, Container

from duckclust.serve import commands
from duckclust.serve.commands import Command
from duckclust.serve.errors import FEATURE_NOT_SUPPORTED, READ_ONLY_TRANSACTION, PostgresError
from duckclust.serve.setting_table import ISOLATION_LEVELS
from duckclust.serve.tokens import TokenReader

_SETTING_PHRASES = {
    "TIME ZONE": "timezone",
    "TRANSACTION ISOLATION LEVEL": "transaction_isolation",
    "NAMES": "client_encoding",
    "SCHEMA": "search_path",
}
_SETTING_FUNCTION_ARITIES = {"set_config": 3, "current_setting": 1}


def parse_command(text: str, setting_names: Container[str]) -> Command:
    """SHOW of anything but one of `setting_names` is a query, as in SHOW TABLES."""
    if not text:
        return commands.NoOp("")
    keyword = TokenReader(text[:20]).accept(*_PARSERS, "SHOW", "SELECT")
    if not keyword or (keyword == "SELECT" and "set_config" not in text.lower()):
        return commands.Select(text)
    reader = TokenReader(text[len(keyword) :])
    if keyword in _PARSERS:
        command = _PARSERS[keyword](reader, keyword)
        reader.expect_end()
        return command
    with contextlib.suppress(PostgresError):
        if keyword == "SHOW" and (name := _read_setting_name(reader)) in setting_names and reader.is_at_end():
            return commands.Show(name)
        if keyword == "SELECT":
            calls = reader.read_list(lambda: _read_setting_call(reader))
            if reader.is_at_end() and any(call.function_name == "set_config" for call in calls):
                return commands.SelectSettings(calls)
    return commands.Select(text)


def _parse_begin(reader: TokenReader, keyword: str) -> Command:
    reader.accept("WORK", "TRANSACTION")
    return commands.Begin("BEGIN" if keyword == "BEGIN" else "START TRANSACTION", _read_transaction_modes(reader))


def _read_transaction_modes(reader: TokenReader, prefix: str = "") -> dict[str, str | None]:
    """Return the settings that the modes change. Drivers send READ WRITE by default, and writes still fail."""
    settings: dict[str, str | None] = {}
    while not reader.is_at_end():
        if reader.accept("ISOLATION LEVEL"):
            settings[f"{prefix}transaction_isolation"] = reader.expect(*map(str.upper, ISOLATION_LEVELS))
        else:
            reader.expect("READ ONLY", "READ WRITE", "DEFERRABLE", "NOT DEFERRABLE", ",")
    return settings


def _parse_transaction_end(reader: TokenReader, keyword: str) -> Command:
    reader.accept("WORK", "TRANSACTION")
    if keyword == "ROLLBACK" and reader.accept("TO SAVEPOINT", "TO"):
        return commands.Savepoint("ROLLBACK", reader.read_identifier())
    is_chained = reader.accept("AND CHAIN", "AND NO CHAIN") == "AND CHAIN"
    return commands.EndTransaction(keyword in ("COMMIT", "END"), is_chained)


def _parse_savepoint(reader: TokenReader, keyword: str) -> Command:
    if keyword == "SAVEPOINT":
        return commands.Savepoint("SAVEPOINT", reader.read_identifier())
    reader.accept("SAVEPOINT")
    return commands.Savepoint("RELEASE", reader.read_identifier())


def _parse_set(reader: TokenReader, _: str) -> Command:
    if reader.accept("SESSION CHARACTERISTICS AS TRANSACTION"):
        return commands.Set("SET", _read_transaction_modes(reader, "default_"))
    if reader.accept("SESSION AUTHORIZATION DEFAULT"):
        return commands.NoOp("SET")
    # GLOBAL and VARIABLE are DuckDB's. Parsing them gives the error for an unknown setting.
    is_local = reader.accept("SESSION", "LOCAL", "GLOBAL") == "LOCAL"
    if reader.accept("TRANSACTION"):
        return commands.Set("SET", _read_transaction_modes(reader))
    name = _read_setting_name(reader)
    name += f" {reader.read_identifier()}" if name == "variable" else ""
    reader.accept("=", "TO")
    if reader.accept("DEFAULT") or (name == "timezone" and reader.accept("LOCAL")):
        return commands.Set("SET", {name: None}, is_local)
    return commands.Set("SET", {name: ", ".join(reader.read_list(reader.read_constant))}, is_local)


def _parse_reset(reader: TokenReader, _: str) -> Command:
    if reader.accept("ALL"):
        return commands.ResetAll()
    if reader.accept("SESSION AUTHORIZATION"):
        return commands.NoOp("RESET")
    return commands.Set("RESET", {_read_setting_name(reader): None})


def _read_setting_name(reader: TokenReader) -> str:
    if phrase := reader.accept(*_SETTING_PHRASES):
        return _SETTING_PHRASES[phrase]
    return ".".join(reader.read_list(reader.read_identifier, ".")).lower()


def _read_setting_call(reader: TokenReader) -> commands.SettingCall:
    def read_argument() -> str | int | None:
        number = reader.accept_parameter()
        argument = number - 1 if number else None if reader.accept("NULL") else reader.read_literal()
        reader.accept(":: TEXT", ":: VARCHAR", ":: BOOLEAN", ":: BOOL")
        return argument

    reader.accept("PG_CATALOG .")
    name = reader.expect(*map(str.upper, _SETTING_FUNCTION_ARITIES)).lower()
    reader.expect("(")
    arguments = reader.read_list(read_argument)
    if len(arguments) != _SETTING_FUNCTION_ARITIES[name]:
        raise reader.make_syntax_error()
    reader.expect(")")
    return commands.SettingCall(name, arguments, reader.read_identifier() if reader.accept("AS") else name)


def _parse_declare(reader: TokenReader, _: str) -> Command:
    name, options = reader.read_identifier(), set()
    while option := reader.accept("BINARY", "ASENSITIVE", "INSENSITIVE", "NO SCROLL", "SCROLL"):
        options.add(option)
    if "SCROLL" in options:
        raise PostgresError(FEATURE_NOT_SUPPORTED, f'cursor "{name}" can only scan forward. Declare it without SCROLL.')
    reader.expect("CURSOR")
    is_holdable = reader.accept("WITH HOLD", "WITHOUT HOLD") == "WITH HOLD"
    reader.expect("FOR")
    return commands.Declare(reader.read_remainder("FOR READ ONLY"), name, "BINARY" in options, is_holdable)


def _parse_fetch(reader: TokenReader, keyword: str) -> Command:
    direction = reader.accept("NEXT", "PRIOR", "FIRST", "LAST", "ABSOLUTE", "RELATIVE", "FORWARD", "BACKWARD")
    count = (
        None if direction in ("", "FORWARD", "BACKWARD") and reader.accept("ALL") else reader.accept_integer(default=1)
    )
    if direction in ("PRIOR", "LAST", "BACKWARD"):
        count = -1 if count is None else -count
    reader.accept("FROM", "IN")
    name, is_move = reader.read_identifier(), keyword == "MOVE"
    if direction in ("FIRST", "LAST", "ABSOLUTE"):
        return commands.Fetch(name, "ABSOLUTE", count, is_move)
    return commands.Fetch(name, "RELATIVE" if direction == "RELATIVE" else "FORWARD", count, is_move)


def _parse_close(reader: TokenReader, _: str) -> Command:
    return commands.Close(None if reader.accept("ALL") else reader.read_identifier())


def _parse_deallocate(reader: TokenReader, _: str) -> Command:
    reader.accept("PREPARE")
    return commands.Deallocate(None if reader.accept("ALL") else reader.read_identifier())


def _parse_discard(reader: TokenReader, _: str) -> Command:
    target = reader.expect("ALL", "PLANS", "SEQUENCES", "TEMP", "TEMPORARY")
    return commands.DiscardAll() if target == "ALL" else commands.NoOp(f"DISCARD {target.removesuffix('ORARY')}")


def _parse_unlisten(reader: TokenReader, keyword: str) -> Command:
    if not reader.accept("*"):
        reader.read_identifier()
    return commands.NoOp(keyword)


def _parse_copy(reader: TokenReader, _: str) -> Command:
    options = {"format": "binary"} if reader.accept("BINARY") else {}
    if (query := reader.accept_parenthesized()) is None:
        table = ".".join(reader.read_list(reader.read_identifier_text, "."))
        columns = ["*"]
        if reader.accept("("):
            columns = reader.read_list(reader.read_identifier_text)
            reader.expect(")")
        query = f"SELECT {', '.join(columns)} FROM {table}"
    if not reader.accept("TO STDOUT"):
        raise PostgresError(
            READ_ONLY_TRANSACTION, "the server is read-only, and COPY cannot use its files. Use COPY ... TO STDOUT."
        )
    reader.accept("WITH")
    if reader.accept("("):
        options |= reader.read_list(lambda: _read_copy_option(reader))
        reader.expect(")")
    while not reader.is_at_end():  # The syntax without parentheses, which connectorx and psql users write.
        if name := reader.accept("BINARY", "CSV"):
            options["format"] = name.lower()
        elif reader.accept("HEADER"):
            options["header"] = "true"
        elif reader.accept("FORCE QUOTE"):
            options["force_quote"] = reader.accept("*") or ",".join(reader.read_list(reader.read_identifier))
        else:
            name = reader.expect("DELIMITER", "NULL", "QUOTE", "ESCAPE", "ENCODING")
            reader.accept("AS")
            options[name.lower()] = reader.read_literal()
    return commands.Copy(query, options)


def _read_copy_option(reader: TokenReader) -> tuple[str, str]:
    name = reader.read_identifier()
    if reader.peek() in (",", ")"):
        return name, "true"
    return name, reader.accept("*") or reader.accept_parenthesized() or reader.read_constant()


_PARSERS: dict[str, Callable[[TokenReader, str], Command]] = {
    "BEGIN": _parse_begin,
    "START": _parse_begin,
    "COMMIT": _parse_transaction_end,
    "END": _parse_transaction_end,
    "ROLLBACK": _parse_transaction_end,
    "ABORT": _parse_transaction_end,
    "SAVEPOINT": _parse_savepoint,
    "RELEASE": _parse_savepoint,
    "SET": _parse_set,
    "RESET": _parse_reset,
    "DECLARE": _parse_declare,
    "FETCH": _parse_fetch,
    "MOVE": _parse_fetch,
    "CLOSE": _parse_close,
    "DEALLOCATE": _parse_deallocate,
    "DISCARD": _parse_discard,
    "UNLISTEN": _parse_unlisten,
    "COPY": _parse_copy,
}
