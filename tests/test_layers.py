"""Imports run one way, and the tests mirror the packages."""

import ast
from pathlib import Path

import pytest

TESTS = Path(__file__).parent
PACKAGE = TESTS.parent / "pymc_conjugate"
LAYERS = """
    _version costs errors pickling graph workers read match rules gaussian eliminate links infer plan
    results fit predict reduce closed collapsing evidence cross_validation likelihood prediction
    sampling acceleration testing validation __init__
""".split()  # noqa: SIM905


def layer(path):
    return path.relative_to(PACKAGE).parts[0].removesuffix(".py")


def imported(path):
    """The layers that a module names, wherever in it, and whether by a private name."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            modules = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, path
            modules = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            continue
        for first, *rest in (module.split(".") for module in modules):
            if first == PACKAGE.name:
                yield rest[0], rest[-1].startswith("_") and not rest[-1].startswith("__")


def test_every_module_has_a_layer():
    assert {layer(path) for path in PACKAGE.rglob("*.py")} == set(LAYERS)


@pytest.mark.parametrize("own", LAYERS)
def test_imports_run_one_way(own):
    for path in (path for path in PACKAGE.rglob("*.py") if layer(path) == own):
        for other, is_private in imported(path):
            assert LAYERS.index(other) <= LAYERS.index(own), f"{path} imports {other}"
            assert not is_private, f"{path} imports a private name from {other}"


def test_each_package_and_public_call_has_its_tests():
    for name in LAYERS[LAYERS.index("read") : -1]:
        if name != "testing":  # which the tests of the rules use throughout
            assert [*TESTS.glob(f"{name}/test_*.py"), *TESTS.glob(f"test_{name}.py")], name
