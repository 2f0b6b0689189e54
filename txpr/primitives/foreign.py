"""What calls of code that plax cannot see into have in common."""

import typing
from collections.abc import Sequence
from typing import TypeAlias

from txpr.builder import bind_all
from txpr.compose import all_batched, reshape
from txpr.errors import DerivativeError
from txpr.primitive import Primitive, Values
from txpr.primitives.regions.lanes import batch_sequentially
from txpr.tangents import Tangent
from txpr.tape import Op
from txpr.types import Flags

# How a batch is handed over: an element at a time, or whole. Then the operands that are the same
# for all get a batch axis of size 1, or of the full size.
VmapMethod: TypeAlias = typing.Literal["sequential", "expand_dims", "broadcast_all"]


class Foreign(Primitive):
    """A call whose parameters give a `function`, a `vmap_method`, and `shapes` and `dtypes`."""

    is_opaque = True

    def jvp_op(
        self, op: Op, primals: Values, tangents: Sequence[Tangent]
    ) -> tuple[Values, Sequence[Tangent]]:
        raise DerivativeError(
            f"{self.name}: {op.params['function'].partition('#')[0]} has no derivative.\n"
            "Give it one with custom_jvp or custom_vjp, or apply stop_gradient to its arguments."
        )

    def batch_op(self, op: Op, operands: Values, batched: Flags, size: int) -> tuple[Values, Flags]:
        if op.params["vmap_method"] == "sequential":
            return batch_sequentially(op, operands, batched, size)
        if op.params["vmap_method"] == "broadcast_all":
            operands = all_batched(operands, batched, size)
        else:
            pairs = zip(operands, batched, strict=True)
            operands = [x if has else reshape(x, (1, *x.shape)) for x, has in pairs]
        shapes = tuple((size, *shape) for shape in op.params["shapes"])
        results = bind_all(self.name, operands, **{**op.params, "shapes": shapes})
        return results, (True,) * len(results)

    def count_flops(self, op: Op) -> int:
        return 0
