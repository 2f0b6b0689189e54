"""Write docs/reference.md from the docstrings: python tools/reference.py.

With --pin, also record the public names and their parameters in tests/samples/public.txt.
"""

import enum
import importlib
import inspect
import re
import sys
import types
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

ROOT = Path(__file__).parents[1]
PAGE, PINNED = ROOT / "docs/reference.md", ROOT / "tests/samples/public.txt"
PACKAGES = ("plax", "lowering", "txpr")
# Classes whose instances only plax makes, so that their constructors are private.
MADE_BY_PLAX = """
    Array Compiled Device Error Exported Linear Lowered Ref Tape Traced Tracer Wrapped ndarray
""".split()
# Members that the three packages share among themselves, and that are no promise to users.
INTERNAL = """
    dims locate marks shard_counts tape_params tile_assignment type without_axis_types
    Ref.backward Ref.ending Ref.forward Ref.own Ref.owner Ref.passed Ref.placement Ref.source
    Ref.stops_gradients
""".split()
# For names without a docstring of ours: constants, enums, and the classes of other libraries.
NOTES = {
    "ComplexWarning": "NumPy's warning that a conversion drops an imaginary part.",
    "DictKey": "In a path to a leaf, the `key` of a dict.",
    "EigImplementation": "The values of `eig`'s `implementation`.",
    "EighImplementation": "The values of `eigh`'s `implementation`.",
    "ErrorCategory": "The type of the members of the sets of checks.",
    "FlattenedIndexKey": "In a path to a leaf, the position `key` of a child that has no name.",
    "GetAttrKey": "In a path to a leaf, the `name` of an attribute.",
    "JaxRuntimeError": "jaxlib's error for a failure in XLA.",
    "P.UNCONSTRAINED": "An entry that leaves the sharding of its dimension to the compiler.",
    "ProfileData": "jaxlib's reader of the `*.xplane.pb` file of a profile.",
    "ProfileOptions": "jaxlib's settings for a profile, such as `python_tracer_level`.",
    "PyTreeDef": "The structure of a pytree, without its leaves.",
    "Recompute": "A policy's answer for a value that is computed again: False.",
    "Saveable": "A policy's answer for a value that is kept: True.",
    "SequenceKey": "In a path to a leaf, the index `idx` in a list or a tuple.",
    "SvdAlgorithm": "The values of `svd`'s `algorithm`.",
    "all_checks": "`automatic_checks` and `user_checks`.",
    "automatic_checks": "`float_checks` and `index_checks`.",
    "bfloat16": "The NumPy scalar type of bfloat16, from ml_dtypes.",
    "default_registry": "jaxlib's registry of the classes that are pytree nodes in plax.",
    "div_checks": "The check for a division by zero.",
    "float0": "The dtype of the tangent of an integer or a bool, which holds nothing.",
    "float_checks": "`nan_checks` and `div_checks`.",
    "index_checks": "The check for an index out of range.",
    "init_error": "The `Error` of a call in which there is no check.",
    "nan_checks": "The check for a result that is NaN.",
    "user_checks": "The assertions made with `check`.",
}
INTRODUCTION = """\
# API reference

Every public name, with its parameters and the first paragraph of its docstring. For a function,
`help()` also explains each argument and the result. Whatever is not listed here is private.
`python tools/reference.py` writes this page.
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
                for member in sorted(own.keys() - INTERNAL):
                    if not member.startswith("_") and f"{name}.{member}" not in INTERNAL:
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


def opening(doc: str | None) -> str:
    """The first paragraph of a docstring, on one line."""
    return " ".join((doc or "").strip().partition("\n\n")[0].split())


def own_doc(value: Any) -> str | None:
    """The docstring of a function, class or property, if this project wrote it."""
    function = getattr(value, "fget", getattr(value, "func", None))
    return value.__doc__ if is_ours(value) or is_ours(function) else None


def member_summary(owner: type, name: str) -> str:
    """A member's docstring, which it may inherit, or else its entry in the class's docstring."""
    for base in owner.__mro__:
        if name in vars(base) and (doc := own_doc(vars(base)[name])):
            return opening(doc)
    # Such as "    x, y: The coordinates." under "Attributes:", with any lines that continue it.
    pattern = rf"^    (?:\w+, )*{name}(?:, \w+)*: (.*(?:\n {{8}}.*)*)"
    found = re.search(pattern, inspect.getdoc(owner) or "", re.MULTILINE)
    if found:
        return opening(found[1])
    if isinstance(vars(owner).get(name), owner):
        return "One of its values."
    return "A field." if name in getattr(owner, "_fields", ()) else ""


def summary(entry: Entry) -> str:
    """What the page says of an entry: its docstring, or for what has none of ours, what it is."""
    module, name, value = entry
    if "." in name:
        owner, _, member = name.partition(".")
        return member_summary(getattr(sys.modules[module], owner), member)
    if isinstance(value, types.ModuleType):
        return f"The module `{value.__name__}`."
    if typing.get_origin(value) or value is Any:
        return "A type, for annotations."
    if doc := own_doc(value):
        return opening(doc)
    if module == "plax.numpy" and getattr(np, name, ...) is value:
        return f"NumPy's `numpy.{name}`."
    if module.endswith(".stax") and isinstance(value, tuple):
        return "A layer that takes no options, so it is used without being called."
    return f"`{value!r}`." if isinstance(value, str | int | float) else ""


def page() -> str:
    modules: dict[str, list[str]] = {}
    first_names: dict[int, str] = {}
    for entry in entries():
        module, name, value = entry
        first = first_names.setdefault(id(value), f"{module}.{name}")
        if first != f"{module}.{name}" and callable(value) and "." not in name:
            line = f"`{name}`: the same as `{first}`."
        else:
            line = f"`{name}{parameters(name, value)}`: {summary(entry) or NOTES.get(name, '')}"
            line = line.removesuffix(": ")
        modules.setdefault(module, []).append(f"  - {line}" if "." in name else f"- {line}")
    contents = ", ".join(f"[{x}](#{x.replace('.', '')})" for x in sorted(modules))
    sections = (
        "\n".join([f"## {x}", "", opening(sys.modules[x].__doc__), "", *modules[x], ""])
        for x in sorted(modules)
    )
    return "\n".join([INTRODUCTION, contents, "", *sections])


def surface() -> str:
    return "".join(f"{x.module}.{x.name}{parameters(x.name, x.value)}\n" for x in entries())


def pinned_with_additions() -> str:
    """The pinned lines, none of which ever goes, and those that are new."""
    lines = PINNED.read_text("utf-8").splitlines(keepends=True)
    return "".join(dict.fromkeys([*lines, *surface().splitlines(keepends=True)]))


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
    if "--pin" in sys.argv:
        PINNED.write_text(pinned_with_additions(), "utf-8")
