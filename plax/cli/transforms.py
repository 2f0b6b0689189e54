"""The words of `--transform`, each of which makes one function and its arguments from another."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import plax
from plax._core.abstract import ShapeDtypeStruct
from plax._core.array import Array, placement_of
from plax._core.dispatch import apply_tape
from plax._staging.arguments import enter_leaves, placeholder
from plax._staging.functions import leaf_names, named_arguments, wrapping
from plax.cli.errors import UsageError, did_you_mean
from txpr.lists import chosen, merge, others
from txpr.tape import Tape
from txpr.text.printer import input_names
from txpr.types import Flags

_DERIVATIVES = ("grad", "value_and_grad", "jvp", "jacfwd", "jacrev", "hessian")
_WRAPPERS = ("jit", "checkpoint")
WORDS = ", ".join([*_DERIVATIVES, "vmap:SIZE", *_WRAPPERS])


class Call(NamedTuple):
    """A function and its arguments, of which some may be `ShapeDtypeStruct`s."""

    function: Callable[..., Any]
    args: tuple[Any, ...]

    def arrays(self) -> list[Array]:
        """The leaves of the arguments as arrays, with placeholders for those without contents."""
        leaves = [
            x if type(x) is np.ndarray else placeholder(x) for x in plax.tree.leaves(self.args)
        ]
        remedy = "Close over it, or mark it static in plax.jit."
        return enter_leaves(leaves, "plax", lambda: leaf_names(named_arguments(*self, {})), remedy)

    def named_leaves(self) -> dict[str, Any]:
        """The leaves of the arguments, by names such as `params.layers.0`."""
        names = leaf_names(named_arguments(*self, {}))
        return dict(zip(names, plax.tree.leaves(self.args), strict=True))

    def closing_over(self, is_static: Sequence[bool]) -> "Call":
        """An equal call that has None, which has no leaves, in the place of each static leaf."""
        if not any(is_static):
            return self
        leaves, structure = plax.tree.flatten(self.args)
        statics = chosen(leaves, is_static)

        def function(*args: Any) -> Any:
            given = plax.tree.leaves(args)
            return self.function(*structure.unflatten(merge(is_static, statics, given)))

        blanked = merge(is_static, [None] * len(statics), others(leaves, is_static))
        return Call(wrapping(self.function, function), tuple(structure.unflatten(blanked)))


class Repeated(ShapeDtypeStruct):
    """An argument under `vmap`, whose every slice is `row`."""

    row: Any


def function_of(tape: Tape) -> Callable[..., Any]:
    """`tape` as a Python function of flat arrays, with its inputs' names as parameters."""

    def function(*arrays: Any) -> Any:
        outputs = apply_tape(tape, arrays)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    function.__name__ = tape.name
    function.__dict__["__signature__"] = inspect.Signature(map(_Input, input_names(tape)))  # type: ignore[arg-type]
    return function


class _Input(inspect.Parameter):
    """A parameter whose name need not be one in Python, as `params.w` is not."""

    def __init__(self, name: str) -> None:
        super().__init__("_", inspect.Parameter.POSITIONAL_ONLY)
        self._name = name


class Transform(NamedTuple):
    name: str
    # The size of a `vmap`, or the argument of a derivative.
    option: str

    def __str__(self) -> str:
        return f"{self.name}:{self.option}" if self.option else self.name

    @property
    def is_derivative(self) -> bool:
        return self.name in _DERIVATIVES

    def positions(self, call: Call) -> list[int]:
        """The arguments by which it differentiates."""
        if not self.is_derivative:
            return []
        if self.option == "all":
            flags = iter([x.type.is_inexact for x in call.arrays()])
            kinds = [[next(flags) for _ in plax.tree.leaves(arg)] for arg in call.args]
            if not (found := [i for i, own in enumerate(kinds) if own and all(own)]):
                raise UsageError(f"{self} needs a function with a floating argument.")
            return found
        position = int(self.option or 0)
        if position >= len(call.args):
            raise UsageError(
                f"{self} needs an argument number {position}, counting from 0, "
                f"but there are {len(call.args)}."
            )
        if not plax.tree.leaves(call.args[position]):
            raise UsageError(
                f"{self} needs arrays in the argument number {position}, which is static, empty "
                f"or a reference.\nChoose another, as in {self.name}:{position + 1}."
            )
        return [position]

    def perturbed(self, call: Call) -> Flags:
        positions = self.positions(call)
        return tuple(i in positions for i, x in enumerate(call.args) for _ in plax.tree.leaves(x))

    def __call__(self, call: Call) -> Call:
        function, args = call
        if self.name in _WRAPPERS:
            return Call(getattr(plax, self.name)(function), args)
        if self.name == "vmap":
            size = int(self.option)
            return Call(plax.vmap(function, axis_size=size), _stacked(call, size))
        positions = self.positions(call)
        if self.name == "jvp":
            return _with_tangents(call, positions)
        argnums = tuple(positions) if self.option == "all" else positions[0]
        return Call(getattr(plax, self.name)(function, argnums), args)


def parse_transforms(text: str) -> list[Transform]:
    found = []
    for word in filter(None, (word.strip() for word in text.split(","))):
        name, colon, option = word.partition(":")
        is_number = option.isascii() and option.isdecimal() and len(option) < 19
        if name in _DERIVATIVES:
            is_known = is_number or option == "all" or not colon
        else:
            is_known = is_number if name == "vmap" else name in _WRAPPERS and not colon
        if not is_known:
            near = did_you_mean(name, WORDS.split(", "))
            raise UsageError(f"{word!r} is not a transform.{near} Use {WORDS}.")
        found.append(Transform(name, option))
    return found


def _like(x: Array, kind: type[ShapeDtypeStruct], *batch: int) -> ShapeDtypeStruct:
    """A `kind` with the type and the sharding of `x`, and with the `batch` axes in front."""
    sharding = placement if isinstance(placement := placement_of(x), plax.NamedSharding) else None
    if sharding and batch:
        sharding = plax.NamedSharding(sharding.mesh, plax.P(None, *sharding.spec))
    return kind((*batch, *x.shape), x.dtype, sharding=sharding, weak_type=x.weak_type)


def _with_tangents(call: Call, positions: list[int]) -> Call:
    """The JVP of `call` by the arguments at `positions`, with the tangents as last arguments."""
    count = len(call.args)
    described = plax.tree.structure(call.args).unflatten(
        [_like(x, ShapeDtypeStruct) for x in call.arrays()]
    )

    def function(*args: Any) -> Any:
        def of_chosen(*values: Any) -> Any:
            given = dict(zip(positions, values, strict=True))
            return call.function(*(given.get(i, x) for i, x in enumerate(args[:count])))

        return plax.jvp(of_chosen, [args[i] for i in positions], args[count:])

    names = [name for name, _ in named_arguments(*call, {})]
    for i in positions:
        names.append(f"d{names[i]}")
        while names.count(names[-1]) > 1:
            names[-1] += "_"
    wrapping(call.function, function)
    function.__dict__["__signature__"] = inspect.Signature(map(_Input, names))  # type: ignore[arg-type]
    return Call(function, (*call.args, *(described[i] for i in positions)))


def _stacked(call: Call, size: int) -> tuple[Any, ...]:
    """The arguments of `call` with a leading axis of `size`, for `vmap`."""
    leaves, structure = plax.tree.flatten(call.args)
    stacked = []
    for leaf, x in zip(leaves, call.arrays(), strict=True):
        row = getattr(leaf, "row", None) if isinstance(leaf, ShapeDtypeStruct) else x
        stacked.append(_like(x, ShapeDtypeStruct if row is None else Repeated, size))
        if row is not None:
            stacked[-1].__dict__["row"] = row
    return tuple(structure.unflatten(stacked))
