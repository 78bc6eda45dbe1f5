"""The kernel cache never returns stale or damaged machine code."""

import os
import shutil
from pathlib import Path

import pytest

import duckclust

from helpers import run_python

CALLEE = """
from duckclust.runtime.jit import inner_kernel

@inner_kernel
def get_constant():
    return {value}
"""
CALLER = """
{statement}
from duckclust.runtime.jit import kernel

{setup}

@kernel
def read_constant():
    return {expression}()
"""
IMPORT_FORMS = [
    ("from duckclust.runtime.callee import get_constant", "", "get_constant"),
    ("from duckclust.runtime import callee", "", "callee.get_constant"),
    ("import duckclust.runtime.callee as callee", "", "callee.get_constant"),
    ("lazy from duckclust.runtime.callee import get_constant", "alias = get_constant", "alias"),
]


@pytest.fixture
def package(tmp_path):
    """A copy of the runtime package, with a kernel that calls into another module."""
    directory = tmp_path / "duckclust"
    source = Path(duckclust.__file__).parent / "runtime"
    shutil.copytree(source, directory / "runtime", ignore=shutil.ignore_patterns("__pycache__"))
    (directory / "__init__.py").touch()
    write_modules(directory, 1, *IMPORT_FORMS[0])
    return directory


def write_modules(package, value, statement, setup, expression):
    (package / "runtime/callee.py").write_text(CALLEE.format(value=value))
    caller = CALLER.format(statement=statement, setup=setup, expression=expression)
    (package / "runtime/caller.py").write_text(caller)


def run_kernel(package, prelude=""):
    """Return the kernel's result in a new process, and whether it was compiled there."""
    environment = {"NUMBA_CACHE_DIR": str(package.parent / "cache"), "NUMBA_CPU_NAME": "generic"}
    process = run_python(
        f"{prelude}\nfrom duckclust.runtime.caller import read_constant\nprint(read_constant())",
        cwd=package.parent,
        env=os.environ | environment,
    )
    assert process.returncode == 0, process.stderr
    return int(process.stdout), "compiling" in process.stderr


@pytest.mark.parametrize("form", IMPORT_FORMS, ids=lambda form: form[0])
def test_editing_a_callee_invalidates_the_caller(package, form):
    write_modules(package, 1, *form)
    assert run_kernel(package) == (1, True)
    write_modules(package, 22, *form)
    assert run_kernel(package) == (22, True)


def test_a_damaged_entry_is_recompiled_and_replaced(package):
    run_kernel(package)
    [entry] = (package.parent / "cache").rglob("*.kernel")
    entry.write_bytes(entry.read_bytes()[:-100])
    assert run_kernel(package) == (1, True)
    assert run_kernel(package) == (1, False)


def test_a_host_with_another_vector_width_does_not_reuse_entries(package):
    other_host = """
from llvmlite import binding
features = binding.get_host_cpu_features()
features["avx512f"] = not features.get("avx512f")
binding.get_host_cpu_features = lambda: features
"""
    run_kernel(package)
    assert run_kernel(package, other_host) == (1, True)
    assert run_kernel(package) == (1, False)
