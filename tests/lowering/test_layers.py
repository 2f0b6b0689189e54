"""The order of the folders of `txpr` and `lowering`."""

import ast

import pytest

from tests.imports import IMPORTS, MODULES, TREES, folder, with_packages

# The folders and loose modules of each package, from the bottom. Each imports only from rows above
# its own. A subfolder that is not listed belongs to its parent, and "." is the package's own files.
LAYERS = {
    "txpr": [".", "passes", "text", "primitives", "inspection"],
    "lowering": [
        "errors lift protobuf runtime.environment",
        "inspection runtime.bindings legalize kernels.variants",
        "runtime.distributed kernels.library",
        "runtime",
        "runtime.compile partitioning kernels",
        "target inspection.memory inspection.timings",
        "emit tuning",
        "importer pipeline",
        "export retune transfer",
    ],
}
LEVELS = {
    f"{package}.{name}".rstrip("."): level
    for package, rows in LAYERS.items()
    for level, row in enumerate(rows)
    for name in row.split()
}


def room(module):
    """The innermost entry of `LAYERS` that has `module`."""
    return next((x for x in with_packages(module) if x in LEVELS), None)


def modules_of(package):
    """All but its root, which gathers the public names."""
    return [name for name in MODULES if name.startswith(f"{package}.")]


@pytest.mark.parametrize("package", LAYERS)
def test_each_folder_has_a_layer(package):
    unlisted = [
        x for x in modules_of(package) if room(x) in (None, package) and folder(x) != room(x)
    ]
    assert unlisted == []
    assert LEVELS.keys() <= MODULES.keys()


@pytest.mark.parametrize("package", LAYERS)
def test_a_folder_imports_only_from_those_below_it(package):
    """Imports for types count too."""
    upward = [
        (importer, module)
        for importer in modules_of(package)
        for module, _ in IMPORTS[importer]
        if module == package
        or (
            module.startswith(f"{package}.")
            and room(module) != room(importer)
            and LEVELS[room(module)] >= LEVELS[room(importer)]
        )
    ]
    assert upward == []


def test_no_pass_asks_which_primitive_an_operation_has():
    def is_name_of_primitive(node):
        return ast.unparse(node).endswith(("op.name", "primitive.name"))

    asking = [
        (module, ast.unparse(node))
        for module in modules_of("txpr.passes")
        for node in ast.walk(TREES[module])
        if isinstance(node, ast.Compare)
        and any(map(is_name_of_primitive, [node.left, *node.comparators]))
    ]
    assert asking == []
