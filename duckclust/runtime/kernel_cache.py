"""The disk cache of compiled kernels: one checksummed file per kernel and signature.

numba's own cache checks only a kernel's source file, shares one index between processes and raises
on a damaged file. Here a file's name is a hash of everything that determines its machine code, so
an entry is never stale, and an entry that fails its checksum is compiled again.
"""

import ast
import contextlib
import hashlib
import os
import pickle
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numba
from llvmlite import binding
from numba.core import caching, compiler, serialize

_PACKAGE_DIRECTORY = Path(__file__).parent.parent
_FIRST_DEFINITION = re.compile(r"^(?:def |class |@)", re.MULTILINE)
_CHECKSUM_SIZE = hashlib.sha256().digest_size


class KernelCache(caching.NullCache):
    """Implements the interface of numba's `FunctionCache` for one Python function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        """Return the compile result for `signature`, or None if it is absent or damaged."""
        target_context.refresh()
        path = self._get_path(signature, target_context.codegen())
        try:
            content = path.read_bytes() if path else b""
        except OSError:
            return None
        checksum, payload = content[:_CHECKSUM_SIZE], content[_CHECKSUM_SIZE:]
        if hashlib.sha256(payload).digest() != checksum:
            return None
        return compiler.CompileResult._rebuild(target_context, *pickle.loads(payload))

    def save_overload(self, signature: Any, result: Any) -> None:
        """Write the entry atomically. A failed write only costs a later compilation."""
        path = self._get_path(signature, result.codegen)
        if path is None or result.library.has_dynamic_globals:
            return
        payload = serialize.dumps(result._reduce())
        with contextlib.suppress(OSError), tempfile.TemporaryDirectory(dir=path.parent) as staging_directory:
            staged_path = Path(staging_directory, path.name)
            staged_path.write_bytes(hashlib.sha256(payload).digest() + payload)
            staged_path.replace(path)

    def _get_path(self, signature: Any, codegen: Any) -> Path | None:
        if (directory := _find_cache_directory()) is None:
            return None
        function = self._function
        key = (
            function.__module__,
            _hash_module(function.__module__),
            function.__code__.co_firstlineno,
            signature,
            codegen.magic_tuple(),
            # LANES follows the host's features, even where NUMBA_CPU_NAME sets another target.
            binding.get_host_cpu_features().flatten(),
            sys.implementation.cache_tag,
        )
        digest = hashlib.sha256(repr(key).encode()).hexdigest()[:32]
        return directory / f"{function.__name__}-{digest}.kernel"


@cache
def _hash_module(module: str) -> str:
    """Hash a module's source, and that of every module of this package that it imports, directly or not."""
    modules, pending = set[str](), {module}
    while pending:
        modules |= pending
        pending = {dependency for name in pending for dependency in _read_module(name)[1]} - modules
    return hashlib.sha256(b"".join(_read_module(name)[0] for name in sorted(modules))).hexdigest()


@cache
def _read_module(module: str) -> tuple[bytes, set[str]]:
    """Return the hash of a module's name and source, and the modules of this package that it imports."""
    path = _find_source(module)
    assert path is not None
    source = path.read_text(encoding="utf-8")
    return hashlib.sha256((module + source).encode()).digest(), set(filter(_find_source, find_imports(source)))


def find_imports(source: str) -> Iterator[str]:
    """Yield every dotted name that the imports of `source` may bind, lazy imports included.

    Only the text before the first definition is parsed, which is a tenth of the cost.
    """
    header = _FIRST_DEFINITION.split(source, maxsplit=1)[0]
    for node in ast.walk(ast.parse(header)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield node.module
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@cache
def _find_source(module: str) -> Path | None:
    """Return the file of a module inside this package, or None for any other name."""
    package, *parts = module.split(".")
    if package != _PACKAGE_DIRECTORY.name or not parts:
        return None
    path = _PACKAGE_DIRECTORY.joinpath(*parts)
    return next(filter(Path.is_file, [path / "__init__.py", path.with_suffix(".py")]), None)


@cache
def _find_cache_directory() -> Path | None:
    """Return the first writable candidate. With none, every process compiles for itself."""
    user_directory = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    defaults = [_PACKAGE_DIRECTORY / "__pycache__", user_directory]
    for parent in [numba.config.CACHE_DIR] if numba.config.CACHE_DIR else defaults:
        directory = Path(str(parent), "duckclust-kernels", numba.__version__)
        with contextlib.suppress(OSError):
            directory.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=directory).close()
            return directory
    return None
