"""Sizes that are left open, such as that of a batch, for `eval_shape` alone.

A tape has only fixed sizes. So the function is traced several times: with each open size large,
and then at the two least values that the function accepts. A size of the result is a number only if
it is the same every time, which settles it for any size that never falls as the input grows, or
never rises. Any other use of an open size is refused.
"""

import contextvars
import dataclasses
import itertools
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import plax
from lowering.runtime.pytrees import registry
from plax._as_jax.placeholders import refuse, serve_placeholders
from plax._as_jax.registry import serve
from plax._base.tracebacks import public
from plax._core.abstract import OpenSize, ShapeDtypeStruct
from plax.errors import ShapeError

serve_placeholders("jax.export", "Exported SymbolicScope deserialize export symbolic_args_specs")

# The large values for which open sizes stand, while a function is first traced.
_large_values = contextvars.ContextVar[tuple[int, ...]]("large_values", default=())


@dataclasses.dataclass(frozen=True)
class _Size(OpenSize):
    """A named size of at least `least`. With None, it is some function of other open sizes."""

    name: str
    least: int | None

    def __repr__(self) -> str:
        return self.name

    def _refuse(self, *others: object) -> NoReturn:
        refuse(f"the symbolic size {self.name}, other than in the arguments of jax.eval_shape")

    __index__ = __bool__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __floordiv__ = __mod__ = _refuse


@serve("jax.export")
def symbolic_shape(
    shape_spec: str, *, constraints: Sequence[str] = (), scope: None = None, like: None = None
) -> tuple[int | OpenSize, ...]:
    """A shape from text such as "(batch, 3)". A constraint has the form "batch >= 2"."""
    words = [word for x in shape_spec.strip(" ()").split(",") if (word := x.strip())]
    if scope or like or not all(re.fullmatch(r"\d+|[A-Za-z]\w*", word) for word in words):
        refuse(f"jax.export.symbolic_shape for more than names and numbers, as in {shape_spec!r}")
    least = dict.fromkeys(words, 1)
    for constraint in constraints:
        if not (bound := re.fullmatch(r"\s*([A-Za-z]\w*)\s*>=\s*(\d+)\s*", constraint)):
            refuse(f"jax.export.symbolic_shape with the constraint {constraint!r}")
        least[bound[1]] = max(least.get(bound[1], 1), int(bound[2]))
    return tuple(int(word) if word.isdecimal() else _Size(word, least[word]) for word in words)


@serve("jax.export")
def is_symbolic_dim(p: object) -> bool:
    """Whether `p` is open. In a first trace, that is any multiple of a large value.

    A library asks so as not to keep the size, as when it builds a layer on its first call. If it
    keeps another size that depends on an open one, the later traces fail, and so does `eval_shape`.
    """
    is_multiple = type(p) is int and p > 0 and any(p % x == 0 for x in _large_values.get())
    return is_multiple or isinstance(p, OpenSize)


def _primes_from(start: int) -> Iterator[int]:
    return (n for n in itertools.count(start) if all(n % d for d in range(2, math.isqrt(n) + 1)))


def _open_sizes(leaf: Any) -> list[_Size]:
    shape: Sequence[Any] = leaf.shape if isinstance(leaf, ShapeDtypeStruct) else ()
    return [size for size in shape if isinstance(size, _Size)]


def _large(leaves: Sequence[Any]) -> dict[_Size, int]:
    """A prime for each open size: the more an array has, the smaller, as they multiply."""
    per_leaf = list(map(_open_sizes, leaves))
    least = {}
    for size in itertools.chain(*per_leaf):
        least[size] = size._refuse() if size.least is None else size.least
    start = {1: 73_939, 2: 7_393}.get(max(map(len, per_leaf)), 739)
    return dict(zip(least, _primes_from(start + 2 * max(least.values())), strict=False))


_Values = Mapping[_Size, int]


def _trials_of(
    size: _Size, large: _Values, shapes_at: Callable[[_Values], Any]
) -> list[tuple[_Values, Any]]:
    """The results for the two least values of `size` that are accepted, with the others large."""
    assert size.least is not None
    found: dict[int, Any] = {}
    errors: list[Exception] = []

    def is_accepted(value: int) -> bool:
        try:
            if value not in found:
                found[value] = shapes_at({**large, size: value})
        except Exception as error:  # such as a window that is wider than the input
            errors.append(error)
        return value in found

    low, high = size.least, size.least if is_accepted(size.least) else large[size]
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if is_accepted(middle) else (middle, high)
    if high + 1 >= large[size] or not is_accepted(high + 1):
        raise ShapeError(
            f"eval_shape: the function does not accept every value of the symbolic size {size}."
        ) from errors[-1]
    return [({**large, size: value}, result) for value, result in found.items()]


def _general(trials: Sequence[_Values], leaves: Sequence[Any]) -> Any:
    """One description of the `leaves`, which the trials gave in the same place of the result."""
    first = leaves[0]
    if not isinstance(first, ShapeDtypeStruct):
        return first
    if len({(x.ndim, x.dtype) for x in leaves}) > 1:
        raise ShapeError(f"eval_shape: a result's rank or dtype depends on {list(trials[0])}.")
    named = {tuple(values[size] for values in trials): size for size in trials[0]}
    unnamed = _Size(f"f({', '.join(map(str, trials[0]))})", None)
    columns = zip(*(x.shape for x in leaves), strict=True)
    return first.update(
        shape=[x[0] if len(set(x)) == 1 else named.get(x, unnamed) for x in columns]
    )


@serve("jax")
@public
def eval_shape(fun: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """`plax.eval_shape`, whose arguments may have sizes from `jax.export.symbolic_shape`."""
    leaves, structure = registry.flatten((args, kwargs))
    if not any(map(_open_sizes, leaves)):
        return plax.eval_shape(fun, *args, **kwargs)

    def shapes_at(values: Mapping[Any, int]) -> Any:
        args, kwargs = structure.unflatten(
            x.update(shape=[values.get(size, size) for size in x.shape]) if _open_sizes(x) else x
            for x in leaves
        )
        return registry.flatten(plax.eval_shape(fun, *args, **kwargs))

    large = _large(leaves)
    token = _large_values.set((*_large_values.get(), *large.values()))
    try:
        trials: list[tuple[_Values, Any]] = [(large, shapes_at(large))]
    finally:
        _large_values.reset(token)
    for size in large:
        trials += _trials_of(size, large, shapes_at)
    values, results = zip(*trials, strict=True)
    outputs, trees = zip(*results, strict=True)
    if any(tree != trees[0] for tree in trees):
        raise ShapeError(f"eval_shape: the structure of the result depends on {list(large)}.")
    return trees[0].unflatten(_general(values, x) for x in zip(*outputs, strict=True))
