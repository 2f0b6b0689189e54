"""Trading time for memory in reverse mode."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lowering.runtime.pytrees import registry
from plax._base.tracebacks import public
from plax._core.coercion import as_array, wide_kinds
from plax._core.dispatch import apply, apply_all
from plax._core.operation import fresh
from plax._core.trace import current_trace
from plax._staging.functions import check_callable, wrapping
from plax._staging.selection import select_parameters
from plax._transforms.autodiff.checkpoint_cache import traced_call
from plax.errors import ArgumentError
from plax.tree_util import tree_map
from txpr.primitives.regions.checkpoint import Policy
from txpr.tape import Tape, definitions


def _as_policy(policy: Any, tape: Tape) -> Policy:
    if policy is None or isinstance(policy, Policy):
        return policy or Policy()
    # A function of JAX's form is asked about each operation, and its answers kept by name.
    bodies = [body for region, body in definitions(tape, with_costly=False) if region is body]
    ops = [op for body in bodies if body for op in body.ops]
    saved = [op for op in ops if policy(op.primitive, *(x.type for x in op.operands), **op.params)]
    labels = sorted({op.params["label"] for op in saved if op.name == "name"})
    names = {op.name for op in saved} - {"name"}
    if "all_gather" in {op.name for op in ops} - names:
        names -= {"reshape", "transpose"}  # which join its parts, and would keep them after all
    return Policy((("primitive", *sorted(names)), ("named", *labels)))


@public
def checkpoint(
    fun: Callable[..., Any] | None = None,
    *,
    prevent_cse: bool = True,
    policy: Callable[..., bool] | None = None,
    static_argnums: int | Sequence[int] = (),
    static_argnames: str | Sequence[str] = (),
) -> Callable[..., Any]:
    """A function whose inner values reverse mode computes again, instead of keeping them.

    This trades time for memory, and changes no result.

    Args:
        fun: The function. Without it, `checkpoint` gives a decorator.
        prevent_cse: Whether to stop XLA from merging the second computation with the first, which
            would keep the values after all. The body of a loop does not need it.
        policy: One of `plax.checkpoint_policies`, which names values to keep. None keeps only the
            arguments.
        static_argnums, static_argnames: The positions and the names of arguments that `fun` gets as
            they are. Elsewhere, floats and NumPy arrays become plax arrays.

    Returns:
        A function with the parameters and the result of `fun`.

    Examples:
        >>> import plax, plax.numpy as np
        >>> print(plax.grad(plax.checkpoint(lambda x: np.sin(np.sin(x))))(0.0))
        1.0
    """
    if fun is None:
        return functools.partial(
            checkpoint,
            prevent_cse=prevent_cse,
            policy=policy,
            static_argnums=static_argnums,
            static_argnames=static_argnames,
        )
    check_callable(fun, "checkpoint")
    if policy is not None and not callable(policy):
        raise ArgumentError(
            f"checkpoint: {policy!r:.60} is not a policy.\nPick one of plax.checkpoint_policies."
        )
    static = select_parameters(fun, "static", static_argnums, static_argnames)

    def recomputed(*args: Any, **kwargs: Any) -> Any:
        wide, fixed = wide_kinds(registry.flatten((args, kwargs))[0]), static.among(len(args))

        def enter(leaf: Any) -> Any:
            is_data = isinstance(leaf, float | complex | np.ndarray | np.generic)
            return as_array(leaf, "checkpoint", wide) if is_data else leaf

        args = tuple(x if i in fixed else tree_map(enter, x) for i, x in enumerate(args))
        kwargs = {
            key: x if key in static.names else tree_map(enter, x) for key, x in kwargs.items()
        }
        if current_trace() is None:
            return fun(*fresh(args), **fresh(kwargs))
        traced, operands = traced_call(fun, args, kwargs)
        params = {"saves": _as_policy(policy, traced.tape).terms, "prevent_cse": bool(prevent_cse)}
        outputs = apply_all("checkpoint", operands, (traced.tape,), params)
        return traced.outputs.rebuild(traced.written_back(outputs))

    return wrapping(fun, public(recomputed))


@public
def checkpoint_name(x: Any, name: str) -> Any:
    """Label values, so that a policy such as `save_only_these_names` can keep them.

    Args:
        x: A pytree of arrays, inside a function under `checkpoint`.
        name: The label.

    Returns:
        `x`, with the same values.
    """
    if not isinstance(name, str):
        raise ArgumentError(f"checkpoint_name: the name must be a string, got {name!r:.60}.")
    return tree_map(lambda leaf: apply("name", as_array(leaf, "checkpoint_name"), label=name), x)
