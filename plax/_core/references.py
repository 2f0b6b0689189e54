"""Mutable references, and how a trace turns them into values.

No tape holds a reference. A reference has contents, which are an array, and a write replaces them.
A trace that touches a reference from outside keeps contents of its own for it, in a `Slot`. They
start as an input of its tape and, if they have changed when it ends, are also an output, which the
transform stores in the reference (`plax/_staging/references.py`).
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

from lowering.runtime.sharding import Placement
from plax._base.tracebacks import public
from plax._core.array import (
    Array,
    ArrayLike,
    alias,
    from_literal,
    is_traced,
    placement_of,
    shares_buffer,
)
from plax._core.assignment import as_view
from plax._core.buffers import separate_copy, unsafe_buffer_pointer
from plax._core.checks import faults_sought
from plax._core.dispatch import apply
from plax._core.named_axes import axes_in_scope, cast_to
from plax._core.overwriting import Write, claim, current_write
from plax._core.trace import Trace, current_trace
from plax._core.trace_state import Kind, Origin, Relation
from plax.errors import ArgumentError, DeletedArrayError, ShapeError, UnexpectedTracerError
from txpr.source import user_source
from txpr.types import ArrayType, DType, Shape
from txpr.values import Value


class Slot:
    """The contents of a reference, as one trace or the code outside all traces sees them."""

    __slots__ = ("_claim", "contents", "input", "is_exclusive")

    def __init__(self, contents: Array, input: Value | None = None) -> None:
        # For a reference from outside a trace: the input that has its contents at the start.
        self.input = input
        self.hold(contents)

    def hold(self, contents: Array, is_exclusive: bool = False) -> None:
        """Take new contents. If no other array has their buffer, a program may overwrite it."""
        self.contents, self.is_exclusive = contents, is_exclusive
        self._claim = None if is_exclusive else claim(contents)

    def write(self, new: Array, is_exclusive: bool = False) -> None:
        """As `hold`, with the sharding as it was. In a `shard_map` it may vary along more axes."""
        if new.type is not (old := self.contents.type):
            new = cast_to(new, old.sharding.joined(new.type.sharding.manual))
        self.hold(alias(new, weak=False), is_exclusive)

    def shared(self) -> Array:
        """The contents, as an array that may be kept, and even donated."""
        self.hold(self.contents)
        return alias(self.contents)


class ClosedOverByRuleError(ArgumentError):
    """A rule, which may be traced long after its call, has touched a reference from outside."""


class _Indexable:
    """Reading and writing by index, for a reference and for a part of one."""

    __slots__ = ()
    type: ArrayType

    def _whole(self) -> Array:
        raise NotImplementedError

    def _update(self, change: Callable[[Array], Array]) -> None:
        raise NotImplementedError

    @property
    def shape(self) -> Shape:
        """The size of each axis."""
        return self.type.shape

    @property
    def dtype(self) -> DType:
        """The NumPy dtype of the elements."""
        return self.type.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self.type.ndim

    @property
    def size(self) -> int:
        """The number of elements."""
        return self.type.size

    @property
    def at(self) -> _At:
        """`ref.at[key]` is a part of the reference, through which it can be read and written."""
        return _At(self)

    def __len__(self) -> int:
        if not self.shape:
            raise ShapeError("a reference to a scalar has no length.\nRead it with ref[...].")
        return self.shape[0]

    def __iter__(self) -> Iterator[Array]:
        return (self[i] for i in range(len(self)))

    def __plax_array__(self, *other: object) -> NoReturn:
        raise ArgumentError(
            f"expected an array, got a reference to {self.type}.\nRead it with ref[...]."
        )

    __bool__ = __float__ = __int__ = __neg__ = __lt__ = __le__ = __gt__ = __ge__ = __plax_array__
    __add__ = __sub__ = __mul__ = __truediv__ = __pow__ = __matmul__ = __plax_array__
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rpow__ = __rmatmul__ = __plax_array__

    @public
    def __getitem__(self, key: Any) -> Array:
        return as_view(self._whole()[key])

    @public
    def __setitem__(self, key: Any, value: ArrayLike) -> None:
        self._update(lambda old: old.at[key].set(value))

    @public
    def get(self, idx: Any = ()) -> Array:
        """Read elements, as `ref[idx]` does.

        Args:
            idx: Any index that an array takes. By default, everything.

        Returns:
            An array, which later writes do not change.
        """
        return alias(self[idx])

    @public
    def set(self, value: ArrayLike, idx: Any = ()) -> None:
        """Write elements, as `ref[idx] = value` does.

        Args:
            value: The new elements, which broadcast to the shape of `ref[idx]`.
            idx: Any index that an array takes. By default, everything.
        """
        self[idx] = value

    @public
    def swap(self, value: ArrayLike, idx: Any = ()) -> Array:
        """Write elements, and give those that they replace.

        Args:
            value: The new elements, which broadcast to the shape of `ref[idx]`.
            idx: Any index that an array takes. By default, everything.

        Returns:
            What `ref[idx]` was before.
        """
        old, self[idx] = self.get(idx), value
        return old

    @public
    def addupdate(self, value: ArrayLike, idx: Any = ()) -> None:
        """Add to elements. Unlike with `ref[idx] += value`, repeated indices add up.

        Args:
            value: The terms, which broadcast to the shape of `ref[idx]`.
            idx: Any index that an array takes. By default, everything.
        """
        self._update(lambda old: old.at[idx].add(value))


class Ref(_Indexable):
    """An array that can be changed in place, also by a transformed function.

    Make one with `plax.new_ref`. `ref[key]` reads it and `ref[key] = value` writes it, with any
    index that an array takes. Its shape and dtype never change.
    """

    __slots__ = (
        "__weakref__", "backward", "ending", "forward", "own", "owner", "passed", "source",
        "stops_gradients", "type",
    )  # fmt: skip

    def __init__(self, type: ArrayType, stops_gradients: bool = False) -> None:
        if not isinstance(type, ArrayType):
            raise ArgumentError("Ref: a reference is made by plax.new_ref.")
        self.type = type
        self.stops_gradients = stops_gradients
        # The trace that it was made in, and its contents there. An argument has none of its own.
        self.owner = current_trace()
        self.own: Slot | None = None
        # For an argument of the owner: the caller's reference, and its position among all such.
        self.passed: tuple[Ref, int] | None = None
        # Each is the other's, if a backward rule has needed it: see `backward_state.py`.
        self.forward: Ref | None = None
        self.backward: Ref | None = None
        self.source = user_source()
        # What has made it unusable, such as "frozen at model.py:3".
        self.ending: str | None = None

    def _whole(self) -> Array:
        return slot_of(self).contents

    def _update(self, change: Callable[[Array], Array]) -> None:
        slot = slot_of(self)
        if current_trace() is not None or faults_sought():  # a failed check must lose nothing
            store(self, change(slot.contents))
            return
        token = current_write.set(write := Write(slot.contents if slot.is_exclusive else None))
        try:
            new = change(slot.contents)
        finally:
            current_write.reset(token)
        slot.write(new, is_exclusive=write.result is not None and shares_buffer(write.result, new))

    @public
    def __getitem__(self, key: Any) -> Array:
        slot = slot_of(self)
        part = slot.contents[key]
        if shares_buffer(part, slot.contents):
            slot.hold(slot.contents, is_exclusive=False)
        return as_view(part)

    @property
    def placement(self) -> Placement | None:
        """The device or sharding that the user has chosen for the contents, unless traced."""
        return None if self.own is None else placement_of(self.own.contents)

    @property
    def sharding(self) -> Any:
        """The sharding of the contents, which a write keeps."""
        return self._whole().sharding

    @public
    def block_until_ready(self) -> Ref:
        """Wait until the programs that write it have ended, and return the reference."""
        self._whole().block_until_ready()
        return self

    @public
    def unsafe_buffer_pointer(self) -> int:
        """The address of the elements on their one device."""
        return unsafe_buffer_pointer(exclusive_contents(self))

    def __getstate__(self) -> tuple[Array, bool]:
        return contents(self), self.stops_gradients

    def __setstate__(self, state: tuple[Array, bool]) -> None:
        Ref.__init__(self, state[0].type, state[1])
        self.own = Slot(alias(state[0]))

    def __repr__(self) -> str:
        if self.own is None or self.ending or is_traced(self.own.contents) or current_trace():
            return f"Ref(<{'ended' if self.ending else 'traced'} {self.type}>)"
        return "Ref" + repr(self.own.contents).removeprefix("Array").replace("\n  ", "\n")


Ref.__module__ = "plax"


class _At:
    def __init__(self, whole: _Indexable) -> None:
        self._whole = whole

    @public
    def __getitem__(self, key: Any) -> RefPart:
        return RefPart(self._whole, key)


class RefPart(_Indexable):
    """`ref.at[key]`: the elements of a reference that `key` selects."""

    __slots__ = ("_key", "_parent", "type")

    def __init__(self, parent: _Indexable, key: Any) -> None:
        self._parent, self._key = parent, key
        self.type = parent[key].type

    def _whole(self) -> Array:
        return self._parent[self._key]

    def _update(self, change: Callable[[Array], Array]) -> None:
        self._parent[self._key] = change(self._whole())

    def __repr__(self) -> str:
        return f"<part {self.type} of a reference>"


def holding(x: Array, stops_gradients: bool = False) -> Ref:
    """A new reference, whose contents start as `x`."""
    ref = Ref(x.type, stops_gradients)
    ref.own = Slot(x)
    store(ref, x)
    return ref


def contents(ref: Ref) -> Array:
    """What `ref` holds now, as an array that may be kept."""
    return slot_of(ref).shared()


def current_type(ref: Ref) -> ArrayType:
    """The type of what `ref` holds now, which in a `shard_map` also says how that varies."""
    return slot_of(ref).contents.type if axes_in_scope() else ref.type


def exclusive_contents(ref: Ref) -> Array:
    """The contents, in memory that no array shares. They are copied only if one may share it."""
    slot = slot_of(ref)
    if not slot.is_exclusive:
        slot.hold(separate_copy(slot.contents), is_exclusive=True)
    return slot.contents


def store(ref: Ref, new: Array) -> None:
    """Replace the contents of `ref` by an array of its shape and dtype."""
    if ref.stops_gradients and is_traced(new):
        new = apply("stop_gradient", new)
    slot_of(ref).write(new)


def end(ref: Ref, how: str) -> Array:
    """Make `ref` unusable, and give its last contents. `how` is a participle, for errors."""
    slot = slot_of(ref)
    if slot is not ref.own:
        raise ArgumentError(
            f"this reference to {ref.type} cannot be {how} in {current_trace()}, which has not "
            "made it.\nRead it with ref[...] instead."
        )
    source = user_source()
    ref.own, ref.ending = None, f"{how} at {source}" if source else how
    return slot.contents


@contextlib.contextmanager
def lent(refs: Sequence[Ref], arrays: Sequence[Array]) -> Iterator[list[Slot]]:
    """Let the innermost trace see `arrays` in `refs`, and write there without changing them."""
    trace = current_trace()
    if trace is None:  # the rule is run by a callback, as it needs the values of its arguments
        raise ArgumentError(
            "a backward rule that uses a reference cannot also branch on values in Python.\n"
            "Use lax.cond or plax.numpy.where."
        )
    before = {ref: trace.slots[ref] for ref in refs if ref in trace.slots}
    slots = [Slot(alias(x, weak=False)) for x in arrays]
    trace.slots.update(zip(refs, slots, strict=True))
    try:
        yield slots
    finally:
        for ref in refs:
            del trace.slots[ref]
        trace.slots.update(before)


def slot_of(ref: Ref) -> Slot:
    """Where the innermost trace, if there is one, keeps the contents of `ref`."""
    # What ran at once under `grad`, say, has made an ordinary reference, which outlives the trace.
    while (owner := ref.owner) is not None and not owner.is_open and not owner.context.is_staging:
        if ref.own is None or is_traced(ref.own.contents):
            break
        ref.owner = owner.parent
    return _slot_in(current_trace(), ref)


def _slot_in(trace: Trace | None, ref: Ref) -> Slot:
    if trace is not None and (slot := trace.slots.get(ref)) is not None:
        return slot
    if ref.ending:
        raise DeletedArrayError(f"this reference to {ref.type} has been {ref.ending}.")
    if trace is ref.owner and ref.own is not None:
        if ref.own.contents.is_deleted():
            raise DeletedArrayError(
                f"this reference to {ref.type} has no contents: another thread is overwriting "
                "them, or a program that did so was stopped.\nLet threads take turns, by a lock."
            )
        return ref.own
    if trace is None:
        raise _escaped(ref)
    slot = trace.slots[ref] = _entered(trace, ref)
    return slot


def _entered(trace: Trace, ref: Ref) -> Slot:
    """A slot for a reference that `trace` touches for the first time, and has not made."""
    outer = ref.passed[0] if trace is ref.owner and ref.passed else ref
    if trace.kind is Kind.CUSTOM or trace.stands_alone:
        raise ClosedOverByRuleError(
            f"{trace} closes over a reference to {ref.type}, but a rule may be traced long after "
            "its function was called.\nPass the reference, or its contents, as an argument."
        )
    if outer is ref and (name := trace.passed.get(ref if ref.forward is None else ref.forward)):
        raise aliased(trace, f"both closed over and passed as the argument {name}")
    if ref.forward is not None and trace.kind is Kind.DERIVATIVE:  # which keeps the state to itself
        start = from_literal(ref.type, 0)
    else:
        slot = _slot_in(trace.parent, outer)
        # The program of a jitted function gets the contents anew at each call.
        start = slot.contents if trace.kind is Kind.JIT else slot.shared()
    has_one_value = outer is ref and not trace.kind.is_staging
    origin = Origin(alias(start), Relation.CAPTURED if has_one_value else Relation.LIKE)
    varying = start.type.sharding.manual
    type = trace.seen_here(start.type) if outer is ref else ref.type.joined(varying)
    input = trace.capture_as(ref, Value(type, trace.passed.get(outer, "reference")), origin)
    return Slot(trace.wrap(input), input)


def aliased(where: object, how: str) -> ArgumentError:
    return ArgumentError(
        f"{where}: one reference is {how}, so a write through one name would not show through "
        "the other.\nLet the function reach it in one way only."
    )


def _escaped(ref: Ref) -> UnexpectedTracerError:
    assert ref.owner is not None
    origin = f"made at {ref.source}" if ref.source else "made"
    if ref.passed:
        origin = f"the argument {ref.owner.passed[ref.passed[0]]}"
    when = "by another thread" if ref.owner.is_open else "after that trace has ended"
    return UnexpectedTracerError(
        f"a reference to {ref.type} has escaped: it was {origin} while tracing {ref.owner}, and is "
        f"used {when}.\nMake it outside the function, or return its contents."
    )
