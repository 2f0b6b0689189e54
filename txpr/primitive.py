"""What a primitive must answer, and the registry through which rules find one another.

Passes know only `Primitive`: they read its traits and call its rules, and never test its name. Most
primitives have one result and no region; they extend `Simple`, whose rules take operands and
parameters by name and read like their mathematics.
"""

from __future__ import annotations

import abc
import enum
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from txpr.axes import ArrayAxes, Outline, PaddedValues, Padder, new_axes, require_fixed, tie
from txpr.errors import DerivativeError, ShapeError
from txpr.factors import (
    Factors,
    Refuse,
    dims_by_factors,
    dims_by_leading_sizes,
    with_axes_of_operands,
)
from txpr.registry import Registry
from txpr.sharding import ShardedDims, Sharding
from txpr.source import Source
from txpr.tangents import Cotangent, Dependence, Linear, Tangent, joined
from txpr.tape import Op, Params, Tape
from txpr.types import ArrayType, DType, Flags, NDArray, Shape
from txpr.values import Value, recorder

Values: TypeAlias = Sequence[Value]
Types: TypeAlias = Sequence[ArrayType]
Operands: TypeAlias = Sequence[Value | Linear]
Cotangents: TypeAlias = Sequence[Cotangent | None]
# The tapes and rules of an operation. Each primitive declares which it takes, as a tuple type.
Regions: TypeAlias = tuple[Any, ...]
# Gives the operation that made a value, or None for an input or a constant.
Producers: TypeAlias = Callable[[Value], Op | None]
# For each result, the type that the rest of its tape says that it has, if it does.
Expected: TypeAlias = Sequence[ArrayType | None]


class Halves(NamedTuple):
    """An operation split into the part that can run now and the part that needs unknown values."""

    known: Sequence[Op]
    unknown: Sequence[Op]


class Retyped(NamedTuple):
    """An operation whose regions suit its operands, once those are cast to the types it `needs`."""

    op: Op
    needs: Types


class CaughtCheck(NamedTuple):
    """A check that gives a value instead of raising. Its `format` shows arrays of these `types`."""

    format: str
    source: Source | None
    types: tuple[ArrayType, ...]


CaughtChecks: TypeAlias = tuple[CaughtCheck, ...]


class Caught(NamedTuple):
    """An operation after `catch`: its results, and the checks in it that no longer raise."""

    results: Values
    checks: CaughtChecks = ()
    # The position in `checks` of the first that failed, or -1, and then the arrays that each shows.
    failure: Values = ()


class Linearity(enum.Enum):
    """How a result is linear in the floating operands, for telling linear from affine."""

    JOINT = "in all together, as a sum is"
    SEPARATE = "in each by itself, as a product is"


class Expense(enum.Enum):
    """What one element of a result takes, in a loop that fuses neighbouring operations."""

    FREE = "only the choice of an index"
    CHEAP = "an instruction or two"
    MODERATE = "a division, a lookup or a short polynomial"
    HIGH = "a long polynomial, or a call of the C library"


class Primitive(abc.ABC):
    """A strict operation, with all its rules.

    The keyword-only parameters of the type rule declare the primitive's parameters: their names,
    their defaults and, for the verifier, their types. Rules that build values record them on the
    current builder.
    """

    # Whether it acts on the world, and so must run in tape order even if its results are not used.
    has_effect = False
    # Whether its effect is the same however often it happens, as that of a check is.
    is_repeatable = False
    # Whether it is a call of Python even in a compiled program.
    is_on_host = False
    # Whether `evaluate` can run it, so that an eager call need not compile.
    has_numpy_rule = True
    # Whether it runs code that plax cannot see, which may fail on values that it was not meant for.
    is_opaque = False
    # Whether a batch of it has other results than its lanes would have one by one.
    mixes_lanes = False
    # Whether it communicates along the named axes in its parameter `axes`.
    is_collective = False
    # Whether it only runs its one region, so that any pass may put that in its place.
    is_plain_call = False
    # Whether it runs its region once for each row of some operands or results.
    steps_through_rows = False
    # Whether its region is final, so that rewrites leave it as it is.
    is_sealed = False
    # The parameter that counts the first operands, which every region takes as they are.
    shared_parameter = ""
    # Whether a result may have a sharding though no operand has one.
    states_sharding = False
    # Whether shardings pass through its regions. It then has a `retype_op` and no `shard_op`, and
    # its type rule sees whole types, where that of any other primitive sees only plain ones.
    has_typed_regions = False

    # Whether its result is so much larger than its operands that it is not worth saving.
    is_expansion = False
    # Whether the mask of a cotangent passes through its transpose.
    carries_masks = False
    # Whether its transpose must know which elements of the result are used at all.
    needs_masks = False
    # None for a primitive that is not linear, or need not give zero for zero.
    linearity: Linearity | None = None
    # Whether it would mean something else on wider floats, as a bitcast would.
    depends_on_width = False

    # What one element takes, or None if the primitive is a kernel of its own, as a product is.
    expense: Expense | None = None
    # Whether its results are elements of its operands, at positions that its parameters fix.
    is_movement = False
    # Whether its result is all of its one operand, and so can share that operand's memory.
    is_view = False
    # Whether its result may be elements of its operands that their values or indices pick.
    is_selection = False
    is_comparison = False
    is_commutative = False

    def __init__(self, name: str) -> None:
        self.name = name
        self.defaults: dict[str, Any] = self.type_rule.__kwdefaults__ or {}

    @property
    def type_rule(self) -> Callable[..., Any]:
        """The method whose signature declares the parameters."""
        return self.infer_types

    # The rules that every primitive has. In the first two, `*args` is always empty: beside
    # `**params`, it tells a type checker that an override may declare parameters of its own.

    @abc.abstractmethod
    def infer_types(self, types: Types, regions: Regions, /, *args: Any, **params: Any) -> Types:
        """The result types for operands of these `types`, or an error that says what is wrong."""

    @abc.abstractmethod
    def evaluate(
        self, arrays: Sequence[NDArray], regions: Regions, /, *args: Any, **params: Any
    ) -> Sequence[NDArray]:
        """The results by NumPy. The caller rounds them to their dtypes."""

    @abc.abstractmethod
    def jvp_op(
        self, op: Op, primals: Values, tangents: Sequence[Tangent]
    ) -> tuple[Values, Sequence[Tangent]]:
        """Record the results and their tangents. Some tangent of an operand is not zero."""

    @abc.abstractmethod
    def batch_op(self, op: Op, operands: Values, batched: Flags, size: int) -> tuple[Values, Flags]:
        """Record `op` on operands of which some have a batch axis, and say which results do."""

    def unmixed_op(self, op: Op, operands: Values) -> Values | None:
        """If it `mixes_lanes`, record operations that give the same results and do not."""
        return None

    @abc.abstractmethod
    def count_flops(self, op: Op) -> int:
        """The arithmetic operations that `op` takes."""

    # The rules for shardings. Most primitives need only `factors`, and all can do without. The
    # results of the `op` that they are given may have plain types, or outdated shardings.

    def factors(self, op: Op) -> Factors | None:
        """Which axes of the operands and the results go together, if that is known."""
        return None

    def result_dims(self, op: Op, refuse: Refuse) -> Sequence[ShardedDims]:
        """For each result, the explicit mesh axes that shard each of its dimensions."""
        factors = self.factors(op)
        return dims_by_factors(op, factors, refuse) if factors else dims_by_leading_sizes(op)

    def linear_operands(self, op: Op) -> Sequence[Sequence[int]]:
        """Each set of operands in which `op` is linear, so that they may be unreduced."""
        is_inexact = op.results[0].type.is_inexact if op.results else False
        types = [x.type for x in op.operands]
        data = [i for i, x in enumerate(types) if x.is_inexact == is_inexact and x.kind != "b"]
        if self.linearity is Linearity.SEPARATE:
            return [[i] for i in data if i == 0 or not self.is_selection]
        return [data] if self.linearity is Linearity.JOINT else []

    def shard_op(self, op: Op, refuse: Refuse) -> Sequence[Sharding]:
        """The sharding of each result."""
        return with_axes_of_operands(op, self.result_dims(op, refuse), refuse)

    # The rules that some have.

    def transpose_op(self, op: Op, operands: Operands, cotangents: Cotangents) -> Cotangents:
        """Record a cotangent for each `Linear` operand. Some result has one."""
        raise self.not_linear()

    def simplify_op(self, op: Op, operands: Values, producer: Producers) -> Values | None:
        """Record a cheaper way to exactly the same results and derivatives, if there is one."""
        return None

    def unbind_op(self, op: Op, operands: Values, axis: str, index: Value) -> Values:
        """For a collective: record it without the named `axis`, along which this is at `index`."""
        raise NotImplementedError(f"{self.name} is not a collective")

    # Padding the axes whose size varies. By default, only the `independent_axes` can be padded.

    def independent_axes(self, op: Op) -> int:
        """How many first axes all operands and results share, along which elements never mix."""
        return 0

    def axes_op(self, op: Op, operands: ArrayAxes, outline: Outline) -> ArrayAxes:
        """The axes of the results, given those of the operands. It ties those that must agree."""
        count = self.independent_axes(op)
        shared = tie(*[axes[:count] for axes in operands]) if count else ()
        results = [shared + new_axes(x.shape[count:]) for x in op.results]
        outline.avoid(axis for axes in (*operands, *results) for axis in axes[count:])
        return results

    def pad_op(
        self, op: Op, operands: PaddedValues, results: ArrayAxes, padder: Padder
    ) -> Values | None:
        """Record `op` on padded operands, so that no padding shows in a real element of a result.

        The pass cuts or extends each result to the capacities of its axes. None has it repeat `op`.
        """
        count = self.independent_axes(op)
        for axes in (*(x.axes for x in operands), *results):
            require_fixed(op, axes[count:])
        return None

    def moved_axes(self, op: Op, operands: ArrayAxes, results: ArrayAxes) -> dict[int, int]:
        """If `op` only moves the padded axes of one array: for each in its result, where it was."""
        return {}

    # The hooks through which passes reach into regions. Each default treats an operation as a unit.

    def split_op(self, op: Op, unknown: Flags) -> Halves:
        """Split `op`, some of whose operands are unknown. The halves define the same results."""
        return Halves((), (op,))

    def transposes_zeros(self, op: Op) -> bool:
        """Whether `transpose_op` may give something even if it gets no cotangent at all.

        A user's rule may pass on some state in that way, such as the scale of a quantised array.
        """
        bodies = (region for region in op.regions if isinstance(region, Tape))
        return any(x.primitive.transposes_zeros(x) for body in bodies for x in body.ops)

    def prune_op(self, op: Op, used: Flags) -> Op:
        """`op` without the results, operands and inner work that are not used."""
        return op

    def retype_op(self, op: Op, expected: Expected) -> Retyped:
        """`op`, with its regions recorded again for the shardings that its operands have now."""
        return Retyped(op, [x.type for x in op.operands])

    def catch_op(self, op: Op, operands: Values, faults: frozenset[str]) -> Caught | None:
        """Record `op` with its checks for `faults` as values. None keeps it, and lets it raise."""
        return None

    def dependence_op(self, op: Op, operands: Sequence[Dependence]) -> Sequence[Dependence]:
        """How each result depends on a tape's linear inputs, given how the operands do."""
        floats = [own for x, own in zip(op.operands, operands, strict=True) if x.type.is_inexact]
        if self.linearity is Linearity.JOINT and floats:
            result = joined(floats, f"its {self.name} takes")
        elif self.linearity is Linearity.SEPARATE and Dependence.ZERO in floats:
            result = Dependence.ZERO
        else:
            result = Dependence.LINEAR if Dependence.LINEAR in operands else Dependence.OTHER
        return [result] * len(op.results)

    def twinned_params(self, op: Op) -> Params | None:
        """The parameters of `op` once `widen` has put a 64-bit twin after each 32-bit operand.

        None if the twins cannot simply pass through its regions beside the operands.
        """
        return None

    def decomposition(self, regions: Regions, params: Params) -> Tape | None:
        """A tape that computes the results from the operands, if this is only a wrapper."""
        return None

    def inlined(self, op: Op) -> Tape | None:
        """The tape that replaces `op` once no transform is left to apply, or None to keep it."""
        return self.decomposition(op.regions, op.params)

    def has_lowering(self, op: Op) -> bool:
        """Whether `op` can be compiled. One that has regions, and cannot, may still run at once."""
        return all(x.primitive.has_lowering(x) for body in op.tapes for x in body.ops)

    def bound_axes(self, op: Op) -> Collection[str]:
        """The named axes that `op` itself binds, which hide any of the same names outside it."""
        return ()

    def with_shared_operand(self, op: Op, value: Value) -> Op:
        """`op` with one more operand, which its regions take before all others."""
        name = self.shared_parameter
        params = {**op.params, name: op.params[name] + 1} if name else op.params
        return op._replace(operands=(value, *op.operands), params=params)

    def not_linear(self) -> DerivativeError:
        """The error for a transpose rule to raise where the primitive is not linear."""
        return DerivativeError(
            f"{self.name}: a tangent is used in a way that is not linear, so reverse mode cannot "
            "transpose it.\nMake the custom_jvp rule's tangent output linear in its tangents."
        )

    def __repr__(self) -> str:
        return self.name


class Simple(Primitive):
    """A primitive with one result and no regions."""

    @abc.abstractmethod
    def infer(self, *args: Any, **params: Any) -> ArrayType:
        """`(*types, **params)`: the type of the result."""

    @abc.abstractmethod
    def compute(self, *args: Any, **params: Any) -> Any:
        """`(*arrays, **params)`: the result by NumPy."""

    @abc.abstractmethod
    def jvp(self, *args: Any, **params: Any) -> Tangent:
        """`(out, *primals, *tangents, **params)`: the tangent of the inexact result `out`."""

    @abc.abstractmethod
    def batch(self, *args: Any, **params: Any) -> Value:
        """`(size, batched, *operands, **params)`: the result, with the batch as its first axis."""

    def transpose(self, *args: Any, **params: Any) -> Sequence[Value | None]:
        """`(cotangent, *operands, **params)`: a cotangent for each `Linear` operand."""
        raise self.not_linear()

    def simplify(self, *args: Any, **params: Any) -> Value | None:
        """`(producer, *operands, **params)`: a cheaper way to the result, if there is one."""
        return None

    @property
    def type_rule(self) -> Callable[..., Any]:
        return self.infer

    def infer_types(self, types: Types, regions: tuple[()], **params: Any) -> Types:
        return (self.infer(*types, **params),)

    def evaluate(
        self, arrays: Sequence[NDArray], regions: tuple[()], **params: Any
    ) -> Sequence[NDArray]:
        return (self.compute(*arrays, **params),)

    def jvp_op(
        self, op: Op, primals: Values, tangents: Sequence[Tangent]
    ) -> tuple[Values, Sequence[Tangent]]:
        out = recorder.get().bind(self.name, tuple(primals), dict(op.params))
        return (out,), (self.jvp(out, *primals, *tangents, **op.params),)

    def batch_op(self, op: Op, operands: Values, batched: Flags, size: int) -> tuple[Values, Flags]:
        return (self.batch(size, batched, *operands, **op.params),), (True,)

    def transpose_op(self, op: Op, operands: Operands, cotangents: Cotangents) -> Cotangents:
        values = self.transpose(sole(cotangents).settled(), *operands, **op.params)
        return [None if value is None else Cotangent(value) for value in values]

    def simplify_op(self, op: Op, operands: Values, producer: Producers) -> Values | None:
        result = self.simplify(producer, *operands, **op.params)
        return None if result is None else (result,)


def declared_types(name: str, shapes: Sequence[Shape], dtypes: Sequence[DType]) -> Types:
    """The result types of the primitive `name`, whose parameters state them."""
    if len(shapes) != len(dtypes):
        raise ShapeError(
            f"{name}: needs a dtype for each of {len(shapes)} shapes, got {len(dtypes)}."
        )
    return list(map(ArrayType, shapes, dtypes))


def sole(cotangents: Cotangents) -> Cotangent:
    """The cotangent of an operation's one result."""
    (cotangent,) = cotangents
    assert cotangent is not None
    return cotangent


PRIMITIVES: Registry[Primitive] = Registry(
    "txpr.primitives",
    on_demand="random cumulative sort conv reduce_window winners fft special linalg by_region"
    " grouped_dot rounded_dot composite bit_generator regions.custom_vmap regions.forward_rule"
    " regions.padded_call",
)

_Class = TypeVar("_Class", bound=type[Primitive])


def register(primitive: Primitive) -> None:
    """Add `primitive` to `PRIMITIVES`, under a name that no other has."""
    if PRIMITIVES.setdefault(primitive.name, primitive) is not primitive:
        raise ValueError(f"there is a primitive named {primitive.name} already")


def primitive(*names: str) -> Callable[[_Class], _Class]:
    """Register an instance of the decorated class under each of `names`."""

    def decorate(cls: _Class) -> _Class:
        for name in names:
            register(cls(name))
        return cls

    return decorate
