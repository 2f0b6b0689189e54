"""Describing an array without having one."""

import dataclasses
import math
from collections.abc import Iterable
from typing import Any, Self

from lowering.runtime.formats import Format, without_layout
from lowering.runtime.mesh import Mesh
from lowering.runtime.partition_spec import PartitionSpec, spec_of
from lowering.runtime.sharding import NamedSharding
from plax._base.options import options
from plax._core.array import Array, is_traced, placement_of
from plax._core.dtypes import as_dtype, float0, names_float0
from plax._core.static_arguments import as_ints
from plax.errors import DTypeError, NoMeshError, ShapeError, ShardingError
from txpr.mesh import block_type, named_axes, padded
from txpr.sharding import MeshAxes, Sharding, axis_text, names_of
from txpr.types import BOOL, INEXACT, KINDS, ArrayType, DType, Shape


class OpenSize:
    """A size that is not known. It may stand in a `ShapeDtypeStruct`, but no array has one."""


def _checked_shape(shape: Any) -> Any:
    if isinstance(shape, int):
        raise ShapeError(f"ShapeDtypeStruct: a shape is a tuple, got {shape}.\nWrite ({shape},).")
    if isinstance(shape, tuple | list) and any(isinstance(size, OpenSize) for size in shape):
        return tuple(x if isinstance(x, OpenSize) else _checked_shape([x])[0] for x in shape)
    return ArrayType(as_ints(shape, "ShapeDtypeStruct"), BOOL).shape


@dataclasses.dataclass(frozen=True, init=False)
class ManualAxisType:
    """How a value lies along the axes of the `shard_map`s around it.

    Args:
        varying: The axes along which each device may have another value.
        unreduced: Those along which each has one term of a sum that is yet to be taken.
        reduced: Those along which all have the same value, whose gradient is unreduced.
    """

    varying: frozenset[str]
    unreduced: frozenset[str]
    reduced: frozenset[str]

    def __init__(
        self,
        *,
        varying: Iterable[str] = (),
        unreduced: Iterable[str] = (),
        reduced: Iterable[str] = (),
    ) -> None:
        sets = {"varying": varying, "unreduced": unreduced, "reduced": reduced}
        self.__dict__.update({name: frozenset(axes) for name, axes in sets.items()})

    def invarying(self, mesh: Mesh) -> frozenset[str]:
        """The axes along which all devices have the same value, and the same gradient.

        Args:
            mesh: The mesh as `get_abstract_mesh` gives it.

        Returns:
            The names of its manual axes that this type does not name.
        """
        return frozenset(mesh.manual_axes) - self.varying - self.unreduced - self.reduced

    def with_sizes(self, axes: MeshAxes) -> Sharding:
        """This as part of the type of a value on a tape.

        Args:
            axes: The name and the size of each mesh axis that is in scope.

        Returns:
            The sharding of such a type, which names no explicit axis.
        """
        unreduced, reduced = named_axes(self.unreduced, axes), named_axes(self.reduced, axes)
        return Sharding(
            (), named_axes(self.varying, axes) | unreduced | reduced, unreduced, reduced
        )


class ShapeDtypeStruct:
    """The shape and dtype of an array, where its elements are not needed.

    It may stand for an argument of `eval_shape`, `make_tape` or `jit(f).lower`.

    Args:
        shape: The size of each axis.
        dtype: The dtype.
        sharding: A sharding, a `PartitionSpec` on the current mesh, or None.
        weak_type: Whether it is like a Python number, which takes the dtype of what it meets.
        is_ref: Whether it stands for a reference to such an array.
        manual_axis_type: Inside a `shard_map`, a `ManualAxisType`.

    Examples:
        >>> import plax
        >>> batch = plax.ShapeDtypeStruct((32, 784), "float32")
        >>> plax.eval_shape(lambda x: x.argmax(1), batch)
        ShapeDtypeStruct(shape=(32,), dtype=int32)
    """

    shape: Shape
    dtype: DType
    weak_type: bool
    is_ref = False
    manual_axis_type: ManualAxisType | None = None

    def __init__(
        self,
        shape: Iterable[int],
        dtype: Any,
        *,
        sharding: Any = None,
        weak_type: bool = False,
        is_ref: bool = False,
        manual_axis_type: ManualAxisType | None = None,
    ) -> None:
        if dtype is None:
            raise DTypeError("ShapeDtypeStruct: needs a dtype, got None.")
        shape = _checked_shape(shape)
        dtype = float0 if names_float0(dtype) else as_dtype(dtype)
        sharding = without_layout(sharding, "ShapeDtypeStruct")
        if isinstance(sharding, PartitionSpec) and options.mesh is not None:
            sharding = NamedSharding(options.mesh, sharding)
        if isinstance(sharding, PartitionSpec) and len(sharding) > len(shape):
            raise ShardingError(f"ShapeDtypeStruct: {sharding} is too long for the shape {shape}.")
        if isinstance(sharding, NamedSharding):
            sharding.check_compatible_aval(shape)
        self.__dict__.update(shape=shape, dtype=dtype, weak_type=weak_type, sharding=sharding)
        if is_ref:
            self.__dict__["is_ref"] = True
        if manual_axis_type is not None:
            self.__dict__["manual_axis_type"] = manual_axis_type

    @staticmethod
    def like(x: Any) -> "ShapeDtypeStruct":
        """The description of an array.

        Args:
            x: An array, traced or not, or another description.

        Returns:
            One with its shape, dtype, weakness and sharding. One that was put nowhere has none.
        """
        model = getattr(x, "aval", x)
        sharding = getattr(x, "sharding", None) or getattr(model, "sharding", None)
        is_on_no_mesh = isinstance(sharding, NamedSharding) and sharding.mesh.empty
        is_free_to_move = type(x) is Array and not is_traced(x) and placement_of(x) is None
        return ShapeDtypeStruct(
            x.shape,
            x.dtype,
            sharding=None if is_on_no_mesh or is_free_to_move else sharding,
            weak_type=getattr(x, "weak_type", False),
            manual_axis_type=getattr(model, "manual_axis_type", None),
        )

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"a ShapeDtypeStruct cannot be changed.\nUse .update({name}=...).")

    @property
    def sharding(self) -> Any:
        """The sharding, or None. A `PartitionSpec` that was given without a mesh needs one now."""
        given = self.__dict__["sharding"]
        if not isinstance(given, PartitionSpec):
            return given
        if options.mesh is None:
            raise NoMeshError(
                f"ShapeDtypeStruct: there is no mesh for {given} to refer to.\n"
                "Set one with plax.set_mesh, or pass NamedSharding(mesh, spec)."
            )
        return NamedSharding(options.mesh, given)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def format(self) -> Format:
        """The sharding, in a `Format` that leaves the layout open."""
        return Format(None, self.sharding)

    def _key(self) -> tuple[Any, ...]:
        """What equality goes by. A sharding that only replicates counts as none."""
        is_sharded = self.sharding is not None and not self.sharding.is_fully_replicated
        return (
            self.shape,
            self.dtype,
            self.weak_type,
            self.is_ref,
            self.sharding if is_sharded else None,
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ShapeDtypeStruct) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash((self.shape, self.dtype))

    def __repr__(self) -> str:
        given = vars(self).get("sharding") or self.sharding  # a bare spec needs no mesh here
        sharding = "" if given is None else f", sharding={given}"
        weak = ", weak_type=True" if self.weak_type else ""
        rest = sharding + weak + (", is_ref=True" if self.is_ref else "")
        return f"ShapeDtypeStruct(shape={self.shape}, dtype={self._dtype_name}{rest})"

    @property
    def _dtype_name(self) -> str:
        return self.dtype.names[0] if self.dtype.names else self.dtype.name

    def __len__(self) -> int:
        if not self.shape:
            raise ShapeError("a scalar has no length.")
        return self.shape[0]

    def __bool__(self) -> bool:
        return True

    def update(self, **changes: Any) -> Self:
        """A copy with some fields changed.

        Args:
            **changes: Any of `shape`, `dtype`, `sharding`, `weak_type` and `is_ref`.

        Returns:
            A new description. This one stays as it is.
        """
        return type(self)(**{**vars(self), **changes})


class ShapedArray(ShapeDtypeStruct):
    """The type of an array, as `typeof` gives it and as the rules of a primitive see it.

    Args:
        shape: The size of each axis.
        dtype: The dtype.
        weak_type: Whether it is like a Python number, which takes the dtype of what it meets.
        sharding: A sharding, or None.
        manual_axis_type: Inside a `shard_map`, a `ManualAxisType`.
    """

    def __init__(
        self,
        shape: Iterable[int],
        dtype: Any,
        weak_type: bool = False,
        *,
        sharding: Any = None,
        manual_axis_type: ManualAxisType | None = None,
    ) -> None:
        super().__init__(
            shape, dtype, sharding=sharding, weak_type=weak_type, manual_axis_type=manual_axis_type
        )
        if isinstance(own := self.sharding, NamedSharding):
            dims = tuple(map(names_of, own.in_type.dims))  # a type names no automatic axis
            if dims:
                block_type("ShapedArray", ArrayType(self.shape, BOOL), dims, own.mesh.shape_tuple)
            spec = spec_of(padded(dims, self.ndim), own.spec.marks)
            self.__dict__["sharding"] = own.update(spec=spec)

    @property
    def mat(self) -> ManualAxisType:
        """How it lies along the axes of the `shard_map`s around it."""
        return self.manual_axis_type or ManualAxisType()

    @property
    def vma(self) -> frozenset[str]:
        """The axes of those `shard_map`s along which it varies."""
        return self.mat.varying

    def update(self, **changes: Any) -> Self:
        """A copy with some fields changed.

        Args:
            **changes: Any arguments of the constructor. Another `shape` alone drops the sharding.

        Returns:
            A new type. This one stays as it is.
        """
        if tuple(changes.get("shape", self.shape)) != self.shape:
            changes.setdefault("sharding", None)
        return super().update(**changes)

    def to_tangent_aval(self) -> "ShapedArray":
        """The type of a tangent, whose dtype is `float0` unless this one is inexact."""
        return self if KINDS.get(self.dtype, "b") in INEXACT else ShapedArray(self.shape, float0)

    def strip_weak_type(self) -> "ShapedArray":
        """The same type, but not weak."""
        return self.update(weak_type=False)

    def str_short(self) -> str:
        """The dtype and the shape as text, such as "float32[2,3]"."""
        return str(self).removeprefix("~")

    def __repr__(self) -> str:
        return f"ShapedArray({self.str_short()}{', weak_type=True' if self.weak_type else ''})"

    def __str__(self) -> str:
        spec = getattr(self.sharding, "spec", PartitionSpec())
        sets = (
            self.mat.varying,
            self.mat.unreduced | spec.unreduced,
            self.mat.reduced | spec.reduced,
        )

        def axes(names: Iterable[str]) -> MeshAxes:
            return tuple((name, 0) for name in names)  # the text has no sizes

        dims = tuple(map(axes, getattr(self.sharding, "dims", ())))
        text = Sharding(dims, *(frozenset(axes(x)) for x in sets)).text(self.shape, axis_text)
        return f"{'~' if self.weak_type else ''}{self._dtype_name}{text}"


class AbstractRef(ShapeDtypeStruct):
    """The type of a reference, as `typeof` gives it. It may stand for one in `eval_shape`.

    Args:
        inner_aval: The type of its contents.
    """

    inner_aval: ShapedArray
    is_ref = True

    def __init__(self, inner_aval: ShapedArray) -> None:
        shape, dtype = inner_aval.shape, inner_aval.dtype
        self.__dict__.update(shape=shape, dtype=dtype, weak_type=False, inner_aval=inner_aval)

    @property
    def sharding(self) -> Any:
        """The sharding of the contents."""
        return self.inner_aval.sharding

    def update(self, **changes: Any) -> Self:
        """The type of a reference to other contents.

        Args:
            **changes: A new `inner_aval`, or changes to this one.

        Returns:
            A new type. This one stays as it is.
        """
        return type(self)(changes.pop("inner_aval", self.inner_aval).update(**changes))

    def __repr__(self) -> str:
        return f"Ref{{{self.inner_aval}}}"


class SymbolicZero(ShapedArray):
    """A zero tangent or cotangent that a rule may return, and is given under `symbolic_zeros`.

    Args:
        aval: The shape and dtype of the array of zeros that it stands for.
    """

    def __init__(self, aval: ShapeDtypeStruct) -> None:
        super().__init__(aval.shape, aval.dtype, aval.weak_type)

    @property
    def aval(self) -> ShapedArray:
        """The type of the array of zeros that it stands for."""
        return ShapedArray(self.shape, self.dtype, self.weak_type)
