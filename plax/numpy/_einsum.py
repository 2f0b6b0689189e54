"""Einstein summation, as a series of products of pairs."""

import collections
import string
from collections.abc import Sequence
from typing import Any, NamedTuple

from plax import lax
from plax._array import Array, ArrayLike
from plax._boundary import public
from plax._dtypes import DTypeLike, as_dtype
from plax._promotion import cast, promote
from plax.errors import ArgumentError, ShapeError
from plax.numpy._logic import where
from plax.numpy._reductions import sum as sum_over
from plax.numpy._shapes import squeeze
from txpr.lists import without
from txpr.types import I32

__all__ = ["einsum"]


class _Term(NamedTuple):
    """An array, with a label for each of its axes."""

    array: Array
    labels: str


def _hidden_labels(count: int) -> str:
    """Labels for the last `count` axes of an ellipsis, which no user's label can equal."""
    return "".join(chr(0x100 + i) for i in reversed(range(count)))


def _parse(subscripts: str, arrays: Sequence[Array]) -> tuple[list[_Term], str]:
    def fail(reason: str) -> ShapeError:
        types = ", ".join(str(x._type) for x in arrays)
        return ShapeError(f"einsum: {subscripts!r} does not describe {types}: {reason}.")

    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    groups = inputs.split(",")
    if not all(
        set(group.replace("...", "", 1)) <= set(string.ascii_letters) for group in [*groups, output]
    ):
        raise fail("labels must be letters, with at most one '...' for each operand")
    if len(groups) != len(arrays):
        raise fail(f"it has labels for {len(groups)} operands")
    terms, most_hidden = [], 0
    for x, group in zip(arrays, groups, strict=True):
        hidden = x.ndim - len(group) + 3 if "..." in group else 0
        terms.append(_Term(x, group.replace("...", _hidden_labels(hidden))))
        most_hidden = max(most_hidden, hidden)
        if len(terms[-1].labels) != x.ndim:
            raise fail(f"{group!r} does not have one label for each axis of {x._type}")
    if not arrow:
        counts = collections.Counter(inputs)
        output = "..." + "".join(sorted(x for x in counts if x.isalpha() and counts[x] == 1))
    output = output.replace("...", _hidden_labels(most_hidden))
    sizes: dict[str, int] = {}
    for x, labels in terms:
        if len(set(zip(labels, x.shape, strict=True))) > len(set(labels)):
            raise fail(f"a label that is repeated in {x._type} has two sizes")
        for label, size in zip(labels, x.shape, strict=True):
            if sizes.get(label, 1) == 1:
                sizes[label] = size
            elif size not in (1, sizes[label]):
                raise fail(
                    f"{label if label.isascii() else '...'} has sizes {sizes[label]} and {size}"
                )
    if len(set(output)) < len(output) or not set(output) <= sizes.keys():
        raise fail("each label of the result must be an operand's, and appear once")

    # An axis of size 1 that broadcasts against a longer one might as well not be there.
    thin = [
        [i for i, label in enumerate(labels) if x.shape[i] != sizes[label]] for x, labels in terms
    ]
    return [
        _Term(squeeze(x, axes), "".join(without(labels, axes)))
        for (x, labels), axes in zip(terms, thin, strict=True)
    ], output


def _summed(term: _Term, needed: set[str], dtype: DTypeLike) -> _Term:
    """Take diagonals for repeated labels, and sum over the labels that nothing else has."""
    x, labels = term
    repeats = [i for i, label in enumerate(labels) if labels.index(label) < i]
    for i in repeats:
        first, again = (
            lax.broadcasted_iota(I32, x.shape, axis) for axis in (labels.index(labels[i]), i)
        )
        x = where(first == again, x, False)
    axes = [i for i, label in enumerate(labels) if i in repeats or label not in needed]
    return _Term(
        sum_over(x, axes, as_dtype(dtype, x.dtype)) if axes else x, "".join(without(labels, axes))
    )


def _product(a: _Term, b: _Term, needed: set[str], output: str, **options: Any) -> _Term:
    dtype = options["preferred_element_type"]
    a, b = _summed(a, needed | set(b.labels), dtype), _summed(b, needed | set(a.labels), dtype)
    shared = [label for label in a.labels if label in b.labels]
    batch = sorted((label for label in shared if label in needed), key=output.find)
    contracted = [label for label in shared if label not in needed]

    def result_labels(left: _Term, right: _Term) -> str:
        return "".join([*batch, *(x for x in left.labels + right.labels if x not in shared)])

    if result_labels(b, a) == output:  # which spares a transposition
        a, b = b, a
    pairs = [
        ([*map(a.labels.index, group)], [*map(b.labels.index, group)])
        for group in (contracted, batch)
    ]
    operands = promote("einsum", (a.array, b.array))
    return _Term(
        lax.dot_general(operands[0], operands[1], (pairs[0], pairs[1]), **options),
        result_labels(a, b),
    )


def _order(terms: Sequence[_Term], output: str, optimize: Any) -> list[tuple[int, ...]]:
    """Which terms to multiply at each step. Their product goes to the end of the list."""
    if len(terms) <= 2:
        return [tuple(range(len(terms)))]
    import opt_einsum  # needed only for three operands or more

    subscripts = f"{','.join(term.labels for term in terms)}->{output}"
    shapes = [term.array.shape for term in terms]
    return list(opt_einsum.contract_path(subscripts, *shapes, shapes=True, optimize=optimize)[0])


@public
def einsum(
    subscripts: str,
    /,
    *operands: ArrayLike,
    optimize: Any = "auto",
    precision: Any = None,
    preferred_element_type: DTypeLike = None,
) -> Array:
    """Multiply the operands and sum over every label that the result lacks, as in `"ij,jk->ik"`."""
    if not isinstance(subscripts, str) or not operands:
        raise ArgumentError(
            'einsum: expected subscripts and arrays, as in einsum("ij,j->i", a, b).'
        )
    terms, output = _parse(subscripts, promote("einsum", operands))
    options = {"precision": precision, "preferred_element_type": preferred_element_type}
    for step in _order(terms, output, optimize):
        product, *factors = (terms[i] for i in step)
        terms = list(without(terms, step))
        while factors:
            factor = factors.pop()
            needed = set(output).union(*(term.labels for term in (*terms, *factors)))
            product = _product(product, factor, needed, output, **options)
        terms.append(product)
    x, labels = _summed(terms[0], set(output), preferred_element_type)
    x = x if preferred_element_type is None else cast(x, as_dtype(preferred_element_type))
    return lax.transpose(x, [labels.index(label) for label in output])
