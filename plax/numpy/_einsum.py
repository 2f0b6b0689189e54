"""Einstein summation, as a series of products of pairs."""

from __future__ import annotations

import collections
import string
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from plax import lax
from plax._base.precision import PrecisionLike
from plax._core.array import Array
from plax._core.dtypes import DTypeLike, as_dtype
from plax._core.half_precision import is_narrow, rounded, widened
from plax._core.operation import operation
from plax._core.promotion import cast, promote
from plax._sharding.keywords import placed, refuse_out
from plax.errors import ArgumentError, ShapeError
from plax.lax._operands import OutSharding
from plax.numpy._filled import zeros_like
from plax.numpy._logic import where
from plax.numpy._reductions import sum as sum_over
from plax.numpy._shapes import squeeze
from txpr.lists import without
from txpr.types import I32, accumulator

__all__ = ["einsum", "einsum_path"]

# Unicode's private planes give labels to the axes of an ellipsis, and to labels that are not text.
_HIDDEN, _NUMBERED = 0xF0000, 0x100000


class _Term(NamedTuple):
    """An array, with a label for each of its axes."""

    array: Array
    labels: str


def _hidden_labels(count: int) -> str:
    """Labels for the last `count` axes of an ellipsis, which no user's label can equal."""
    return "".join(chr(_HIDDEN + i) for i in reversed(range(count)))


def _as_subscripts(first: Any, rest: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """The subscripts as text, and the operands, also for `einsum(a, [0, 1], b, [1], [0])`."""
    if isinstance(first, str) and rest:
        return first, rest
    arguments = [first, *rest]
    has_output = len(arguments) % 2 == 1
    lists = [*arguments[1::2], arguments[-1]] if has_output else arguments[1::2]
    if not rest or not all(isinstance(group, list | tuple | range) for group in lists):
        raise ArgumentError(
            'einsum: expected subscripts and arrays, as in einsum("ij,j->i", a, b).'
        )
    labels = sorted({label for group in lists for label in group} - {...})
    letters = [*sorted(string.ascii_letters), *(chr(_NUMBERED + i) for i in range(len(labels)))]
    letter_of = {...: "...", **dict(zip(labels, letters, strict=False))}
    groups = ["".join(letter_of[label] for label in group) for group in lists]
    output = f"->{groups.pop()}" if has_output else ""
    return ",".join(groups) + output, arguments[:-1:2]


def _parse(subscripts: str, arrays: Sequence[Array]) -> tuple[list[_Term], str]:
    """Each operand with its labels, and the labels of the result. Ellipses are written out."""

    def fail(reason: str) -> ShapeError:
        types = ", ".join(str(x.type) for x in arrays)
        return ShapeError(f"einsum: {subscripts!r} does not describe {types}: {reason}.")

    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    groups = inputs.split(",")
    written = "".join(group.replace("...", "", 1) for group in [*groups, output])
    if not all(label.isalnum() or not label.isascii() for label in written):
        raise fail("labels must be letters, with at most one '...' for each operand")
    if len(groups) != len(arrays):
        raise fail(f"it has labels for {len(groups)} operands")
    terms, most_hidden = [], 0
    for x, group in zip(arrays, groups, strict=True):
        hidden = x.ndim - len(group) + 3 if "..." in group else 0
        terms.append(_Term(x, group.replace("...", _hidden_labels(hidden))))
        most_hidden = max(most_hidden, hidden)
        if len(terms[-1].labels) != x.ndim:
            raise fail(f"{group!r} does not have one label for each axis of {x.type}")
    if not arrow:
        counts = collections.Counter(written)
        output = "..." + "".join(sorted(x for x in counts if counts[x] == 1))
    output = output.replace("...", _hidden_labels(most_hidden))
    sizes: dict[str, int] = {}
    for x, labels in terms:
        if len(set(zip(labels, x.shape, strict=True))) > len(set(labels)):
            raise fail(f"a label that is repeated in {x.type} has two sizes")
        for label, size in zip(labels, x.shape, strict=True):
            if sizes.get(label, 1) == 1:
                sizes[label] = size
            elif size not in (1, sizes[label]):
                shown = label if ord(label) < _HIDDEN else "..."
                raise fail(f"{shown} has sizes {sizes[label]} and {size}")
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
        x = where(first == again, x, False)  # a zero that has no say in the dtype
    axes = [i for i, label in enumerate(labels) if i in repeats or label not in needed]
    return _Term(
        sum_over(x, axes, as_dtype(dtype, x.dtype)) if axes else x, "".join(without(labels, axes))
    )


def _product(
    a: _Term,
    b: _Term,
    needed: set[str],
    output: str,
    multiply: Callable[..., Array],
    **options: Any,
) -> _Term:
    """Multiply two terms with one `dot_general`, and sum over the labels that are not `needed`."""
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
        multiply(operands[0], operands[1], (pairs[0], pairs[1]), **options),
        result_labels(a, b),
    )


def _has_partial_results(terms: Sequence[_Term], output: str) -> bool:
    """Whether a product or a sum goes on into a further product."""
    if len(terms) != 2:
        return len(terms) > 2
    return not set(terms[0].labels) ^ set(terms[1].labels) <= set(output)


def _path(terms: Sequence[_Term], output: str, optimize: Any) -> tuple[list[tuple[int, ...]], Any]:
    """The positions of the terms to multiply at each step, and opt_einsum's report."""
    import opt_einsum  # needed only for three operands or more

    if isinstance(optimize, list | tuple):  # NumPy's paths open with a word
        optimize = [step for step in optimize if step != "einsum_path"]
    subscripts = f"{','.join(term.labels for term in terms)}->{output}"
    shapes = [term.array.shape for term in terms]
    try:
        steps, report = opt_einsum.contract_path(
            subscripts, *shapes, shapes=True, optimize=optimize
        )
    except (IndexError, KeyError, RuntimeError, TypeError):
        steps = None
    if steps is None or sum(len(step) - 1 for step in steps) != len(terms) - 1:
        raise ArgumentError(
            f"einsum: cannot order {len(terms)} operands by {optimize!r:.60}.\n"
            "Use 'auto', 'greedy', 'optimal', or a path from einsum_path."
        )
    return list(steps), report


@operation
def einsum_path(
    subscripts: Any, /, *operands: Any, optimize: Any = "auto"
) -> tuple[list[tuple[int, ...]], Any]:
    """The order in which `einsum` would multiply its operands, and what that would cost.

    Args:
        subscripts: The subscripts, in either form that `einsum` takes.
        *operands: Arrays or `ShapeDtypeStruct`s, of which only the shapes matter.
        optimize: The strategy of the search: "auto", "greedy", "optimal" or another of opt_einsum.

    Returns:
        A pair of the path, which `einsum` takes as `optimize`, and a report to print. Each step of
        the path has the positions of the operands to multiply, whose product then goes to the end
        of the list.

    Examples:
        >>> import plax.numpy as np
        >>> a, b, v = np.ones((50, 50)), np.ones((50, 50)), np.ones(50)
        >>> np.einsum_path("ij,jk,k->i", a, b, v)[0]
        [(1, 2), (0, 1)]
    """
    subscripts, arrays = _as_subscripts(subscripts, operands)
    return _path(*_parse(subscripts, [zeros_like(x) for x in arrays]), optimize)


@operation
def einsum(
    subscripts: Any,
    /,
    *operands: Any,
    out: None = None,
    optimize: Any = "auto",
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike = None,
    _dot_general: Callable[..., Array] = lax.dot_general,
    out_sharding: OutSharding = None,
) -> Array:
    """Multiply arrays and sum over some of their axes, as written in Einstein's notation.

    The subscripts give each axis of each operand a letter, and after `->` the letters of the
    result. Axes with the same letter are matched, so they must have one size, or size 1 to
    broadcast. Letters that the result lacks are summed over. A letter that is repeated in one
    operand takes a diagonal, and `...` stands for any further axes, which broadcast. Without `->`,
    the result has the axes of `...` and then the letters that occur once, in alphabetical order.

    Lists of integers may stand in for letters: `einsum(a, [0, 1], b, [1], [0])` is
    `einsum("ij,j->i", a, b)`.

    Args:
        subscripts: The letters of the operands, with commas between them, and optionally `->` and
            those of the result.
        *operands: The arrays, which are promoted to one dtype.
        out: Must be None. plax does not write results into existing arrays.
        optimize: How to order the products of three or more operands: "auto", "greedy", "optimal"
            or another strategy of opt_einsum, False for no search, or a path from `einsum_path`.
        precision: How many bits of float32 an accelerator multiplies: "default", "high", "highest"
            or a `lax.Precision`. None follows the option `default_matmul_precision`. The CPU uses
            all bits.
        preferred_element_type: The dtype of the result, if not that of the promoted operands. A
            wider one is also used to accumulate the sums.
        _dot_general: A function to call in place of `lax.dot_general` for each product, such as a
            quantised one.
        out_sharding: A `NamedSharding`, or a `PartitionSpec` on the current mesh, for the result.

    Returns:
        An array with an axis for each letter of the result.

    Examples:
        >>> import plax.numpy as np
        >>> a, v = np.array([[1, 2], [3, 4]]), np.array([10, 1])
        >>> np.einsum("ij,j->i", a, v)  # a @ v
        Array([12, 34], dtype=int32)
        >>> np.einsum("ii", a)  # the trace
        Array(5, dtype=int32)
        >>> np.einsum("ij->ji", a)  # the transpose
        Array([[1, 3],
               [2, 4]], dtype=int32)
        >>> queries, keys = np.ones((8, 5, 16)), np.ones((8, 7, 16))
        >>> np.einsum("...qd,...kd->...qk", queries, keys).shape
        (8, 5, 7)
    """
    refuse_out("einsum", out)
    subscripts, arrays = _as_subscripts(subscripts, operands)
    terms, output = _parse(subscripts, promote("einsum", arrays))
    dtype = as_dtype(preferred_element_type, terms[0].array.dtype)
    if is_narrow(dtype) and _has_partial_results(terms, output):
        terms = [_Term(widened(x), labels) for x, labels in terms]
        preferred_element_type = accumulator(dtype)
    elif _dot_general is not lax.dot_general:  # which may narrow its operands, and cannot then tell
        preferred_element_type = dtype
    options = {"precision": precision, "preferred_element_type": preferred_element_type}
    for step in _path(terms, output, optimize)[0] if len(terms) > 2 else [tuple(range(len(terms)))]:
        product, *factors = (terms[i] for i in step)
        terms = list(without(terms, step))
        while factors:
            factor = factors.pop()
            needed = set(output).union(*(term.labels for term in (*terms, *factors)))
            product = _product(product, factor, needed, output, _dot_general, **options)
        terms.append(product)
    x, labels = _summed(terms[0], set(output), preferred_element_type)
    x = x if preferred_element_type is None else cast(x, as_dtype(preferred_element_type))
    x = lax.transpose(rounded(x, dtype), [labels.index(label) for label in output])
    return placed(x, "einsum", None, out_sharding)
