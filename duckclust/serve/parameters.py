"""Find a query's parameters and what their positions say about their types. `inference` resolves the rest."""

import contextlib
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from duckclust.functions.catalog import FUNCTIONS
from duckclust.functions.framework.specs import Argument
from duckclust.runtime.errors import ClusterError
from duckclust.serve import types, wire
from duckclust.serve.errors import LIMIT_EXCEEDED, PostgresError
from duckclust.serve.tokens import Token, tokenize
from duckclust.serve.types import TEXT

_MAX_PARAMETERS = 32767
# Casts whose type needs no binding, as (OID, array OID). asyncpg's own type lookup needs oid[].
_CAST_OIDS = dict.fromkeys(("TEXT", "VARCHAR", "NAME"), (TEXT.oid, TEXT.array_oid)) | {"OID": (26, 1028)}
_ARRAY_OIDS = {pg_type.array_oid for pg_type in types.TYPES}
_INTEGER_OIDS = {oid for t in types.TYPES if t.name in ("int2", "int4", "int8") for oid in (t.oid, t.array_oid)}
_ARGUMENT_SAMPLES = {"BOOLEAN": True, "DOUBLE": 0.25, "BIGINT": 2, "VARCHAR[]": ["a", "b"]}


def get_oid(duckdb_type: str) -> int:
    return types.Column.from_duckdb_type("", duckdb_type).oid


def pad_oids(declared_oids: list[int], parameter_count: int) -> list[int]:
    """Return an OID for each parameter, which is 0 if its type is unspecified."""
    if parameter_count > _MAX_PARAMETERS:
        message = f"parameter ${parameter_count} exceeds the limit of {_MAX_PARAMETERS} parameters."
        raise PostgresError(LIMIT_EXCEEDED, message)
    oids = [0 if oid == 705 else oid for oid in declared_oids]  # 705 is the type `unknown`.
    return oids + [0] * (parameter_count - len(oids))


@dataclass
class Parameter:
    oid: int  # 0 until inferred
    is_declared: bool
    argument: Argument | None = None  # if it is a whole argument of a clustering function
    placeholder: Any = None  # stands for the argument until it has a value

    def get_cast(self) -> str | None:
        """An untyped argument is not cast, since many accept values of several types."""
        return None if self.argument and not self.is_declared else types.get_parameter_cast(self.oid)

    def get_sample(self) -> Any:
        """Return a value to describe the query with. NULL would have no type unless the parameter is cast."""
        if self.argument:
            return self.placeholder
        samples = {"VARCHAR": "1", "VARCHAR[]": ["1"], "DECIMAL": Decimal(1), "DECIMAL[]": [Decimal(1)]}
        samples |= {"DOUBLE": 0.5, "BIGINT": 2, "INTEGER": 2, "SMALLINT": 2}
        return next((sample for name, sample in samples.items() if get_oid(name) == self.oid), None)

    def decode_value(self, data: bytes | None, is_binary: bool) -> Any:
        is_untyped_text = not self.is_declared and not is_binary
        is_array = data is not None and data.lstrip().startswith(b"{")
        # Untyped text may also be a list in DuckDB's notation, which DuckDB casts.
        oid = 0 if is_untyped_text and (self.argument or (self.oid in _ARRAY_OIDS and not is_array)) else self.oid
        try:
            value = types.convert_parameter(oid, wire.decode_parameter(oid, data, is_binary))
        except ArithmeticError:
            raise PostgresError("22P02", f"invalid input syntax for type numeric: {(data or b'')[:40]!r}") from None
        if self.argument and not self.is_declared and value is not None:
            return _convert_argument(self.argument, value)
        if is_untyped_text and oid in _INTEGER_OIDS:
            _check_integers(value)
        return value


class ParameterizedText:
    def __init__(self, text: str, declared_oids: list[int]) -> None:
        self._text, self._tokens = text, tokenize(text) if "$" in text else []
        self.indices = dict(_find_parameters(self._tokens))  # token index -> parameter index
        self.used_count = max(self.indices.values(), default=-1) + 1
        self.parameters = [Parameter(oid, bool(oid)) for oid in pad_oids(declared_oids, self.used_count)]
        self.list_indices = {index for i, index in self.indices.items() if self._is_quantified(i)}
        self.operand_indices = {index for i, index in self.indices.items() if self._is_arithmetic_operand(i)}
        for i, argument, is_essential in _find_arguments(self._tokens):
            parameter, type_name = self.parameters[self.indices[i]], _find_argument_type(argument)
            parameter.argument, parameter.oid = argument, parameter.oid or get_oid(type_name)
            parameter.placeholder = _ARGUMENT_SAMPLES.get(type_name) if is_essential else None
        for i, index in self.indices.items():
            self.parameters[index].oid = self.parameters[index].oid or _find_evident_oid(self._tokens, i)

    def render(self, render_parameter: Callable[[int], str], scalar_indices: set[int] | None = None) -> str:
        """Replace each parameter. For `scalar_indices`, `x = ANY($1)` becomes `x = ($1)`."""
        sources = [token.source for token in self._tokens]
        for i, index in self.indices.items():
            sources[i] = render_parameter(index) + sources[i][len(self._tokens[i].text) :]
            if index in (scalar_indices or ()) and self._is_quantified(i):
                sources[i - 2] = " "
        return "".join(sources) if self.indices else self._text

    def render_with_casts(self) -> str:
        casts = [parameter.get_cast() for parameter in self.parameters]
        return self.render(lambda i: f"CAST(${i + 1} AS {casts[i]})" if casts[i] else f"${i + 1}")

    def _is_arithmetic_operand(self, i: int) -> bool:
        neighbors = set(_get_texts(self._tokens, i - 1, i + 2))
        return bool(neighbors & {"+", "-", "*", "%", "//"}) and "::" not in neighbors

    def _is_quantified(self, i: int) -> bool:
        before, after = _get_texts(self._tokens, i - 2, i), _get_texts(self._tokens, i + 1, i + 2)
        return before in (["ANY", "("], ["SOME", "("], ["ALL", "("]) and after == [")"]


def _check_integers(value: Any) -> None:
    """DuckDB's cast would round a fraction, so that `count > $1` with 2.5 would omit 3."""
    if isinstance(value, list):
        for element in value:
            _check_integers(element)
    elif value is not None and not value.strip().lstrip("+-").isdecimal():
        raise PostgresError("22P02", f'invalid input syntax for type integer: "{value[:40]}"')


def _get_texts(tokens: list[Token], start: int, end: int) -> list[str]:
    return [token.text.upper() for token in tokens[max(start, 0) : max(end, 0)]]


def _find_parameters(tokens: list[Token]) -> Iterator[tuple[int, int]]:
    """Yield (token index, parameter index)."""
    for i, token in enumerate(tokens):
        if token.kind == "parameter" and (number := int(token.text[1:])):
            yield i, number - 1


def _find_evident_oid(tokens: list[Token], i: int) -> int:
    before = _get_texts(tokens, i - 2, i)
    operator, type_name, bracket = [*_get_texts(tokens, i + 1, i + 4), "", "", ""][:3]
    if operator == "::" or (operator == "AS" and before == ["CAST", "("]):
        return _CAST_OIDS.get(type_name, (0, 0))[bracket == "["] if bracket != "(" else 0
    return get_oid("BIGINT") if before[-1:] in (["LIMIT"], ["OFFSET"]) or before == ["FETCH", "FIRST"] else 0


def _find_arguments(tokens: list[Token]) -> Iterator[tuple[int, Argument, bool]]:
    """Yield (token index, argument, whether the call cannot be bound without it) for clustering functions."""
    texts = [token.text.lower() for token in tokens]
    calls: list[tuple[str, int]] = [("", 0)]  # for each open bracket, the preceding name and the commas so far
    for i, text in enumerate(texts):
        name, comma_count = calls[-1]
        if text in ("(", "[", "{"):
            calls.append((texts[i - 1].strip('"') if text == "(" else "", 0))
        elif text in (")", "]", "}") and len(calls) > 1:
            calls.pop()
        elif text == ",":
            calls[-1] = name, comma_count + 1
        elif (
            tokens[i].kind == "parameter"
            and int(text[1:])
            and name in FUNCTIONS
            and texts[i + 1 : i + 2] in ([","], [")"])
        ):
            arguments = FUNCTIONS[name].arguments
            if texts[i - 1] in (":=", "=>"):
                argument = FUNCTIONS[name].arguments_by_name.get(texts[i - 2].strip('"'))
            else:
                argument = arguments[0] if arguments and (texts[i - 1], comma_count) == (",", 1) else None
            if argument:
                yield i, argument, argument is arguments[0] or argument.required or argument.name == "height"


def _is_accepted(argument: Argument, value: Any) -> bool:
    try:
        argument.validator(argument.name, value)
    except ClusterError:
        return False
    return True


def _find_argument_type(argument: Argument) -> str:
    samples = _ARGUMENT_SAMPLES.items()
    if isinstance(argument.default, list) and argument.default and isinstance(argument.default[0], str):
        return "VARCHAR[]"
    return next((type_name for type_name, sample in samples if _is_accepted(argument, sample)), "VARCHAR")


def _convert_argument(argument: Argument, value: str | list[Any]) -> Any:
    """Return the first reading of untyped text that the argument accepts. DuckDB infers no type for a macro's."""
    if isinstance(value, str) and value.startswith("{") and not _is_json_object(value):
        with contextlib.suppress(PostgresError):
            value = wire.decode_parameter(TEXT.array_oid, value.encode(), False)
    if isinstance(value, list):
        readings: list[Any] = [value, list(map(types.parse_if_numeric, value))]
    else:
        boolean = {"t": True, "true": True, "1": True, "f": False, "false": False, "0": False}.get(value.lower())
        readings = [types.parse_if_numeric(value), value, *([] if boolean is None else [boolean])]
    return next((reading for reading in readings if _is_accepted(argument, reading)), readings[0])


def _is_json_object(text: str) -> bool:
    with contextlib.suppress(ValueError, RecursionError):
        return bool(json.loads(text))
    return False
