"""A function of pytrees, which may change them, as a tape of flat arrays. Both bridges use it."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from plax._interop.jax.changes import Change, Watch, overwrite
from plax._interop.jax.graphs import Graph, flatten, is_node
from plax._interop.jax.leaves import Skeleton, array_flags, in_class_of_jax, taken_apart
from plax._staging.functions import name_of
from plax.errors import ArgumentError
from txpr.lists import chosen
from txpr.passes.inline import inline
from txpr.passes.prune import prune
from txpr.tape import Tape
from txpr.types import Flags


class Flat(NamedTuple):
    """What a library's tracer makes of a flat function."""

    tape: Tape
    # Of the outputs.
    weak: Flags
    # The positions of the inputs that the function gives away.
    donated: tuple[int, ...] = ()


class _Write(NamedTuple):
    """A `Change`, without its arrays."""

    number: int
    skeleton: Skeleton
    removed_attributes: frozenset[str]
    # For each array, the input that it replaces. None unless that is all that changes.
    replaces: list[int] | None


class Traced(NamedTuple):
    """A function for one signature. The outputs are the result's arrays, then each write's."""

    flat: Flat
    result: Skeleton
    writes: list[_Write]
    # Whether a class that only JAX knows is among what the function returns or changes.
    gives_class_of_jax: bool

    def finish(self, outputs: Sequence[Any], as_keys: Callable[[Any], Any], given: Graph) -> Any:
        """Change the `given` arguments as the function does, and give its result."""
        remaining = iter(outputs)

        def filled(skeleton: Skeleton) -> Any:
            arrays = list(itertools.islice(remaining, len(skeleton.is_key)))
            return skeleton.filled(arrays, as_keys, given.objects if self.writes else ())

        result = filled(self.result)
        for number, skeleton, removed_attributes, _ in self.writes:
            overwrite(given.objects[number], filled(skeleton), removed_attributes)
        return result

    def check_pure(self, given: Graph, name: str) -> None:
        """A transform would make the change once, to its own copy, or with its traced arrays."""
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
    as_keys: Callable[[Any], Any],
    tracer: Callable[[Callable[..., list[Any]], Any], Flat],
    types: Any,
) -> Traced:
    """Have `tracer` record `fun` for inputs of some `types`, for the bridge called `name`."""
    skeletons: list[Skeleton] = []
    writes: list[_Write] = []
    classes: list[bool] = []

    def flat(*arrays: Any) -> list[Any]:
        args, kwargs = copy = arguments.filled(arrays, as_keys)
        watch = Watch(copy, f"{name}: {name_of(fun)}")
        result = fun(*args, **kwargs)
        changes = watch.changes()
        inputs = {id(x): i for i, x in enumerate(chosen(watch.graph.leaves, arguments.is_array))}
        # After a change, a node of the arguments that is returned must be the caller's own.
        nodes = {key: n for key, n in watch.numbers.items() if is_node(watch.graph.objects[n])}
        returned = flatten(result, nodes, len(watch.graph.objects)) if changes else flatten(result)
        outputs = []
        for graph in (returned, *(change.graph for change in changes)):
            found, skeleton = taken_apart(graph, array_flags(graph), name)
            outputs += found
            skeletons.append(skeleton)
            classes.extend(map(in_class_of_jax, graph.ancestors))
        writes.extend(_write(*pair, inputs) for pair in zip(changes, skeletons[1:], strict=True))
        return outputs

    recorded = tracer(flat, types)
    return _without_idle_writes(Traced(recorded, skeletons[0], writes, any(classes)))


def _write(change: Change, skeleton: Skeleton, inputs: dict[int, int]) -> _Write:
    replaces = [inputs[id(old)] for old in change.replaced or () if id(old) in inputs]
    is_plain = change.replaced and len(change.replaced) == len(replaces) == len(skeleton.is_key)
    return _Write(
        change.number, skeleton, change.removed_attributes, replaces if is_plain else None
    )


def _without_idle_writes(traced: Traced) -> Traced:
    """`nnx.jit` sets every variable, if only to the value that it had."""
    if not traced.writes:
        return traced
    tape, weak, donated = traced.flat
    plain = inline(tape)
    is_kept, writes = [True] * len(traced.result.is_key), []
    for write in traced.writes:
        count = len(write.skeleton.is_key)
        outputs = plain.outputs[len(is_kept) : len(is_kept) + count]
        is_idle = write.replaces is not None and all(
            output is plain.inputs[i] and i not in donated
            for output, i in zip(outputs, write.replaces, strict=True)
        )
        is_kept += [not is_idle] * count
        if not is_idle:
            writes.append(write)
    flat = Flat(prune(tape, tuple(is_kept)), tuple(chosen(weak, is_kept)), donated)
    return traced._replace(flat=flat, writes=writes)
