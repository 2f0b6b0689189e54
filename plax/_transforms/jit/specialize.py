"""Writing a Python function for one signature of a jitted function that is called very often.

To build a key and look it up takes longer than to compare each argument with what it was before.
So such a signature gets a function with these guards written out, and with no loop over arguments
or results. For `f(x, 3)`, where the 3 is static, it amounts to this:

    def call(*args, **kwargs):
        x, n = args
        if type(n) is not int or n != 3 or type(x) is not Array or x.type is not f32_16 or ...:
            return otherwise(*args, **kwargs)
        y = allocate(Array)
        [y._buffer] = execute([x._buffer]).consume_with_handlers(handlers)
        y.type = ...
        return y

The text holds only names. All values are in the function's globals, so nothing of the user's is
ever parsed.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lowering.runtime import client
from lowering.runtime.buffers import writable_buffer
from lowering.runtime.client import Device
from lowering.runtime.pytrees import registry
from plax._base.options import for_running
from plax._base.tracebacks import hide_our_frames
from plax._core.array import Array, next_version
from plax._core.buffers import explain_for, to_buffer
from plax._core.program import Program
from plax._core.trace import current_trace
from plax._staging.selection import Selection
from plax._staging.static_keys import EXACT, node_keys, static_key
from plax._staging.traced import Outputs
from txpr.interpret import silent
from txpr.types import FLOAT

# For this many arguments and results, Python takes a tenth of a second to compile the text.
_MAX_ARRAYS = 2000
# Up to this size, making a buffer costs more than filling it.
_MAX_WRITTEN_BYTES = 2**16

# The loop runs once, and is there for `break`.
_FUNCTION = """
def call(*args, **kwargs):
    while True:
        try:
            {guards}
        except Exception:
            break
        try:
            try:
                results = execute(inputs).consume_with_handlers(handlers)
            except BaseException as error:
                explain_for({arrays}, error)
                raise
            {ending}
        except Exception as error:
            hide_our_frames(error)
            raise
    return otherwise(*args, **kwargs)
"""
# The body of `from_buffers`, for the result `y`.
_RESULT = (
    "{y} = allocate(Array); {y}.type = {type}; {y}._weak = {weak}; {y}._placement = {placement}; "
    "{y}._is_view = False; {y}._run = run; {y}._version = {y}._first_version = next_version(); "
    "{y}._host = {y}._literal = {y}._tracer = {y}._deletion = {y}._recipe = None"
)
_GLOBALS = {
    "__name__": __name__,  # by which tracebacks know the function's frame for ours
    "Array": Array,
    "allocate": object.__new__,
    "client": client,
    "current_trace": current_trace,
    "explain_for": explain_for,
    "flatten": registry.flatten,
    "for_running": for_running,
    "hide_our_frames": hide_our_frames,
    "next_version": next_version,
    "node_keys": node_keys,
    "silent": silent,
    "static_key": static_key,
    "to_buffer": to_buffer,
}


class Sample(NamedTuple):
    """One call of a jitted function, which stands for all that have its signature."""

    args: Sequence[Any]
    kwargs: dict[str, Any]
    static: Selection
    # Whether the static data of pytree nodes must be compared by type as well as by value.
    reads_nodes: bool
    # The leaves of the arguments that are not static, as the program takes them.
    arrays: Sequence[Array]


def specialize(
    sample: Sample, program: Program, outputs: Outputs, otherwise: Callable[..., Any]
) -> Callable[..., Any] | None:
    """A function that runs `program` for calls like `sample`, and gives the rest to `otherwise`.

    There is none for a program on a mesh or with callbacks, or for an unusual kind of argument.
    """
    device = program.device_or_mesh
    if not (isinstance(device, Device) and program.executable.is_direct and outputs.weak):
        return None
    if len(sample.arrays) + len(outputs.weak) > _MAX_ARRAYS:
        return None
    writer = _Writer(program, device)
    leaves = writer.guard_structure(sample)
    for position, (leaf, x) in enumerate(zip(leaves.values(), sample.arrays, strict=True)):
        if leaf is not x and (position in program.donated or not _can_write(leaf, x, device)):
            return None
    writer.guard_leaves(leaves)
    writer.gather_inputs(leaves, sample.arrays)
    writer.return_outputs(outputs)
    return writer.function(otherwise)


def _can_write(leaf: Any, x: Array, device: Device) -> bool:
    """Whether assigning values like `leaf` to a buffer's memory converts them as it became `x`."""
    if device.platform != "cpu" or not 0 < x.nbytes <= _MAX_WRITTEN_BYTES:
        return False
    if type(leaf) is np.ndarray or isinstance(leaf, np.number | np.bool_):
        return leaf.dtype == x.dtype or x.type.kind in FLOAT  # a narrowed integer would wrap
    return type(leaf) in (bool, int, float)  # an int that does not fit raises


class _Writer:
    """Collects the lines and the globals of a specialized function."""

    def __init__(self, program: Program, device: Device) -> None:
        self._program, self._device = program, device
        executable = program.executable
        self._globals = {**_GLOBALS, "execute": executable.execute, "handlers": executable.handlers}
        # The lines before the program starts, and after.
        self._guards: list[str] = []
        self._ending: list[str] = []
        # Expressions for the inputs that are arrays.
        self._arrays: list[str] = []

    def _name(self, value: Any) -> str:
        """An expression for the very object `value`."""
        if value is None or type(value) is bool:
            return repr(value)
        name = f"value{id(value)}"
        self._globals[name] = value
        return name

    def _refuse_if(self, *conditions: str) -> None:
        self._guards.append(f"if {' or '.join(conditions)}: break")

    def guard_structure(self, sample: Sample) -> dict[str, Any]:
        """Check all but the leaves, and return those in order, by the names of their variables."""
        args, kwargs, static = sample.args, sample.kwargs, sample.static
        self._refuse_if(
            f"len(args) != {len(args)}",
            f"len(kwargs) != {len(kwargs)}" if kwargs else "kwargs",
            "current_trace() is not None",
            f"for_running() != {self._name(for_running())}",
            "client.is_forked",
        )
        self._guards.append(f"{_listed(f'arg{i}' for i in range(len(args)))} = args")
        arguments = [(f"arg{i}", x, i in static.among(len(args))) for i, x in enumerate(args)]
        for i, keyword in enumerate(sorted(kwargs)):
            self._guards.append(f"keyword{i} = kwargs[{self._name(keyword)}]")
            arguments.append((f"keyword{i}", kwargs[keyword], keyword in static.names))
        leaves = {}
        for name, value, is_static in arguments:
            if is_static:
                self._guard_static(name, value)
            else:
                leaves.update(self._guard_pytree(name, value, sample.reads_nodes))
        return leaves

    def _guard_static(self, name: str, value: Any) -> None:
        if type(value) in EXACT:
            self._refuse_if(self._has_other_class(name, value), f"{name} != {self._name(value)}")
        else:  # a set, as only its hash tells that an object has been changed in place
            self._refuse_if(f"static_key({name}) not in {self._name({static_key(value)})}")

    def _guard_pytree(self, name: str, value: Any, reads_nodes: bool) -> dict[str, Any]:
        leaves, structure = registry.flatten(value)
        if structure.num_nodes == structure.num_leaves == 1:
            return {name: value}
        named = {f"{name}_{i}": leaf for i, leaf in enumerate(leaves)}
        self._guards.append(f"leaves, structure = flatten({name})")
        self._refuse_if(f"structure != {self._name(structure)}")
        if reads_nodes:
            self._refuse_if(f"node_keys(structure) not in {self._name({node_keys(structure)})}")
        self._guards.append(f"{_listed(named)} = leaves")
        return named

    def _has_other_class(self, name: str, value: Any) -> str:
        return f"type({name}) is not {self._name(type(value))}"

    def guard_leaves(self, leaves: dict[str, Any]) -> None:
        for name, leaf in leaves.items():
            conditions = [self._has_other_class(name, leaf)]
            if type(leaf) is Array:
                for field in ("type", "_weak", "_placement"):
                    conditions.append(f"{name}.{field} is not {self._name(getattr(leaf, field))}")
            elif type(leaf) is np.ndarray:
                for field in ("shape", "dtype"):
                    conditions.append(f"{name}.{field} != {self._name(getattr(leaf, field))}")
            self._refuse_if(*conditions)

    def gather_inputs(self, leaves: dict[str, Any], arrays: Sequence[Array]) -> None:
        """List the program's buffers in `inputs`. Here the `leaves` have become the `arrays`."""
        program, device = self._program, self._name(self._device)
        if any(type(leaf) is not Array for leaf in leaves.values()):
            # One run at a time has the reused buffers. If it has not ended when `execute` returns,
            # it keeps them, and the function refuses all later calls.
            free = self._name([True])
            self._refuse_if(f"not {free}")
            self._guards.append(f"{free}.pop()")
            self._ending.append(f"if results[0].is_ready(): {free}.append(True)")
        inputs = []
        for (name, leaf), x in zip(leaves.items(), arrays, strict=True):
            if leaf is not x:
                inputs.append(self._reused_buffer(name, leaf, x))
                continue
            sent, own = f"to_buffer({name}, {device})", f"{name}._buffer"
            is_there = x.device is self._device
            inputs.append(f"{sent} if {own} is None else {own}" if is_there else sent)
            self._arrays.append(name)
        for x in program.sent_constants:
            inputs.append(self._name(to_buffer(x, self._device)))
            self._arrays.append(self._name(x))
        self._guards.append(f"inputs = {_listed(inputs)}")
        if program.donated:
            names = list(leaves)
            donated = [names[i] for i in program.donated]
            # `Program.run` deals with memory that something else reads or views.
            self._refuse_if(
                "len(set(map(id, inputs))) < len(inputs)",
                *(f"{name}._host is not None" for name in donated),
            )
            self._ending.append(f"{self._name(program.mark_donated)}({_listed(donated)})")

    def _reused_buffer(self, name: str, leaf: Any, x: Array) -> str:
        """Copy a number or a NumPy array to a buffer that all calls share, and name that buffer."""
        buffer, memory = writable_buffer(x.type, self._device)
        if x.type.kind in FLOAT and getattr(leaf, "dtype", None) != x.dtype:  # it may overflow
            self._guards.append(f"silent().run({self._name(memory.__setitem__)}, ..., {name})")
        else:
            self._guards.append(f"{self._name(memory)}[...] = {name}")
        return self._name(buffer)

    def return_outputs(self, outputs: Outputs) -> None:
        kinds = self._program.result_kinds(outputs.weak)
        names = [f"result{i}" for i in range(len(kinds))]
        self._ending.append("run = next_version()")
        for name, kind in zip(names, kinds, strict=True):
            type, weak, placement = map(self._name, kind)
            self._ending.append(_RESULT.format(y=name, type=type, weak=weak, placement=placement))
        self._ending.append(f"{_listed(f'{name}._buffer' for name in names)} = results")
        if outputs.is_one_array:
            self._ending.append("return result0")
        else:
            rebuild = outputs.assemble if outputs.untraced else outputs.structure.unflatten
            self._ending.append(f"return {self._name(rebuild)}({_listed(names)})")

    def function(self, otherwise: Callable[..., Any]) -> Callable[..., Any]:
        line_break = "\n" + 12 * " "
        guards, ending = line_break.join(self._guards), line_break.join(self._ending)
        text = _FUNCTION.format(guards=guards, arrays=_listed(self._arrays), ending=ending)
        self._globals["otherwise"] = otherwise
        defined: dict[str, Callable[..., Any]] = {}
        exec(compile(text, "<specialized call>", "exec"), self._globals, defined)
        return defined["call"]


def _listed(expressions: Iterable[str]) -> str:
    return f"[{', '.join(expressions)}]"
