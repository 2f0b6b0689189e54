"""Arithmetic on an outer product that is held as its two factors."""

from typing import NamedTuple

from lowering.tuning.products.outer import Outer, Terms
from lowering.tuning.shapes import Spread
from txpr.builder import bind
from txpr.compose import broadcast, select, transpose
from txpr.lists import inverse, without
from txpr.tape import Op
from txpr.types import Axes
from txpr.values import Literal, Value


class _Factor(NamedTuple):
    """A value that has these `axes` of the product, in their order."""

    x: Value
    axes: Axes

    def filled(self, scale: Spread) -> Value:
        """`scale`, in the shape of this factor."""
        small, axes = scale.squeezed()
        return broadcast(small, self.x.shape, map(self.axes.index, axes))

    def holding(self, x: Value) -> "_Factor":
        return _Factor(x, self.axes)


class Factored(NamedTuple):
    """The outer product of `left` and `right`, which are paired along the axes that both have."""

    left: _Factor
    right: _Factor
    # The magnitudes of these factors, and of the earlier ones that they were computed from.
    magnitudes: tuple[_Factor, ...]

    def reduced(self, name: str, axes: Axes) -> Value:
        """The reduction `name` of the product over `axes`."""
        shared = [axis for axis in self.left.axes if axis in self.right.axes]
        own = set(axes).difference(shared)
        left, right = (_reduced(name, factor, own) for factor in (self.left, self.right))
        across = [axis for axis in shared if axis in axes]
        summed = across if name == "reduce_sum" else []
        batch = [axis for axis in shared if axis not in summed]
        product = bind(
            "dot_general",
            left.x,
            right.x,
            contracting=tuple(tuple(map(x.axes.index, summed)) for x in (left, right)),
            batch=tuple(tuple(map(x.axes.index, batch)) for x in (left, right)),
        )
        made = (*batch, *(axis for x in (left, right) for axis in x.axes if axis not in shared))
        ordered = _Factor(transpose(product, inverse(made)), tuple(sorted(made)))
        return _reduced(name, ordered, set(across)).x


def _reduced(name: str, factor: _Factor, axes: set[int]) -> _Factor:
    places = tuple(place for place, axis in enumerate(factor.axes) if axis in axes)
    x = bind(name, factor.x, axes=places) if places else factor.x
    return _Factor(x, without(factor.axes, places))


def plain_factors(outer: Outer) -> Factored:
    return Factored(_Factor(*outer.left.squeezed()), _Factor(*outer.right.squeezed()), ())


def lifted_factors(terms: Terms, x: Value, limit: float) -> Factored:
    """The factors of `x`, each times `limit`."""
    # If it could see a constant, XLA would move it across the multiplications that it protects.
    lift = bind("barrier", Literal(x.type.with_shape(()), limit))
    found: dict[Value, Factored] = {}
    for result, outer in terms.outers.items():
        factors = plain_factors(outer)[:2]
        left, right = (y.holding(y.x * broadcast(lift, y.x.shape, ())) for y in factors)
        found[result] = Factored(left, right, (_magnitude(left), _magnitude(right)))
    for op in terms.steps():
        if op.name == "select" and (mask := op.operands[0]) in terms.tests:
            # A test stands for its operand, whose magnitudes show whether that was finite.
            taken = found[terms.taken_if_finite(op)]
            both = dict.fromkeys((*taken.magnitudes, *found[mask].magnitudes))
            found[op.results[0]] = taken._replace(magnitudes=tuple(both))
        else:
            operands = [found.get(y) or terms.scales[y] for y in op.operands]
            found[op.results[0]] = _stepped(op, operands, lift)
    return found[x]


def _magnitude(factor: _Factor) -> _Factor:
    return factor.holding(bind("abs", factor.x))


def _stepped(op: Op, operands: list[Factored | Spread], lift: Value) -> Factored:
    """The factors of the result of `op`, from those of its operands."""
    products = [x for x in operands if isinstance(x, Factored)]
    scales = [x for x in operands if isinstance(x, Spread)]
    left, right, magnitudes = first = products[0]
    if op.name == "select":
        a, b = (_as_product(x, first, lift) if isinstance(x, Spread) else x for x in operands[1:])
        return _selected(scales[0], a, b)
    if op.name == "neg":
        return Factored(left, right.holding(-right.x), magnitudes)
    if op.name == "abs":
        return Factored(_magnitude(left), _magnitude(right), magnitudes)
    # A test, a label, or the adding of zero, which changes at most a sign that no sum shows.
    if op.name not in ("mul", "div"):
        return first
    if scales:
        return _scaled(op.name, first, scales[0])
    second = products[1]
    left, right = (
        a.holding(a.x * b.x * broadcast(1 / lift, a.x.shape, ()))
        for a, b in ((left, second.left), (right, second.right))
    )
    if second is not first:
        both = dict.fromkeys((*magnitudes, *second.magnitudes))
        return Factored(left, right, (*both, _magnitude(left), _magnitude(right)))
    # A square is its own magnitude, and bounds the two factors that were squared.
    earlier = magnitudes if len(magnitudes) > 2 else ()
    return Factored(left, right, (*earlier, left, right))


def _scaled(name: str, product: Factored, scale: Spread) -> Factored:
    """`product` times or over a scale that varies along the axes of one factor only."""
    left, right, magnitudes = product
    is_right = set(scale.axes) <= set(right.axes)
    factor = right if is_right else left
    scaled = factor.holding(bind(name, factor.x, factor.filled(scale)))
    left, right = (left, scaled) if is_right else (scaled, right)
    return Factored(left, right, (*magnitudes, _magnitude(scaled)))


def _as_product(scale: Spread, model: Factored, lift: Value) -> Factored:
    """`scale` times the outer product of ones that has the shapes of `model`."""
    left, right = (x.holding(broadcast(lift, x.x.shape, ())) for x in (model.left, model.right))
    return _scaled("mul", Factored(left, right, ()), scale)


def _selected(mask: Spread, a: Factored, b: Factored) -> Factored:
    """`a` where `mask` is set, and elsewhere `b`. Only the one that is taken must be in range."""
    left, right = (
        x if x == y else x.holding(select(x.filled(mask), x.x, y.x))
        for x, y in ((a.left, b.left), (a.right, b.right))
    )
    magnitudes = [x for x in a.magnitudes if x in b.magnitudes]
    for product, is_taken in ((a, True), (b, False)):
        for x in (x for x in product.magnitudes if x not in magnitudes):
            taken = x.filled(mask) if is_taken else ~x.filled(mask)
            magnitudes.append(x.holding(select(taken, x.x, 0)))
    return Factored(left, right, tuple(magnitudes))
