"""Flattening that keeps identity, over the pytree registries of both libraries.

A pytree forgets that two of its nodes are one object. A function that ties weights, or changes an
argument in place, depends on just that, so here a mutable node that is met again is a reference.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax

from lowering.runtime.pytrees import registry
from plax.errors import ArgumentError


class _RefStructure:
    """Stands for the structure of a `jax.Ref`, a mutable node whose one child is its value."""

    num_leaves = 1

    def unflatten(self, children: Sequence[Any]) -> Any:
        return jax.new_ref(*children)

    def node_data(self) -> tuple[type, None]:
        return jax.Ref, None


_REF = _RefStructure()

# None for a leaf, the number of an object that came earlier, or the structure of one node, whose
# children are the latest objects that have no parent yet.
Step: TypeAlias = Any


class Graph(NamedTuple):
    """A pytree as the steps that rebuild it, in post-order, with the object that each step makes.

    A reference is a position in `objects`, counted after any objects that were known beforehand.
    """

    steps: list[Step]
    objects: list[Any]
    leaves: list[Any]
    # The nodes around each leaf, from the outside in.
    ancestors: list[tuple[Any, ...]]


def is_node(x: Any) -> bool:
    kind = type(x)
    return bool(registry.is_node(kind) or jax.tree_util.default_registry.is_node(kind)) or is_ref(x)


def is_ref(x: Any) -> bool:
    return type(x) is jax.Ref or (isinstance(x, jax.core.Tracer) and isinstance(x, jax.Ref))


def is_mutable(node: Any) -> bool:
    options = getattr(node, "__dataclass_params__", None)
    return not (node is None or isinstance(node, tuple) or (options and options.frozen))


def children_of(node: Any) -> tuple[list[Any], Step]:
    """The children of a node, and the structure that rebuilds such a node from other children."""
    if is_ref(node):
        return [node[...]], _REF
    owner = registry if registry.is_node(type(node)) else jax.tree_util.default_registry
    answers = iter([False])  # it asks first about the node itself
    children, structure = owner.flatten(node, lambda *_: next(answers, True))
    return children, structure


def flatten(tree: Any, known: Mapping[int, int] | None = None, first: int = 0) -> Graph:
    """The graph of `tree`, whose own objects are numbered from `first`.

    `known` maps the `id` of earlier objects to their numbers. Those become references.
    """
    graph = Graph([], [], [], [])
    _visit(tree, (), graph, dict(known or {}), first)
    return graph


def _visit(
    x: Any, ancestors: tuple[Any, ...], graph: Graph, numbers: dict[int, int], first: int
) -> None:
    step: Step = numbers.get(id(x))
    if step is None and not is_node(x):
        graph.leaves.append(x)
        graph.ancestors.append(ancestors)
    elif step is None:
        if id(x) in map(id, ancestors):
            raise ArgumentError(
                f"a {type(x).__name__} holds itself, so it is not a pytree.\n"
                "Pass its arrays without the cycle, as nnx.split gives them."
            )
        (children, step), inside = children_of(x), (*ancestors, x)
        for child in children:
            _visit(child, inside, graph, numbers, first)
        if is_mutable(x):
            numbers[id(x)] = first + len(graph.steps)
    graph.steps.append(step)
    graph.objects.append(x)


def unflatten(steps: Sequence[Step], leaves: Iterable[Any], known: Sequence[Any] = ()) -> Any:
    """Undo `flatten`."""
    remaining, objects = iter(leaves), list(known)
    orphans: list[Any] = []
    for step in steps:
        if step is None:
            x = next(remaining)
        elif type(step) is int:
            x = objects[step]
        else:
            start = len(orphans) - step.num_leaves
            x = step.unflatten(orphans[start:])
            del orphans[start:]
        orphans.append(x)
        objects.append(x)
    return orphans[0]
