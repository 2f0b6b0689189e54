"""Tracing a function of pytrees, which may mutate them, to a tape of flat arrays.

`from_jax` and `to_jax` both do this, and differ only in whose tracer records the flat function.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from plax._interop.jax.graphs import Graph, flatten, is_node
from plax._interop.jax.leaves import Skeleton, array_flags, in_jax_only_class, split_arrays
from plax._interop.jax.mutations import ArgumentWatch, Change, overwrite
from plax._staging.functions import name_of
from plax.errors import ArgumentError
from txpr.lists import chosen
from txpr.passes.inline import inline
from txpr.passes.prune import prune
from txpr.tape import Tape
from txpr.types import Flags


class FlatFunction(NamedTuple):
    """A function from arrays to arrays, as the tracer of plax or of JAX has recorded it."""

    tape: Tape
    # Whether each output is weakly typed.
    weak: Flags
    # The positions of the inputs that the function donates.
    donated: tuple[int, ...] = ()


class _Write(NamedTuple):
    """A `Change` to make after each call, with the arrays that the tape then gives for it."""

    number: int
    skeleton: Skeleton
    removed_attributes: frozenset[str]
    # For each array, the position of the input that it replaces. None if more than arrays change.
    replaces: list[int] | None


class Traced(NamedTuple):
    """A function of pytrees, traced for one signature.

    The outputs of its tape are the arrays of the result, and then those of each write.
    """

    flat: FlatFunction
    result: Skeleton
    writes: list[_Write]
    # Whether a class that only JAX knows is among what the function returns or changes.
    returns_jax_only_class: bool

    def finish(self, outputs: Sequence[Any], as_keys: Callable[..., Any], given: Graph) -> Any:
        """From the tape's `outputs`, mutate the `given` arguments and build the result."""
        remaining = iter(outputs)

        def filled(skeleton: Skeleton) -> Any:
            arrays = list(itertools.islice(remaining, len(skeleton.generators)))
            return skeleton.filled(arrays, as_keys, given.objects if self.writes else ())

        result = filled(self.result)
        for number, skeleton, removed_attributes, _ in self.writes:
            overwrite(given.objects[number], filled(skeleton), removed_attributes)
        return result

    def check_pure(self, given: Graph, name: str) -> None:
        """Raise if the function mutates its arguments, which is not allowed under a transform.

        The change would be made only once, to the transform's own copy, or with traced arrays.
        """
        if self.writes:
            node = given.objects[self.writes[0].number]
            raise ArgumentError(
                f"{name}: {self.flat.tape.name} changes a {type(node).__name__} among its "
                "arguments, and under a transform that change would be lost.\n"
                "Call it outside of transforms, or have it return the new state."
            )


def trace(
    fun: Callable[..., Any],
    name: str,
    arguments: Skeleton,
    as_keys: Callable[..., Any],
    tracer: Callable[[Callable[..., list[Any]], Any], FlatFunction],
    types: Any,
) -> Traced:
    """Record `fun` with `tracer`, on a copy of the `arguments` whose arrays have these `types`.

    `as_keys` makes the tracing library's keys of uint32 words, and `name` is for error messages.
    """
    skeletons: list[Skeleton] = []
    writes: list[_Write] = []
    classes: list[bool] = []

    def flat(*arrays: Any) -> list[Any]:
        args, kwargs = copy = arguments.filled(arrays, as_keys)
        watch = ArgumentWatch(copy, f"{name}: {name_of(fun)}")
        result = fun(*args, **kwargs)
        changes = watch.changes()
        inputs = {id(x): i for i, x in enumerate(chosen(watch.graph.leaves, arguments.is_array))}
        # After a change, a node of the arguments that is returned must be the caller's own.
        nodes = {key: n for key, n in watch.numbers.items() if is_node(watch.graph.objects[n])}
        returned = flatten(result, nodes, len(watch.graph.objects)) if changes else flatten(result)
        outputs = []
        for graph in (returned, *(change.graph for change in changes)):
            found, skeleton = split_arrays(graph, array_flags(graph), name)
            outputs += found
            skeletons.append(skeleton)
            classes.extend(map(in_jax_only_class, graph.ancestors))
        writes.extend(_write(*pair, inputs) for pair in zip(changes, skeletons[1:], strict=True))
        return outputs

    recorded = tracer(flat, types)
    return _without_noop_writes(Traced(recorded, skeletons[0], writes, any(classes)))


def _write(change: Change, skeleton: Skeleton, inputs: dict[int, int]) -> _Write:
    replaces = [inputs[id(old)] for old in change.replaced or () if id(old) in inputs]
    is_plain = change.replaced and len(change.replaced) == len(replaces) == len(skeleton.generators)
    return _Write(
        change.number, skeleton, change.removed_attributes, replaces if is_plain else None
    )


def _without_noop_writes(traced: Traced) -> Traced:
    """Drop the writes that only put an input back, as `nnx.jit` does for every variable."""
    if not traced.writes:
        return traced
    tape, weak, donated = traced.flat
    plain = inline(tape)
    is_kept, writes = [True] * len(traced.result.generators), []
    for write in traced.writes:
        count = len(write.skeleton.generators)
        outputs = plain.outputs[len(is_kept) : len(is_kept) + count]
        is_noop = write.replaces is not None and all(
            output is plain.inputs[i] and i not in donated
            for output, i in zip(outputs, write.replaces, strict=True)
        )
        is_kept += [not is_noop] * count
        if not is_noop:
            writes.append(write)
    flat = FlatFunction(prune(tape, tuple(is_kept)), tuple(chosen(weak, is_kept)), donated)
    return traced._replace(flat=flat, writes=writes)
