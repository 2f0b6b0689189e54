"""Tracing a function, with the names of its results and the forward pass of each gradient."""

import itertools
import math
import sys
from collections import Counter
from collections.abc import Callable, Mapping
from traceback import walk_stack
from types import FrameType
from typing import Any, NamedTuple

import plax
from plax._core.array import Array
from plax._core.named_axes import axes_in_scope
from plax._core.references import Ref, contents
from plax._core.trace import current_trace
from plax._core.trace_state import Kind, Relation
from plax._staging.functions import leaf_names
from plax._staging.signature import Signature
from plax._transforms.autodiff.checkpoint_cache import traced_call
from plax._transforms.jit.cache import TapeCache
from plax._transforms.jit.inspection import described_outputs
from plax._transforms.jit.references import PureCall
from plax.cli.errors import users_code
from plax.cli.transforms import Call
from txpr.passes import reverse
from txpr.source import Origin, Source, origin_of, users_frames
from txpr.tape import Tape

# How a line is reached: the user's calls, and the open traces of custom rules.
_Way = tuple[tuple[Source, ...], tuple[str, ...]]


class ForwardPass(NamedTuple):
    """The forward half of one reverse-mode derivative.

    The first `outputs` results of `tape` are the function's, and the rest are saved for the
    backward pass. `vmap` and `shard_map` around it make `copies` of each.
    """

    tape: Tape
    outputs: int
    copies: int


class WithChanges(NamedTuple):
    """A function's result, and by their names the arrays that it has put into its arguments."""

    result: Any
    changes: dict[str, Any]


class Traced(NamedTuple):
    """A function as `jit` compiles it, with references as values.

    The tape takes the `contents` of those that it touches before the arguments, and gives the new
    contents of those that it writes before the results.
    """

    tape: Tape
    output_names: list[str]
    # Those of `--transform`, and those that the function takes by itself.
    forward_passes: list[ForwardPass]
    contents: tuple[Array, ...] = ()
    # The positions of the `contents` that are written in place.
    overwritten: tuple[int, ...] = ()


def as_traced(tape: Tape) -> Traced:
    count = len(tape.outputs)
    return Traced(tape, ["result"] if count == 1 else [f"result.{i}" for i in range(count)], [])


class OriginRecorder:
    """Gives each recorded operation its callers, and a step that is the same in every trace.

    A step is one visit of a line by one chain of the user's calls. Visits within a derivative rule,
    which only some traces run, are counted apart, so that they do not shift those that follow.
    """

    def __init__(self) -> None:
        self._steps: dict[tuple[_Way, int], int] = {}

    def for_one_trace(self) -> Callable[[], Origin]:
        visits: Counter[_Way] = Counter()

        def origin() -> Origin:
            frames = (frame for frame, _ in walk_stack(sys._getframe(1)))
            users = users_frames(list(itertools.takewhile(_is_within_trace, frames)))
            lines = [Source(x.f_code.co_filename, x.f_lineno, x.f_code.co_name) for x in users]
            way = tuple(lines), _open_rules()
            visits[way] += 1
            step = self._steps.setdefault((way, visits[way]), len(self._steps))
            return Origin(tuple(reversed(lines[1:])), (step,))

        return origin


def _open_rules() -> tuple[str, ...]:
    """The names of the custom rules, and of their functions, that are being traced."""
    innermost = current_trace()
    traces = innermost.stack() if innermost else ()
    return tuple(x.name for x in traces if x.kind is Kind.CUSTOM)


def _is_within_trace(frame: FrameType) -> bool:
    """A tape that is kept serves its later callers too, so it must not name the first."""
    return all(frame.f_code is not x.__code__ for x in (trace, TapeCache.traced, traced_call))


def trace(
    call: Call, recorder: OriginRecorder | None, reference_names: Mapping[Ref, str]
) -> Traced:
    passes: list[ForwardPass] = []
    token = reverse.listener.set(lambda x, count: passes.append(ForwardPass(x, count, _copies())))
    origin_token = origin_of.set(recorder.for_one_trace() if recorder else None)
    try:
        with users_code():
            signature = Signature("make_tape", call.function, None, call.args, {}, is_abstract=True)
            traced = signature.trace(may_write=True)
    finally:
        origin_of.reset(origin_token)
        reverse.listener.reset(token)
    pure = PureCall.of(traced, (), (), ())
    uses = [use for use in traced.uses if not use.is_backward]
    written = []
    nameless = (f"reference.{i}" for i in itertools.count())
    for use, x in zip(uses, pure.traced.tape.inputs, strict=False):
        x.name = reference_names.get(use.target()) or next(nameless)
        written += [f"new.{x.name}"] if use.is_written else []
    names = [*written, *_result_names(described_outputs(traced))]
    held = tuple(contents(use.target()) for use in uses)
    return Traced(pure.traced.tape, names, passes, held, pure.donated)


def _result_names(shapes: Any) -> list[str]:
    result, changes = shapes if isinstance(shapes, WithChanges) else (shapes, {})
    names = leaf_names([("result", result), ("new", changes)])
    leaves = zip(names, plax.tree.leaves(shapes), strict=True)
    return [name for name, x in leaves if isinstance(x, plax.ShapeDtypeStruct)]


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
