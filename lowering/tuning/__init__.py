"""Rewrites that give XLA a faster program for the same results, a file per idea.

Each is listed under the platforms where it has been measured to help.
"""

import functools
from collections.abc import Callable

from lowering.tuning.one_pass_norm import one_pass_norm
from lowering.tuning.one_per_row import one_per_row
from lowering.tuning.outer_product import outer_product
from lowering.tuning.weight_gradient import weight_gradient
from txpr.passes.rewrite import Rewrite, rewrite
from txpr.tape import Tape

_REWRITES: dict[str, dict[str, Rewrite]] = {
    "cpu": {
        "one_per_row": one_per_row,
        "outer_product": outer_product,
        "weight_gradient": weight_gradient,
        "one_pass_norm": one_pass_norm,
    },
}
# What takes the place of a rewrite in a program that XLA will partition.
_PARTITIONED: dict[Rewrite, Rewrite] = {
    weight_gradient: functools.partial(weight_gradient, as_matrices=False),
}


def _everywhere(rule: Rewrite, tape: Tape) -> Tape:
    return rewrite(tape, rule, functools.partial(_everywhere, rule))


def rewrites_for(platform: str, is_partitioned: bool) -> list[tuple[str, Callable[[Tape], Tape]]]:
    rules = _REWRITES.get(platform, {})
    if is_partitioned:
        rules = {name: _PARTITIONED.get(rule, rule) for name, rule in rules.items()}
    return [(name, functools.partial(_everywhere, rule)) for name, rule in rules.items()]
