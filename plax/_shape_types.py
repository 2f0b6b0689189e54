"""Describing an array without having one."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

from lowering.runtime.partition_spec import PartitionSpec
from lowering.runtime.sharding import NamedSharding
from plax._dtypes import as_dtype
from plax._entry import as_ints
from plax._options import options
from plax.errors import ShapeError
from txpr.types import ArrayType, DType, Shape


@dataclass(frozen=True, init=False, eq=False)
class ShapeDtypeStruct:
    """The shape and dtype of an array, where its contents are not needed."""

    shape: Shape
    dtype: DType
    weak_type: bool
    sharding: Any

    def __init__(
        self, shape: Iterable[int], dtype: Any, *, sharding: Any = None, weak_type: bool = False
    ) -> None:
        type = ArrayType(as_ints(shape, "ShapeDtypeStruct"), as_dtype(dtype))
        if isinstance(sharding, PartitionSpec):
            sharding = NamedSharding(options.mesh, sharding)
        self.__dict__.update(
            shape=type.shape, dtype=type.dtype, weak_type=weak_type, sharding=sharding
        )

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return ArrayType(self.shape, self.dtype).size

    def _key(self) -> tuple[Any, ...]:
        """A sharding that cuts nothing does not count."""
        is_cut = self.sharding is not None and not self.sharding.is_fully_replicated
        return self.shape, self.dtype, self.weak_type, self.sharding if is_cut else None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ShapeDtypeStruct) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash((self.shape, self.dtype))

    def __len__(self) -> int:
        if not self.shape:
            raise ShapeError("a scalar has no length.")
        return self.shape[0]

    def __bool__(self) -> bool:
        return True

    def update(self, **changes: Any) -> Self:
        """A copy with another `shape`, `dtype` or `weak_type`."""
        return type(self)(**{**vars(self), **changes})


class ShapedArray(ShapeDtypeStruct):
    """What `typeof` gives."""

    def __str__(self) -> str:
        sizes = list(map(str, self.shape))
        for dim, names in enumerate(getattr(self.sharding, "_dims", ())):
            sizes[dim] += (
                f"@{names[0]}" if len(names) == 1 else f"@({','.join(names)})" * bool(names)
            )
        return f"{'~' * self.weak_type}{self.dtype.name}[{','.join(sizes)}]"
