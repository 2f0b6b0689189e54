"""A program's arguments, from the words of a command: types, numbers and files of arrays."""

import inspect
import re
import zipfile
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import plax
from lowering.runtime.partition_spec import spec_of
from plax._base.options import options
from plax._core.abstract import ShapeDtypeStruct
from plax._core.array import placement_of
from plax._core.coercion import check_fits
from plax._core.dtypes import is_wide
from plax._staging.functions import leaf_names, name_of, named_arguments, parameters_of
from plax.cli.errors import UsageError, did_you_mean, existing
from plax.cli.output import plural
from txpr.errors import Error, ParseError
from txpr.mesh import block_type
from txpr.text.types import parse_type
from txpr.types import DTYPES, KINDS, ArrayType

_ARCHIVES = (".npz", ".safetensors")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?|[+-]?inf|nan", re.ASCII | re.IGNORECASE)
_DIMENSION = re.compile(r"\d+(?:@(\w+|\([\w, ]*\)))?")


def is_input(word: str) -> bool:
    return word.endswith((".npy", *_ARCHIVES)) or bool(_NUMBER.fullmatch(word))


def described(type: ArrayType, sharding: Any = None) -> ShapeDtypeStruct:
    return ShapeDtypeStruct(type.shape, type.dtype, sharding=sharding)


def _read(word: str) -> Any:
    """The number, the type or the contents of the file that one word of the command stands for."""
    if _NUMBER.fullmatch(word):
        return int(word) if word.lstrip("+-").isdecimal() else float(word)
    if not is_input(word):
        return _type(word)
    path = existing(word)
    try:
        if word.endswith(".safetensors"):
            return plax.load(path)
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return _supported(loaded)
            return {name: _supported(loaded[name]) for name in loaded.files}
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, Error) as error:
        cause = error.message if isinstance(error, Error) else str(error)
        cause = "it is not a file of numeric arrays." if "pickle" in cause else cause
        raise UsageError(f"cannot read {word}: {cause}") from None


def _supported(array: Any) -> Any:
    if not isinstance(array, np.ndarray) or array.dtype.newbyteorder("=") not in KINDS:
        raise ValueError("it is not a file of numeric arrays.")
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _type(word: str) -> ShapeDtypeStruct:
    """`f32[8,128]`, or `f32[8@data,128]` for one whose rows are sharded along a mesh axis."""
    name, bracket, sizes = word.partition("[")
    try:
        type = parse_type(name + bracket + _DIMENSION.sub(lambda x: x[0].partition("@")[0], sizes))
    except ParseError as error:
        raise UsageError(f"{word!r} is not a type: {error.message}{_type_hint(word)}") from None
    if "@" not in sizes:
        return described(type)
    if options.mesh is None:
        raise UsageError(f"{word} names a mesh axis, so give the mesh, as in --mesh data=4.")
    dims = tuple(tuple(re.findall(r"\w+", axes)) for axes in _DIMENSION.findall(sizes))
    try:
        block_type(word, type, dims, options.mesh.shape_tuple)
    except Error as error:
        raise UsageError(error.message) from None
    return described(type, plax.NamedSharding(options.mesh, spec_of(dims)))


def _type_hint(word: str) -> str:
    """A suggestion of the type that `word` was meant to be, or the empty string."""
    name, rest = re.fullmatch(r"(\w*)(.*)", word, re.DOTALL).groups()  # type: ignore[union-attr]
    known = {dtype.name: short for short, dtype in DTYPES.items()} | {x: x for x in DTYPES}
    known |= {"float": "f32", "int": "i32", "double": "f64", "fp32": "f32", "fp16": "f16"}
    sizes = ",".join(re.findall(r"\d+", rest))
    if name.lower() in known:
        fixed = f"{known[name.lower()]}[{sizes}]"
        return f" Did you mean {fixed}?" if fixed != word and "-" not in rest else ""
    return did_you_mean(f"{name}[{sizes}]", (f"{x}[{sizes}]" for x in DTYPES)) if rest else ""


def for_parameters(function: Callable[..., Any], words: Sequence[str]) -> tuple[Any, ...]:
    """The arguments of `function`: one for each word, or several from one archive."""
    parameters = [x.name for x in parameters_of(function) or ()]
    positional: list[Any] = []
    named: dict[str, Any] = {}
    for word in words:
        value = _read(word)
        if isinstance(value, dict) and (arrays := _numbered(value)):
            positional += arrays
        elif isinstance(value, dict) and _nested(value).keys() <= set(parameters):
            named |= _nested(value)
        elif isinstance(value, tuple) and len(words) == 1 and len(value) == len(parameters) > 1:
            positional += value
        else:
            positional.append(_nested(value) if isinstance(value, dict) else value)
    args = []
    for name in parameters:
        if name in named or positional:
            args.append(named.pop(name) if name in named else positional.pop(0))
        elif named:
            raise UsageError(f"{name_of(function)} also needs the argument {name}.")
    return (*args, *positional)


def _numbered(entries: dict[str, Any]) -> list[Any]:
    """The arrays that `numpy.savez` was given without names."""
    names = [f"arr_{i}" for i in range(len(entries))]
    return [entries[x] for x in names] if entries.keys() == set(names) else []


def _nested(entries: dict[Any, Any]) -> Any:
    """Turn a flat dict with keys such as `params.0.w` into nested dicts and lists."""
    groups: dict[Any, dict[str, Any]] = {}
    for name, value in entries.items():
        first, dot, rest = str(name).partition(".")
        is_path = dot and isinstance(name, str) and first not in entries
        groups.setdefault(first if is_path else name, {})[rest if is_path else ""] = value

    def inner(group: dict[str, Any]) -> Any:
        if "" in group:
            return group[""]
        tree, numbers = _nested(group), [str(i) for i in range(len(_nested(group)))]
        return [tree[x] for x in numbers] if tree.keys() == set(numbers) else tree

    return {name: inner(group) for name, group in groups.items()}


def filled(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    words: Sequence[str],
    first: Sequence[Any] = (),
) -> tuple[Any, ...]:
    """`args` with leaves replaced by the values that `words` give.

    An archive's arrays replace the leaves that they name. The values of `first`, then those
    of the other words, replace the remaining leaves in order.
    """
    leaves, structure = plax.tree.flatten(args)
    names = leaf_names(named_arguments(function, args, {}))
    given: dict[int, Any] = {}
    positional = list(first)
    for word in words:
        value = _read(word)
        if not word.endswith(_ARCHIVES):
            positional.append(value)
        elif isinstance(value, dict) and (arrays := _numbered(value)):
            positional += arrays
        else:
            for path, leaf in zip(leaf_names([("", value)]), plax.tree.leaves(value), strict=True):
                given[_position(path[1:], names, word)] = leaf
    free = [i for i in range(len(leaves)) if i not in given]
    if positional and len(positional) != len(free):
        listed = _listed([f"{names[i]}: {_type_of(leaves[i])}" for i in free])
        raise UsageError(
            f"{name_of(function)} takes {plural(len(free), 'argument')} ({listed}), "
            f"got {len(positional)}."
        )
    for i, value in (given | dict(zip(free, positional, strict=False))).items():
        leaves[i] = _fitted(value, leaves[i], names[i])
    return tuple(structure.unflatten(leaves))


def _listed(items: list[str]) -> str:
    return ", ".join([*items[:8], "..."] if len(items) > 8 else items)


def _position(name: str, names: list[str], file: str) -> int:
    """The index in `names` of the leaf `name`, which may omit its argument's name."""
    found = [i for i, x in enumerate(names) if x == name]
    found = found or [i for i, x in enumerate(names) if x.partition(".")[2] == name]
    if len(found) != 1:
        hint = did_you_mean(name, names) or f" They are {_listed(names)}."
        raise UsageError(f"{file} has {name!r}, which names no one input of the program.{hint}")
    return found[0]


def _type_of(leaf: Any) -> ArrayType:
    found = plax.typeof(leaf)
    return ArrayType(found.shape, found.dtype)


def _fitted(value: Any, model: Any, name: str) -> Any:
    """`value` with the type and the sharding of `model`. NumPy's 64-bit dtypes may narrow to it."""
    wanted = _type_of(model)
    if isinstance(value, int | float) and (wanted.is_inexact or isinstance(value, int)):
        value = np.asarray(value, float if wanted.is_inexact else None)
        value = value.astype(wanted.dtype) if wanted.is_inexact else value
    given = ArrayType(np.shape(value), getattr(value, "dtype", np.dtype(float)))
    narrows = isinstance(value, np.ndarray) and is_wide(given.dtype) and wanted.kind != "k"
    narrows = narrows and (given.kind == wanted.kind or {given.kind, wanted.kind} == {"i", "u"})
    if given.shape != wanted.shape or not (given.dtype == wanted.dtype or narrows):
        raise UsageError(f"the argument {name} must be {wanted}, got {given}.")
    if isinstance(value, np.ndarray):
        try:
            check_fits(value, wanted.dtype)
        except Error:
            raise UsageError(
                f"the argument {name} has integers that {wanted} cannot hold."
            ) from None
        value = plax.from_numpy(value.astype(wanted.dtype))
    sharding = model.sharding if isinstance(model, ShapeDtypeStruct) else placement_of(model)
    if isinstance(value, ShapeDtypeStruct):
        return value if value.sharding else value.update(sharding=sharding)
    return plax.device_put(value, sharding) if isinstance(sharding, plax.NamedSharding) else value


def check_takes(function: Callable[..., Any], args: tuple[Any, ...], remedy: str) -> None:
    try:
        inspect.signature(function).bind(*args)
    except TypeError as error:
        listed = ", ".join(
            map(str, (x.replace(annotation=x.empty) for x in parameters_of(function) or ()))
        )
        raise UsageError(
            f"{name_of(function)}({listed}) does not take {plural(len(args), 'argument')}: "
            f"{error}.\n{remedy}"
        ) from None
    except ValueError:  # it has no signature to check
        pass
