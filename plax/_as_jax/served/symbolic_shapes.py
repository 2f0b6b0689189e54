"""Sizes that are left open, such as that of a batch, for `eval_shape` alone.

A tape has only fixed sizes. So the function is traced several times, and a size of the result is a
number only if it is the same every time. With each open size large, and then at the two least
values that the function accepts, that settles any size that never falls as the input grows, or
never rises. But one that does both, such as a padding to a multiple, may be the same there by
chance. So a few values in between are tried too, and some forty before a number is believed that
none of the arguments has. Any other use of an open size is refused.
"""

import contextvars
import dataclasses
import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import plax
from lowering.runtime.pytrees import registry
from plax._as_jax.placeholders import refuse, serve_placeholders
from plax._as_jax.registry import serve
from plax._base.tracebacks import public
from plax._core.abstract import OpenSize, ShapeDtypeStruct
from plax.errors import ShapeError

serve_placeholders("jax.export", "SymbolicScope symbolic_args_specs")

# The large values for which open sizes stand, while a function is first traced.
_large_values = contextvars.ContextVar[tuple[int, ...]]("large_values", default=())
# How far above its least value an open size is tried: always, and to confirm a new fixed size.
_FEW_STEPS = (1, 4, 11, 45, 158)
_MANY_STEPS = (*range(2, 19), *(round(19 * 1.4**n) for n in range(20)))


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
    fixed = _fixed_sizes(leaves) - {0}
    primes = _primes_from(start + 2 * max(least.values()))
    return dict(zip(least, (p for p in primes if all(n % p for n in fixed)), strict=False))


_Values = Mapping[_Size, int]
# The leaves and the structure of what `plax.eval_shape` gives.
_Result = tuple[list[Any], Any]


class _Trials:
    """The results of a function for the values that have been tried for its open sizes."""

    def __init__(self, large: dict[_Size, int], shapes_at: Callable[[_Values], _Result]) -> None:
        self._large, self._shapes_at = large, shapes_at
        # By the value of each size, in the order of `large`.
        self._results: dict[tuple[int, ...], _Result] = {}
        self._last_error: Exception | None = None
        token = _large_values.set((*_large_values.get(), *large.values()))
        try:
            self._results[(*large.values(),)] = shapes_at(large)
        finally:
            _large_values.reset(token)

    def _accepts(self, size: _Size, value: int) -> bool:
        """Try the function with this `value` for `size`, and the other sizes large."""
        values = {**self._large, size: value}
        try:
            if (key := (*values.values(),)) not in self._results:
                self._results[key] = self._shapes_at(values)
        except Exception as error:  # such as a window that is wider than the input
            self._last_error = error
            return False
        return True

    def least_accepted(self, size: _Size) -> int:
        assert size.least is not None
        low = size.least
        high = low if self._accepts(size, low) else self._large[size]
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if self._accepts(size, middle) else (middle, high)
        return high

    def require(self, size: _Size, values: Iterable[int]) -> None:
        """Try each of `values` for `size`, all of which the function must accept."""
        for value in values:
            if not self._accepts(size, value):
                raise ShapeError(
                    f"eval_shape: the function does not accept every value of the symbolic size "
                    f"{size}, such as {value}."
                ) from self._last_error

    def general(self) -> _Result:
        """The result that describes those of all trials, in which a size that varies is open."""
        outputs, trees = zip(*self._results.values(), strict=True)
        if any(tree != trees[0] for tree in trees):
            sizes = list(self._large)
            raise ShapeError(f"eval_shape: the structure of the result depends on {sizes}.")
        return list(map(self._general_leaf, zip(*outputs, strict=True))), trees[0]

    def _general_leaf(self, leaves: Sequence[Any]) -> Any:
        first, sizes = leaves[0], list(self._large)
        if not isinstance(first, ShapeDtypeStruct):
            return first
        if len({(x.ndim, x.dtype) for x in leaves}) > 1:
            raise ShapeError(f"eval_shape: a result's rank or dtype depends on {sizes}.")
        named = dict(zip(zip(*self._results, strict=True), sizes, strict=True))
        unnamed = _Size(f"f({', '.join(map(str, sizes))})", None)
        columns = zip(*(x.shape for x in leaves), strict=True)
        return first.update(
            shape=[x[0] if len(set(x)) == 1 else named.get(x, unnamed) for x in columns]
        )


def _fixed_sizes(leaves: Sequence[Any]) -> set[int]:
    return {size for x in leaves for size in getattr(x, "shape", ()) if type(size) is int}


@serve("jax")
@public
def eval_shape(fun: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """`plax.eval_shape`, whose arguments may have sizes from `jax.export.symbolic_shape`."""
    leaves, structure = registry.flatten((args, kwargs))
    if not any(map(_open_sizes, leaves)):
        return plax.eval_shape(fun, *args, **kwargs)

    def shapes_at(values: Mapping[Any, int]) -> _Result:
        args, kwargs = structure.unflatten(
            x.update(shape=[values.get(size, size) for size in x.shape]) if _open_sizes(x) else x
            for x in leaves
        )
        return registry.flatten(plax.eval_shape(fun, *args, **kwargs))

    large = _large(leaves)
    trials = _Trials(large, shapes_at)
    least = {size: trials.least_accepted(size) for size in large}
    for steps in (_FEW_STEPS, _MANY_STEPS):
        for size, start in least.items():
            trials.require(size, (start + step for step in steps if step < large[size]))
        outputs, tree = trials.general()
        if _fixed_sizes(outputs) <= _fixed_sizes(leaves):
            break
    return tree.unflatten(outputs)
