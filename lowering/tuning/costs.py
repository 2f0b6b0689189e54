"""The cost model: what things take on a CPU, as measured on x86 with XLA's own kernels.

The unit of time is one cheap elementwise operation on one element, about 0.03 ns. A matrix product
does three FLOPs in that time.
"""

import math

from txpr.primitives.elementwise import Elementwise
from txpr.tape import Op

# Reading or writing four bytes that are in the last cache.
ACCESS = 4
# Starting one more kernel, and a share of compiling it.
KERNEL = 2**16
# A loop that reads across rows is not vectorised, and each of its operations takes this long.
STRIDED = 8
# With less arithmetic for each element, a transposition costs a product more than it saves.
FLOPS_PER_MOVED = 128
# Work on this many bytes stays in a core's own cache.
CACHE_BYTES = 2**21
# A library reduction pays for each row, so a shorter axis is better written out.
SHORT_AXIS = 8

CHEAP = frozenset(
    """
    add sub mul neg conj abs sign max min clamp select integer_pow floor ceil round stop_gradient
    eq ne lt le gt ge is_finite and or xor not shift_left shift_right_logical shift_right_arithmetic
    convert_element_type bitcast_convert_type real imag complex name
    """.split()
)
MOVEMENT = frozenset("broadcast_in_dim reshape transpose rev slice split pad concatenate".split())
# What XLA itself stores sooner than compute twice.
EXPENSIVE = frozenset(
    "div rem pow sqrt rsqrt exp expm1 log log1p tanh sech_squared logistic erf gather".split()
)


def work(op: Op) -> int | None:
    """The time for one element of an operation that XLA fuses, and None for any other."""
    name = op.primitive.name
    if name in CHEAP or name == "iota":
        return 1
    if name in MOVEMENT or name == "dynamic_slice":
        return 0
    if name == "reduce_window":  # which is emitted as slices
        return 2 * math.prod(op.params["window"])
    if name == "threefry2x32":
        return 120
    if name in EXPENSIVE:
        return 16
    # The others are long polynomials, or calls of the C library.
    return 48 if isinstance(op.primitive, Elementwise) and name != "barrier" else None
