"""Which modules of the packages import which, as their source says."""

import ast

from tests.support import ROOT

PACKAGES = ["txpr", "lowering", "plax", "plax_startup"]
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for package in PACKAGES
    for path in (ROOT / package).rglob("*.py")
}
IS_FOR_TYPES, IS_DEFERRED, IS_AT_TOP = "for types", "deferred", "at the top"


def imports(node, how=IS_AT_TOP):
    """Each module that `node` imports, and how: at the top, in a function, or only for types."""
    if isinstance(node, ast.Import):
        yield from ((alias.name, how) for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        for alias in node.names:
            inner = f"{node.module}.{alias.name}"
            yield inner if inner in MODULES else node.module, how
    else:
        if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
            how = IS_FOR_TYPES
        elif isinstance(node, ast.FunctionDef) and how == IS_AT_TOP:
            how = IS_DEFERRED
        for child in ast.iter_child_nodes(node):
            yield from imports(child, how)


TREES = {name: ast.parse(path.read_text("utf-8")) for name, path in MODULES.items()}
IMPORTS = {name: set(imports(tree)) for name, tree in TREES.items()}


def with_packages(module):
    """`a.b.c`, `a.b` and `a`: to import a module also runs the `__init__` of each package above."""
    parts = module.split(".")
    return [".".join(parts[:end]) for end in range(len(parts), 0, -1)]


def folder(module):
    return module if MODULES[module].name == "__init__.py" else module.rpartition(".")[0]
