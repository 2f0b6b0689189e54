"""One form for squares, for products with a vector, and for outer products."""

from lowering.tuning.canonical.declaration import canonical
from lowering.tuning.idioms import is_summed_as_it_is
from lowering.tuning.patterns import made_by, value
from lowering.tuning.products.outer import unless_from_outer_product, vector_side
from lowering.tuning.rules import Declined, Match, Outcome, Proposal
from txpr.builder import bind
from txpr.compose import broadcast, reshape, total, transpose
from txpr.lists import at, inverse
from txpr.primitive import Values
from txpr.primitives.dot import free_axes
from txpr.tape import Op
from txpr.types import FLOAT, Axes
from txpr.values import is_literal

_REAL = value(where=lambda x: x.type.kind == FLOAT)


@canonical(made_by(("integer_pow", "pow"), _REAL))
def square_as_product(match: Match) -> Outcome:
    """`x ** 2` and `x ** 2.0` become `x * x`."""
    op, x = match.op, match[_REAL]
    is_square = is_literal(op.operands[1], 2) if op.name == "pow" else op.params["exponent"] == 2
    if not is_square:
        return None
    return Proposal(lambda: [x * x], unless_from_outer_product([x], match.graph))


def _free_axes(op: Op, side: int) -> Axes:
    return free_axes(op.operands[side].ndim, side, op.params["contracting"], op.params["batch"])


@canonical(made_by("dot_general", _REAL, where=lambda op: vector_side(op) is not None))
def dot_as_sum(match: Match) -> Outcome:
    """`vdot(x, y)` and `tensordot(weights, x, 1)` become sums of elementwise products."""
    op, (result,) = match.op, match.op.results
    if not is_summed_as_it_is(op.operands[0]) or op.operands[0].dtype != result.dtype:
        return Declined("the products would be rounded to a narrower dtype than their sum")
    side = vector_side(op)
    assert side is not None
    x, vector = op.operands[1 - side], op.operands[side]
    batch, summed = op.params["batch"], op.params["contracting"]

    def record() -> Values:
        paired, partners = batch[side] + summed[side], batch[1 - side] + summed[1 - side]
        order = at(paired, inverse(partners))
        aligned = transpose(vector, (*order, *_free_axes(op, side)))
        dims = sorted(partners)
        spread = broadcast(reshape(aligned, at(x.shape, dims)), x.shape, dims)
        kept = batch[1 - side] + _free_axes(op, 1 - side)
        sums = transpose(total(x * spread, sorted(summed[1 - side])), inverse(inverse(kept)))
        return [reshape(sums, result.shape)]

    large = [y for y in (x, vector) if y.type.size == x.type.size]
    return Proposal(record, unless_from_outer_product(large, match.graph))


def _has_one_term(op: Op) -> bool:
    return set(at(op.operands[0].shape, op.params["contracting"][0])) <= {1}


_OUTER = made_by("dot_general", where=_has_one_term)


@canonical(made_by("transpose", _OUTER))
def transposed_outer(match: Match) -> Outcome:
    """`outer(a, b).T`, which is how JAX writes a weight's gradient, becomes `outer(b, a)`."""
    product = match[_OUTER]
    (a, b), (result,) = product.operands, product.results
    first = len(product.params["batch"][0])
    second = first + len(_free_axes(product, 0))
    exchanged = (*range(first), *range(second, result.ndim), *range(first, second))
    if match.op.params["permutation"] != exchanged:
        return None
    pairs = {name: product.params[name][::-1] for name in ("contracting", "batch")}
    return Proposal(
        lambda: [bind("dot_general", b, a, **{**product.params, **pairs})],
        unless_from_outer_product([result], match.graph),
    )
