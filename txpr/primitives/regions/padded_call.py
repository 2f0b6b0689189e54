"""A call of a function with `dynamic_axes`, under a transform that is not itself compiled."""

from txpr.primitive import Halves, Types, primitive
from txpr.primitives.regions.call import Call
from txpr.tape import Op, Tape
from txpr.types import Flags, Shape


@primitive("padded_call")
class PaddedCall(Call):
    """A plain call, except that the Python function `runner` runs it if it is run by itself.

    That pads the `sizes` that vary. Every transform of the call keeps both, and so is padded too.
    """

    def infer_types(  # type: ignore[override]
        self, types: Types, regions: tuple[Tape], *, runner: str, sizes: Shape
    ) -> Types:
        return super().infer_types(types, regions)

    def split_op(self, op: Op, unknown: Flags) -> Halves:
        early, late = (
            [call._replace(primitive=self, params=op.params) for call in half]
            for half in super().split_op(op, unknown)
        )
        return Halves(early, late)
