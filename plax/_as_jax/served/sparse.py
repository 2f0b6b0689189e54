"""`jax.experimental.sparse`, as far as holding a sparse array and making it dense.

Libraries import it whether or not a program uses it. Computing with one is refused.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, Self

import plax.numpy as xp
from plax import tree_util, vmap
from plax._as_jax.placeholders import no_attribute, refuse, serve_placeholders
from plax._as_jax.registry import serve
from plax._core.array import Array
from plax._core.static_arguments import as_ints
from plax.errors import ShapeError
from txpr.types import DType, Shape

_SPARSE = "jax.experimental.sparse"
serve_placeholders(
    _SPARSE,
    """BCSR COO CSC CSR bcoo_broadcast_in_dim bcoo_concatenate bcoo_dot_general
    bcoo_fromdense bcoo_multiply_dense bcoo_multiply_sparse bcoo_reduce_sum bcoo_reshape
    bcoo_squeeze bcoo_sum_duplicates bcoo_todense bcoo_transpose bcoo_update_layout empty eye
    random_bcoo todense""",
)


@serve(_SPARSE)
def sparsify(f: Callable[..., Any], use_tracer: bool = False) -> Callable[..., NoReturn]:
    """As a decorator, this runs on import. So it is the decorated function that refuses."""

    @functools.wraps(f)
    def sparsified(*args: Any, **kwargs: Any) -> NoReturn:
        refuse(f"{_SPARSE}.sparsify")

    return sparsified


class _SparseClass(type):
    def __getattr__(cls, name: str) -> NoReturn:
        raise no_attribute(f"{_SPARSE}.{cls.__name__}.{name}")


@serve(_SPARSE)
class JAXSparse(metaclass=_SparseClass):
    """The base of sparse arrays."""

    def __getattr__(self, name: str) -> NoReturn:
        raise no_attribute(f"{_SPARSE}.{type(self).__name__}.{name}")

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        refuse(f"computing with a {_SPARSE}.{type(self).__name__}")

    __array__ = __bool__ = __eq__ = __getitem__ = __neg__ = __matmul__ = __rmatmul__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = _refuse


def _scattered(data: Array, indices: Array, shape: Shape) -> Array:
    """Zeros of `shape`, to which each entry of `data` is added at its row of `indices`."""
    if indices.ndim > 2:
        batched = (xp.broadcast_to(x, (shape[0], *x.shape[1:])) for x in (data, indices))
        dense: Array = vmap(functools.partial(_scattered, shape=shape[1:]))(*batched)
        return dense
    # The leading axis gives an entry a place even if it has no sparse axes.
    where = xp.zeros(len(indices), indices.dtype), *indices.T
    return xp.zeros((1, *shape), data.dtype).at[where].add(data, mode="drop")[0]


@serve(_SPARSE)
@tree_util.register_pytree_node_class
class BCOO(JAXSparse):
    """Entries with their coordinates. Those at one place add up, and one out of range is padding.

    The array's axes are those of a batch, then the sparse ones, then those of each entry.
    """

    def __init__(
        self,
        args: tuple[Any, Any],
        *,
        shape: Sequence[int],
        indices_sorted: bool = False,
        unique_indices: bool = False,
    ) -> None:
        self.data, self.indices = map(xp.asarray, args)
        self.shape = as_ints(shape, "BCOO")
        self.indices_sorted, self.unique_indices = indices_sorted, unique_indices
        if self.indices.ndim < 2 or self.data.shape[self.n_batch :] != (
            self.nse,
            *self.shape[self.n_batch + self.n_sparse :],
        ):
            raise ShapeError(
                f"BCOO: the data {self.data.type} and the indices {self.indices.type} do not make "
                f"an array of shape {self.shape}."
            )

    @property
    def dtype(self) -> DType:
        return self.data.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nse(self) -> int:
        """The number of stored entries, in each element of the batch."""
        return self.indices.shape[-2]

    @property
    def n_batch(self) -> int:
        return self.indices.ndim - 2

    @property
    def n_sparse(self) -> int:
        return self.indices.shape[-1]

    def todense(self) -> Array:
        return _scattered(self.data, self.indices, self.shape)

    def tree_flatten(self) -> tuple[Any, Any]:
        return (self.data, self.indices), (self.shape, self.indices_sorted, self.unique_indices)

    @classmethod
    def tree_unflatten(cls, static: Any, children: Any) -> Self:
        made = object.__new__(cls)  # the children need not be arrays
        made.data, made.indices = children
        made.shape, made.indices_sorted, made.unique_indices = static
        return made
