"""Imports point down the layers, and the algorithms depend on neither DuckDB nor Arrow."""

import ast
from importlib import import_module
from pathlib import Path

import pytest
from numba.core.dispatcher import Dispatcher

import duckclust
from duckclust.runtime.kernel_cache import find_imports

from helpers import run_python

PACKAGE_DIRECTORY = Path(duckclust.__file__).parent
FRONT_ENDS = ["cli", "report", "plot", "serve", "integrations"]
TABLE_LAYERS = ["bridge", "functions", "distributed", "io", "models", "dataset", "preprocessing", "ingest", "schema"]
ARRAY_LAYERS = ["validation", "algorithms", "stats", "distances", "simd", "runtime"]
LAYERS = FRONT_ENDS + TABLE_LAYERS + ARRAY_LAYERS
MODULE_PATHS = [path for path in PACKAGE_DIRECTORY.rglob("*.py") if path.parent != PACKAGE_DIRECTORY]


def list_imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "the kernel cache follows absolute imports only"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def list_layer_paths(layer):
    return [path for path in MODULE_PATHS if path.relative_to(PACKAGE_DIRECTORY).parts[0] == layer]


def test_every_package_is_a_layer():
    assert {path.relative_to(PACKAGE_DIRECTORY).parts[0] for path in MODULE_PATHS} == set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_down(layer):
    for path in list_layer_paths(layer):
        for package, *parts in (name.split(".") for name in list_imports(path)):
            if package == "duckclust" and parts and parts[0] in LAYERS:
                assert LAYERS.index(parts[0]) >= LAYERS.index(layer), path
                assert layer not in FRONT_ENDS or parts[0] not in ("algorithms", "validation", "preprocessing"), path
            assert layer not in ARRAY_LAYERS or package not in ("duckdb", "pyarrow"), path


@pytest.mark.parametrize("layer", TABLE_LAYERS + ARRAY_LAYERS)
def test_the_kernel_cache_sees_every_import(layer):
    """It parses only the imports above a module's first definition."""
    for path in list_layer_paths(layer):
        project_imports = {name for name in list_imports(path) if name.startswith("duckclust.")}
        assert project_imports <= set(find_imports(path.read_text(encoding="utf-8"))), path


def test_numba_is_not_imported_until_a_fit():
    process = run_python("""
        import sys, duckclust
        duckclust.connect().sql("DESCRIBE FROM kmeans('SELECT 1 x', 1)").fetchall()
        assert "numba" not in sys.modules
    """)
    assert process.returncode == 0, process.stderr


def is_inner_kernel(value):
    return isinstance(value, Dispatcher) and value.targetoptions.get("no_cpython_wrapper")


@pytest.mark.parametrize("layer", TABLE_LAYERS + ARRAY_LAYERS)
def test_only_kernels_call_inner_kernels(layer):
    """An inner kernel has no Python entry point, so a call from Python would crash."""
    for path in list_layer_paths(layer):
        module_name = ".".join(path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts)
        namespace = vars(import_module(module_name.removesuffix(".__init__")))
        for definition in ast.parse(source := path.read_text(encoding="utf-8")).body:
            function_name = getattr(definition, "name", "")
            if isinstance(namespace.get(function_name), Dispatcher) or f"compile_callback({function_name}," in source:
                continue
            names = [node for node in ast.walk(definition) if isinstance(node, ast.Name)]
            local_names = {node.id for node in names if isinstance(node.ctx, ast.Store)}
            local_names |= {node.arg for node in ast.walk(definition) if isinstance(node, ast.arg)}
            global_names = {node.id for node in names} - local_names
            assert not [name for name in global_names if is_inner_kernel(namespace.get(name))], path
