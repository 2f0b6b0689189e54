"""Recording a Python function on a tape.

Traces form a stack, local to a thread or task. An array from outside the innermost trace becomes a
captured input of its tape, so an inner derivative can never mistake an outer one's perturbation
for its own.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextvars import ContextVar
from types import TracebackType
from typing import TYPE_CHECKING, Self

import numpy as np

from lowering.runtime.mesh import Mesh
from lowering.runtime.sharding import NamedSharding
from plax._base.options import options
from plax._core.array import Array, Tracer, alias, next_version
from plax._core.buffers import check_usable, to_host
from plax._core.leaks import check_no_leak
from plax._core.recipes import digits_of
from plax._core.trace_state import Context, Findings, Kind, Memos, Origin, Relation
from plax.errors import ConcretizationTypeError, ShardingTypeError, UnexpectedTracerError
from txpr.builder import Builder, reshard_params
from txpr.errors import Error
from txpr.passes.widen import WIDER
from txpr.primitive import PRIMITIVES
from txpr.source import user_source
from txpr.tape import Op, Tape
from txpr.types import ArrayType, describe
from txpr.values import Constant, Value

if TYPE_CHECKING:
    from plax._core.references import Ref, Slot

_innermost: ContextVar[Trace | None] = ContextVar("trace", default=None)
current_trace = _innermost.get
_OUTERMOST = Context()

# The arrays that a jitted function has closed over, by version. They cannot be assigned to.
captured_by_jit: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()


def current_context() -> Context:
    trace = _innermost.get()
    return _OUTERMOST if trace is None else trace.context


def contents_key(x: Array) -> Hashable:
    """Equal for arrays that are known to have the same elements."""
    return x._version if x._tracer is None else x._tracer.value


class _HasNoElementsError(UnexpectedTracerError, ConcretizationTypeError):
    """The memory of a traced array is asked for. JAX raises either of the two, by the function."""


class Trace(Builder):
    """A builder of a tape that reads and makes `Array`s, while one function runs.

    `transform` is the name that the user called, such as "jacfwd", and serves only for messages.
    A trace that is given a `context` stands alone, and sees nothing of those that are open.
    """

    def __init__(
        self, name: str, transform: str, kind: Kind, context: Context | None = None
    ) -> None:
        super().__init__(name)
        self.transform = transform
        self.kind = kind
        self.parent = current_trace() if context is None else None
        self.stands_alone = context is not None
        self.context = (context or current_context()).inside(kind)
        # For each input that comes from an array outside.
        self.origins: dict[Value, Origin] = {}
        # The references from outside that it has touched, and the names of those passed to it.
        self.slots: dict[Ref, Slot] = {}
        self.passed: dict[Ref, str] = {}
        self.findings = Findings()
        self.memos = Memos()
        # For the body of a `shard_map`: an operation that gives one of its values, stacked along
        # the axes on which it varies, and the arrays outside that it takes.
        self.as_operation: Callable[[Value], tuple[Op, list[Array]]] | None = None
        self.is_open = False
        # Arrays of a later version are the function's own, and only those can be assigned to.
        self.start_version = next_version()
        if kind is Kind.CLOSURE:
            self.context.closure_version = self.start_version
        # By `contents_key`, so that an array that is read twice enters once.
        self._captures: dict[Hashable, Value] = {}
        self._constants: dict[Hashable, Constant] = {}

    def __enter__(self) -> Self:
        self._outer = _innermost.set(self)
        self.is_open = True
        return super().__enter__()

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.source = None  # an error from the user's own call knows its line already
        super().__exit__(kind, error, traceback)
        _innermost.reset(self._outer)
        self.is_open = False
        if options.check_tracer_leaks and error is None and self.kind is not Kind.REPLAY:
            check_no_leak(self)

    def __str__(self) -> str:
        return f"{self.transform}({self.name})"

    @property
    def main(self) -> Trace:
        """JAX's name for what identifies a trace, by which its libraries compare two."""
        return self

    def is_own_literal(self, x: Array) -> bool:
        """Whether `x` is one number throughout, and was made while this trace has been open."""
        return x._literal is not None and x._first_version > self.start_version

    def stack(self) -> Iterator[Trace]:
        """This trace and those around it, from the inside out."""
        trace: Trace | None = self
        while trace is not None:
            yield trace
            trace = trace.parent

    def records(self, operands: Iterable[Array], has_effects: bool = False) -> bool:
        """Whether work on `operands` goes on the tape. An effect always does, to keep its turn."""
        if has_effects:
            self.findings.has_effects = True
            return True
        return self.context.is_staging or any(x._tracer is not None for x in operands)

    def note_mesh(self, mesh: Mesh) -> None:
        for trace in self.stack():
            trace.findings.mesh = mesh

    def refuse(self, error: Error) -> None:
        if options.checks_shardings:
            raise error

    def check_casts(self, name: str, operands: Iterable[Array]) -> None:
        """Raise unless the `operands` of the primitive `name` vary along the same tracked axes."""
        tracked = {(x.name, x.size) for x in self.context.named_axes if x.is_tracked}
        types = [x.type for x in operands if x._literal is None]
        if len({type.sharding.varying & tracked for type in types}) > 1:
            raise ShardingTypeError(
                f"{name}: the operands {describe(types)} vary along different axes, and auto_pcast "
                "is off.\nUse lax.pcast(..., to='varying') on those that vary less."
            )

    def mark_line(self) -> None:
        """Attribute the next operations to the line of the user's program that is running."""
        self.source = user_source(self.context.named_scope)

    def argument(self, type: ArrayType, weak: bool, name: str) -> Array:
        """A new input of the tape, as an array to call the function with."""
        if not type.is_plain:
            type = self.seen_here(type)
            self._check_axis_sizes(type, name)
        x = self.wrap(self.input(type, name), weak)
        self.start_version = next_version()
        return x

    def _check_axis_sizes(self, type: ArrayType, name: str) -> None:
        """Raise if a name in `type` means another axis than it does in the function's specs."""
        sizes = options.mesh.shape if options.mesh and options.checks_shardings else {}
        for axis, size in type.sharding.sharded:
            if sizes.get(axis, size) != size:
                raise ShardingTypeError(
                    f"{self}: {name} is sharded over an axis {axis!r} of size {size}, but in the "
                    f"current mesh that has size {sizes[axis]}.\nMove it there with "
                    "plax.device_put, or set the mesh that it is on."
                )

    def seen_here(self, type: ArrayType) -> ArrayType:
        """Each device of a `shard_map` gets all of an array from outside that is no argument."""
        if type.is_plain:
            return type
        manual = frozenset((x.name, x.size) for x in self.context.named_axes if x.is_of_mesh)
        own = type.sharding.without(manual - type.sharding.varying)
        if options.remove_size_one_mesh_axis_from_type:
            own = own.without(frozenset(axis for axis in own.axes if axis[1] == 1))
        return type.with_sharding(own)

    def argument_like(self, origin: Array, name: str, type: ArrayType | None = None) -> Array:
        """An argument for any array like `origin` or, given a `type`, for each of its parts."""
        x = self.argument(type or origin.type, origin._weak, name)
        self.origins[self.inputs[-1]] = Origin(origin, Relation.LIKE)
        return x

    def argument_equal_to(self, origin: Array, name: str) -> Array:
        """An argument that has the value of `origin`, should Python ask for it."""
        x = self.argument(origin.type, origin._weak, name)
        self.origins[self.inputs[-1]] = Origin(origin, Relation.EQUAL)
        return x

    def value_outside(self, input: Value) -> Array | None:
        """The one array that `input` stands for, if there is one."""
        origin = self.origins.get(input)
        return None if origin is None or origin.relation is Relation.LIKE else origin.array

    @property
    def captured(self) -> list[Array]:
        """The arrays that the function has closed over, in the order of the tape's first inputs."""
        return [self.origins[value].array for value in self._captures.values()]

    @property
    def captured_inputs(self) -> list[Value]:
        return list(self._captures.values())

    def wrap(self, value: Value, weak: bool = False) -> Array:
        """A value of this tape, as a traced array."""
        return Array(value.type, weak, None, None, None, None, Tracer(self, value))

    def read(self, x: Array) -> Value:
        """The value that stands for `x` on this tape. It undoes `wrap`, and takes any array."""
        if (tracer := x._tracer) is not None:
            if tracer.trace is self:
                return tracer.value
            self.check_visible(tracer)
            return self.capture(x)
        if x._version < self.start_version and self.kind is Kind.JIT and not x._is_view:
            captured_by_jit[x._version] = x
        if x._literal is not None and x._first_version > self.context.closure_version:
            return x._literal if x._placement is None else self._as_placed(x._literal, x)
        check_usable(x)
        if (
            self.kind is Kind.CLOSURE
            and x._first_version > self.context.closure_version
            and not x.shape
        ):
            return self._constant(x)  # a NumPy scalar, which is as fixed as a Python number
        if not self.kind.embeds_constants:
            return self.capture(x)
        return self._as_placed(self._constant(x), x)

    def _as_placed(self, fixed: Value, x: Array) -> Value:
        """A literal or a constant, whose own type is plain, with the type of the array `x`."""
        is_manual = any(axis.is_of_mesh for axis in self.context.named_axes)
        if fixed.type is x.type or is_manual:  # inside a `shard_map`, each device has all of it
            return fixed
        params = reshard_params(x.type.sharding)
        if isinstance(x._placement, NamedSharding):
            mesh = x._placement.mesh
            params = {**params, **x._placement.tape_params, "explicit": mesh.explicit_axes}
        return self.record(PRIMITIVES["reshard"], [fixed], params)[0]

    def check_visible(self, tracer: Tracer) -> None:
        """Raise unless `tracer` belongs to, or was captured by, a trace on the stack."""
        if not any(x is tracer.trace or tracer.value in x._captures for x in self.stack()):
            raise tracer.trace.escaped(tracer.value)

    def capture(self, x: Array) -> Value:
        """The input of this tape through which it takes `x`, an array from outside."""
        key = contents_key(x)
        if self.kind is Kind.CLOSURE and x._tracer is None:
            key = (
                x._literal or x._first_version
            )  # so that aliases enter once, as they would if traced
        if key not in self._captures:
            if x._tracer is not None or x._version > self.start_version:
                # It may be assigned to later, so keep an alias, and one that has the same key.
                version, x = x._version, alias(x)
                x._version = version
            value = Value(self.seen_here(x.type), "captured")
            self.capture_as(key, value, Origin(x, Relation.CAPTURED))
        return self._captures[key]

    def capture_as(self, key: Hashable, input: Value, origin: Origin) -> Value:
        """Make `input` one of the captured inputs, which `key` tells from all others."""
        self._captures[key], self.origins[input] = input, origin
        return input

    def _constant(self, x: Array) -> Constant:
        # A NumPy array is copied at each use, since it may have changed. Equal copies are one.
        constant = Constant(x.type.plain, alias(x, False), isinstance(x._placement, NamedSharding))
        is_on_host = x._host is not None and not constant.is_sharded
        key = constant.key if is_on_host else contents_key(x)
        if x._weak and x._recipe:
            key, constant.twin = x._version, functools.partial(_wide_constant, alias(x))
        return self._constants.setdefault(key, constant)

    def producer(self, value: Value) -> Op | None:
        """The operation that has made `value`, unless that is an input."""
        memos = self.memos
        for op in self.ops[memos.indexed_ops :]:
            memos.producers.update(dict.fromkeys(op.results, op))
        memos.indexed_ops = len(self.ops)
        return memos.producers.get(value)

    def finish(self, outputs: Iterable[Value]) -> Tape:
        """The tape, which takes the `captured` arrays and then the arguments."""
        inputs = [self.memos.twins[x] if x in self.findings.widened else x for x in self.inputs]
        convert = PRIMITIVES["convert_element_type"]
        narrowing = [
            Op(convert, (wide,), {"dtype": x.dtype}, (), (x,), None)
            for x, wide in zip(self.inputs, inputs, strict=True)
            if wide is not x
        ]
        return Tape(self.name, [*self._captures.values(), *inputs], narrowing + self.ops, outputs)

    def escaped(self, value: Value, kept_as: str | None = None) -> UnexpectedTracerError:
        """The error for a `value` of this trace that is used, or kept, where that is not open."""
        if (innermost := current_trace()) is not None and self in innermost.stack():
            return _HasNoElementsError(
                f"this needs the elements of a {value.type}, which has none while {self} traces "
                "it.\nDo it outside that function, with its result."
            )
        maker = next((op for op in self.ops if value in op.results), None)
        origin = f"made at {maker.source}" if maker and maker.source else "made"
        if value in self.inputs:
            origin = f"the argument {value.name}"
        when = "by another thread" if self.is_open else "after that trace has ended"
        return UnexpectedTracerError(
            f"a traced {value.type} has escaped: it was {origin} while tracing {self}, "
            f"and is {f'kept as {kept_as}' if kept_as else f'used {when}'}.\n"
            "Return it from the function instead of keeping it in a global, a list or an attribute."
        )


def trace_that_sees(tracer: Tracer) -> Trace:
    """The innermost trace. Raises if there is none, or if `tracer` is not visible from it."""
    innermost = current_trace()
    if innermost is None:
        raise tracer.trace.escaped(tracer.value)
    innermost.check_visible(tracer)
    return innermost


def _wide_constant(x: Array) -> Constant:
    type = x.type.plain.with_dtype(WIDER[x.dtype])
    return Constant(type, np.asarray(to_host(digits_of(x)), type.dtype))
