"""A native function for one signature of a jitted function that is called often.

To build a key and look it up takes longer than to compare each argument with what it was before,
and Python takes longer for either than XLA does for a small program. So such a signature gets a
`_Plan`, which `lowering/kernels/native/dispatch.cc` follows. That handles arrays by itself, and
calls back into Python for what is rarer: pytrees, numbers, NumPy arrays and donation.
"""

import ctypes
import functools
import sysconfig
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lowering.kernels.library import Library, library
from lowering.runtime import client
from lowering.runtime.buffers import Buffer, writable_buffer
from lowering.runtime.client import Device
from lowering.runtime.pytrees import registry
from plax._base.options import for_running
from plax._base.tracebacks import public
from plax._core.array import Array, abstract_array, next_version
from plax._core.buffers import explain_for, to_buffer
from plax._core.overwriting import claimed
from plax._core.program import Program
from plax._core.trace import current_trace
from plax._staging.selection import Selection
from plax._staging.static_keys import EXACT, node_keys, static_key
from plax._staging.traced import Outputs
from txpr.interpret import silent
from txpr.types import FLOAT, SUB_BYTE

# Up to this size, making a buffer costs more than filling it.
_MAX_WRITTEN_BYTES = 2**16
# The attributes of an `Array` that differ from run to run, and those that are part of a signature.
_OF_RUN = ("_buffer", "_run", "_version", "_first_version")
_OF_SIGNATURE = ("type", "_weak", "_placement")


class Sample(NamedTuple):
    """One call of a jitted function, which stands for all that have its signature."""

    args: Sequence[Any]
    kwargs: dict[str, Any]
    static: Selection
    # Whether the static data of pytree nodes must be compared by type as well as by value.
    reads_nodes: bool
    # The leaves of the arguments that are not static, as the program takes them.
    arrays: Sequence[Array]


class _Parameter(NamedTuple):
    """How to check an argument that is static, or a pytree other than a leaf."""

    # An argument that is this very object passes, and has no leaves.
    constant: object
    # The leaves of any other argument, or None if it does not fit.
    leaves_of: Callable[[Any], list[Any] | None]


class _Plan(NamedTuple):
    """The steps of a call, in their order. A pattern is an `Array` without elements."""

    # Takes every call that does not fit.
    otherwise: Callable[..., Any]
    # Functions, each with the answer that it must give.
    conditions: tuple[tuple[Callable[[], object], object], ...]
    # The arguments, with None for one that is a leaf.
    positional: tuple[_Parameter | None, ...]
    keywords: tuple[tuple[str, _Parameter | None], ...]
    # The pattern of each leaf that is an `Array`, and the class of any other.
    leaves: tuple[Array | type, ...]
    # The program's buffers, with None where an `Array` gives its own.
    inputs: list[Buffer | None]
    # Gives a buffer to an `Array` that has none yet.
    send: Callable[[Array], Buffer]
    # Takes the leaves and the inputs, and says whether they fit.
    prepare: Callable[[list[Any], list[Buffer]], bool] | None
    # The results are `getattr(execute(inputs), consume)(handlers)`.
    execute: Callable[[list[Buffer]], Any]
    consume: str
    handlers: Sequence[Any]
    # Takes the leaves and an error of that step, and raises.
    report: Callable[[list[Any], BaseException], None]
    # Takes the leaves and the buffers of the results.
    finish: Callable[[list[Any], list[Buffer]], None] | None
    # The pattern of each result, and what makes a pytree of them, unless that is one array.
    results: tuple[Array, ...]
    rebuild: Callable[[list[Array]], Any] | None
    next_version: Callable[[], int]
    slots: bytes


def specialize(
    sample: Sample, program: Program, outputs: Outputs, otherwise: Callable[..., Any]
) -> Callable[..., Any] | None:
    """A function that runs `program` for calls like `sample`, and gives the rest to `otherwise`.

    There is none without the native library, for a program on a mesh or with callbacks, or for an
    unusual kind of argument.
    """
    device, executable, make_function = program.device_or_mesh, program.executable, _native()
    if not (make_function and isinstance(device, Device) and executable.is_direct and outputs.weak):
        return None
    leaves: list[Any] = []

    def parameter(value: Any, is_static: bool) -> _Parameter | None:
        if is_static:
            return _static_parameter(value)
        leaves.extend(registry.flatten(value)[0])
        return _pytree_parameter(value, sample.reads_nodes)

    static_positions = sample.static.among(len(sample.args))
    positional = tuple(parameter(x, i in static_positions) for i, x in enumerate(sample.args))
    keywords = tuple(
        (name, parameter(sample.kwargs[name], name in sample.static.names))
        for name in sorted(sample.kwargs)
    )
    written = {}
    for position, (leaf, x) in enumerate(zip(leaves, sample.arrays, strict=True)):
        if leaf is x:
            if x.device is not device:
                return None
        elif position not in program.donated and _can_write(leaf, x, device):
            written[position] = _ReusedBuffer(leaf, x, device)
        else:
            return None
    extras = _Extras(program, written) if written or program.donated else None
    rebuild = outputs.structure.unflatten if outputs.are_as_on_tape else outputs.assemble
    plan = _Plan(
        otherwise=otherwise,
        conditions=(
            (current_trace, None),
            (for_running, for_running()),
            (functools.partial(getattr, client, "is_forked"), False),
        ),
        positional=positional,
        keywords=keywords,
        leaves=tuple(
            abstract_array(x.type, x._weak, x._placement) if type(x) is Array else type(x)
            for x in leaves
        ),
        inputs=[
            *(written[i].buffer if i in written else None for i in range(len(leaves))),
            *(to_buffer(x, device) for x in program.sent_constants),
        ],
        send=lambda x: to_buffer(x, device),
        prepare=extras.prepare if extras else None,
        execute=executable.execute,
        consume="consume_with_handlers",
        handlers=executable.handlers,
        report=functools.partial(_report, program.sent_constants),
        finish=extras.finish if extras else None,
        results=tuple(abstract_array(*kind) for kind in program.result_kinds(outputs.weak)),
        rebuild=None if outputs.is_one_array else rebuild,
        next_version=next_version,
        slots=_slot_offsets(),
    )
    return make_function(plan)


@functools.cache
def _native() -> Callable[[_Plan], Callable[..., Any]] | None:
    # Without the GIL, objects have another layout.
    if not isinstance(loaded := library(), Library) or sysconfig.get_config_var("Py_GIL_DISABLED"):
        return None
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)
    return prototype(("plax_specialize", loaded.handle))


@functools.cache
def _slot_offsets() -> bytes:
    """Where the attributes of an `Array` lie in its memory, as `Slots` in dispatch.cc has them."""
    probe = object.__new__(Array)
    word = ctypes.sizeof(ctypes.c_void_p)
    memory = (ctypes.c_void_p * (Array.__basicsize__ // word)).from_address(id(probe))

    def offset(name: str) -> int:
        setattr(probe, name, marker := object())
        return word * list(memory).index(id(marker))

    others = sorted({*Array.__slots__} - {"__weakref__", *_OF_RUN, *_OF_SIGNATURE})
    offsets = [*map(offset, _OF_RUN + _OF_SIGNATURE), len(others), *map(offset, others)]
    return np.array(offsets, np.int64).tobytes()


def _static_parameter(value: Any) -> _Parameter:
    keys = {static_key(value)}  # a set, as only its hash tells that an object has been changed
    constant = value if type(value) in EXACT else object()
    return _Parameter(constant, lambda x: [] if static_key(x) in keys else None)


def _pytree_parameter(value: Any, reads_nodes: bool) -> _Parameter | None:
    _, expected = registry.flatten(value)
    if expected.num_nodes == expected.num_leaves == 1:
        return None
    keys: set[Hashable] = {node_keys(expected)} if reads_nodes else set()

    def leaves_of(x: Any) -> list[Any] | None:
        leaves, structure = registry.flatten(x)
        fits = structure == expected and (not reads_nodes or node_keys(structure) in keys)
        return leaves if fits else None

    return _Parameter(object(), leaves_of)


def _can_write(leaf: Any, x: Array, device: Device) -> bool:
    """Whether assigning values like `leaf` to a buffer's memory converts them as it became `x`."""
    if device.platform != "cpu" or not 0 < x.nbytes <= _MAX_WRITTEN_BYTES:
        return False
    if x.dtype in SUB_BYTE:  # which XLA packs
        return False
    if type(leaf) is np.ndarray or isinstance(leaf, np.number | np.bool_):
        return leaf.dtype == x.dtype or x.type.kind in FLOAT  # a narrowed integer would wrap
    return type(leaf) in (bool, int, float)  # an int that does not fit raises


class _ReusedBuffer:
    """A buffer that all calls share, for a `leaf` that is no `Array` but became `x`."""

    def __init__(self, leaf: Any, x: Array, device: Device) -> None:
        self.buffer, self._memory = writable_buffer(x.type, device)
        self._array_type = (leaf.shape, leaf.dtype) if type(leaf) is np.ndarray else None
        self._may_overflow = x.type.kind in FLOAT and getattr(leaf, "dtype", None) != x.dtype

    def write(self, leaf: Any) -> bool:
        """Copy a leaf of the right class into the buffer, and say whether it fits."""
        if self._array_type and (leaf.shape, leaf.dtype) != self._array_type:
            return False
        if self._may_overflow:
            silent().run(self._memory.__setitem__, ..., leaf)
        else:
            self._memory[...] = leaf
        return True


class _Extras:
    """What a call does before and after its program, if it has reused buffers or donates."""

    def __init__(self, program: Program, written: dict[int, _ReusedBuffer]) -> None:
        self._program, self._donated, self._written = program, program.donated, [*written.items()]
        # One run at a time has the reused buffers, by taking this list's item. If it has not ended
        # when `execute` returns, it keeps them, and all later calls are refused.
        self._turn = [True]

    def prepare(self, leaves: list[Any], inputs: list[Buffer]) -> bool:
        if self._donated and self._shares_donated_memory(leaves, inputs):
            return False  # `Program.run` deals with that
        if self._written:
            if not self._turn:
                return False
            self._turn.pop()
            for position, reused in self._written:
                if not reused.write(leaves[position]):
                    self._turn.append(True)
                    return False
        return True

    def _shares_donated_memory(self, leaves: list[Any], inputs: list[Buffer]) -> bool:
        viewed = [i for i in self._donated if leaves[i]._host is not None]
        return bool(viewed or claimed(inputs, self._donated)) or len(set(map(id, inputs))) < len(
            inputs
        )

    def finish(self, leaves: list[Any], results: list[Buffer]) -> None:
        if self._written and results[0].is_ready():
            self._turn.append(True)
        if self._donated:
            self._program.mark_donated([leaves[i] for i in self._donated])


@public
def _report(constants: Sequence[Array], leaves: list[Any], error: BaseException) -> None:
    try:
        raise error
    except BaseException:
        explain_for([*(x for x in leaves if type(x) is Array), *constants], error)
        raise
