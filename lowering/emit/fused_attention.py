"""The calls of cuDNN's fused attention, which XLA builds from a description in JSON."""

import json
from collections.abc import Sequence
from typing import Any

from lowering.emit.emitter import Emitter, Ssa, lowering_rule, types_of
from lowering.emit.syntax import commas, layout, row_major, string, tensor
from lowering.runtime.bindings.versions import ALWAYS_DIFFERENTIATES_BIAS
from lowering.runtime.nvidia import CUDNN_ATTENTION
from txpr.compose import transpose
from txpr.lists import at
from txpr.tape import Op
from txpr.types import DTYPE_NAMES, DTYPES, ArrayType

# XLA wants results with the heads before the positions, and is told to store them after.
_HEADS_FIRST, _HEADS_FIRST_LAYOUT = (0, 2, 1, 3), (3, 1, 2, 0)
# XLA gives it a size once cuDNN has chosen a kernel.
_WORKSPACE = ArrayType((0,), DTYPES["u8"])

# For each product: the contracted axis of each operand, and the batch axes of the first.
_OF_SCORES, _OVER_KEYS, _OVER_QUERIES = (3, 3, (0, 2)), (3, 1, (0, 1)), (2, 1, (0, 1))
_FORWARD = {"bmm1": _OF_SCORES, "bmm2": _OVER_KEYS}
_BACKWARD = {
    "bmm1_grad_gemm1": _OVER_QUERIES,
    "bmm1_grad_gemm2": _OVER_KEYS,
    "bmm2_grad_gemm1": _OVER_QUERIES,
    "bmm2_grad_gemm2": _OF_SCORES,
}


@lowering_rule("fused_attention")
def _fused_attention(
    emitter: Emitter, op: Op, *operands: Ssa, is_backward: bool, **options: Any
) -> list[Ssa]:
    if emitter.unit.platform != "cuda" or emitter.is_automatic:
        return emitter.tape(op.body, operands)
    q, k, v, *bias = operands[:-3] if is_backward else operands
    types, count = [x.type for x in op.results], 3 if is_backward else 1
    if is_backward:
        out, statistics, dout = operands[-3:]
        operands = (q, k, v, statistics, dout, *bias, out)
        if ALWAYS_DIFFERENTIATES_BIAS:  # even if nothing reads it: no other form is known to work
            types[count:] = [x.type for x in bias]
    kind = f"{'ScaleBias' if bias else ''}Softmax{'Backward' if is_backward else ''}"
    config = _description(q.type, k.type, _BACKWARD if is_backward else _FORWARD, **options)
    by_heads = [x.with_shape(at(x.shape, _HEADS_FIRST)) for x in types[:count]]
    others = [*types[count:], _WORKSPACE]
    layouts = [*[_HEADS_FIRST_LAYOUT] * count, *(range(x.ndim)[::-1] for x in others)]
    results = emitter.define_all(
        f"stablehlo.custom_call @{string(CUDNN_ATTENTION + kind)}({commas(operands)}) "
        f"{{api_version = 2 : i32, backend_config = {string(json.dumps(config))}, "
        f"operand_layouts = {row_major(x.type for x in operands)}, "
        f"result_layouts = [{commas(map(layout, layouts))}]}} "
        f": ({types_of(operands)}) -> ({commas(map(tensor, [*by_heads, *others]))})",
        [*by_heads, *others],
    )
    moved = emitter.expand(lambda *xs: [transpose(x, _HEADS_FIRST) for x in xs], *results[:count])
    return [*moved, *results[count : len(op.results)]]


def _description(
    q: ArrayType,
    k: ArrayType,
    products: dict[str, tuple[int, int, tuple[int, int]]],
    *,
    scale: float,
    is_causal: bool,
    window: int,
) -> dict[str, Any]:
    """XLA's `GpuBackendConfig`, without the fields that have their defaults."""
    batch, queries, heads, _ = q.shape
    scores = {
        "element_type": DTYPE_NAMES[q.dtype].upper(),
        "dimensions": _int64s([batch, heads, queries, k.shape[1]]),
        "layout": {"minor_to_major": _int64s([3, 2, 1, 0])},
        "is_dynamic_dimension": [False] * 4,
    }
    config = {
        "algorithm": {
            "math_type": "TENSOR_OP_MATH",
            "tuning_knobs": {"17": "1", "24": "0"},
            "is_cudnn_frontend": True,
            "workspace_size": "0",
        },
        "fmha_scale": float(scale),
        "intermediate_tensor_shape": scores,
        "is_flash_attention": True,
        "mask_type": "CAUSAL" if is_causal else "NO_MASK",
        "sliding_window_length": window,
        "max_seg_per_batch": 1,
        "seed": 42,
    }
    for name, (left, right, batch_axes) in products.items():
        config[f"{name}_dot_dimension_numbers"] = {
            "lhs_contracting_dimensions": _int64s([left]),
            "rhs_contracting_dimensions": _int64s([right]),
            "lhs_batch_dimensions": _int64s(batch_axes),
            "rhs_batch_dimensions": _int64s([0, 2]),
        }
    return {"cudnn_fmha_backend_config": config}


def _int64s(numbers: Sequence[int]) -> list[str]:
    """As JSON has a protocol buffer's."""
    return list(map(str, numbers))
