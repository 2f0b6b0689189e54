"""The program that a command works on: finding it, its arguments, and its transforms."""

import argparse
import difflib
import importlib
import inspect
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import plax
import txpr
from plax._dispatch import apply_tape
from plax._entry import as_arrays
from plax._shape_types import ShapeDtypeStruct
from plax._transforms.arguments import name_of, placeholder, wrapping
from txpr.text.parser import parse_type
from txpr.types import ArrayType


class UsageError(Exception):
    """The command was called wrongly, whatever the program."""


class Target(NamedTuple):
    function: Callable[..., Any]
    args: tuple[Any, ...]


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "target", metavar="TARGET", help="file.py:function, module:function or file.txpr"
    )
    parser.add_argument(
        "types", metavar="TYPE", nargs="*", help="an argument's type, as f32[8,128]"
    )
    parser.add_argument(
        "--args", metavar="FILE:FUNCTION", help="a function that returns the arguments"
    )
    parser.add_argument(
        "--transform",
        metavar="LIST",
        default="",
        help="applied left to right: grad, value_and_grad, jvp, vmap:SIZE",
    )


def load(arguments: argparse.Namespace) -> Target:
    if arguments.target.endswith(".txpr"):
        if arguments.types or arguments.args:
            raise UsageError("a .txpr file states its own argument types; give none.")
        return _from_tape(Path(arguments.target))
    if arguments.types and arguments.args:
        raise UsageError("give argument types or --args, not both.")
    args: Any = tuple(map(_argument, arguments.types))
    files: dict[Path, dict[str, Any]] = {}
    function = _find(arguments.target, files)
    if arguments.args:
        make_args = _find(arguments.args, files)
        _check_takes(make_args, (), "The function of --args takes none.")
        args = make_args()
        if not isinstance(args, tuple):
            raise UsageError(
                f"{arguments.args} must return a tuple with an entry for each argument."
            )
    _check_takes(function, args, "Give a type such as f32[8,128] for each, or use --args.")
    return Target(function, args)


def _check_takes(function: Callable[..., Any], args: tuple[Any, ...], remedy: str) -> None:
    try:
        inspect.signature(function).bind(*args)
    except TypeError as error:
        raise UsageError(
            f"{name_of(function)} does not take {len(args)} arguments: {error}.\n{remedy}"
        ) from None
    except ValueError:  # it has no signature to check
        pass


def _described(type: ArrayType) -> ShapeDtypeStruct:
    return ShapeDtypeStruct(type.shape, type.dtype)


def _argument(text: str) -> ShapeDtypeStruct:
    try:
        return _described(parse_type(text))
    except txpr.ParseError as error:
        raise UsageError(f"{text!r} is not a type: {error.message}") from None


def _from_tape(path: Path) -> Target:
    try:
        tape = txpr.parse(path.read_text(encoding="utf-8"))
    except (OSError, UnicodeDecodeError) as error:
        raise UsageError(f"cannot read {path} as UTF-8 text: {error}") from None

    def function(*arrays: Any) -> Any:
        outputs = apply_tape(tape, arrays)
        return outputs[0] if len(outputs) == 1 else outputs

    function.__name__ = tape.name
    names = [x.name if x.name.isidentifier() else x.name.replace(".", "_") for x in tape.inputs]
    try:
        kind = inspect.Parameter.POSITIONAL_ONLY
        signature = inspect.Signature([inspect.Parameter(name, kind) for name in names])
        function.__dict__["__signature__"] = signature
    except ValueError:  # not all are names in Python, so they go by number
        pass
    return Target(function, tuple(map(_described, tape.input_types)))


def _find(reference: str, files: dict[Path, dict[str, Any]]) -> Callable[..., Any]:
    """`files` holds those that have been run, as a second run would define other classes."""
    where, _, name = reference.rpartition(":")
    if not name or not (where.endswith(".py") or where[:1].isidentifier()):
        raise UsageError(f"{reference!r} must be file.py:function, module:function or file.txpr.")
    if where.endswith(".py"):
        path = Path(where).resolve()
        if not path.is_file():
            raise UsageError(f"there is no file {where}.")
        if path not in files:
            sys.path.insert(0, str(path.parent))
            files[path] = runpy.run_path(str(path), run_name=path.stem)
        members = files[path]
    else:
        sys.path.insert(0, "")
        try:
            members = vars(importlib.import_module(where))
        except ModuleNotFoundError as error:
            if not f"{where}.".startswith(f"{error.name}."):
                raise
            raise UsageError(f"there is no module {where}.") from None
    functions = [key for key, value in members.items() if callable(value)]
    if name not in functions:
        near = "".join(f" Did you mean {x}?" for x in difflib.get_close_matches(name, functions, 1))
        raise UsageError(f"{where} has no function {name}.{near}")
    function: Callable[..., Any] = members[name]
    return function


def transformed(target: Target, transforms: str) -> Target:
    for step in filter(None, (word.strip() for word in transforms.split(","))):
        function, args = target
        name, _, size = step.partition(":")
        if step in ("grad", "value_and_grad"):
            target = Target(getattr(plax, step)(function), args)
        elif step == "jvp":
            target = _with_tangent(target)
        elif name == "vmap" and size.isdecimal():
            target = Target(plax.vmap(function, axis_size=int(size)), _stacked(args, int(size)))
        else:
            raise UsageError(
                f"{step!r} is not a transform. Use grad, value_and_grad, jvp or vmap:SIZE."
            )
    return target


def _with_tangent(target: Target) -> Target:
    """Like `grad`, this is in the first argument. Its tangent comes last."""
    if not target.args:
        raise UsageError("jvp needs a function with an argument.")

    def function(first: Any, *rest: Any) -> Any:
        return plax.jvp(lambda x: target.function(x, *rest[:-1]), (first,), rest[-1:])

    return Target(wrapping(target.function, function), (*target.args, target.args[0]))


def _stacked(args: tuple[Any, ...], size: int) -> tuple[Any, ...]:
    leaves, structure = plax.tree.flatten(args)
    arrays = as_arrays([placeholder(leaf) for leaf in leaves], "vmap")
    stacked = [ShapeDtypeStruct((size, *x.shape), x.dtype, weak_type=x.weak_type) for x in arrays]
    return tuple(structure.unflatten(stacked))
