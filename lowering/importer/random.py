"""Random numbers."""

from lowering.importer.reader import Operation, import_rule
from lowering.importer.verbatim import verbatim
from txpr.builder import bind
from txpr.compose import convert
from txpr.errors import DTypeError
from txpr.primitive import Values
from txpr.primitives.bit_generator import Algorithm, generated
from txpr.types import DTYPES, bit_width
from txpr.values import Value


@import_rule("rng_bit_generator")
def _bits(op: Operation, state: Value) -> Values:
    """Import `rng_bit_generator`. Its default algorithm is Philox, as on XLA's CPU."""
    if state.dtype != DTYPES["u64"] or state.shape not in ((2,), (3,)):
        raise DTypeError(f"the state must be u64[2] or u64[3], got {state.type}.")
    algorithm: Algorithm = "threefry" if op["rng_algorithm"] == "THREE_FRY" else "philox"
    output, width = op.types[1], bit_width(op.types[1].dtype)
    following, bits = generated(state, output.shape, DTYPES[f"u{max(width, 32)}"], algorithm)
    bits = convert(bits, DTYPES[f"u{width}"])
    return following, bind("bitcast_convert_type", bits, dtype=output.dtype)


@import_rule("rng")
def _draw(op: Operation, *operands: Value) -> Values:
    """Keep `stablehlo.rng` as it is. Its state is XLA's own, so each draw is an effect."""
    return verbatim(op, operands, "stablehlo.rng", has_effect=True)
