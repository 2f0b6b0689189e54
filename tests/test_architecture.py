"""The rules of docs/architecture.md that a program can check."""

import ast
import graphlib

import pytest

from tests.support import ROOT, python

PACKAGES = ["txpr", "lowering", "plax"]
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for package in PACKAGES
    for path in (ROOT / package).rglob("*.py")
}


def imports(node, is_deferred=False):
    """Each module that `node` imports when it runs, and whether only inside a function."""
    if isinstance(node, ast.Import):
        yield from ((alias.name, is_deferred) for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        for alias in node.names:
            inner = f"{node.module}.{alias.name}"
            yield inner if inner in MODULES else node.module, is_deferred
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imports(child, is_deferred or isinstance(node, ast.FunctionDef))


IMPORTS = {name: set(imports(ast.parse(path.read_text("utf-8")))) for name, path in MODULES.items()}


def importers(prefix):
    return {
        name
        for name, found in IMPORTS.items()
        if any(f"{x}.".startswith(f"{prefix}.") for x, _ in found)
    }


def test_imports_go_one_way():
    assert all(name.startswith("plax") for name in importers("plax"))
    assert not any(name.startswith("txpr") for name in importers("lowering"))
    assert not any(name.startswith("txpr.passes") for name in importers("txpr.primitives"))


def test_only_the_runtime_knows_jaxlib_and_jax():
    may = ("lowering.runtime.", "lowering.importer.")
    assert all(name.startswith(may) for name in importers("jaxlib"))
    assert {x for x in importers("jax") if "._with_jax." not in x} == {"lowering.runtime.client"}
    assert all(name.startswith("plax._with_jax") for name in importers("plax._with_jax"))


def test_no_cycles_and_no_import_deferred_to_dodge_one():
    graph = {name: {x for x, _ in found if x in MODULES} for name, found in IMPORTS.items()}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(MODULES)
    assert not [
        x for found in IMPORTS.values() for x, is_deferred in found if is_deferred and x in MODULES
    ]


def test_heavy_libraries_stay_off_the_import_path():
    code = "import sys, {}; print(sorted({{{}}} & sys.modules.keys()))"
    assert python(code.format("txpr", "'jaxlib', 'scipy', 'plax'")).stdout == "[]\n"
    assert (
        python(code.format("plax", "'jax', 'scipy', 'jaxlib.mlir', 'opt_einsum'")).stdout == "[]\n"
    )


def test_a_name_loads_only_the_module_that_has_it():
    code = """
        import sys, plax
        before = set(sys.modules)
        plax.numpy.hanning
        print([name for name in sys.modules.keys() - before if name.startswith("plax")])
    """
    assert python(code).stdout == "['plax.numpy._windows']\n"


@pytest.mark.parametrize("before", ["pass", "gc.disable()", "gc.freeze()"])
def test_importing_leaves_the_collector_as_it_was(before):
    state = "print(gc.isenabled(), gc.get_freeze_count() > 1000)"
    first, second = python(
        f"import gc; {before}; {state}; import plax; {state}"
    ).stdout.splitlines()
    assert first == second
