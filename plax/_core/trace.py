"""Recording a Python function on a tape.

Traces form a stack, local to a thread or task. An array from outside the innermost trace becomes a
captured input of its tape, so an inner derivative can never mistake an outer one's perturbation
for its own.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Hashable, Iterable, Iterator
from contextvars import ContextVar
from types import TracebackType
from typing import Any, Self

import numpy as np

from lowering.runtime.sharding import NamedSharding
from plax._core.array import Array, alias, moment
from plax._core.buffers import check_usable, to_host
from plax._core.recipes import digits_of
from plax.errors import UnexpectedTracerError
from txpr.builder import Builder
from txpr.mesh import Varying
from txpr.passes.widen import WIDER
from txpr.primitive import PRIMITIVES
from txpr.source import user_source
from txpr.tape import Op, Tape
from txpr.types import ArrayType, DType
from txpr.values import Constant, Literal, Value

_innermost: ContextVar[Trace | None] = ContextVar("trace", default=None)
current_trace = _innermost.get


# By birth, the arrays that a jitted function has closed over.
compiled_in: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()


def contents_key(x: Array) -> Hashable:
    """Equal for arrays that are known to have the same contents."""
    return x._birth if x._trace is None else x._data


def _wide_constant(x: Array) -> Constant:
    wide = digits_of(x)
    type = x._type.with_dtype(WIDER[x.dtype])
    return Constant(type, np.asarray(to_host(wide), type.dtype))


class Trace(Builder):
    """A builder that reads and makes `Array`s, for one `transform` of one function.

    A trace that `stages` records every operation, as do those inside it. Any other records only
    what depends on a traced array, and lets the rest run at once. One that `keeps_constants` puts
    concrete arrays in its tape; any other captures them, so that its tape can serve for others.
    One that `widens` may take a weak float in 64 bits, which its caller then has to give so.
    """

    def __init__(
        self,
        name: str,
        transform: str,
        *,
        stages: bool = False,
        keeps_constants: bool = False,
        differentiates: bool = False,
        widens: bool = False,
        is_detached: bool = False,
    ) -> None:
        super().__init__(name)
        parent = self.parent = None if is_detached else current_trace()
        self.transform = transform
        self.stages: bool = stages or (parent is not None and parent.stages)
        self.keeps_constants = keeps_constants
        self.differentiates = differentiates
        self.widens = widens
        # How many derivatives are going to be taken of what is recorded here, as far as is known.
        self.order: int = differentiates + (parent.order if parent else 0)
        # What a custom rule that is being traced passes on to the custom functions that it calls.
        self.enclosing_rule: Any = parent.enclosing_rule if parent else None
        self.scope: str = parent.scope if parent and not keeps_constants else ""

        self.captured: list[Array] = []
        self._captures: dict[Hashable, Value] = {}
        self._constants: dict[Hashable, Constant] = {}
        # The outer array that an input stands for, where it stands for just one.
        self.bound: dict[Value, Array] = {}
        # The outer array from which an argument comes, and on which its layout depends.
        self.origins: dict[Value, Array] = {}
        self.reads_layouts = False
        # Inside a `shard_map`: the axes that cut each of its arguments, and what `_axes` has found.
        self.cut_by: dict[Value, Varying] = {}
        self.walks: dict[Any, tuple[Any, int]] = {}
        # Values that Python has asked for. A tape that was steered by one is good for one call.
        self.evaluation: Any = None
        self.is_value_dependent = False
        # Arguments that are weak integers, and the narrower dtypes that they have taken.
        self.narrowed: set[tuple[Value, DType]] = set()
        # The 64-bit twins of weak floats, and the arguments that must be given in 64 bits.
        self.twins: dict[Value, Value] = {}
        self.wide_arguments: set[Value] = set()
        self.has_effects = False
        self.uses_mesh = False
        self.is_open = False
        # Arrays born later are the function's own, and only those can be assigned to.
        self.start = moment()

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

    def __str__(self) -> str:
        return f"{self.transform}({self.name})"

    def stack(self) -> Iterator[Trace]:
        """This trace and those around it."""
        trace: Trace | None = self
        while trace is not None:
            yield trace
            trace = trace.parent

    def records(self, operands: Iterable[Array], has_effects: bool = False) -> bool:
        """Whether work on `operands` goes on the tape. An effect does, to keep its turn."""
        self.has_effects |= has_effects
        return self.stages or has_effects or any(x._trace is not None for x in operands)

    def note_mesh(self) -> None:
        for trace in self.stack():
            trace.uses_mesh = True

    def mark_line(self) -> None:
        self.source = user_source(self.scope)

    def argument(self, type: ArrayType, weak: bool, name: str, bound: Array | None = None) -> Array:
        value = self.input(type, name)
        if bound is not None:
            self.bound[value] = bound
        x, self.start = self.wrap(value, weak), moment()
        return x

    def argument_like(
        self, origin: Array, name: str, type: ArrayType | None = None, is_bound: bool = False
    ) -> Array:
        """An argument that stands for `origin`, or with a `type`, for slices of it."""
        x = self.argument(type or origin._type, origin._weak, name, origin if is_bound else None)
        self.origins[x._data] = origin
        return x

    def wrap(self, value: Value, weak: bool = False) -> Array:
        return Array(value.type, weak, value, None, None, self)

    def read(self, x: Array) -> Value:
        """The value that stands for `x` on this tape."""
        data = x._data
        if x._trace is None and 0 < x._birth < self.start and self.transform == "jit":
            compiled_in[x._birth] = x
        if x._trace is self or (x._trace is None and type(data) is Literal):
            return data  # type: ignore[no-any-return]
        if x._trace is not None:
            self.check_visible(x)
            return self.capture(x)
        check_usable(x)
        if not self.keeps_constants:
            return self.capture(x)
        if isinstance(place := x._device, NamedSharding) and place.spec.marks:
            constraint = PRIMITIVES["sharding_constraint"]  # as a constant has no marks
            return self.record(constraint, [self._constant(x)], place.tape_params)[0]
        return self._constant(x)

    def check_visible(self, x: Array) -> None:
        """Raise unless the traced `x` belongs to, or was captured by, a trace on the stack."""
        assert x._trace is not None
        if not any(trace is x._trace or x._data in trace._captures for trace in self.stack()):
            raise x._trace.escaped(x)

    def capture(self, x: Array) -> Value:
        key = contents_key(x)
        if key not in self._captures:
            if x._trace is not None or x._birth > self.start:
                # It may be assigned to later. The copy has the same key.
                birth, x = x._birth, alias(x)
                x._birth = birth
            value = self._captures[key] = Value(x._type, "captured")
            self.bound[value] = x
            self.captured.append(x)
        return self._captures[key]

    def _constant(self, x: Array) -> Constant:
        # A NumPy array is copied at each use, since it may have changed. Equal copies are one.
        constant = Constant(x._type, alias(x, False), isinstance(x._device, NamedSharding))
        is_on_host = type(x._data) is np.ndarray and not constant.is_sharded
        key = constant.key if is_on_host else contents_key(x)
        if x._weak and x._recipe:
            key, constant.twin = x._birth, functools.partial(_wide_constant, alias(x, True))
        return self._constants.setdefault(key, constant)

    def finish(self, outputs: Iterable[Value]) -> Tape:
        """The tape, which takes the `captured` arrays and then the arguments."""
        inputs = [self.twins[x] if x in self.wide_arguments else x for x in self.inputs]
        convert = PRIMITIVES["convert_element_type"]
        narrowing = [
            Op(convert, (wide,), {"dtype": x.dtype}, (), (x,), None)
            for x, wide in zip(self.inputs, inputs, strict=True)
            if wide is not x
        ]
        return Tape(self.name, [*self._captures.values(), *inputs], narrowing + self.ops, outputs)

    def escaped(self, x: Array) -> UnexpectedTracerError:
        maker = next((op for op in self.ops if x._data in op.results), None)
        origin = f"made at {maker.source}" if maker and maker.source else "made"
        if x._data in self.inputs:
            origin = f"the argument {x._data.name}"
        when = "by another thread" if self.is_open else "after that trace has ended"
        return UnexpectedTracerError(
            f"a traced {x._type} has escaped: it was {origin} while tracing {self}, "
            f"and is used {when}.\n"
            "Return it from the function instead of keeping it in a global, a list or an attribute."
        )
