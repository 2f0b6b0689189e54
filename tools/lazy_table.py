"""Write plax/_base/lazy_table.py from the packages' `__init__` files: python tools/lazy_table.py.

It reads the source and imports nothing, so it works while the table is out of date.
"""

import ast
import textwrap
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parents[1]
TABLE = ROOT / "plax/_base/lazy_table.py"
HEADING = '''\
"""For each package that loads on demand, the modules that hold its names.

`python tools/lazy_table.py` writes this file. A package is listed as the home of its submodules,
and `remat=checkpoint` offers a function under a second name.
"""

# fmt: off
NAMES = {
'''


def parsed(path: Path) -> ast.Module:
    return ast.parse(path.read_text("utf-8"))


def assignments(statements: list[ast.stmt]) -> dict[str, ast.expr]:
    return {ast.unparse(x.targets[0]): x.value for x in statements if isinstance(x, ast.Assign)}


def listed_names(module: str) -> list[str]:
    """The `__all__` of a module."""
    assigned = assignments(parsed(ROOT / f"{module.replace('.', '/')}.py").body)
    if "__all__" not in assigned:
        raise ValueError(f"{module} is imported with *, but has no __all__.")
    return list(ast.literal_eval(assigned["__all__"]))


def homes(init: Path) -> dict[str, list[str]]:
    """The names that an `__init__` offers, for each module.

    They come by `import *` or `import x as x`; or under `TYPE_CHECKING`, by `x = y` or by any
    import of a name in `__all__`.
    """
    tree = parsed(init)
    blocks = {ast.unparse(x.test): x.body for x in tree.body if isinstance(x, ast.If)}
    deferred = blocks.get("TYPE_CHECKING", [])
    listed = assignments(tree.body).get("__all__")
    offered = ast.literal_eval(listed) if listed else ()
    found: dict[str, list[str]] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module:
            for alias in node.names:
                if alias.name == "*":
                    found[node.module] = listed_names(node.module)
                elif alias.name == alias.asname or (node in deferred and alias.name in offered):
                    found.setdefault(node.module, []).append(alias.name)
    for name, value in assignments(deferred).items():
        (names,) = (x for x in found.values() if ast.unparse(value) in x)
        names.append(f"{name}={ast.unparse(value)}")
    return found


def lines() -> Iterator[str]:
    for init in sorted((ROOT / "plax").rglob("__init__.py")):
        if "on_demand(__name__)" in init.read_text("utf-8"):
            yield f'    "{".".join(init.parent.relative_to(ROOT).parts)}": {{'
            for module, names in sorted(homes(init).items()):
                yield f'        "{module}": """'
                yield from (" " * 12 + x for x in textwrap.wrap(" ".join(sorted(names)), 88))
                yield '        """,'
            yield "    },"


def table() -> str:
    return HEADING + "".join(f"{line}\n" for line in lines()) + "}\n"


if __name__ == "__main__":
    TABLE.write_text(table(), "utf-8")
