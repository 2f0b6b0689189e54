"""Keeping an operation that only XLA understands."""

from lowering.emit.syntax import commas, string
from lowering.importer.attributes import texts
from lowering.importer.reader import Operation
from txpr.builder import bind_all
from txpr.primitive import Values


def verbatim(op: Operation, operands: Values, function: str, has_effect: bool) -> Values:
    """`op` as it is, less its sharding, which names a mesh that the tape does not hold."""
    attributes = commas(
        f"{string(name)} = {text}"
        for name, text in texts(op.attributes).items()
        if not name.startswith("sdy.") and name != "mhlo.sharding"
    )
    return bind_all(
        "verbatim_effect" if has_effect else "verbatim",
        operands,
        function=function,
        operation=op.mlir.name,
        attributes=attributes,
        shapes=tuple(type.shape for type in op.types),
        dtypes=tuple(type.dtype for type in op.types),
    )
