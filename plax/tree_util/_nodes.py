"""Making a class a node of pytrees."""

import dataclasses
import functools
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Self, TypeVar

from lowering.runtime.pytrees import (
    DictKey,
    registry,
)
from plax._base.tracebacks import public
from plax.errors import ArgumentError

_Class = TypeVar("_Class", bound=type)


@public
def register_pytree_node(
    nodetype: type,
    flatten_func: Callable[[Any], tuple[Iterable[Any], Hashable]],
    unflatten_func: Callable[[Any, Any], Any],
    flatten_with_keys_func: Callable[[Any], tuple[Iterable[Any], Hashable]] | None = None,
) -> None:
    """Make a class a node: it flattens to `(children, static)`, and is rebuilt from the reverse."""
    registry.register_node(nodetype, flatten_func, unflatten_func, flatten_with_keys_func)


def register_pytree_node_class(cls: _Class) -> _Class:
    """Make a node of a class that has `tree_flatten` and the class method `tree_unflatten`."""
    methods: Any = cls
    register_pytree_node(cls, methods.tree_flatten, methods.tree_unflatten)
    return cls


def register_pytree_with_keys(
    nodetype: type,
    flatten_with_keys: Callable[[Any], tuple[Iterable[tuple[Any, Any]], Hashable]],
    unflatten_func: Callable[[Any, Any], Any],
    flatten_func: Callable[[Any], tuple[Iterable[Any], Hashable]] | None = None,
) -> None:
    """As `register_pytree_node`, where each child comes after the key by which paths name it."""

    def without_keys(node: Any) -> tuple[list[Any], Hashable]:
        pairs, static = flatten_with_keys(node)
        return [child for _, child in pairs], static

    register_pytree_node(nodetype, flatten_func or without_keys, unflatten_func, flatten_with_keys)


def register_pytree_with_keys_class(cls: _Class) -> _Class:
    """Make a node of a class that has `tree_flatten_with_keys` and `tree_unflatten`."""
    methods: Any = cls
    plain = getattr(cls, "tree_flatten", None)
    register_pytree_with_keys(cls, methods.tree_flatten_with_keys, methods.tree_unflatten, plain)
    return cls


def register_static(cls: _Class) -> _Class:
    """Make a hashable class a node without leaves, so that its objects pass through `jit`."""
    register_pytree_with_keys(cls, lambda node: ((), node), lambda node, _: node)
    return cls


def static(**kwargs: Any) -> Any:
    """A `dataclasses.field` that `register_dataclass` takes as a meta field."""
    return dataclasses.field(
        **{**kwargs, "metadata": {**(kwargs.get("metadata") or {}), "static": True}}
    )


def is_tree_node(typ: type) -> bool:
    """Whether objects of this class are nodes."""
    return bool(registry.is_node(typ))


@public
def register_dataclass(
    nodetype: _Class,
    data_fields: Sequence[str] | None = None,
    meta_fields: Sequence[str] | None = None,
    drop_fields: Sequence[str] = (),
) -> _Class:
    """Make a dataclass, or a class whose constructor takes the named fields, a node.

    By default, `metadata={"static": True}` marks a meta field.
    """
    if not dataclasses.is_dataclass(nodetype):
        if data_fields is None or meta_fields is None:
            raise ArgumentError(
                f"register_dataclass: {nodetype.__name__} is not a dataclass.\n"
                "Name its data_fields and meta_fields."
            )
        registry.register_dataclass_node(nodetype, list(data_fields), list(meta_fields))
        return nodetype
    fields = [
        field
        for field in dataclasses.fields(nodetype)
        if field.init and field.name not in drop_fields
    ]
    if data_fields is None and meta_fields is None:
        meta_fields = [field.name for field in fields if field.metadata.get("static")]
        data_fields = [field.name for field in fields if field.name not in meta_fields]
    data, meta = list(data_fields or ()), list(meta_fields or ())
    if sorted(data + meta) != sorted(field.name for field in fields):
        raise ArgumentError(
            f"register_dataclass: data_fields and meta_fields must together name each field of "
            f"{nodetype.__name__} once, got {data} and {meta}."
        )
    registry.register_dataclass_node(nodetype, data, meta)
    return nodetype


class Partial(functools.partial[Any]):
    """`functools.partial` as a pytree, whose leaves are those of its arguments."""

    def __new__(cls, func: Callable[..., Any], /, *args: Any, **keywords: Any) -> Self:
        # Python would merge the two, and so make leaves of what a plain partial holds.
        if isinstance(func, functools.partial) and not isinstance(func, Partial):
            func = _Opaque(func)
        return super().__new__(cls, func, *args, **keywords)


@dataclasses.dataclass(frozen=True, eq=False)
class _Opaque:
    """A partial function that is no instance of `partial`, and yet equal to it."""

    __wrapped__: Callable[..., Any]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__wrapped__(*args, **kwargs)

    def __eq__(self, other: object) -> bool:
        return self.__wrapped__ is (other.__wrapped__ if isinstance(other, _Opaque) else other)

    def __hash__(self) -> int:
        return hash(self.__wrapped__)


register_pytree_node(
    Partial,
    lambda partial: ((partial.args, partial.keywords), partial.func),
    lambda function, children: Partial(function, *children[0], **children[1]),
)


def _register_mapping(
    cls: type, keys: Callable[[Any], Iterable[Any]], maker: Callable[[Any], tuple[Any, ...]]
) -> None:
    def with_keys(mapping: Any) -> tuple[list[tuple[Any, Any]], Hashable]:
        order = tuple(keys(mapping))
        return [(DictKey(key), mapping[key]) for key in order], (maker(mapping), order)

    def unflatten(static: Any, values: Any) -> Any:
        return cls(*static[0], zip(static[1], values, strict=True))

    register_pytree_with_keys(cls, with_keys, unflatten)


_register_mapping(OrderedDict, list, lambda _: ())
_register_mapping(defaultdict, sorted, lambda mapping: (mapping.default_factory,))
