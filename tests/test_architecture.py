"""The rules of docs/architecture.md that a program can check."""

import ast
import collections
import graphlib

import pytest

import plax
from tests.imports import IMPORTS, IS_DEFERRED, IS_FOR_TYPES, MODULES, TREES, folder, with_packages
from tests.support import ROOT, python

# The folders and public modules of `plax`, from the bottom. Each imports only from rows above its
# own. A subfolder that is not listed belongs to its parent, and the rest stand on all of these.
LAYERS = [
    "errors",
    "_base",
    "tree_util",
    "_core tree",
    "_staging _conversions",
    "_sharding",
    "_transforms",
    "lax ffi",
    "numpy",
    "_linalg flatten_util",
    "lax.linalg numpy.linalg random extend",
    "nn",
    "scipy optim debug _saving _interop checkpoint_policies config",
]
LEVELS = {f"plax.{name}": level for level, row in enumerate(LAYERS) for name in row.split()}
# These use plax as a user's program does, through its root.
ABOVE_THE_ROOT = ("plax.cli", "plax.__main__", "plax._as_jax")
STARTUP_FILE = "plax_startup.substitute.jax"


def room(module):
    """The entry of `LAYERS` that has `module`, or else its folder or file directly in `plax`."""
    return next((x for x in with_packages(module) if x in LEVELS), ".".join(module.split(".")[:2]))


def is_lazy_listing(importer, how):
    """Whether this import only tells a type checker what a package loads on demand."""
    return how == IS_FOR_TYPES and MODULES[importer].name == "__init__.py"


def plax_imports():
    """The imports within `plax`, but for those of its root, which gathers the public names."""
    for importer, found in IMPORTS.items():
        if importer.startswith("plax.") and not importer.startswith(ABOVE_THE_ROOT):
            for module, how in found:
                if module.partition(".")[0] == "plax" and not is_lazy_listing(importer, how):
                    yield importer, module


def importers(prefix):
    return {
        name
        for name, found in IMPORTS.items()
        if any(f"{x}.".startswith(f"{prefix}.") for x, how in found if how != IS_FOR_TYPES)
    }


def test_imports_go_one_way():
    assert all(name.startswith("plax") for name in importers("plax"))
    assert not any(name.startswith("txpr") for name in importers("lowering"))
    assert not any(name.startswith("txpr.passes") for name in importers("txpr.primitives"))
    assert not any(name.startswith("plax_startup") for name in importers("plax") - {STARTUP_FILE})


def test_only_the_runtime_knows_jaxlib_and_jax():
    may = ("lowering.runtime.", "lowering.importer.")
    assert all(name.startswith(may) for name in importers("jaxlib"))
    assert {x for x in importers("jax") if "._interop.jax." not in x} == {
        "lowering.runtime.plugins"
    }
    assert all(name.startswith("plax._interop.jax") for name in importers("plax._interop.jax"))


def test_no_cycles_and_no_import_deferred_to_dodge_one():
    graph = {
        name: {x for x, how in found if x in MODULES and how != IS_FOR_TYPES}
        for name, found in IMPORTS.items()
    }
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(MODULES)
    everything = [pair for found in IMPORTS.values() for pair in found]
    assert not [x for x, how in everything if how == IS_DEFERRED and x in MODULES]


def test_a_folder_imports_only_from_those_below_it():
    top = len(LAYERS)
    upward = [
        (importer, reached)
        for importer, module in plax_imports()
        for reached in with_packages(module)[:-1] or ["plax"]
        if room(reached) != room(importer)
        and LEVELS.get(room(reached), top) >= LEVELS.get(room(importer), top)
    ]
    assert upward == []


def test_no_cycle_among_the_subfolders_of_a_layer():
    graph = collections.defaultdict(set)
    for importer, module in plax_imports():
        own = folder(importer)
        if own != "plax" and folder(module) != "plax":
            graph[own] |= {folder(module)} - {own}
    graphlib.TopologicalSorter(graph).prepare()


def test_at_most_three_private_modules_lie_loose():
    assert len(list((ROOT / "plax").glob("_[a-z]*.py"))) <= 3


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


def private_attributes(tree):
    """The underscored attributes that a module reads or sets on anything but its own objects."""
    return {
        node.attr
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute)
        and node.attr.startswith("_")
        and not node.attr.startswith("__")
        and ast.unparse(node.value) not in ("self", "cls", "super()")
    }


def test_few_files_touch_the_inside_of_an_array():
    owners = {f"plax._core.{x}" for x in "array assignment buffers recipes trace waiting".split()}
    # Every eager operation or jitted call passes through these, where a property would show.
    fast_paths = {
        *(f"plax._core.{x}" for x in "dispatch eager operation program promotion replay".split()),
        "plax._core.one_launch",
        "plax._transforms.jit.fast_path",
        "plax._transforms.jit.specialize",
    }
    inside = set(plax.Array.__slots__)
    touching = {
        name
        for name, tree in TREES.items()
        if name.startswith("plax") and private_attributes(tree) & inside
    }
    assert touching <= owners | fast_paths


def test_plax_reads_no_private_attribute_of_the_packages_below():
    def defined(packages):
        return {
            getattr(node, "attr", None) or getattr(node, "name", None) or node.id
            for name, tree in TREES.items()
            if name.startswith(packages)
            for node in ast.walk(tree)
            if isinstance(node, ast.FunctionDef) or isinstance(getattr(node, "ctx", 0), ast.Store)
            if isinstance(node, ast.FunctionDef | ast.Attribute | ast.Name)
        }

    theirs = defined(("lowering", "txpr")) - defined("plax")
    read = {
        name: private_attributes(tree) for name, tree in TREES.items() if name.startswith("plax")
    }
    assert {name: found & theirs for name, found in read.items() if found & theirs} == {}


def test_the_methods_of_an_array_are_declared_just_as_they_are_installed():
    """There is no `__getattr__` to fall back on, so mypy finds a misspelt one."""

    def members(module, name):
        (body,) = (x.body for x in TREES[module].body if getattr(x, "name", "") == name)
        nodes = [y for x in body for y in (x.body if isinstance(x, ast.If) else [x])]
        return {x.name for x in nodes if isinstance(x, ast.FunctionDef)} | {
            x.target.id for x in nodes if isinstance(x, ast.AnnAssign)
        }

    own = members("plax._core.array", "Array") | {*plax.Array.__slots__, "__array_priority__"}
    installed = vars(plax.Array).keys() - own - {*vars(object), "__module__", "__slots__"}
    declared = members("plax._core.array_methods", "ArrayMethods") - {*vars(object)}
    assert {
        x for x in installed if x[0] != "_" or x in declared or callable(vars(plax.Array)[x])
    } == declared
