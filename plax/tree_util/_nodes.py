"""Registering classes as nodes of pytrees."""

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
    """Make a class a pytree node, so that transforms and `tree_map` look inside its objects.

    Args:
        nodetype: The class. Its subclasses are not registered with it, and registering it twice is
            an error.
        flatten_func: A function from an object to `(children, static)`. The children are pytrees.
            The static data is part of the structure. It must be hashable, and `jit` compiles again
            when it changes.
        unflatten_func: A function `(static, children)` that rebuilds an object. It must accept any
            children, since transforms pass traced arrays and placeholders.
        flatten_with_keys_func: Like `flatten_func`, but with a pair `(key, child)` for each child.
            Without it, paths name the children by `FlattenedIndexKey`.

    Examples:
        >>> import plax
        >>> class Box:
        ...     def __init__(self, value):
        ...         self.value = value
        >>> plax.tree_util.register_pytree_node(
        ...     Box, lambda box: ([box.value], None), lambda _, children: Box(*children)
        ... )
        >>> plax.tree.map(abs, Box(-3)).value
        3
    """
    registry.register_node(nodetype, flatten_func, unflatten_func, flatten_with_keys_func)


def register_pytree_node_class(cls: _Class) -> _Class:
    """A class decorator that makes a pytree node of a class that can flatten itself.

    Args:
        cls: A class with a method `tree_flatten()`, which returns `(children, static)`, and a class
            method `tree_unflatten(static, children)`. See `register_pytree_node` for both.

    Returns:
        The same class.

    Examples:
        >>> import plax
        >>> @plax.tree_util.register_pytree_node_class
        ... class Quantity:
        ...     def __init__(self, value, unit):
        ...         self.value, self.unit = value, unit
        ...
        ...     def tree_flatten(self):
        ...         return [self.value], self.unit
        ...
        ...     @classmethod
        ...     def tree_unflatten(cls, unit, children):
        ...         return cls(*children, unit)
        >>> slope = plax.grad(lambda q: q.value**2)(Quantity(3.0, "m"))
        >>> print(slope.value, slope.unit)
        6.0 m
    """
    methods: Any = cls
    register_pytree_node(cls, methods.tree_flatten, methods.tree_unflatten)
    return cls


def register_pytree_with_keys(
    nodetype: type,
    flatten_with_keys: Callable[[Any], tuple[Iterable[tuple[Any, Any]], Hashable]],
    unflatten_func: Callable[[Any, Any], Any],
    flatten_func: Callable[[Any], tuple[Iterable[Any], Hashable]] | None = None,
) -> None:
    """Make a class a pytree node whose children have names in paths and in error messages.

    Args:
        nodetype: The class, as for `register_pytree_node`.
        flatten_with_keys: A function from an object to `(pairs, static)`, with a pair
            `(key, child)` for each child. A key is usually a `GetAttrKey`, `DictKey` or
            `SequenceKey`.
        unflatten_func: A function `(static, children)` that rebuilds an object.
        flatten_func: A faster function that gives the same children without keys, for when no path
            is needed. By default the keys are dropped from `flatten_with_keys`.
    """

    def without_keys(node: Any) -> tuple[list[Any], Hashable]:
        pairs, static = flatten_with_keys(node)
        return [child for _, child in pairs], static

    register_pytree_node(nodetype, flatten_func or without_keys, unflatten_func, flatten_with_keys)


def register_pytree_with_keys_class(cls: _Class) -> _Class:
    """A class decorator that makes a pytree node of a class that flattens itself with keys.

    Args:
        cls: A class with a method `tree_flatten_with_keys()`, a class method
            `tree_unflatten(static, children)`, and perhaps `tree_flatten()`. See
            `register_pytree_with_keys` for each.

    Returns:
        The same class.
    """
    methods: Any = cls
    plain = getattr(cls, "tree_flatten", None)
    register_pytree_with_keys(cls, methods.tree_flatten_with_keys, methods.tree_unflatten, plain)
    return cls


def register_static(cls: _Class) -> _Class:
    """Make a class a pytree node without leaves, so that its objects pass through `jit`.

    An object is then part of the tree's structure, and `jit` compiles once for each distinct one.

    Args:
        cls: A class whose objects are hashable, compare by value and do not change.

    Returns:
        The same class, so that this can be a decorator.

    Examples:
        >>> import dataclasses, plax
        >>> @plax.tree_util.register_static
        ... @dataclasses.dataclass(frozen=True)
        ... class Config:
        ...     mode: str
        >>> f = plax.jit(lambda x, config: 2 * x if config.mode == "double" else x)
        >>> print(f(3, Config("double")))
        6
    """
    register_pytree_with_keys(cls, lambda node: ((), node), lambda node, _: node)
    return cls


def static(**kwargs: Any) -> Any:
    """Declare a field of a dataclass that `register_dataclass` is to treat as static.

    Args:
        **kwargs: Passed to `dataclasses.field`, such as `default`.

    Returns:
        A field whose metadata has `"static": True`.
    """
    return dataclasses.field(
        **{**kwargs, "metadata": {"static": True, **(kwargs.get("metadata") or {})}}
    )


def is_tree_node(typ: type) -> bool:
    """Whether the objects of a class are pytree nodes.

    Args:
        typ: A class, not an object of it.

    Returns:
        True for tuple, list, dict, the type of None, named tuples and registered classes.
    """
    return bool(registry.is_node(typ))


@public
def register_dataclass(
    nodetype: _Class,
    data_fields: Sequence[str] | None = None,
    meta_fields: Sequence[str] | None = None,
    drop_fields: Sequence[str] = (),
) -> _Class:
    """Make a dataclass a pytree node. Each field is either a child or static.

    Args:
        nodetype: A dataclass, or any class whose constructor takes the named fields as keywords.
            For the second kind, both lists are required.
        data_fields: The names of the fields that are children, such as arrays.
        meta_fields: The names of the static fields, whose values must be hashable. If both lists
            are None, the static fields are those with `metadata={"static": True}`, as from
            `plax.tree.static`, and the rest are children.
        drop_fields: The names of fields to leave out. They take their defaults when an object is
            rebuilt.

    Returns:
        The same class, so that this can be a decorator.

    Examples:
        >>> import dataclasses, plax
        >>> @plax.tree_util.register_dataclass
        ... @dataclasses.dataclass
        ... class Layer:
        ...     weight: float
        ...     name: str = plax.tree.static(default="dense")
        >>> plax.tree.map(lambda x: 2 * x, Layer(1.5))
        Layer(weight=3.0, name='dense')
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
    """A `functools.partial` that is a pytree, so that it can be an argument of a jitted function.

    Its leaves are those of the bound arguments. The function is static, so a different function
    compiles again and different arrays do not.

    Args:
        func: The function to call.
        *args, **keywords: Pytrees to bind as its first arguments, and by name.

    Examples:
        >>> import plax, plax.numpy as np
        >>> add_one = plax.tree_util.Partial(np.add, 1.0)
        >>> print(plax.jit(lambda f, x: f(x))(add_one, 2.0))
        3.0
    """

    def __new__(cls, func: Callable[..., Any], /, *args: Any, **keywords: Any) -> Self:
        # Python would merge the two, and so make leaves of what a plain partial holds.
        if isinstance(func, functools.partial) and not isinstance(func, Partial):
            func = _Opaque(func)
        return super().__new__(cls, func, *args, **keywords)


@dataclasses.dataclass(frozen=True, eq=False)
class _Opaque:
    """A wrapper that hides a `functools.partial` from being merged, and compares equal to it."""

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
    cls: type,
    keys: Callable[[Any], Iterable[Any]],
    constructor_args: Callable[[Any], tuple[Any, ...]],
) -> None:
    """Register a subclass of dict that `cls(*constructor_args(x), items)` rebuilds."""

    def with_keys(mapping: Any) -> tuple[list[tuple[Any, Any]], Hashable]:
        order = tuple(keys(mapping))
        return [(DictKey(key), mapping[key]) for key in order], (constructor_args(mapping), order)

    def unflatten(static: Any, values: Any) -> Any:
        return cls(*static[0], zip(static[1], values, strict=True))

    register_pytree_with_keys(cls, with_keys, unflatten)


_register_mapping(OrderedDict, list, lambda _: ())
_register_mapping(defaultdict, sorted, lambda mapping: (mapping.default_factory,))
