"""The flags that say which program a command works on, and loading it by them."""

import argparse
import contextlib
import math
import re
from collections.abc import Sequence
from typing import Any

import plax
from lowering.errors import PlatformError
from lowering.partitioning.annotations import mesh_of
from lowering.runtime import client
from lowering.runtime.mesh import AxisType, Mesh
from lowering.runtime.sharding import sharding_on
from plax._core.abstract import AbstractRef
from plax._core.program_mesh import mesh_for
from plax._core.references import Ref
from plax._staging.functions import wrapping
from plax._staging.signature import Signature
from plax._transforms.jit.jit import Jitted
from plax.cli import inputs
from plax.cli.errors import UsageError, users_code
from plax.cli.files import ProgramFile, Sources, is_file
from plax.cli.functions import FORMS, Finder
from plax.cli.models import for_models
from plax.cli.program import Convention, Program
from plax.cli.transforms import WORDS, Call, function_of, parse_transforms
from txpr.errors import ShardingError
from txpr.lists import chosen, merge, others
from txpr.sharding import MeshAxis
from txpr.tape import Tape

# Each CPU device has threads of its own.
_MAX_CPU_DEVICES = 512


def declare(parser: argparse.ArgumentParser, more: str = "") -> None:
    parser.add_argument("target", metavar="TARGET", help=f"{FORMS} for standard input")
    parser.add_argument(
        "words",
        metavar="ARGUMENT",
        nargs="*",
        help=f"a type such as f32[8,128], a number, or a .npy, .npz or .safetensors file{more}",
    )
    parser.add_argument(
        "--args", metavar="FILE:FUNCTION", help="a function that returns the arguments"
    )
    parser.add_argument(
        "--transform", metavar="LIST", default="", help=f"applied left to right: {WORDS}"
    )
    parser.add_argument(
        "--mesh",
        metavar="AXES",
        nargs="?",
        const="",
        help="a mesh such as data=2,model=2, to which types such as f32[8@data,128] refer",
    )
    parser.add_argument(
        "--as-jax",
        action="store_true",
        help="serve jax as `plax python` does, for a function written with JAX or its libraries",
    )


def load(arguments: argparse.Namespace, is_attributed: bool = True) -> Program:
    return Loader(arguments, is_attributed).load(arguments.target, arguments.words)


class Loader:
    """Loads programs as the command's flags say.

    If `is_attributed`, an operation with no source line gets that of its caller or its file.
    """

    def __init__(self, arguments: argparse.Namespace, is_attributed: bool) -> None:
        self._transforms = parse_transforms(arguments.transform)
        self._make_args: str | None = arguments.args
        self._is_attributed = is_attributed
        self._finder = Finder()
        self._is_as_jax: bool = arguments.as_jax
        # The last target, if it is a jitted function.
        self.jitted: Jitted | None = None
        if self._is_as_jax:
            plax.as_jax()
        if arguments.mesh:
            arguments.cleanup.enter_context(plax.set_mesh(_mesh(arguments.mesh)))

    def load(self, reference: str, words: Sequence[str]) -> Program:
        if not is_file(reference):
            return self._python(reference, words)
        file = ProgramFile(reference)
        tape = file.tape(self._is_attributed)
        for mesh in mesh_of(tape):
            _ask_for_devices(max(mesh.devices) + 1)
        function, args = function_of(tape), _arguments_of(tape)
        if self._make_args:
            leaves = plax.tree.leaves(self._made_args())
            args = inputs.filled(function, args, (), leaves)
        call = Call(function, inputs.filled(function, args, words))
        return Program(call, tape, self._transforms, file, self._is_attributed, Convention())

    def _python(self, reference: str, words: Sequence[str]) -> Program:
        if self._make_args and not all(map(inputs.is_input, words)):
            raise UsageError("give argument types or --args, not both.")
        self._finder.leave_for(reference)
        function = self._finder.find(reference)
        args = self._made_args() if self._make_args else inputs.for_parameters(function, words)
        inputs.check_takes(
            function, args, "Give a type such as f32[8,128] for each, or use --args."
        )
        self.jitted = function if isinstance(function, Jitted) else None
        call = _opened(self.jitted, args) if self.jitted else Call(function, args)
        names = {x: name for name, x in call.named_leaves().items() if isinstance(x, Ref)}
        if self._is_as_jax:  # a derivative takes only the function's own result
            call = for_models(call, not any(x.is_derivative for x in self._transforms))
        else:
            call = call.closing_over([isinstance(x, Ref) for x in plax.tree.leaves(call.args)])
        user_options = self.jitted._user_options if self.jitted else ()
        convention = Convention(self._donated(call), user_options, names)
        if self._make_args and words:
            call = Call(call.function, inputs.filled(*call, words))
        return Program(call, None, self._transforms, Sources(), self._is_attributed, convention)

    def _donated(self, call: Call) -> tuple[int, ...]:
        if self._transforms or not (self.jitted and self.jitted._donated):
            return ()
        signature = Signature("jit", self.jitted._fun, None, call.args, {}, is_abstract=True)
        return signature.leaf_positions(self.jitted._donated)

    def _made_args(self) -> tuple[Any, ...]:
        assert self._make_args is not None
        make_args = self._finder.find(self._make_args)
        inputs.check_takes(make_args, (), "The function of --args takes none.")
        with users_code():
            args = make_args()
        if not isinstance(args, tuple):
            raise UsageError(
                f"{self._make_args} must return a tuple with an entry for each argument."
            )
        if not any(isinstance(x, AbstractRef) for x in plax.tree.leaves(args)):
            return args
        return tuple(
            plax.tree.map(
                lambda x: plax.ref.empty_ref(x) if isinstance(x, AbstractRef) else x, args
            )
        )


def _opened(jitted: Jitted, args: tuple[Any, ...]) -> Call:
    """A call of the function that `jitted` wraps, with its static arguments bound.

    Its tape shows the operations, where that of `jitted` would be a single `call`.
    """
    is_static = [i in jitted._static.among(len(args)) for i in range(len(args))]
    if not any(is_static):
        return Call(jitted._fun, args)
    statics = chosen(args, is_static)
    if any(isinstance(x, plax.ShapeDtypeStruct) for x in statics):
        raise UsageError(f"{jitted} has a static argument: give a number for it, or use --args.")

    def function(*given: Any) -> Any:  # None, which has no leaves, is in the place of each
        return jitted._fun(*merge(is_static, statics, others(given, is_static)))

    blanks = [None] * len(statics)
    return Call(
        wrapping(jitted, function), tuple(merge(is_static, blanks, others(args, is_static)))
    )


def _arguments_of(tape: Tape) -> tuple[plax.ShapeDtypeStruct, ...]:
    """The inputs of `tape`, sharded as their types say, if there are enough devices for that."""
    shardings = [type.sharding.explicit for type in tape.input_types]
    mesh = _mesh_with(sorted({axis for own in shardings for axis in own.axes}), tape)
    return tuple(
        inputs.described(type, sharding_on(mesh, own) if mesh and own.axes else None)
        for type, own in zip(tape.input_types, shardings, strict=True)
    )


def _mesh_with(axes: Sequence[MeshAxis], tape: Tape) -> Mesh | None:
    """The mesh that `tape` names, or that of `--mesh`, or else one that has just these `axes`."""
    if not axes:
        return None
    sizes = dict(axes)
    _ask_for_devices(math.prod(sizes.values()))
    with contextlib.suppress(ShardingError):  # without devices, it can still be shown and checked
        return mesh_for(tape, None) or plax.make_mesh(list(sizes.values()), list(sizes))
    return None


def _mesh(text: str) -> Any:
    axes = [re.fullmatch(r"\s*([A-Za-z_]\w*)[=:]([1-9][0-9]{0,8})\s*", x) for x in text.split(",")]
    if not all(axes):
        raise UsageError(f"--mesh takes names and sizes, as in data=2,model=2, got {text!r}.")
    names, sizes = [x[1] for x in axes if x], [int(x[2]) for x in axes if x]
    _ask_for_devices(math.prod(sizes))
    try:
        return plax.make_mesh(sizes, names, (AxisType.Auto,) * len(names))
    except ShardingError as error:
        raise UsageError(f"--mesh: {error.message}") from None


def _ask_for_devices(count: int) -> None:
    """Ask for `count` CPU devices, to stand in for a mesh. Ignored once XLA has started."""
    try:
        if count <= _MAX_CPU_DEVICES and count > (client.cpu_device_count() or 1):
            client.configure("cpu_devices", count)
    except PlatformError:
        pass  # if there are too few, making the mesh reports it
