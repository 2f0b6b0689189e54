"""Functions that say themselves how they are split over a mesh, such as calls of native kernels."""

import functools
import inspect
import re
from collections.abc import Callable, Collection, Sequence
from typing import Any

from lowering.runtime.mesh import Mesh
from lowering.runtime.partition_spec import spec_of
from lowering.runtime.sharding import NamedSharding, replicated
from plax._base.options import options
from plax._base.tracebacks import public
from plax._core.abstract import ShapeDtypeStruct
from plax._core.coercion import as_array
from plax._core.named_axes import manual_axis_names
from plax._sharding.inference import inferred_sharding, mesh_of_program
from plax._staging.functions import check_callable, name_of
from plax._transforms.jit.inspection import eval_shape
from plax._transforms.shard_map import shard_map
from plax.errors import ArgumentError, ShardingError
from plax.tree_util import tree_flatten, tree_leaves, tree_map
from txpr.lists import chosen, merge, others
from txpr.mesh import padded

__all__ = ["custom_partitioning"]


class custom_partitioning:  # noqa: N801
    """A function that is split over a mesh by a rule of its own, which `def_partition` gives it.

    On a mesh, a call is a `shard_map` of what that rule returns. On one device, and inside a
    `shard_map`, it is a call of the function.

    Args:
        fun: The function of whole arrays. It also says what shapes and dtypes the results have.
        static_argnums: The positions of the arguments that are no arrays. The rule gets them first.

    Examples:
        >>> import plax, plax.numpy as np
        >>> from plax.experimental.custom_partitioning import custom_partitioning
        >>> @custom_partitioning
        ... def sort_rows(x):
        ...     return np.sort(x)
        >>> def partition(mesh, args, result):
        ...     return mesh, np.sort, result.sharding, (args[0].sharding,)
        >>> _ = sort_rows.def_partition(
        ...     partition, sharding_rule="... n -> ... n", need_replication_factors=("n",)
        ... )
        >>> with plax.set_mesh(plax.make_mesh((2, 2), ("data", "model"))):
        ...     x = np.ones((4, 6), out_sharding=plax.P("data", "model"))
        ...     print(plax.typeof(sort_rows(x)))
        float32[4@data,6]
    """

    def __init__(self, fun: Callable[..., Any], static_argnums: Sequence[int] = ()) -> None:
        check_callable(fun, "custom_partitioning")
        functools.update_wrapper(self, fun, updated=())
        self._fun, self._static = fun, tuple(static_argnums)
        self._partition: Callable[..., Any] | None = None

    @public
    def def_partition(
        self,
        partition: Callable[..., Any],
        infer_sharding_from_operands: Callable[..., Any] | None = None,
        propagate_user_sharding: Callable[..., Any] | None = None,
        decode_shardings: bool = True,
        sharding_rule: Any = None,
        *,
        reduction_factors: Collection[str] = (),
        need_replication_factors: Collection[str] = (),
        permutation_factors: Collection[str] = (),
        **factor_sizes: int,
    ) -> Callable[..., Any]:
        """Give the function its rule, which is called while tracing.

        Args:
            partition: A function of the mesh, the tuple of arguments and the result, with a
                `ShapeDtypeStruct` for each array that suggests its sharding. It returns the mesh, a
                function of one device's blocks, and the shardings of the result and the arguments.
            infer_sharding_from_operands: A function like `partition` that returns the shardings to
                suggest for the result. It serves if `sharding_rule` is not a string.
            sharding_rule: A string such as "m k, k n -> m n", with a factor for each dimension of
                each array, or "..." for the first ones. Dimensions with one factor are sharded
                alike. One with "*", or with several factors in parentheses, is kept whole.
            need_replication_factors: The factors that must not be sharded.
            propagate_user_sharding, decode_shardings, reduction_factors, permutation_factors: These
                change nothing, as shardings go from the arguments to the result.
            **factor_sizes: Nor do these.

        Returns:
            `partition`.
        """
        check_callable(partition, "def_partition")
        if not isinstance(sharding_rule, str | None) and infer_sharding_from_operands is None:
            raise ArgumentError(
                f"def_partition: sharding_rule must be a string, got {sharding_rule!r:.60}.\n"
                "Write it as one, or pass infer_sharding_from_operands."
            )
        self._partition, self._infer = partition, infer_sharding_from_operands
        self._rule, self._whole = sharding_rule, need_replication_factors
        return partition

    @public
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        name = f"custom_partitioning of {name_of(self._fun)}"
        if self._partition is None:
            raise ArgumentError(f"{name} has no rule.\nGive it one with def_partition.")
        bound = inspect.signature(self._fun).bind(*args, **kwargs)
        bound.apply_defaults()
        is_static = [i in self._static for i in range(len(bound.args))]
        static = chosen(bound.args, is_static)
        arrays = tree_map(lambda x: as_array(x, name), tuple(others(bound.args, is_static)))

        def whole(*arrays: Any) -> Any:
            return self._fun(*merge(is_static, static, arrays), **bound.kwargs)

        mesh = None if manual_axis_names() else mesh_of_program(tree_leaves(arrays))
        if mesh is None or mesh.size == 1:
            return whole(*arrays)
        with options.changed(mesh=mesh, checks_shardings=False):
            given = tree_map(lambda x: _described(x, inferred_sharding(x)), arrays)
            result = tree_map(lambda y: _described(y, replicated(mesh)), eval_shape(whole, *given))
            if isinstance(self._rule, str):
                given, result = _by_rule(self._rule, self._whole, given, result, name)
            elif self._infer is not None:
                result = tree_map(_described, result, self._infer(*static, mesh, given, result))
            mesh, of_blocks, outs, ins = self._partition(*static, mesh, given, result)
        found = shard_map(of_blocks, mesh=mesh, in_specs=ins, out_specs=outs, check_vma=False)(
            *arrays
        )
        if (have := _types(found)) != (want := _types(result)):
            raise ShardingError(
                f"{name}: the blocks that its rule gives make up {have}, where it gives {want}.\n"
                "Check the shardings that partition returns."
            )
        return found


def _described(x: Any, sharding: NamedSharding) -> ShapeDtypeStruct:
    return ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding)


def _types(tree: Any) -> Any:
    return [(x.shape, x.dtype.name) for x in tree_leaves(tree)]


def _factors(text: str, rank: int) -> list[str]:
    """The factor of each dimension in one array's part of a rule. A group of them counts as one."""
    factors = re.findall(r"\([^()]*\)|\.\.\.\d*|\*|\w+", text)
    if factors and factors[0].startswith("..."):
        count = rank - len(factors) + 1
        return [*(f"{factors[0]}:{i}" for i in range(count)), *factors[1:]]
    return factors


def _by_rule(rule: str, whole: Collection[str], given: Any, result: Any, name: str) -> Any:
    """`given` and `result`, with each factor sharded as by the first argument that shards it."""
    leaves, structure = tree_flatten((given, result))
    parts = re.split(r",|->", rule)
    labels = [_factors(text, x.ndim) for text, x in zip(parts, leaves, strict=False)]
    if len(parts) != len(leaves) or list(map(len, labels)) != [x.ndim for x in leaves]:
        raise ShardingError(
            f"{name}: the sharding_rule {rule!r} needs a factor for each dimension of "
            f"{[x.shape for x in leaves]}."
        )
    grouped = [factor for group in re.findall(r"\(([^()]*)\)", rule) for factor in group.split()]
    axes: dict[str, tuple[str, ...]] = dict.fromkeys(("*", *whole, *grouped), ())
    for x, factors in zip(leaves, labels, strict=True):
        for factor, names in zip(factors, padded(x.sharding.dims, x.ndim), strict=True):
            is_free = all(set(names).isdisjoint(taken) for taken in axes.values())
            if names and is_free and not factor.startswith("("):
                axes.setdefault(factor, names)
    mesh: Mesh = leaves[0].sharding.mesh
    return structure.unflatten(
        _described(x, NamedSharding(mesh, spec_of(tuple(axes.get(f, ()) for f in factors))))
        for x, factors in zip(leaves, labels, strict=True)
    )
