"""The structure of a pytree as JSON, in which classes have the names that users have given them."""

import base64
import collections
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from lowering.runtime.pytrees import PyTreeDef, registry
from plax._base.tracebacks import public
from plax.errors import ArgumentError

T = TypeVar("T")

_SEQUENCES: dict[str, type] = {"tuple": tuple, "list": list}
_MAPPINGS: dict[str, type] = {"dict": dict, "ordered dict": collections.OrderedDict}
_LEAF = registry.flatten(0)[1]
_BUILT_IN = {kind: name for name, kind in {**_SEQUENCES, **_MAPPINGS}.items()}


class _Registration(NamedTuple):
    kind: type
    name: str
    to_bytes: Callable[[Any], bytes]
    from_bytes: Callable[[bytes], Any]
    from_children: Callable[[Any, Sequence[Any]], Any] | None


_by_class: dict[type, _Registration] = {}
_by_name: dict[str, _Registration] = {}


@public
def register_pytree_node_serialization(
    nodetype: type[T],
    *,
    serialized_name: str,
    serialize_auxdata: Callable[[Any], bytes],
    deserialize_auxdata: Callable[[bytes], Any],
    from_children: Callable[[Any, Sequence[Any]], Any] | None = None,
) -> type[T]:
    """Let a class of pytree node be among the arguments and results of a serialized function.

    The process that reads the function must register a class under the same name.

    Args:
        nodetype: The class, which `plax.tree_util` must know too.
        serialized_name: Its name in the bytes.
        serialize_auxdata, deserialize_auxdata: From a node's static data to bytes, and back.
        from_children: Makes a node from what `deserialize_auxdata` gives and its children. By
            default, the function that the class was registered with as a pytree node does.

    Returns:
        `nodetype`.
    """
    name = "register_pytree_node_serialization"
    if earlier := _by_class.get(nodetype) or _by_name.get(serialized_name):
        raise ArgumentError(f"{name}: {earlier.kind} is registered already, as {earlier.name!r}.")
    if from_children is None and not registry.is_node(nodetype):
        raise ArgumentError(
            f"{name}: {nodetype} is not a pytree node.\nRegister it with plax.tree_util first."
        )
    _by_class[nodetype] = _by_name[serialized_name] = _Registration(
        nodetype, serialized_name, serialize_auxdata, deserialize_auxdata, from_children
    )
    return nodetype


@public
def register_namedtuple_serialization(nodetype: type[T], *, serialized_name: str) -> type[T]:
    """Let a named tuple be among the arguments and results of a serialized function.

    Args:
        nodetype: The class. Where the function is read, it must have the same fields in order.
        serialized_name: Its name in the bytes.

    Returns:
        `nodetype`.
    """
    if not isinstance(nodetype, type) or (names := getattr(nodetype, "_fields", None)) is None:
        raise ArgumentError(
            f"register_namedtuple_serialization: {nodetype!r:.60} is not a named tuple.\n"
            "Use register_pytree_node_serialization."
        )
    fields = " ".join(names)

    def checked(stored: bytes) -> None:
        # The arrays go by position, so other fields would get each other's.
        if stored.decode() != fields:
            raise ArgumentError(
                f"deserialize: {serialized_name!r} was written with the fields "
                f"({stored.decode()}), but now has ({fields})."
            )

    return register_pytree_node_serialization(
        nodetype,
        serialized_name=serialized_name,
        serialize_auxdata=lambda _: fields.encode(),
        deserialize_auxdata=checked,
        from_children=lambda _, children: nodetype(*children),
    )


def to_json(structure: PyTreeDef) -> dict[str, Any]:
    """`structure` as what `json` can write."""
    if (node := structure.node_data()) is None:
        return {"node": "leaf"}
    kind, static = node
    if kind is type(None):
        return {"node": "none"}
    children = list(map(to_json, structure.children()))
    if kind in _SEQUENCES.values():
        return {"node": _BUILT_IN[kind], "children": children}
    if kind in _MAPPINGS.values():
        flat = PyTreeDef.from_node_data_and_children(registry, node, [_LEAF] * len(children))
        keys = list(flat.unflatten(children))
        if odd := [key for key in keys if type(key) not in (str, int)]:
            raise ArgumentError(f"serialize: a key must be a string or an int, got {odd[0]!r:.60}.")
        return {"node": _BUILT_IN[kind], "keys": keys, "children": children}
    if kind not in _by_class:
        way = "namedtuple" if hasattr(kind, "_fields") else "pytree_node"
        raise ArgumentError(
            f"serialize: the class {kind.__qualname__} has no name to be written under.\n"
            f"Give it one with plax.export.register_{way}_serialization."
        )
    registered = _by_class[kind]
    data = base64.b64encode(registered.to_bytes(static)).decode()
    return {"node": "registered", "name": registered.name, "data": data, "children": children}


def from_json(node: dict[str, Any]) -> PyTreeDef:
    """The structure that `to_json` has described as `node`."""
    kind, children = node["node"], list(map(from_json, node.get("children", ())))
    if kind in ("leaf", "none"):
        return _LEAF if kind == "leaf" else registry.flatten(None)[1]
    if kind == "registered":
        return _registered_node(node["name"], base64.b64decode(node["data"]), children)
    leaves = [0] * len(children)
    if kind in _SEQUENCES:
        flat = _SEQUENCES[kind](leaves)
    else:
        flat = _MAPPINGS[kind](zip(node["keys"], leaves, strict=True))
    own = registry.flatten(flat)[1].node_data()
    return PyTreeDef.from_node_data_and_children(registry, own, children)


def _registered_node(name: str, data: bytes, children: Sequence[PyTreeDef]) -> PyTreeDef:
    if (registered := _by_name.get(name)) is None:
        raise ArgumentError(
            f"deserialize: no class is registered as {name!r}.\n"
            "Register it as it was where the function was serialized."
        )
    static = registered.from_bytes(data)
    if registered.from_children is None:
        return PyTreeDef.from_node_data_and_children(registry, (registered.kind, static), children)
    subtrees = [child.unflatten([0] * child.num_leaves) for child in children]
    return registry.flatten(registered.from_children(static, subtrees))[1]
