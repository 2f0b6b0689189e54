"""A `dot_general` as one of the products of attention, whatever the order of its axes.

Of its two operands and its result, one is the kernel's stack of matrices: the scores. The other two
are thin, with a row for each row of the scores or for each column. An axis of the scores may have
been merged or split on the way, so the three are matched digit by digit, by where each digit lies
in the scores' own order.
"""

import enum
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from lowering.kernels.tiles.domain import Domain
from lowering.kernels.views import (
    FLOATS,
    Axis,
    Factor,
    View,
    Views,
    contiguous,
    merged,
    size_of,
    written,
)
from txpr.primitives.dot import free_axes
from txpr.tape import Op, Tape, use_counts
from txpr.values import Value

_LEFT, _RIGHT, _RESULT = range(3)


class Kind(enum.IntEnum):
    """As in native/strip_products.h."""

    MAKES = 0
    MIXES_ROWS = 1
    MIXES_COLUMNS = 2


class StripProduct(NamedTuple):
    kind: Kind
    domain: Domain
    by_row: View
    by_column: View
    depth: int


def is_float_product(op: Op) -> bool:
    if op.primitive.name != "dot_general":
        return False
    return all(x.dtype in FLOATS and x.type.size for x in (*op.operands, *op.results))


def tails_of(products: Sequence[Op], tape: Tape) -> dict[Value, list[Op]]:
    """By the result of each of `products`, the movements through which a kernel can write it."""
    if not products:
        return {}
    uses = use_counts(tape)
    users = {x: op for op in tape.ops for x in op.operands if uses[x] == 1}
    return {op.results[0]: _transpositions_after(op, users.get) for op in products}


def views_up_to(tails: Iterable[list[Op]], producer: Callable[[Value], Op | None]) -> Views:
    """Views that take the results of `tails` for arrays, as those are what is in memory."""
    moved = {op.results[0] for tail in tails for op in tail}
    return Views(lambda x: None if x in moved else producer(x))


def _transpositions_after(op: Op, sole_user: Callable[[Value], Op | None]) -> list[Op]:
    """The reshapes and transpositions that alone read the result of `op`, to the last of those."""
    chain: list[Op] = []
    count = 0
    while (user := sole_user((chain[-1] if chain else op).results[0])) is not None:
        if user.name not in ("reshape", "transpose"):
            break
        chain.append(user)
        if user.name == "transpose" and written(op.results[0], chain) is not None:
            count = len(chain)
    return chain[:count]


def making_scores(op: Op, views: Sequence[View]) -> StripProduct | None:
    """`op` as the product that makes the scores. `views` are its operands' and its result's."""
    return _matched(op, views, _RESULT)


def mixing_scores(op: Op, views: Sequence[View], side: int) -> StripProduct | None:
    """`op` as a product whose operand on this `side` is the scores."""
    return _matched(op, views, side)


def _shared_axes(op: Op) -> list[dict[int, int]]:
    """For each index of the product, its axis in each of the three arrays that has it."""
    batch, contracting = op.params["batch"], op.params["contracting"]
    places = itertools.count()
    indices = [{_LEFT: i, _RIGHT: j, _RESULT: next(places)} for i, j in zip(*batch, strict=True)]
    for side, x in enumerate(op.operands):
        free = free_axes(x.ndim, side, contracting, batch)
        indices += [{side: axis, _RESULT: next(places)} for axis in free]
    return indices + [{_LEFT: i, _RIGHT: j} for i, j in zip(*contracting, strict=True)]


class _Digit(NamedTuple):
    in_scores: Factor
    # Its axis in each thin array that has it.
    in_thin: dict[int, Axis]


def _matched(op: Op, views: Sequence[View], scores: int) -> StripProduct | None:
    indices, digits = _shared_axes(op), []
    for index in (x for x in indices if scores in x):
        factors = views[scores].axes[index[scores]]
        sizes = [x.size for x in factors]
        split = {i: View(None, (views[i].axes[index[i]],)).reshaped(sizes) for i in index}
        if None in split.values():
            return None
        for place, factor in enumerate(factors):
            in_thin = {i: x.axes[place] for i, x in split.items() if x and i != scores}
            digits.append(_Digit(factor, in_thin))
    digits.sort(key=lambda x: -x.in_scores.stride)
    array = views[scores].array
    if array is None or merged((x.in_scores,) for x in digits) != contiguous((array.type.size,))[0]:
        return None

    # The columns are the last digits that one thin array has alone, and the rows the other's.
    runs = [(key, list(run)) for key, run in itertools.groupby(digits, lambda x: tuple(x.in_thin))]
    if len(runs) < 2 or len(runs[-1][0]) != 1 or len(runs[-2][0]) != 1:
        return None
    ((by_row,), rows), ((by_column,), columns) = runs[-2:]
    outer = [x for _, run in runs[:-2] for x in run]
    if scores != _RESULT and not all(_RESULT in x.in_thin for x in outer):
        return None  # several matrices would add to one result

    def stack(i: int, own: list[_Digit]) -> View:
        matrices = (x.in_thin.get(i, (Factor(x.in_scores.size, 0),)) for x in outer)
        depth = (views[i].axes[index[i]] for index in indices if scores not in index)
        axes = merged(matrices), merged(x.in_thin[i] for x in own), merged(depth)
        return views[i]._replace(axes=axes)

    def count(digits: list[_Digit]) -> int:
        return math.prod(x.in_scores.size for x in digits)

    kind = {scores: Kind.MAKES, by_row: Kind.MIXES_ROWS, by_column: Kind.MIXES_COLUMNS}[_RESULT]
    domain, thin = Domain(count(digits), count(outer), count(columns)), stack(by_row, rows)
    return StripProduct(kind, domain, thin, stack(by_column, columns), size_of(thin.axes[2]))
