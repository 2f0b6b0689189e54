"""The operators and methods of `Array`, declared for type checkers.

They are the functions of `plax.numpy`, which lies above this layer and installs them when it is
imported (`plax/numpy/_methods.py`). A test checks that the two lists agree.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, TypeAlias

from lowering.kernels.buffer import buffer_base
from lowering.runtime.client import Device
from lowering.runtime.formats import Format
from lowering.runtime.sharding import Sharding
from txpr.types import NDArray

if TYPE_CHECKING:
    from plax._core.abstract import ManualAxisType, ShapedArray
    from plax._core.array import Array

    _Unary: TypeAlias = Callable[[Any], Array]
    _Binary: TypeAlias = Callable[[Any, Any], Array]
    # It takes the arguments of the function of its name in `plax.numpy`.
    _Function: TypeAlias = Callable[..., Array]

    class _Selected(Protocol):
        """`x.at[key]`"""

        def get(self, *args: Any, **options: Any) -> Array: ...
        def set(self, values: Any, **options: Any) -> Array: ...
        def add(self, values: Any, **options: Any) -> Array: ...
        def subtract(self, values: Any, **options: Any) -> Array: ...
        def multiply(self, values: Any, **options: Any) -> Array: ...
        def divide(self, values: Any, **options: Any) -> Array: ...
        def power(self, values: Any, **options: Any) -> Array: ...
        def min(self, values: Any, **options: Any) -> Array: ...
        def max(self, values: Any, **options: Any) -> Array: ...
        def apply(self, func: Callable[[Array], Array], **options: Any) -> Array: ...

    class _At(Protocol):
        """`x.at`"""

        def __getitem__(self, key: Any) -> _Selected: ...

    _Buffer = object
else:
    _Buffer = buffer_base()


class ArrayMethods(_Buffer):
    __slots__ = ()

    if TYPE_CHECKING:
        __neg__: ClassVar[_Unary]
        __pos__: ClassVar[_Unary]
        __abs__: ClassVar[_Unary]
        __invert__: ClassVar[_Unary]
        __copy__: ClassVar[_Unary]
        __add__: ClassVar[_Binary]
        __radd__: ClassVar[_Binary]
        __sub__: ClassVar[_Binary]
        __rsub__: ClassVar[_Binary]
        __mul__: ClassVar[_Binary]
        __rmul__: ClassVar[_Binary]
        __truediv__: ClassVar[_Binary]
        __rtruediv__: ClassVar[_Binary]
        __floordiv__: ClassVar[_Binary]
        __rfloordiv__: ClassVar[_Binary]
        __mod__: ClassVar[_Binary]
        __rmod__: ClassVar[_Binary]
        __pow__: ClassVar[_Binary]
        __rpow__: ClassVar[_Binary]
        __matmul__: ClassVar[_Binary]
        __rmatmul__: ClassVar[_Binary]
        __and__: ClassVar[_Binary]
        __rand__: ClassVar[_Binary]
        __or__: ClassVar[_Binary]
        __ror__: ClassVar[_Binary]
        __xor__: ClassVar[_Binary]
        __rxor__: ClassVar[_Binary]
        __lshift__: ClassVar[_Binary]
        __rlshift__: ClassVar[_Binary]
        __rshift__: ClassVar[_Binary]
        __rrshift__: ClassVar[_Binary]
        __lt__: ClassVar[_Binary]
        __le__: ClassVar[_Binary]
        __gt__: ClassVar[_Binary]
        __ge__: ClassVar[_Binary]
        __getitem__: ClassVar[_Binary]
        __deepcopy__: ClassVar[_Binary]

        all: ClassVar[_Function]
        any: ClassVar[_Function]
        argmax: ClassVar[_Function]
        argmin: ClassVar[_Function]
        argpartition: ClassVar[_Function]
        argsort: ClassVar[_Function]
        astype: ClassVar[_Function]
        byteswap: ClassVar[_Function]
        choose: ClassVar[_Function]
        clip: ClassVar[_Function]
        clone: ClassVar[_Function]
        compress: ClassVar[_Function]
        conj: ClassVar[_Function]
        conjugate: ClassVar[_Function]
        copy: ClassVar[_Function]
        cumprod: ClassVar[_Function]
        cumsum: ClassVar[_Function]
        diagonal: ClassVar[_Function]
        dot: ClassVar[_Function]
        flatten: ClassVar[_Function]
        index_add: ClassVar[_Function]
        index_select: ClassVar[_Function]
        max: ClassVar[_Function]
        mean: ClassVar[_Function]
        min: ClassVar[_Function]
        narrow: ClassVar[_Function]
        permute: ClassVar[_Function]
        prod: ClassVar[_Function]
        ptp: ClassVar[_Function]
        ravel: ClassVar[_Function]
        repeat: ClassVar[_Function]
        reshape: ClassVar[_Function]
        round: ClassVar[_Function]
        searchsorted: ClassVar[_Function]
        sort: ClassVar[_Function]
        squeeze: ClassVar[_Function]
        std: ClassVar[_Function]
        sum: ClassVar[_Function]
        swapaxes: ClassVar[_Function]
        take: ClassVar[_Function]
        to: ClassVar[_Function]
        to_device: ClassVar[_Function]
        trace: ClassVar[_Function]
        transpose: ClassVar[_Function]
        var: ClassVar[_Function]
        view: ClassVar[_Function]
        nonzero: ClassVar[Callable[..., tuple[Array, ...]]]

        __cuda_array_interface__: ClassVar[dict[str, Any]]
        T: ClassVar[Array]
        mT: ClassVar[Array]  # noqa: N815
        real: ClassVar[Array]
        imag: ClassVar[Array]
        at: ClassVar[_At]
        aval: ClassVar[ShapedArray]
        mat: ClassVar[ManualAxisType]
        sharding: ClassVar[Sharding]
        format: ClassVar[Format]
        addressable_shards: ClassVar[list[Any]]
        global_shards: ClassVar[list[Any]]
        committed: ClassVar[bool]
        is_fully_addressable: ClassVar[bool]
        is_fully_replicated: ClassVar[bool]

        def __eq__(self, other: object) -> Array: ...  # type: ignore[override]
        def __ne__(self, other: object) -> Array: ...  # type: ignore[override]
        def __divmod__(self, other: Any) -> tuple[Array, Array]: ...
        def __rdivmod__(self, other: Any) -> tuple[Array, Array]: ...
        def __round__(self, digits: int | None = None) -> Array: ...
        def __setitem__(self, key: Any, value: Any) -> None: ...
        def __contains__(self, value: Any) -> bool: ...
        def __len__(self) -> int: ...
        def __iter__(self) -> Iterator[Array]: ...
        def __reversed__(self) -> Iterator[Array]: ...
        def __bool__(self) -> bool: ...
        def __index__(self) -> int: ...
        def __int__(self) -> int: ...
        def __float__(self) -> float: ...
        def __complex__(self) -> complex: ...
        def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray: ...
        def __array_namespace__(self, *, api_version: str | None = None) -> Any: ...
        def __buffer__(self, flags: int, /) -> memoryview: ...
        def __dlpack__(self, **options: Any) -> Any: ...
        def __dlpack_device__(self) -> tuple[int, int]: ...
        def addressable_data(self, index: int) -> Array: ...
        def block_until_ready(self) -> Array: ...
        def copy_to_host_async(self) -> None: ...
        def delete(self) -> None: ...
        def devices(self) -> set[Device]: ...
        def is_ready(self) -> bool: ...
        def item(self, *index: int) -> Any: ...
        def on_device_size_in_bytes(self) -> int: ...
        def to_numpy(self) -> NDArray: ...
        def tobytes(self, order: str = "C") -> bytes: ...
        def tolist(self) -> Any: ...
        def unsafe_buffer_pointer(self) -> int: ...
