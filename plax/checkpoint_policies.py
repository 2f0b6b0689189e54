"""Which values `plax.checkpoint` keeps for the backward pass. It computes the others again."""

from collections.abc import Callable

from plax._base.tracebacks import public
from plax.errors import ArgumentError
from txpr.primitives.regions.checkpoint import Policy

__all__ = [
    "checkpoint_dots", "checkpoint_dots_with_no_batch_dims", "dots_saveable",
    "dots_with_no_batch_dims_saveable", "everything_saveable", "nothing_saveable",
    "save_any_names_but_these", "save_anything_except_these_names", "save_from_both_policies",
    "save_only_these_names",
]  # fmt: skip


def _of_names(kind: str, names: tuple[str, ...]) -> Policy:
    if not all(isinstance(name, str) for name in names):
        raise ArgumentError(f"a policy takes names as strings, one by one, got {names!r:.60}.")
    return Policy(((kind, *names),))


nothing_saveable = Policy()
everything_saveable = _of_names("all_but", ())
dots_saveable = checkpoint_dots = _of_names("primitive", ("dot_general", "conv"))
dots_with_no_batch_dims_saveable = checkpoint_dots_with_no_batch_dims = _of_names(
    "unbatched_dot", ()
)


@public
def save_only_these_names(*names: str) -> Policy:
    """Keep the values that `checkpoint_name` gave one of `names`."""
    return _of_names("named", names)


@public
def save_any_names_but_these(*names: str) -> Policy:
    """Keep the values that `checkpoint_name` gave another name."""
    return _of_names("named_but", names)


@public
def save_anything_except_these_names(*names: str) -> Policy:
    """Keep every value but those that `checkpoint_name` gave one of `names`."""
    return _of_names("all_but", names)


@public
def save_from_both_policies(
    policy_1: Callable[..., bool], policy_2: Callable[..., bool]
) -> Callable[..., bool]:
    """Keep what either policy does."""
    if isinstance(policy_1, Policy) and isinstance(policy_2, Policy):
        return Policy(policy_1.terms + policy_2.terms)
    return lambda *args, **params: policy_1(*args, **params) or policy_2(*args, **params)
