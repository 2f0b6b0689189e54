"""Classes that `vmap` takes apart and puts together by rules of their own.

The rules run inside a `vmap` that maps no argument, and names its axis. There, the slice of an
array is a lookup by `axis_index`, and the whole of a result is an `all_gather`.
"""

import copy
import functools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from lowering.runtime.pytrees import registry
from plax import lax
from plax._base.absent import no_attribute
from plax._base.tracebacks import public
from plax._core.array import Array, is_traced
from plax._core.coercion import as_array
from plax._staging.functions import wrapping
from plax._transforms import vmap as mapping
from plax._transforms.mapped_axes import checked_axis
from plax.errors import ArgumentError, ShapeError
from txpr.lists import chosen, merge, others

__all__ = ["register_vmappable", "unregister_vmappable"]


class _Rules(NamedTuple):
    spec_type: type
    to_elt: Callable[..., Any]
    from_elt: Callable[..., Any]


_rules: dict[type, _Rules] = {}


@public
def register_vmappable(
    data_type: type,
    spec_type: type,
    axis_size_type: type,
    to_elt: Callable[..., Any],
    from_elt: Callable[..., Any],
    make_iota: Callable[..., Any] | None,
) -> None:
    """Have `vmap` map a class by rules, as for arrays whose axes have names.

    They apply in a call that has an instance among its arguments, or a spec among its axes. Such a
    `vmap` needs an `axis_size`, and has no `chunk_size`.

    Args:
        data_type: The class. Unless it is a pytree, its arrays must be in its attributes.
        spec_type: The class of what stands for it in `in_axes` and `out_axes`.
        axis_size_type, make_iota: Must be `int` and None.
        to_elt: A function `(slice_of, get_index, value, spec)` that gives one slice of `value`.
            `slice_of(array, axis)` gives that of an array, and `get_index()` its position.
        from_elt: A function `(whole_of, axis_size, slice, spec)` that gives the whole of a result.
            `whole_of(axis_size, array, axis)` gives that of an array.
    """
    if axis_size_type is not int or make_iota is not None:
        raise ArgumentError("register_vmappable: the size of an axis is an int, with no make_iota.")
    _rules[data_type] = _Rules(spec_type, to_elt, from_elt)
    mapping.with_registered_classes = _vmap


@public
def unregister_vmappable(data_type: type) -> None:
    """Undo `register_vmappable`.

    Args:
        data_type: The class. If it is not registered, nothing happens.
    """
    _rules.pop(data_type, None)
    if not _rules:
        mapping.with_registered_classes = None


def _is_registered(x: object) -> bool:
    return type(x) in _rules


def _is_spec(x: object) -> bool:
    return type(x) is not int and any(type(x) is own.spec_type for own in _rules.values())


def _map_with_specs(function: Callable[[Any, Any], Any], tree: Any, specs: Any) -> Any:
    """`function` of each leaf or instance in `tree`, and of its entry in the prefix `specs`."""
    given, prefix = registry.flatten(specs, lambda x: x is None or _is_spec(x))
    try:
        subtrees = prefix.flatten_up_to(tree)
    except ValueError as error:
        raise ArgumentError(f"vmap: the axes {specs!r:.80} do not match: {error}") from None
    mapped = []
    for spec, subtree in zip(given, subtrees, strict=True):
        leaves, structure = registry.flatten(subtree, _is_registered)
        mapped.append(structure.unflatten([function(x, spec) for x in leaves]))
    return prefix.unflatten(mapped)


def _slice_of(name: Hashable, x: Any, spec: Any) -> Any:
    if rules := _rules.get(type(x)):
        return rules.to_elt(
            functools.partial(_slice_of, name), lambda: lax.axis_index(name), x, spec
        )
    if spec is None:
        return x
    array, size = as_array(x, "vmap"), lax.axis_size(name)
    axis = checked_axis(spec, array.ndim, "in_axes", str(array.type))
    if array.shape[axis] != size:
        raise ShapeError(f"vmap: axis {axis} of {array.type} must have the axis_size, {size}.")
    return lax.dynamic_index_in_dim(array, lax.axis_index(name), axis, keepdims=False)


def _whole_of(name: Hashable, size: int, x: Any, spec: Any) -> Any:
    if rules := _rules.get(type(x)):
        return rules.from_elt(functools.partial(_whole_of, name), size, x, spec)
    if spec is None:
        return x
    array = as_array(x, "vmap")
    axis = checked_axis(spec, array.ndim + 1, "out_axes", "a result")
    return lax.all_gather(array, name, axis=axis)


def _taken_apart(tree: Any) -> tuple[list[Any], Callable[[list[Any]], Any]]:
    """The leaves of `tree` and of its instances' attributes, and what makes it of other leaves."""
    leaves, structure = registry.flatten(tree)
    is_instance = list(map(_is_registered, leaves))
    instances = chosen(leaves, is_instance)
    if not instances:
        return leaves, structure.unflatten
    parts, join = _taken_apart((others(leaves, is_instance), list(map(vars, instances))))

    def put_together(new: list[Any]) -> Any:
        rest, attributes = join(new)
        copies = list(map(copy.copy, instances))
        for instance, own in zip(copies, attributes, strict=True):
            vars(instance).update(own)
        return structure.unflatten(merge(is_instance, copies, rest))

    return parts, put_together


def _vmap(
    vmap: Callable[..., Any],
    fun: Callable[..., Any],
    in_axes: Any,
    out_axes: Any,
    axis_name: Hashable,
    axis_size: int | None,
) -> Callable[..., Any]:
    """`vmap` of `fun`, which knows nothing of the rules, with them."""
    in_axes = tuple(in_axes) if isinstance(in_axes, list) else in_axes
    has_specs = any(map(_is_spec, registry.flatten((in_axes, out_axes), _is_spec)[0]))
    plain = None if has_specs else vmap(fun, in_axes, out_axes, axis_name, axis_size)
    name = "vmap" if axis_name is None else axis_name

    def mapped(*args: Any, **kwargs: Any) -> Any:
        leaves = registry.flatten((args, kwargs), _is_registered)[0]
        if plain is not None and not any(map(_is_registered, leaves)):
            return plain(*args, **kwargs)
        if axis_size is None:
            raise ArgumentError("vmap: needs an axis_size to map a class that has rules.")
        finish: list[Callable[[list[Array]], Any]] = []

        def whole_arrays() -> list[Array]:
            own, named = _map_with_specs(
                functools.partial(_slice_of, name), (args, kwargs), (in_axes, 0)
            )
            result = fun(*own, **named)
            whole = _map_with_specs(functools.partial(_whole_of, name, axis_size), result, out_axes)
            parts, put_together = _taken_apart(whole)
            flags = list(map(is_traced, parts))
            finish.append(lambda arrays: put_together(merge(flags, arrays, others(parts, flags))))
            return chosen(parts, flags)

        arrays = vmap(wrapping(fun, whole_arrays), (), None, name, axis_size)()
        return finish[0](arrays)

    return wrapping(fun, public(mapped))


def __getattr__(name: str) -> Any:
    raise no_attribute(__name__, name)
