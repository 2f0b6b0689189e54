"""Solving `A x = b` by a given method, with derivatives that come from the equation alone."""

from collections.abc import Sequence

from txpr.builder import bind_all
from txpr.compose import all_batched
from txpr.cost import total_flops
from txpr.errors import DerivativeError, ShapeError
from txpr.interpret import run
from txpr.lists import split_list
from txpr.passes.batch import batch
from txpr.passes.jvp import nonzero, push_forward
from txpr.passes.prune import prune, without_effects
from txpr.passes.retype import common_types, retype
from txpr.passes.reverse import backward
from txpr.primitive import (
    Cotangents,
    Expected,
    Operands,
    Primitive,
    Retyped,
    Types,
    Values,
    primitive,
)
from txpr.primitives.regions.call import check_takes
from txpr.tangents import ZERO, Cotangent, Linear, Tangent, instantiate
from txpr.tape import Op, Params, Tape
from txpr.types import Flags, NDArray, describe
from txpr.values import Literal


@primitive("linear_solve")
class LinearSolve(Primitive):
    """The operands are `shared` values and `b`. Each region takes those values and a vector.

    The regions multiply by `A`, solve with `A` and, if there is a third, solve with its transpose.
    A solver may give more after the solution, which has no derivative.
    """

    shared_parameter = "shared"
    has_typed_regions = True

    def infer_types(self, types: Types, regions: tuple[Tape, ...], *, shared: int) -> Types:
        vector = tuple(types[shared:])
        if len(regions) not in (2, 3) or shared < 0 or not all(x.is_inexact for x in vector):
            raise ShapeError(f"{self.name}: needs two or three tapes, and a floating vector.")
        for region in regions:
            check_takes(self.name, region, types)
            given = region.output_types[: None if region is regions[0] else len(vector)]
            if given != vector:
                raise ShapeError(
                    f"{self.name}: {region.name} gives {describe(given)}, not {describe(vector)}."
                )
        return regions[1].output_types

    def evaluate(
        self, arrays: Sequence[NDArray], regions: tuple[Tape, ...], *, shared: int
    ) -> Sequence[NDArray]:
        return run(regions[1], arrays)

    def decomposition(self, regions: tuple[Tape, ...], params: Params) -> Tape:
        return regions[1]

    def jvp_op(
        self, op: Op, primals: Values, tangents: Sequence[Tangent]
    ) -> tuple[Values, Sequence[Tangent]]:
        """A dx = db - dA x."""
        shared, b = split_list(primals, op.params["shared"])
        dshared, db = split_list(tangents, len(shared))
        results = bind_all(self.name, primals, op.tapes, **op.params)
        held = [*dshared, *[ZERO] * len(b)]
        product = without_effects(op.body)
        _, by_matrix = push_forward(product, [*shared, *results[: len(b)]], held)
        right = [d - term for d, term in zip(db, by_matrix, strict=True)]
        if not nonzero(right):
            return results, [ZERO] * len(results)
        filled = [instantiate(d, x.type) for d, x in zip(right, b, strict=True)]
        dx = bind_all(self.name, [*shared, *filled], op.tapes, **op.params)[: len(b)]
        return results, [*dx, *[ZERO] * (len(results) - len(b))]

    def transpose_op(self, op: Op, operands: Operands, cotangents: Cotangents) -> Cotangents:
        count = op.params["shared"]
        shared, b = [x for x in operands[:count] if not isinstance(x, Linear)], op.operands[count:]
        if len(shared) < count:
            raise self.not_linear()
        if len(op.tapes) < 3:
            raise DerivativeError(
                "custom_linear_solve: reverse mode must solve with the transposed matrix.\n"
                "Give transpose_solve, or symmetric=True."
            )
        product, solver, transposed = op.tapes
        pairs = zip(cotangents[: len(b)], b, strict=True)
        given = [Literal(x.type, 0) if part is None else part.settled() for part, x in pairs]
        regions = backward(prune(product), count), transposed, solver
        results = bind_all(self.name, [*shared, *given], regions, shared=count)
        return [*[None] * count, *map(Cotangent, results[: len(b)])]

    def transposes_zeros(self, op: Op) -> bool:
        return False

    def batch_op(self, op: Op, operands: Values, batched: Flags, size: int) -> tuple[Values, Flags]:
        count = op.params["shared"]
        shared, b = split_list(operands, count)
        flags = (*batched[:count], *[True] * len(b))
        regions = tuple(batch(r, size, flags, (True,) * len(r.outputs))[0] for r in op.tapes)
        operands = [*shared, *all_batched(b, batched[count:], size)]
        return bind_all(self.name, operands, regions, shared=count), (True,) * len(op.results)

    def retype_op(self, op: Op, expected: Expected) -> Retyped:
        shared, vector = split_list([x.type for x in op.operands], op.params["shared"])
        while True:
            outputs = [retype(region, (*shared, *vector)).output_types for region in op.tapes]
            grown = tuple(common_types([vector, *(own[: len(vector)] for own in outputs)]))
            if grown == vector:
                break
            vector = grown
        regions = tuple(
            retype(region, (*shared, *vector), (*vector, *own[len(vector) :]))
            for region, own in zip(op.tapes, outputs, strict=True)
        )
        return Retyped(op._replace(regions=regions), (*shared, *vector))

    def count_flops(self, op: Op) -> int:
        return total_flops(op.tapes[1])
