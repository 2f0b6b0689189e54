"""Operations that one native kernel runs together."""

from txpr.builder import bind_all
from txpr.primitive import Types, Values, primitive
from txpr.primitives.dot import Pairs
from txpr.primitives.regions.call import Wrapper, check_takes
from txpr.tape import Op, Tape


@primitive("kernel")
class Kernel(Wrapper):
    """Its body, which the kernel `name` runs where there is one. Only tuning records it.

    `overwrites` pairs operands with the results that take their memory.
    """

    is_sealed = True

    def infer_types(  # type: ignore[override]
        self, types: Types, regions: tuple[Tape], *, name: str, overwrites: Pairs = ((), ())
    ) -> Types:
        check_takes(self.name, regions[0], types)
        return regions[0].output_types

    def again(self, op: Op, body: Tape, operands: Values) -> Values:
        return bind_all("call", operands, (body,))
