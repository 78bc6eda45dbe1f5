"""Split and read a client's SQL with DuckDB's tokenizer, so that both agree on quotes and comments.

This is not a security check: the guard validates whatever SQL reaches DuckDB.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import duckdb

from duckclust.serve.errors import SYNTAX_ERROR, PostgresError
from duckclust.serve.parse_tree import build_expression, get_string_literal

_MAX_IDENTIFIER_LENGTH = 63  # PostgreSQL truncates longer names.


class Token(NamedTuple):
    kind: str  # identifier, keyword, string_const, numeric_const, operator, comment or parameter
    source: str  # with any trailing whitespace

    @property
    def text(self) -> str:
        return self.source.rstrip()


def tokenize(text: str) -> list[Token]:
    data = text.encode()
    tokens: list[Token] = []
    for (start, kind), (end, _) in itertools.pairwise([*duckdb.tokenize(text), (len(data), None)]):
        source = data[start:end].decode()
        if tokens and tokens[-1].source == "$" and source.rstrip().isdecimal():
            tokens[-1] = Token("parameter", f"${source}")
        else:
            tokens.append(Token(kind.name if kind else "", source))
    return tokens


def split_statements(text: str) -> list[str]:
    """Return the statements in `text`, without comments or semicolons."""
    if not any(mark in text for mark in (";", "--", "/*")):
        return [text.strip()] if text.strip() else []
    tokens = tokenize(f"{text}\n;")
    if tokens[-1].source != ";":
        noun = "/* comment" if tokens[-1].kind == "comment" else "quoted string or identifier"
        raise PostgresError(SYNTAX_ERROR, f"unterminated {noun} at or near {tokens[-1].source[:-2][:40]!r}")
    statements = (
        "".join("\n" if token.kind == "comment" else token.source for token in group).strip()
        for is_separator, group in itertools.groupby(tokens, lambda token: token.text == ";")
        if not is_separator
    )
    return list(filter(None, statements))


class TokenReader:
    """Reads a statement without comments. A phrase is uppercase tokens, separated by spaces."""

    def __init__(self, text: str) -> None:
        self._tokens, self._index = tokenize(text), 0

    def peek(self, count: int = 1) -> str:
        return " ".join(token.text.upper() for token in self._tokens[self._index : self._index + count])

    def is_at_end(self) -> bool:
        return self._index == len(self._tokens)

    def make_syntax_error(self) -> PostgresError:
        location = "end of input" if self.is_at_end() else f'or near "{self._tokens[self._index].text[:40]}"'
        return PostgresError(SYNTAX_ERROR, f"syntax error at {location}")

    def accept(self, *phrases: str) -> str:
        """Consume and return the first of `phrases` that matches, or return ""."""
        for phrase in phrases:
            if self.peek(count := phrase.count(" ") + 1) == phrase:
                self._index += count
                return phrase
        return ""

    def expect(self, *phrases: str) -> str:
        if phrase := self.accept(*phrases):
            return phrase
        raise self.make_syntax_error()

    def expect_end(self) -> None:
        if not self.is_at_end():
            raise self.make_syntax_error()

    def accept_parameter(self) -> int:
        """Return the number of a parameter such as $1, or 0."""
        return int(self._read_token()[1:]) if self._is_at("parameter") else 0

    def accept_integer(self, default: int) -> int:
        sign = self.accept("-", "+")
        if self.peek().isdecimal():
            return int(sign + self._read_token())
        if sign:
            raise self.make_syntax_error()
        return default

    def accept_parenthesized(self) -> str | None:
        """Return the text between an opening parenthesis and its match."""
        if not self.accept("("):
            return None
        start, depth = self._index, 1
        while depth:
            depth += {"(": 1, ")": -1}.get(self._read_token(), 0)
        return "".join(token.source for token in self._tokens[start : self._index - 1]).strip()

    def read_remainder(self, optional_suffix: str) -> str:
        start, end = self._index, len(self._tokens)
        self._index = max(start, end - len(optional_suffix.split()))
        tokens = self._tokens[start : self._index if self.peek(end) == optional_suffix else end]
        self._index = end
        if not tokens:
            raise self.make_syntax_error()
        return "".join(token.source for token in tokens).strip()

    def read_list[Item](self, read_item: Callable[[], Item], separator: str = ",") -> list[Item]:
        items = [read_item()]
        while self.accept(separator):
            items.append(read_item())
        return items

    def read_identifier_text(self) -> str:
        """Return an identifier as written, with its quotes."""
        if not self._is_at("identifier", "keyword"):
            raise self.make_syntax_error()
        return self._read_token()

    def read_identifier(self) -> str:
        text = self.read_identifier_text()
        return (_unquote(text) if text.startswith('"') else text.lower())[:_MAX_IDENTIFIER_LENGTH]

    def read_literal(self) -> str:
        """Return the value of a string, number or boolean, as text."""
        if self._is_at("string_const"):
            return get_string_literal(build_expression(self._read_token())) or ""
        if boolean := self.accept("TRUE", "FALSE"):
            return boolean.lower()
        sign = self.accept("-", "+")
        if not self._is_at("numeric_const"):
            raise self.make_syntax_error()
        return sign + self._read_token()

    def read_constant(self) -> str:
        return self.read_identifier() if self._is_at("identifier", "keyword") else self.read_literal()

    def _is_at(self, *kinds: str) -> bool:
        return not self.is_at_end() and self._tokens[self._index].kind in kinds

    def _read_token(self) -> str:
        if self.is_at_end():
            raise self.make_syntax_error()
        self._index += 1
        return self._tokens[self._index - 1].text


def _unquote(text: str) -> str:
    quote = text[0]
    if len(text) < 2 or text[-1] != quote:
        raise PostgresError(SYNTAX_ERROR, f"unterminated quoted string or identifier at or near {text[:40]!r}")
    return text[1:-1].replace(quote * 2, quote)
