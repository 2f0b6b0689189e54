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

`python tools/lazy_table.py` writes this file. A package is listed as the home of its submodules.
"""

# fmt: off
NAMES = {
'''


def listed_names(module: str) -> list[str]:
    """The `__all__` of a module."""
    source = (ROOT / f"{module.replace('.', '/')}.py").read_text("utf-8")
    for node in ast.parse(source).body:
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
            return list(ast.literal_eval(node.value))
    raise ValueError(f"{module} is imported with *, but has no __all__.")


def homes(init: Path) -> dict[str, list[str]]:
    """The names that an `__init__` offers, by `import *` or by `import x as x`, for each module."""
    found: dict[str, list[str]] = {}
    for node in ast.walk(ast.parse(init.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module:
            for alias in node.names:
                if alias.name == "*":
                    found[node.module] = listed_names(node.module)
                elif alias.name == alias.asname:
                    found.setdefault(node.module, []).append(alias.name)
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
