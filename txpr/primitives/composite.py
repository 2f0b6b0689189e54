"""A call with a name and attributes, which stays a unit so that a compiler can recognise it."""

from txpr.builder import bind_all
from txpr.primitive import Types, Values, primitive
from txpr.primitives.regions.call import Wrapper
from txpr.tape import Op, Tape
from txpr.types import DType, Flags, Shape


@primitive("composite")
class Composite(Wrapper):
    """The name promises one signature, so a transform of it is a plain call.

    `attributes` are pairs of a key and a value. Each of `tensors` is an attribute that is an array:
    its key, dtype, shape and elements.
    """

    def infer_types(  # type: ignore[override]
        self,
        types: Types,
        regions: tuple[Tape],
        *,
        label: str,
        version: int = 0,
        attributes: tuple[tuple[str, object], ...] = (),
        tensors: tuple[tuple[str, DType, Shape, tuple[float | int, ...]], ...] = (),
    ) -> Types:
        return super().infer_types(types, regions)

    def again(self, op: Op, body: Tape, operands: Values) -> Values:
        return bind_all("call", operands, (body,))

    def prune_op(self, op: Op, used: Flags) -> Op:
        return op

    def inlined(self, op: Op) -> None:
        return None
