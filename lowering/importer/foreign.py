"""Custom calls. Those that plax does not know stay as they are, for XLA to find."""

import re

from lowering.importer.control import function_tape
from lowering.importer.lapack import recognised
from lowering.importer.reader import IMPORT_RULES, Operation, import_rule
from lowering.importer.sort import sort, top_k
from lowering.importer.verbatim import verbatim
from txpr.builder import bind_all
from txpr.compose import slice_axis
from txpr.errors import ArgumentError
from txpr.primitive import Values
from txpr.values import Literal, Value

# JAX's own kernels for primitives of the same names, and how many operands those take.
_OPERANDS = {"lgamma": 1, "digamma": 1, "threefry2x32": 4}
_KERNEL = re.compile(rf"(?:cpu|cu|hip)_({'|'.join(_OPERANDS)})_ffi")
# They give their operands back, with a word to the compiler about where those should be.
_HINTS = """
    Sharding LayoutConstraint annotate_device_placement MoveToDevice MoveToHost
    xla.sdy.FuncResultSharding xla.sdy.PropagationBarrier""".split()
# How the partitioner before Shardy, and Shardy inside an older artifact, write a shard_map.
_BLOCKS = """
    SPMDFullToShardShape SPMDShardToFullShape xla.sdy.GlobalToLocalShape
    xla.sdy.LocalToGlobalShape""".split()


@import_rule("custom_call")
def _custom_call(op: Operation, *operands: Value) -> Value | Values:
    target = op["call_target_name"]
    if target in op.reader.calls:
        return op.reader.calls[target](op, *operands)
    if target in _HINTS:
        return operands
    if target in ("AllocateBuffer", "dce_sink"):
        return [Literal(type, 0) for type in op.types]
    if target in ("mhlo.topk", "TopK") and len(operands) == 1 and len(op.types) == 2:
        if not op.get("mhlo.attributes", {}).get("largest", True):
            raise ArgumentError(
                f"@{target} can only take the largest elements.\nSort them instead."
            )
        return top_k(op, *operands)
    if target in ("mhlo.erf", "mhlo.tan"):
        return IMPORT_RULES[target.replace("mhlo", "chlo")](op, *operands)
    if (kernel := _KERNEL.fullmatch(target)) and len(operands) == _OPERANDS[kernel[1]]:
        return bind_all(kernel[1], operands)
    if target == "ApproxTopK":
        return _nearly_top_k(op, operands)
    if (results := recognised(op, target, operands)) is not None:
        return results
    _check_runnable(op, target)
    return verbatim(op, operands, target, op.get("has_side_effect", False))


def _check_runnable(op: Operation, target: str) -> None:
    if target.startswith("xla_") and "python" in target:
        raise ArgumentError(
            f"@{target} is a host callback, and the module does not hold its Python function.\n"
            "Take the callback or the debug print out of the program."
        )
    if target in _BLOCKS:
        raise ArgumentError(
            f"@{target} is an older form of shard_map.\nExport it with the Shardy partitioner."
        )
    values = (*op.mlir.operands, *op.mlir.results)
    if op.get("called_computations") or any(not op.reader.arrays_in(x.type) for x in values):
        raise ArgumentError(f"@{target} takes a function or a token, which a tape cannot give it.")


def _nearly_top_k(op: Operation, operands: Values) -> Values:
    """`ApproxTopK` as an exact top k, which meets any target of recall."""
    axis = op["mhlo.backend_config"]["reduction_dim"]
    comparator = function_tape(op.reader, op["called_computations"][0])
    ordered = sort(comparator, operands[: len(op.types)], axis)
    return [slice_axis(x, 0, op.type.shape[axis], axis) for x in ordered]


@import_rule("infeed", "outfeed", "send", "recv")
def _transfer(op: Operation, *operands: Value) -> Values:
    raise ArgumentError(
        "it is a transfer to or from another program, such as a host callback.\n"
        "Make the values arguments or results."
    )
