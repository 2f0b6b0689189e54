"""Operations that one native kernel runs together."""

from txpr.builder import bind_all
from txpr.primitive import Types, Values, primitive
from txpr.primitives.dot import Pairs
from txpr.primitives.regions.call import Wrapper
from txpr.tape import Op, Tape
from txpr.types import Flags


class Fused(Wrapper):
    """Its body, which one kernel runs. Only tuning records it, and a transform undoes it."""

    is_sealed = True

    def again(self, op: Op, body: Tape, operands: Values) -> Values:
        return bind_all("call", operands, (body,))


@primitive("kernel")
class Kernel(Fused):
    """Its body, which the kernel `name` runs where there is one.

    `overwrites` pairs operands with the results that take their memory.
    """

    def infer_types(  # type: ignore[override]
        self, types: Types, regions: tuple[Tape], *, name: str, overwrites: Pairs = ((), ())
    ) -> Types:
        return super().infer_types(types, regions)


@primitive("fused_attention")
class FusedAttention(Fused):
    """Its body, which is attention or its gradient, and which cuDNN runs.

    With `is_causal`, a query sees no later key, and only so many as the `window` unless that is 0.
    """

    def infer_types(  # type: ignore[override]
        self,
        types: Types,
        regions: tuple[Tape],
        *,
        scale: float,
        is_causal: bool = False,
        window: int = 0,
        is_backward: bool = False,
    ) -> Types:
        return super().infer_types(types, regions)

    def prune_op(self, op: Op, used: Flags) -> Op:
        return op  # cuDNN takes and gives them all
