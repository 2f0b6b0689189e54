"""Telling the compiler when, and in which order of axes, a value is to be written."""

from typing import Any

from txpr.builder import bind
from txpr.compose import all_batched
from txpr.primitive import Simple, primitive
from txpr.tangents import Tangent
from txpr.tape import Op
from txpr.types import ArrayType, Flags, NDArray
from txpr.values import Value


@primitive("store")
class Store(Simple):
    """The first operand, in memory with its last axis varying fastest, once the others are there.

    Only tuning records it.
    """

    def infer(self, x: ArrayType, *earlier: ArrayType) -> ArrayType:
        return x

    def compute(self, x: NDArray, *earlier: NDArray) -> Any:
        return x

    def jvp(self, out: Value, *pairs: Any) -> Tangent:
        tangent: Tangent = pairs[len(pairs) // 2]
        return tangent

    def batch(self, size: int, batched: Flags, x: Value, *earlier: Value) -> Value:
        return bind(self.name, *all_batched([x], batched[:1], size), *earlier)

    def count_flops(self, op: Op) -> int:
        return 0
