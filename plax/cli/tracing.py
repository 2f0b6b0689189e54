"""Tracing a function, with the names of its results and the forward pass of each gradient."""

import itertools
import math
import sys
from collections import Counter
from collections.abc import Callable
from traceback import walk_stack
from types import FrameType
from typing import NamedTuple

import plax
from plax._core.named_axes import axes_in_scope
from plax._core.trace import current_trace
from plax._core.trace_state import Kind, Relation
from plax._staging.functions import leaf_names
from plax._transforms.jit import cache as jit_cache
from plax.cli.errors import users_code
from plax.cli.transforms import Call
from txpr.passes import reverse
from txpr.source import Origin, Source, origin_of, users_frames
from txpr.tape import Tape

# The file and the line of each frame of a call stack.
_Chain = tuple[tuple[str, int], ...]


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


class OriginRecorder:
    """Gives each recorded operation its callers, and a step that is the same in every trace.

    A step is one visit of a line by one chain of calls. The chain includes plax's own frames, so
    that a derivative rule, which only some traces run, does not shift the count for what follows.
    """

    def __init__(self) -> None:
        self._steps: dict[tuple[_Chain, int], int] = {}

    def for_one_trace(self) -> Callable[[], Origin]:
        visits: Counter[_Chain] = Counter()

        def origin() -> Origin:
            frames = (frame for frame, _ in walk_stack(sys._getframe(1)))
            stack = list(itertools.takewhile(_is_within_trace, frames))
            users = users_frames(stack)
            if users:  # beyond them are the transforms, which differ from trace to trace
                del stack[stack.index(users[-1]) + 1 :]
            chain = tuple([(x.f_code.co_filename, x.f_lineno) for x in stack])
            visits[chain] += 1
            step = self._steps.setdefault((chain, visits[chain]), len(self._steps))
            callers = (
                Source(x.f_code.co_filename, x.f_lineno, x.f_code.co_name) for x in users[1:]
            )
            return Origin(tuple(callers)[::-1], (step,))

        return origin


def _is_within_trace(frame: FrameType) -> bool:
    """A jitted function's tape serves its later callers too, so it must not name the first."""
    return frame.f_globals.get("__name__") not in (__name__, jit_cache.__name__)


def trace(call: Call, recorder: OriginRecorder | None = None) -> Traced:
    passes: list[ForwardPass] = []
    token = reverse.listener.set(lambda x, count: passes.append(ForwardPass(x, count, _copies())))
    origin_token = origin_of.set(recorder.for_one_trace() if recorder else None)
    try:
        with users_code():
            tape, shapes = plax.make_tape(call.function, return_shape=True)(*call.args)
    finally:
        origin_of.reset(origin_token)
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
