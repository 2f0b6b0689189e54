"""Finding how a function mutates its arguments, and repeating that at each call.

It is traced on a copy of them. Each node that it changes there is an extra result of the tape, and
after every call the caller's own node takes on the contents of that result.
"""

import collections
from typing import Any, NamedTuple

from plax._interop.jax.graphs import Graph, Step, children_of, flatten, is_mutable, is_node, is_ref
from plax._interop.jax.leaves import ARRAYS
from plax._interop.jax.snapshots import SCALARS, Snapshot, attributes_of, is_same, set_attributes
from plax.errors import ArgumentError


class Change(NamedTuple):
    """The contents of a mutated node. `number` is its position in `Graph.objects`."""

    number: int
    graph: Graph
    removed_attributes: frozenset[str]
    # The old arrays, if the whole change is that other arrays replaced them.
    replaced: list[Any] | None


class _Node(NamedTuple):
    value: Any
    children: list[Any]
    structure: Step
    attributes: dict[str, Any]


def _read(x: Any) -> _Node:
    return _Node(x, *children_of(x), attributes_of(x))


class ArgumentWatch:
    """The state of a function's arguments before a call, to compare with theirs after it."""

    def __init__(self, arguments: Any, name: str) -> None:
        self._name = name
        self.graph = graph = flatten(arguments)
        self.numbers = {
            id(x): number
            for number, (x, step) in enumerate(zip(graph.objects, graph.steps, strict=True))
            if type(step) is not int and (is_mutable(x) if step else isinstance(x, ARRAYS))
        }
        self._nodes = {id(x): _read(x) for x in graph.objects if is_node(x)}
        static_data = [node.structure.node_data()[1] for node in self._nodes.values()]
        self._outside = Snapshot([*graph.leaves, *static_data])

    def changes(self) -> list[Change]:
        """The nodes that have been mutated since. A change outside the pytree is an error."""
        if (changed := self._outside.changed()) is not None:
            raise self._refusal(f"a {type(changed).__name__}")
        found = []
        for identity, before in self._nodes.items():
            if identity not in self.numbers:
                continue
            now = _read(before.value)
            self._check_attributes(before, now)
            if not self._is_unchanged(before, now):
                others = {key: n for key, n in self.numbers.items() if key != identity}
                graph = flatten(now.value, others, len(self.graph.objects))
                removed = frozenset(before.attributes.keys() - now.attributes.keys())
                found.append(Change(self.numbers[identity], graph, removed, _replaced(before, now)))
        return found

    def _is_unchanged(self, before: _Node, now: _Node) -> bool:
        return before.structure == now.structure and all(
            map(self._is_equivalent, now.children, before.children)
        )

    def _is_equivalent(self, new: Any, old: Any) -> bool:
        """Whether a child is as it was, allowing for classes that flatten to fresh containers."""
        if is_same(new, old):
            return True
        if id(new) in self.numbers or not is_node(new) or not is_node(old):
            return False
        return self._is_unchanged(_read(old), _read(new))

    def _check_attributes(self, before: _Node, now: _Node) -> None:
        """Raise if an attribute has changed that the node's class leaves out when it flattens."""
        for name, value in now.attributes.items():
            is_new = not is_same(value, before.attributes.get(name))
            if is_new and isinstance(value, (*ARRAYS, *SCALARS)):
                is_static = isinstance(value, SCALARS) and now.structure != before.structure
                if not is_static and not any(is_same(value, x) for x in flatten(now.value).leaves):
                    raise self._refusal(f"{type(now.value).__name__}.{name}")

    def _refusal(self, what: str) -> ArgumentError:
        return ArgumentError(
            f"{self._name} changes {what} among its arguments, which is no part of a pytree, so "
            "later calls could not do the same.\n"
            "Return the new value, or keep it in a dict, a list or a registered class."
        )


def _replaced(before: _Node, now: _Node) -> list[Any] | None:
    if before.structure != now.structure:
        return None
    pairs = [pair for pair in zip(before.children, now.children, strict=True) if not is_same(*pair)]
    are_arrays = all(isinstance(x, ARRAYS) for pair in pairs for x in pair)
    return [old for old, _ in pairs] if are_arrays else None


def overwrite(node: Any, new: Any, removed_attributes: frozenset[str]) -> None:
    """Make `node` hold what `new`, of the same class, does."""
    if is_ref(node):
        node[...] = new[...]
        return
    if isinstance(node, collections.OrderedDict):
        node.clear()
    if isinstance(node, dict):  # whose keys keep their order, though flattening sorts them
        for key in node.keys() - new.keys():
            del node[key]
        node.update(new)
    elif isinstance(node, list | collections.deque):
        node.clear()
        node.extend(new)
    set_attributes(node, attributes_of(new), removed_attributes)
