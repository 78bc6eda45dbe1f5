"""The statements that the server executes itself. Only the text in a `query` field reaches DuckDB."""

from dataclasses import dataclass, field
from typing import Literal

from duckclust.serve.parameters import get_oid, pad_oids


@dataclass(frozen=True)
class Select:
    """Any statement that is not one of the other commands. The guard decides whether it runs."""

    query: str


@dataclass(frozen=True)
class Copy:
    query: str
    options: dict[str, str]


@dataclass(frozen=True)
class Declare:
    query: str
    name: str
    is_binary: bool
    is_holdable: bool


@dataclass(frozen=True)
class Fetch:
    """FETCH or MOVE. FORWARD reads `count` rows, or all for None. ABSOLUTE and RELATIVE read one row."""

    name: str
    direction: Literal["FORWARD", "ABSOLUTE", "RELATIVE"]
    count: int | None
    is_move: bool


@dataclass(frozen=True)
class Close:
    name: str | None  # None for ALL


@dataclass(frozen=True)
class Deallocate:
    name: str | None  # None for ALL


@dataclass(frozen=True)
class Begin:
    tag: str
    settings: dict[str, str | None] = field(default_factory=dict)


@dataclass(frozen=True)
class EndTransaction:
    is_commit: bool
    is_chained: bool


@dataclass(frozen=True)
class Savepoint:
    tag: Literal["SAVEPOINT", "RELEASE", "ROLLBACK"]
    name: str


@dataclass(frozen=True)
class Set:
    tag: str
    settings: dict[str, str | None]  # None restores the value at login.
    is_local: bool = False


@dataclass(frozen=True)
class ResetAll:
    pass


@dataclass(frozen=True)
class DiscardAll:
    pass


@dataclass(frozen=True)
class Show:
    name: str


@dataclass(frozen=True)
class SettingCall:
    function_name: str  # set_config or current_setting
    arguments: list[str | int | None]  # An int is the index of a parameter.
    column_name: str


@dataclass(frozen=True)
class SelectSettings:
    """A SELECT that consists of calls of set_config and current_setting."""

    calls: list[SettingCall]

    def resolve_parameter_oids(self, declared_oids: list[int]) -> list[int]:
        arguments = [(index, position) for call in self.calls for position, index in enumerate(call.arguments)]
        positions = {index: position for index, position in arguments if isinstance(index, int)}
        oids = pad_oids(declared_oids, max(positions, default=-1) + 1)
        return [oid or get_oid("BOOLEAN" if positions.get(i) == 2 else "VARCHAR") for i, oid in enumerate(oids)]


@dataclass(frozen=True)
class NoOp:
    tag: str  # empty for the empty statement


type Command = (
    Select | Copy | Declare | Fetch | Close | Deallocate | Begin | EndTransaction | Savepoint
    | Set | ResetAll | DiscardAll | Show | SelectSettings | NoOp
)  # fmt: skip
