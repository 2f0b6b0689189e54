"""A linear function that is known by its transpose: the derivative that `custom_vjp` gives."""

import contextlib
import itertools
from collections.abc import Sequence
from typing import Any

from txpr.builder import bind_all, current
from txpr.compose import all_batched
from txpr.cost import total_flops
from txpr.errors import DerivativeError, ShapeError
from txpr.interpret import run
from txpr.lists import split_list
from txpr.passes.batch import batch
from txpr.passes.jvp import push_forward
from txpr.passes.linearity import check_linear, gives_zeros
from txpr.passes.prune import prune, without_effects
from txpr.passes.retype import retype
from txpr.passes.reverse import backward
from txpr.primitive import (
    PRIMITIVES,
    Cotangents,
    Expected,
    Operands,
    Primitive,
    Retyped,
    Types,
    Values,
    declared_types,
    primitive,
)
from txpr.primitives.elementwise import Elementwise
from txpr.sharding import NO_AXES, Sharding
from txpr.tangents import Cotangent, Linear, Tangent, is_zero
from txpr.tape import Op, Params, Rule, Tape, cached_on_tape
from txpr.types import DType, Flags, NDArray, Shape, describe
from txpr.values import Literal


@primitive("from_transpose")
class FromTranspose(Primitive):
    """The operands are `known` values and tangents. The region maps those values and cotangents of
    the results to cotangents of the tangents.

    Reverse mode runs the region as it is, so it need be linear only for forward mode.
    """

    shared_parameter = "known"
    has_typed_regions = True

    def infer_types(self, types: Types, regions: tuple[Tape], *, known: int) -> Types:
        (region,) = regions
        takes = (*region.input_types[:known], *region.output_types)
        if known < 0 or [x.plain for x in takes] != [x.plain for x in types]:
            raise ShapeError(
                f"{self.name}: {region.name} is not the transpose of a function of "
                f"{describe(types)} of which {known} are known."
            )
        return [x.cotangent for x in region.input_types[known:]]

    def evaluate(
        self, arrays: Sequence[NDArray], regions: tuple[Tape], *, known: int
    ) -> Sequence[NDArray]:
        return run(_forward(regions[0], known), arrays)

    def decomposition(self, regions: tuple[Tape, ...], params: Params) -> Tape:
        return _forward(regions[0], params["known"])

    def jvp_op(
        self, op: Op, primals: Values, tangents: Sequence[Tangent]
    ) -> tuple[Values, Sequence[Tangent]]:
        return push_forward(self.decomposition(op.tapes, op.params), primals, tangents)

    def transpose_op(self, op: Op, operands: Operands, cotangents: Cotangents) -> Cotangents:
        known = [x for x in operands[: op.params["known"]] if not isinstance(x, Linear)]
        if len(known) < op.params["known"]:
            raise self.not_linear()
        pairs = zip(cotangents, op.results, strict=True)
        given = [Literal(y.type.cotangent, 0) if x is None else x.settled() for x, y in pairs]
        results = current().replay(op.body, [*known, *given])
        first = cotangents[0]
        mask = (
            first.mask if first and first.mask and len(given) == 1 and _passes_masks(op) else None
        )
        return [
            *[None] * len(known),
            *(
                None
                if is_zero(x)
                else Cotangent(x, mask if mask and mask.shape == x.shape else None)
                for x in results
            ),
        ]

    def transposes_zeros(self, op: Op) -> bool:
        return not gives_zeros(op.body, op.params["known"])

    def batch_op(self, op: Op, operands: Values, batched: Flags, size: int) -> tuple[Values, Flags]:
        region, count = op.body, op.params["known"]
        (known, tangents), flags = split_list(operands, count), (True,) * len(op.results)
        region = _batch_fully(region, size, (*batched[:count], *flags))
        operands = [*known, *all_batched(tangents, batched[count:], size)]
        return bind_all(self.name, operands, (region,), known=count), flags

    def retype_op(self, op: Op, expected: Expected) -> Retyped:
        """Unless other types are expected, the results vary wherever the operands newly do."""
        region, count, types = op.body, op.params["known"], [x.type for x in op.operands]
        edges = (*region.input_types, *region.output_types)
        new = NO_AXES.union(*[x.sharding.varying for x in types])
        new = new.difference(*[x.sharding.varying for x in edges])
        cotangents = [
            own.joined(Sharding(varying=new)) if result is None else result.cotangent
            for own, result in itertools.zip_longest(region.input_types[count:], expected)
        ]
        return Retyped(op._replace(regions=(retype(region, [*types[:count], *cotangents]),)), types)

    def count_flops(self, op: Op) -> int:
        return total_flops(op.body)


@primitive("from_transpose_rule")
class FromTransposeRule(FromTranspose):
    """A `from_transpose` whose region is traced once it is known which cotangents are zero."""

    has_typed_regions = False

    def infer_types(  # type: ignore[override]
        self,
        types: Types,
        regions: tuple[Rule],
        *,
        known: int,
        shapes: tuple[Shape, ...],
        dtypes: tuple[DType, ...],
    ) -> Types:
        results, region = declared_types(self.name, shapes, dtypes), regions[0].traced
        return results if region is None else super().infer_types(types, (region,), known=known)

    def evaluate(  # type: ignore[override]
        self, arrays: Sequence[NDArray], regions: tuple[Rule], **params: Any
    ) -> Sequence[NDArray]:
        return run(self.decomposition(regions, params), arrays)

    def decomposition(self, regions: tuple[Rule], params: Params) -> Tape:  # type: ignore[override]
        return _forward(regions[0].force(), params["known"])

    def jvp_op(
        self, op: Op, primals: Values, tangents: Sequence[Tangent]
    ) -> tuple[Values, Sequence[Tangent]]:
        return push_forward(self.decomposition((_rule_of(op),), op.params), primals, tangents)

    def transpose_op(self, op: Op, operands: Operands, cotangents: Cotangents) -> Cotangents:
        rule, given = _rule_of(op), tuple(x is not None for x in cotangents)
        region = rule.specialised(given) if any(given) else _for_zeros(rule, len(given))
        if region is None or (not any(given) and gives_zeros(region, op.params["known"])):
            return [None] * len(operands)
        return super().transpose_op(_with_region(op, region), operands, cotangents)

    def transposes_zeros(self, op: Op) -> bool:
        return True

    def batch_op(self, op: Op, operands: Values, batched: Flags, size: int) -> tuple[Values, Flags]:
        count, flags = op.params["known"], (True,) * len(op.results)
        rule = _rule_of(op).transformed(_batch_fully, size, (*batched[:count], *flags))
        operands = [*operands[:count], *all_batched(operands[count:], batched[count:], size)]
        shapes = tuple((size, *shape) for shape in op.params["shapes"])
        return bind_all(self.name, operands, (rule,), **{**op.params, "shapes": shapes}), flags

    def retype_op(self, op: Op, expected: Expected) -> Retyped:
        """Only the region says how the results vary, so under a named axis it is traced now."""
        if not any(x.type.sharding.varying for x in op.operands):
            return Retyped(op, [x.type for x in op.operands])
        return super().retype_op(_with_region(op, _rule_of(op).force()), expected)

    def count_flops(self, op: Op) -> int:
        return total_flops(_rule_of(op).force())


def _rule_of(op: Op) -> Rule:
    (rule,) = op.regions
    assert isinstance(rule, Rule)
    return rule


def _with_region(op: Op, region: Tape) -> Op:
    """A `from_transpose_rule` as a `from_transpose`."""
    params = {"known": op.params["known"]}
    return op._replace(primitive=PRIMITIVES["from_transpose"], params=params, regions=(region,))


def _for_zeros(rule: Rule, count: int) -> Tape | None:
    """The region for `count` cotangents that are all zero: symbolic zeros, or else arrays of them.

    None if the rule takes neither, as one that is there to forbid a derivative.
    """
    for are_arrays in (False, True):
        with contextlib.suppress(Exception):
            return rule.specialised((are_arrays,) * count)
    return None


def _batch_fully(region: Tape, size: int, batched: Flags) -> Tape:
    return batch(region, size, batched, (True,) * len(region.outputs))[0]


def _passes_masks(op: Op) -> bool:
    return all(isinstance(inner.primitive, Elementwise) for inner in op.body.ops) and is_linear(op)


def is_linear(op: Op) -> bool:
    """Whether the region is linear in its cotangents, and so gives zeros for zeros."""
    try:
        return bool(_forward(op.body, op.params["known"]))
    except DerivativeError:
        return False


@cached_on_tape
def _forward(region: Tape, known: int) -> Tape:
    linear = prune(without_effects(region))
    try:
        check_linear(linear, tuple(i >= known for i in range(len(linear.inputs))))
        return backward(linear, known)
    except DerivativeError as cause:
        error = DerivativeError(
            f"forward mode goes through a custom_vjp by transposing its backward rule, and "
            f"{region.name} is not linear in its cotangent ({cause.message.partition(':')[0]}).\n"
            "Use reverse mode, or give the function a rule with custom_jvp."
        )
        error.locate(cause.source)
        raise error from None
