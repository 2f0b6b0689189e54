"""Which values `plax.checkpoint` keeps for the backward pass. It computes the others again."""

from collections.abc import Callable, Iterable

from plax._base.tracebacks import public
from plax.errors import ArgumentError
from txpr.primitives.regions.checkpoint import Policy

__all__ = [
    "checkpoint_dots", "checkpoint_dots_with_no_batch_dims", "dots_saveable",
    "dots_with_no_batch_dims_saveable", "everything_saveable", "nothing_saveable",
    "offload_dot_with_no_batch_dims", "save_and_offload_only_these_names",
    "save_any_names_but_these", "save_anything_except_these_names", "save_from_both_policies",
    "save_only_these_names",
]  # fmt: skip


def _policy(kind: str, names: tuple[str, ...]) -> Policy:
    if not all(isinstance(name, str) for name in names):
        raise ArgumentError(f"a policy takes names as strings, one by one, got {names!r:.60}.")
    return Policy(((kind, *names),))


def _documented(policy: Policy, kept: str) -> Policy:
    """`policy`, with a docstring of its own for `help`."""
    doc = f"""The `policy` for `plax.checkpoint` that keeps {kept}.

    Args:
        primitive: The primitive of the operation that `checkpoint` asks about.
        *types, **params: The types of its operands, and its parameters.

    Returns:
        Whether its results are kept for the backward pass, and not computed again.
    """
    object.__setattr__(policy, "__doc__", doc)  # a policy is frozen
    return policy


nothing_saveable = _documented(Policy(), "nothing but the function's inputs")
everything_saveable = _documented(_policy("all_but", ()), "every value, and so saves no memory")
dots_saveable = checkpoint_dots = _documented(
    _policy("primitive", ("dot_general", "conv", "grouped_dot", "grouped_outer", "rounded_dot")),
    "matrix products and convolutions",
)
dots_with_no_batch_dims_saveable = checkpoint_dots_with_no_batch_dims = _documented(
    _policy("unbatched_dot", ()), "matrix products without batch axes, such as those with weights"
)


@public
def save_only_these_names(*names: str) -> Policy:
    """Make a policy that keeps only the values with certain names.

    Args:
        *names: Names that `checkpoint_name` has given to values.

    Returns:
        A `policy` for `plax.checkpoint`, which recomputes every other value.
    """
    return _policy("named", names)


@public
def save_any_names_but_these(*names: str) -> Policy:
    """Make a policy that keeps the named values, except those with certain names.

    Args:
        *names: Names from `checkpoint_name` whose values are to be recomputed.

    Returns:
        A `policy` for `plax.checkpoint`, which also recomputes every value that has no name.
    """
    return _policy("named_but", names)


@public
def save_anything_except_these_names(*names: str) -> Policy:
    """Make a policy that keeps every value, except those with certain names.

    Args:
        *names: Names from `checkpoint_name` whose values are to be recomputed.

    Returns:
        A `policy` for `plax.checkpoint`, which also keeps the values that have no name.
    """
    return _policy("all_but", names)


@public
def offload_dot_with_no_batch_dims(offload_src: str, offload_dst: str) -> Policy:
    """Make a policy that keeps matrix products without batch axes, on their own device.

    Args:
        offload_src, offload_dst: The kinds of memory between which JAX would move them. plax moves
            nothing, so this saves no more memory than `dots_with_no_batch_dims_saveable`.

    Returns:
        A `policy` for `plax.checkpoint`, which recomputes every other value.
    """
    return dots_with_no_batch_dims_saveable


@public
def save_and_offload_only_these_names(
    *,
    names_which_can_be_saved: Iterable[str],
    names_which_can_be_offloaded: Iterable[str],
    offload_src: str,
    offload_dst: str,
) -> Policy:
    """Make a policy that keeps the values with names from two lists, all on their own device.

    Args:
        names_which_can_be_saved, names_which_can_be_offloaded: Names that `checkpoint_name` has
            given to values. None may be in both.
        offload_src, offload_dst: The kinds of memory between which JAX would move the second sort.
            plax moves nothing.

    Returns:
        A `policy` for `plax.checkpoint`, which recomputes every other value.
    """
    saved, offloaded = tuple(names_which_can_be_saved), tuple(names_which_can_be_offloaded)
    if both := set(saved) & set(offloaded):
        raise ArgumentError(f"the names {sorted(both)} cannot be both saved and offloaded.")
    return _policy("named", saved + offloaded)


@public
def save_from_both_policies(
    policy_1: Callable[..., bool], policy_2: Callable[..., bool]
) -> Callable[..., bool]:
    """Combine two policies.

    Args:
        policy_1, policy_2: Policies of this module, or functions `(primitive, *types, **params)`
            that say whether to keep an operation's results.

    Returns:
        A `policy` for `plax.checkpoint`, which keeps a value if either of them does.
    """
    if isinstance(policy_1, Policy) and isinstance(policy_2, Policy):
        return Policy(policy_1.terms + policy_2.terms)
    return lambda *args, **params: policy_1(*args, **params) or policy_2(*args, **params)
