"""What a `Trace` knows besides its operations: why it is made, and what it has met on the way."""

import dataclasses
import enum
import functools
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from lowering.runtime.mesh import Mesh
from plax._core.array import Array
from txpr.tape import Op
from txpr.types import DType
from txpr.values import Value


class Kind(enum.Enum):
    """What a function is traced for, which decides what its trace records and captures."""

    JIT = enum.auto()  # a program that is compiled and kept
    PROGRAM = enum.auto()  # any other tape that stands alone, as for `make_tape`
    CLOSURE = enum.auto()  # a tape that must serve for other values of all that it closes over
    LOOP = enum.auto()  # the body of `scan`, `while_loop` or `fori_loop`
    BRANCH = enum.auto()  # a branch of `cond` or `switch`
    REGION = enum.auto()  # any other region, such as the body of `shard_map`
    DERIVATIVE = enum.auto()  # `grad`, `jvp` and their like, at one point
    VMAP = enum.auto()
    PARTIAL = enum.auto()  # a function of which some arguments have a value, and some only a type
    CHECKPOINT = enum.auto()
    CUSTOM = enum.auto()  # a function that has a derivative rule of its own, or that rule
    REPLAY = enum.auto()  # a function of the array library, for `replay.py`

    @functools.cached_property
    def is_staging(self) -> bool:
        """Whether every operation is recorded. If not, one without traced operands runs at once."""
        return self in (Kind.JIT, Kind.PROGRAM, Kind.CLOSURE, Kind.LOOP, Kind.BRANCH, Kind.REGION)

    @functools.cached_property
    def embeds_constants(self) -> bool:
        """Whether a concrete array from outside becomes a constant of the tape.

        If not, it becomes a captured input, and the tape serves for other values of it too.
        """
        return self in (Kind.JIT, Kind.PROGRAM, Kind.CUSTOM, Kind.REPLAY)

    @functools.cached_property
    def serves_any_scope(self) -> bool:
        """Whether the tape may be used again by callers in other named scopes."""
        return self in (Kind.JIT, Kind.PROGRAM, Kind.REPLAY)

    @functools.cached_property
    def widens_arguments(self) -> bool:
        """Whether the tape may ask its caller for a weak float argument in 64 bits (`weak.py`)."""
        return self in (Kind.JIT, Kind.LOOP, Kind.VMAP)


class Relation(enum.Enum):
    """How an input of a tape stands to the array outside from which it comes."""

    CAPTURED = enum.auto()  # it is that array, which the function has closed over
    EQUAL = enum.auto()  # an argument with that array's value, as under `grad`
    LIKE = enum.auto()  # an argument without one value: any array of that type, or each slice


class Origin(NamedTuple):
    """The array outside a trace from which one of its inputs comes."""

    array: Array
    relation: Relation


class Axis(NamedTuple):
    """An axis that a `shard_map` or a `vmap` has named, so that collectives can refer to it."""

    name: str
    size: int
    is_of_mesh: bool
    # Whether a value may count as the same all along it. If not, a sum transposes to a sum.
    is_tracked: bool


class EnclosingRule(NamedTuple):
    """What a custom derivative rule passes on to the custom functions that it calls."""

    # The `Regions` of calls that are being traced already, which a recursive call uses again.
    regions: Mapping[Hashable, object] = {}
    captured: Sequence[Array] = ()
    # The arrays among the arguments that are not differentiated.
    held: Sequence[object] = ()


@dataclasses.dataclass(slots=True, eq=False, repr=False)
class Context:
    """What a trace inherits from the one around it, and may then change for those inside it."""

    is_staging: bool = False
    # How many derivatives are going to be taken of what is recorded, as far as is known.
    derivative_order: int = 0
    named_scope: str = ""
    named_axes: tuple[Axis, ...] = ()
    enclosing_rule: EnclosingRule | None = None
    # Under `Kind.CLOSURE`, arrays from before this version are captured even if they are literals.
    closure_version: int = 0

    def inside(self, kind: Kind) -> "Context":
        """The context of a trace of this `kind` that opens here."""
        return Context(
            self.is_staging or kind.is_staging,
            self.derivative_order + 1 if kind is Kind.DERIVATIVE else self.derivative_order,
            "" if kind.serves_any_scope else self.named_scope,
            self.named_axes,
            self.enclosing_rule,
            0 if kind.embeds_constants else self.closure_version,
        )


@dataclasses.dataclass(slots=True, eq=False, repr=False)
class Findings:
    """What the function has done that its tape does not show, and that a caller must respect."""

    # Python has read the value of an input, so the tape serves this one call.
    is_value_dependent: bool = False
    # It has asked how an argument lies along automatic axes, so the tape serves only such calls.
    reads_shardings: bool = False
    # It would have checked or used a value, had it been called on concrete arrays.
    has_skipped_values: bool = False
    # The mesh that it has named.
    mesh: Mesh | None = None
    has_effects: bool = False
    # Weak integer arguments, each with a narrower dtype that it has taken, and so must fit.
    narrowed: set[tuple[Value, DType]] = dataclasses.field(default_factory=set)
    # Weak float arguments that have met a 64-bit dtype, and so must be passed in 64 bits.
    widened: set[Value] = dataclasses.field(default_factory=set)


@dataclasses.dataclass(slots=True, eq=False, repr=False)
class Memos:
    """What has been worked out on demand about the values recorded so far, so as to do it once."""

    # The operation that makes each result of the first `indexed_ops` operations.
    producers: dict[Value, Op] = dataclasses.field(default_factory=dict)
    indexed_ops: int = 0
    # Values that Python has asked for (`concrete.py`).
    concrete: dict[Value, Array] = dataclasses.field(default_factory=dict)
    # Whether a derivative, known by its `start_version`, gives a value a tangent.
    perturbed: dict[int, dict[Value, bool]] = dataclasses.field(default_factory=dict)
    # For a weak float, the same computation in 64 bits (`weak.py`).
    twins: dict[Value, Value] = dataclasses.field(default_factory=dict)
