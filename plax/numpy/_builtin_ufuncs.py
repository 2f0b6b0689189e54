"""The ufuncs of this package, which know quicker ways than a loop over the elements."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from plax import lax
from plax._array import Array, ArrayLike, from_literal
from plax._dispatch import apply
from plax._dtypes import as_dtype, default
from plax._promotion import broadcast
from plax.numpy._along import sliced
from plax.numpy._ufunc import in_rows, ufunc
from txpr.lists import without
from txpr.types import BOOL, ArrayType, Axes, DType


class Builtin(ufunc):
    """A function of this package, which is made for arrays already."""

    def __init__(self, function: Any, nin: int = 2, identity: Any = None) -> None:
        super().__init__(function, nin, 1, identity=identity, call=function.__wrapped__)
        self.__module__ = "plax.numpy"

    def __reduce__(self) -> str:
        return self.__name__

    if TYPE_CHECKING:

        def __call__(self, *args: ArrayLike, out: None = None, where: None = None) -> Array: ...


class Reorderable(Builtin):
    """An associative and commutative function.

    For operands of the given `kinds`, it may have primitives to reduce and to accumulate, and a
    method of `x.at[]` to update. Without those, the first two take a logarithmic number of steps.
    """

    def __init__(
        self,
        function: Callable[..., Array],
        identity: Any,
        kinds: str = "",
        reduction: str = "",
        cumulative: str = "",
        update: str = "",
    ) -> None:
        super().__init__(function, identity=identity)
        self._kinds = kinds
        self._reduction, self._cumulative, self._updater = reduction, cumulative, update

    def _fold(self, x: Array, axes: Axes, start: Array | None, mask: Array | None) -> Array:
        if mask is not None:
            # Those without an identity are extrema, which may meet `start` any number of times.
            neutral = start if self.identity is None else self._identity(x.dtype)
            assert neutral is not None
            x = lax.select(mask, x, neutral)
        if start is not None and x.size == 0:
            return broadcast(start, without(x.shape, axes))
        if axes and self._reduction and x._type.kind in self._kinds:
            total = apply(self._reduction, x, axes=axes)
        else:
            total = self._fold_in_halves(in_rows(x, axes))
        return total if start is None else self._combine(total, start)

    def _fold_in_halves(self, rows: Array) -> Array:
        while (half := len(rows) // 2) > 0:
            paired = self._combine(rows[:half], rows[half : 2 * half])
            rows = lax.concatenate([paired, rows[2 * half :]], 0)
        return rows[0]

    def _running(self, x: Array, axis: int) -> Array:
        if self._cumulative and x._type.kind in self._kinds:
            return apply(self._cumulative, x, axis=axis, reverse=False)
        for doubling in range((x.shape[axis] - 1).bit_length()):
            reach = 2**doubling
            joined = self._combine(sliced(x, axis, 0, -reach), sliced(x, axis, reach))
            x = lax.concatenate([sliced(x, axis, 0, reach), joined], axis)
        return x

    def _update(self, x: Array, indices: Any, operands: list[ArrayLike]) -> Array:
        if not (self._updater and x._type.kind in self._kinds):
            return super()._update(x, indices, operands)
        updated: Array = getattr(x.at[indices], self._updater)(*operands)
        return updated


class Widening(Reorderable):
    """Works in the dtype that `sum` does, or for partial results, that `cumsum` does."""

    def _working_dtype(self, method: str, dtype: DType) -> DType:
        if method == "reduce":
            return as_dtype(from_literal(ArrayType((), dtype), 0).sum().dtype)
        return default("i") if dtype == BOOL else dtype
