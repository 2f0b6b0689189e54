"""Write docs/reference.md from the docstrings: python tools/reference.py.

With --pin, also record the public names and their parameters in tests/samples/public.txt.
"""

import enum
import importlib
import inspect
import sys
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).parents[1]
PAGE, PINNED = ROOT / "docs/reference.md", ROOT / "tests/samples/public.txt"
PACKAGES = ("plax", "lowering", "txpr")
# Classes whose instances only plax makes, so that their constructors are private.
MADE_BY_PLAX = "Array Compiled Device Error Linear Lowered Tape Traced Tracer Wrapped".split()
# Members that the three packages share among themselves, and that are no promise to users.
INTERNAL = "dims locate marks shard_counts tape_params tile_assignment type without_axis_types"
INTRODUCTION = """\
# API reference

Every public name, with its parameters and the opening of its docstring; `help()` shows the rest.
Whatever is not listed here is private. `python tools/reference.py` writes this page.
"""


class Entry(NamedTuple):
    module: str
    name: str
    value: Any


def is_ours(value: Any) -> bool:
    return str(getattr(value, "__module__", "")).partition(".")[0] in PACKAGES


def entries() -> Iterator[Entry]:
    """The members of each public module, and those of each class where it first occurs."""
    pending, classes = ["plax", "txpr"], set()
    for path in pending:
        module = importlib.import_module(path)
        for name in sorted(module.__all__):
            value = getattr(module, name)
            if isinstance(value, types.ModuleType) and value.__name__ == f"{path}.{name}":
                pending.append(value.__name__)
                continue
            yield Entry(path, name, value)
            if isinstance(value, type) and is_ours(value) and value not in classes:
                classes.add(value)
                own = {
                    x: y
                    for base in value.__mro__[::-1]
                    if is_ours(base)
                    for x, y in vars(base).items()
                }
                for member in sorted(own.keys() - INTERNAL.split()):
                    if not member.startswith("_"):
                        getattr(value, member, None)  # a method of `Array` loads on first use
                        found = inspect.getattr_static(value, member)
                        yield Entry(path, f"{name}.{member}", found)


def parameters(name: str, value: Any) -> str:
    """The signature without its types, and with only those defaults that read well."""
    is_method = "." in name and not isinstance(value, staticmethod)
    value = getattr(value, "__func__", value)
    is_enum_or_error = isinstance(value, type) and issubclass(value, enum.Enum | Exception)
    if not callable(value) or not is_ours(value) or is_enum_or_error or name in MADE_BY_PLAX:
        return ""
    try:
        signature = inspect.signature(value)
    except (TypeError, ValueError):
        return ""

    def plain(parameter: inspect.Parameter) -> inspect.Parameter:
        default = parameter.default
        is_simple = default is parameter.empty or isinstance(
            default, int | float | str | tuple | None
        )
        return parameter.replace(annotation=parameter.empty, default=default if is_simple else ...)

    shown = [plain(x) for x in signature.parameters.values()]
    if is_method and shown and shown[0].kind != shown[0].VAR_POSITIONAL:
        del shown[0]
    return str(inspect.Signature(shown)).replace("Ellipsis", "...")


def summary(value: Any) -> str:
    function = getattr(value, "fget", getattr(value, "func", value))
    if isinstance(value, types.ModuleType):
        return f"The module `{value.__name__}`."
    if not is_ours(function):
        return ""
    return " ".join((value.__doc__ or "").strip().partition("\n\n")[0].split())


def page() -> str:
    modules: dict[str, list[str]] = {}
    first_names: dict[int, str] = {}
    for module, name, value in entries():
        first = first_names.setdefault(id(value), f"{module}.{name}")
        if first != f"{module}.{name}" and callable(value) and "." not in name:
            line = f"`{name}`: the same as `{first}`."
        else:
            line = f"`{name}{parameters(name, value)}`" + (
                f": {x}" if (x := summary(value)) else ""
            )
        modules.setdefault(module, []).append(f"{'  ' * ('.' in name)}- {line}")
    contents = ", ".join(f"[{x}](#{x.replace('.', '')})" for x in sorted(modules))
    sections = (
        "\n".join([f"## {x}", "", summary_of_module(x), "", *modules[x], ""])
        for x in sorted(modules)
    )
    return "\n".join([INTRODUCTION, contents, "", *sections])


def summary_of_module(path: str) -> str:
    return " ".join((sys.modules[path].__doc__ or "").partition("\n\n")[0].split())


def surface() -> str:
    return "".join(f"{x.module}.{x.name}{parameters(x.name, x.value)}\n" for x in entries())


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
    if "--pin" in sys.argv:
        PINNED.write_text(surface(), "utf-8")
