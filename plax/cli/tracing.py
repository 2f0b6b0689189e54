"""Tracing a function, with the names of its results and the forward pass of each gradient."""

import math
from typing import NamedTuple

import plax
from plax._core.named_axes import axes_in_scope
from plax._core.trace import current_trace
from plax._core.trace_state import Kind, Relation
from plax._staging.functions import leaf_names
from plax.cli.errors import users_code
from plax.cli.transforms import Call
from txpr.passes import reverse
from txpr.tape import Tape


class ForwardPass(NamedTuple):
    """The forward half of one reverse-mode derivative.

    The first `outputs` results of `tape` are the function's, and the rest are saved for the
    backward pass. `vmap` and `shard_map` around it make `copies` of each.
    """

    tape: Tape
    outputs: int
    copies: int


class Traced(NamedTuple):
    tape: Tape
    output_names: list[str]
    # Those of `--transform`, and those that the function takes by itself.
    forward_passes: list[ForwardPass]


def as_traced(tape: Tape) -> Traced:
    count = len(tape.outputs)
    return Traced(tape, ["result"] if count == 1 else [f"result.{i}" for i in range(count)], [])


def trace(call: Call) -> Traced:
    passes: list[ForwardPass] = []
    token = reverse.listener.set(lambda x, count: passes.append(ForwardPass(x, count, _copies())))
    try:
        with users_code():
            tape, shapes = plax.make_tape(call.function, return_shape=True)(*call.args)
    finally:
        reverse.listener.reset(token)
    leaves = zip(leaf_names([("result", shapes)]), plax.tree.leaves(shapes), strict=True)
    return Traced(
        tape, [name for name, x in leaves if isinstance(x, plax.ShapeDtypeStruct)], passes
    )


def _copies() -> int:
    """The product of the sizes of the `vmap`s and `shard_map`s around what is being traced."""
    sizes = [axis.size for axis in axes_in_scope() if axis.is_of_mesh]
    innermost = current_trace()
    for outer in innermost.stack() if innermost else ():
        if outer.kind is Kind.VMAP:
            sizes += [
                x.array.shape[0] for x in outer.origins.values() if x.relation is Relation.LIKE
            ][:1]
    return math.prod(sizes)
