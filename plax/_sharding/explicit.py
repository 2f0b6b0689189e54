"""JAX's explicit sharding, as constraints: the compiler shards what the program does not."""

import functools
from collections.abc import Callable
from typing import Any

from plax._base.tracebacks import public
from plax._sharding.constraints import with_shardings
from plax._staging.functions import check_callable, wrapping


@public
def reshard(xs: Any, out_shardings: Any) -> Any:
    """Give arrays other shardings: at once, or inside a transform by a constraint.

    Args:
        xs: A pytree of arrays.
        out_shardings: A sharding, a `PartitionSpec` on the current mesh, or a pytree prefix of
            those. None leaves an array as it is.

    Returns:
        A pytree like `xs`, with the same values.

    Examples:
        >>> import plax, plax.numpy as np
        >>> with plax.set_mesh(plax.make_mesh((2,), ("model",))):
        ...     w = plax.reshard(np.ones((4, 6)), plax.P(None, "model"))
        >>> w.sharding.shard_shape(w.shape)
        (4, 3)
    """
    return with_shardings(xs, out_shardings, "reshard")


@public
def auto_axes(
    f: Callable[..., Any] | None = None, /, *, axes: Any = None, out_sharding: Any = None
) -> Any:
    """A function whose result gets a given sharding. The compiler shards all that is inside.

    Args:
        f: The function. Without it, `auto_axes` gives a decorator.
        axes: Changes nothing, as plax leaves every axis to the compiler.
        out_sharding: The sharding of the result, in the forms that `reshard` takes.

    Returns:
        A function like `f`, which also takes `out_sharding` as a keyword for one call.

    Examples:
        >>> import plax, plax.numpy as np
        >>> gram = plax.sharding.auto_axes(lambda x: x @ x.T)
        >>> with plax.set_mesh(plax.make_mesh((2,), ("data",))):
        ...     print(gram(np.ones((4, 3)), out_sharding=plax.P("data")).sharding.spec)
        P('data')
    """
    if f is None:
        return functools.partial(auto_axes, axes=axes, out_sharding=out_sharding)
    check_callable(f, "auto_axes")

    def call(*args: Any, out_sharding: Any = out_sharding, **kwargs: Any) -> Any:
        return with_shardings(f(*args, **kwargs), out_sharding, "auto_axes: out_sharding")

    return wrapping(f, public(call))


@public
def explicit_axes(
    f: Callable[..., Any] | None = None, /, *, axes: Any = None, in_sharding: Any = None
) -> Any:
    """A function whose positional arguments first get given shardings.

    Args:
        f: The function. Without it, `explicit_axes` gives a decorator.
        axes: Changes nothing, as plax leaves every axis to the compiler.
        in_sharding: The shardings of the tuple of arguments, in the forms that `reshard` takes.

    Returns:
        A function like `f`, which also takes `in_sharding` as a keyword for one call.
    """
    if f is None:
        return functools.partial(explicit_axes, axes=axes, in_sharding=in_sharding)
    check_callable(f, "explicit_axes")

    def call(*args: Any, in_sharding: Any = in_sharding, **kwargs: Any) -> Any:
        return f(*with_shardings(args, in_sharding, "explicit_axes: in_sharding"), **kwargs)

    return wrapping(f, public(call))
