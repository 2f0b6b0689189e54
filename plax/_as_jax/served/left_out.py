"""Sparse arrays, Pallas and jax2tf, which libraries import whether or not a program uses them."""

import functools
from collections.abc import Callable
from typing import Any, NoReturn

from plax._as_jax.placeholders import refuse, serve_placeholders
from plax._as_jax.registry import serve

_SPARSE = "jax.experimental.sparse"
serve_placeholders(
    _SPARSE,
    """BCOO BCSR COO CSC CSR JAXSparse bcoo_broadcast_in_dim bcoo_concatenate bcoo_dot_general
    bcoo_fromdense bcoo_multiply_dense bcoo_multiply_sparse bcoo_reduce_sum bcoo_reshape
    bcoo_squeeze bcoo_sum_duplicates bcoo_todense bcoo_transpose bcoo_update_layout empty eye
    random_bcoo todense""",
)


@serve(_SPARSE)
def sparsify(f: Callable[..., Any], use_tracer: bool = False) -> Callable[..., NoReturn]:
    """As a decorator, this runs on import. So it is the decorated function that refuses."""

    @functools.wraps(f)
    def sparsified(*args: Any, **kwargs: Any) -> NoReturn:
        refuse(f"{_SPARSE}.sparsify")

    return sparsified


_PALLAS = "jax.experimental.pallas"
_SPLASH = f"{_PALLAS}.ops.tpu.splash_attention.splash_attention"
serve_placeholders(_PALLAS, "BlockSpec GridSpec ds num_programs pallas_call program_id when")
serve_placeholders(f"{_SPLASH}_kernel", "BlockSizes SegmentIds make_splash_mha")
serve_placeholders(f"{_SPLASH}_mask", "CausalMask FullMask MultiHeadMask NumpyMask")
serve_placeholders("jax.experimental.jax2tf", "call_tf convert")
