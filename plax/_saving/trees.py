"""The containers of a pytree as JSON, and a name for each leaf."""

import enum
import re
from collections import OrderedDict, defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from lowering.runtime.pytrees import FlattenedIndexKey, SequenceKey, registry
from plax.errors import CheckpointError

_SEQUENCES = {"list": list, "tuple": tuple}
_MAPPINGS = {"dict": dict, "ordered_dict": OrderedDict}
# The values that JSON lacks or would round: each type's tag, and its way to text and back.
_AS_TEXT: dict[type, tuple[str, Any, Any]] = {
    int: ("int", hex, lambda text: int(text, 16)),
    float: ("float", float.hex, float.fromhex),
    bytes: ("bytes", bytes.hex, bytes.fromhex),
}


def encode_value(value: Any) -> Any:
    """The JSON for a key of a dict, or for a leaf that is not a tensor."""
    if type(value) is tuple:
        return list(map(encode_value, value))
    if type(value) in _AS_TEXT:
        tag, to_text, _ = _AS_TEXT[type(value)]
        return {tag: to_text(value)}
    return value


def decode_value(data: Any) -> Any:
    if isinstance(data, list):
        return tuple(map(decode_value, data))
    if isinstance(data, dict):
        [(tag, text)] = data.items()
        return {tag: from_text for tag, _, from_text in _AS_TEXT.values()}[tag](text)
    return data


def _plain(key: Any) -> Any:
    """`key` as a built-in value, which `load` can make again without importing its class."""
    if key is None or type(key) in (bool, str, *_AS_TEXT):
        return key
    if isinstance(key, tuple):
        return tuple(map(_plain, key))
    if isinstance(key, np.generic):
        return _plain(key.item())
    if isinstance(key, enum.Enum):
        return key.name
    if re.search(r" at 0x|frozenset\(", repr(key)):
        raise CheckpointError(
            f"the key {key!r} may have another name in the next run.\nUse a string or a number."
        )
    return str.__str__(key) if isinstance(key, str) else repr(key)


def _key_in(entry: Any) -> Any:
    """The index, dict key or attribute name in one entry of a key path."""
    return next((getattr(entry, x) for x in ("idx", "key", "name") if hasattr(entry, x)), entry)


def flatten_named(tree: Any) -> tuple[Any, dict[str, Any]]:
    """The containers of `tree` as JSON, and its leaves by distinct names, in flattening order."""
    leaves: dict[str, Any] = {}

    def outline(node: Any, path: tuple[Any, ...]) -> Any:
        if node is None:
            return None
        found = registry.flatten_one_level_with_keys(node)
        if found is None:
            name = free_name(path, leaves)
            leaves[name] = node
            return name
        pairs = list(found[0])
        if isinstance(node, tuple) and found[1] is type(node):  # jaxlib 0.10 misnames its fields
            pairs = list(zip(type(node)._fields, node, strict=True))  # type: ignore[attr-defined]
        keys = [_plain(_key_in(entry)) for entry, _ in pairs]
        parts = [outline(child, (*path, key)) for key, (_, child) in zip(keys, pairs, strict=True)]
        if len(set(keys)) < len(keys):
            return {"tuple": parts}
        by_key = dict(zip(keys, parts, strict=True))
        if type(node) in (dict, defaultdict):  # which flatten in another order than their own
            return {"dict": [[encode_value(key), by_key[key]] for key in map(_plain, node)]}
        is_numbered = all(isinstance(x, SequenceKey | FlattenedIndexKey) for x, _ in pairs)
        if is_numbered and type(node) is not OrderedDict:
            return {"list" if type(node) is list else "tuple": parts}
        return {"ordered_dict": [[encode_value(key), part] for key, part in by_key.items()]}

    return outline(tree, ()), leaves


def free_name(path: tuple[Any, ...], taken: Mapping[str, Any]) -> str:
    """The dotted name for the leaf at `path`, with a suffix if that name is `taken`."""
    dotted = ".".join(map(str, path)).encode(errors="backslashreplace").decode()
    name = stem = dotted or "value"
    count = 1
    while name in taken or name == "__metadata__":  # which safetensors keeps for itself
        count += 1
        name = f"{stem}~{count}"
    return name


def unflatten_named(outline: Any, leaves: Mapping[str, Any]) -> Any:
    """The tree of built-in containers that an `outline` from `flatten_named` describes."""
    if outline is None:
        return None
    if isinstance(outline, str):
        return leaves[outline]
    [(tag, parts)] = outline.items()
    if tag in _SEQUENCES:
        return _SEQUENCES[tag](unflatten_named(part, leaves) for part in parts)
    return _MAPPINGS[tag]((decode_value(key), unflatten_named(part, leaves)) for key, part in parts)
