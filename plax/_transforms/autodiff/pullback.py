"""The derivative at a point, as the functions that `linearize` and `vjp` return."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from lowering.runtime.pytrees import registry
from plax._base.tracebacks import public
from plax._core.array import Array, alias, from_literal
from plax._core.backward_state import as_state, from_state
from plax._core.dispatch import apply_tape
from plax._core.references import Ref, contents, store
from plax._staging.arguments import enter_leaves
from plax._transforms.autodiff.differentiable import Differentiable
from plax.errors import ArgumentError
from plax.tree_util import Partial, register_pytree_node, register_static
from txpr.errors import mismatch
from txpr.lists import chosen, split_list, spread
from txpr.passes import reverse as reverse_mode
from txpr.passes.prune import prune
from txpr.tape import Tape
from txpr.types import Flags, describe


class _Marker:
    """A value that says something by its class alone."""

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self)

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


@register_static
class GradValue(_Marker):
    """For `with_refs`: the cotangent of this argument is to be returned."""


@register_static
class DontWant(_Marker):
    """For `with_refs`: the cotangent of this argument is not to be computed."""


@register_static
class GradRef(_Marker):
    """What a pullback returns for a cotangent that it has added to a reference."""


@register_static
class DidntWant(_Marker):
    """What a pullback returns for a cotangent that was not wanted."""


@register_static
class NotNeeded(_Marker):
    """Stands in a pullback's `args_res` for an argument that it does not read."""


class _LinearMap:
    """The static part of a derivative. Its tape takes saved values, and then tangents.

    The saved values are residuals, and then the arguments that are `reread`. The tangents of the
    `point`'s backward states come before those of its arguments, and the tangents of all its
    `state` after those of its result.
    """

    def __init__(self, linear: Tape, point: Differentiable, reread: Flags) -> None:
        self._linear, self.reread = linear, reread
        self.arguments, self._result = point.arguments, point.result
        self._states = sum(use.is_backward for use in point.state)
        first = len(point.traced.captured)
        # The positions of the arguments that are references, and have been written.
        self._written = [use.input - first for use in point.state if not use.is_backward]
        self._saved = len(linear.inputs) - self._states - sum(self.arguments.has_tangent)

    @functools.cached_property
    def _backward(self) -> Tape:
        return reverse_mode.backward(self._linear, self._saved)

    @public
    def push_forward(self, saved: Sequence[Array], *tangents: Any) -> Any:
        given = self.arguments.flatten_tangents(tangents, "linearize: tangents")
        return self._result.unflatten_tangents(apply_tape(self._linear, [*saved, *given]))

    def pull_back(
        self, saved: Sequence[Array], refs: Sequence[Ref], sinks: Sequence[Any], cotangent: Any
    ) -> Any:
        """The cotangents of the arguments, each of which goes where its entry in `sinks` says.

        `refs` are the references that backward rules use.
        """
        types, expected = tuple(x.type for x in saved), self._linear.input_types[: self._saved]
        if types != expected:
            raise ArgumentError(
                f"vjp: the pullback needs the residuals {describe(expected)}, "
                f"got {describe(types)}."
            )
        given = self._result.flatten_tangents(cotangent, "vjp: cotangent", are_cotangents=True)
        given += [as_state(contents(ref)) for ref in refs]
        for position in self._written:  # as the function wrote to it, its cotangent passes through
            sink, own = sinks[position], self.arguments.types[position]
            given.append(contents(sink) if isinstance(sink, Ref) else from_literal(own, 0))
        is_wanted = chosen(
            [type(sink) is not DontWant for sink in sinks], self.arguments.has_tangent
        )
        tape = self._backward
        if not all(is_wanted):
            tape = prune(tape, (*[True] * len(refs), *is_wanted))
        states, wanted = split_list(apply_tape(tape, [*saved, *given]), len(refs))
        for ref, state in zip(refs, states, strict=True):
            store(ref, from_state(state, contents(ref)))
        leaves = self.arguments.tangent_leaves(spread(is_wanted, wanted, None))
        return self.arguments.structure.unflatten(
            [self._delivered(i, *pair) for i, pair in enumerate(zip(leaves, sinks, strict=True))]
        )

    def _delivered(self, position: int, cotangent: Any, sink: Any) -> Any:
        if type(sink) is not Ref:
            return DidntWant() if type(sink) is DontWant else cotangent
        if position in self._written:
            store(sink, cotangent)
        elif type(cotangent) is Array:
            sink.addupdate(cotangent)
        return GradRef()


class Pullback:
    """What `vjp` returns: a function from a cotangent of the result to those of the arguments.

    It is a pytree of the values that it keeps, so it can pass through `jit` and `vmap`.

    Attributes:
        args_res: For each argument, that argument if the pullback reads it, and otherwise a
            `NotNeeded`; for a pytree, a tuple over its leaves. An entry may be dropped to free its
            memory, and put back before the call.
        opaque_residuals: The other values that it keeps.
    """

    def __init__(
        self, linear: _LinearMap, args_res: list[Any], opaque_residuals: list[Any], refs: list[Ref]
    ) -> None:
        self._linear, self._refs = linear, refs
        self.args_res, self.opaque_residuals = args_res, opaque_residuals

    @public
    def __call__(self, *cotangents: Any) -> Any:
        return self._pull_into([None] * len(self._linear.reread), *cotangents)

    @public
    def with_refs(self, *destinations: Any) -> Partial:
        """A pullback that adds cotangents to references, as for gradient accumulation.

        Args:
            *destinations: A pytree like each argument of the function. A leaf is a reference to add
                to, `plax.ad.GradValue()` to have the cotangent returned, or `plax.ad.DontWant()`.

        Returns:
            A function of the result's cotangent. In what it returns, a `GradRef` stands for a
            cotangent that went to a reference, and a `DidntWant` for one that was not wanted.
        """
        arguments = self._linear.arguments
        sinks, structure = registry.flatten(
            destinations, lambda x: type(x) in (GradValue, DontWant)
        )
        if structure != arguments.structure:
            raise ArgumentError(
                f"with_refs: the destinations must have the structure of the arguments, "
                f"{arguments.structure}, got {structure}."
            )
        for sink, own in zip(sinks, arguments.types, strict=True):
            if type(sink) is Ref and own.is_inexact and sink.type.plain is not own.plain:
                raise mismatch(sink.shape, own.shape)(
                    f"with_refs: cannot add a cotangent {own} to a reference to {sink.type}."
                )
        sinks = [x if type(x) in (Ref, DontWant) else None for x in sinks]
        return Partial(Pullback._pull_into, self, sinks)

    @public
    def _pull_into(self, sinks: Sequence[Any], *cotangents: Any) -> Any:
        if len(cotangents) != 1:
            raise ArgumentError(
                f"vjp: the pullback takes one cotangent, got {len(cotangents)}.\n"
                "For a result that is a tuple, pass one tuple."
            )
        leaves = registry.flatten(self.args_res, lambda x: type(x) is NotNeeded)[0]
        if len(leaves) != len(self._linear.reread):
            raise ArgumentError(
                f"vjp: args_res has {len(leaves)} leaves, but the function's arguments had "
                f"{len(self._linear.reread)}.\nPut back those that were dropped."
            )
        saved = [*self.opaque_residuals, *chosen(leaves, self._linear.reread)]
        arrays = enter_leaves(saved, "vjp", lambda: ["args_res"] * len(saved))
        return self._linear.pull_back(arrays, self._refs, sinks, cotangents[0])

    def _flatten(self) -> tuple[tuple[Any, ...], _LinearMap]:
        return (self.args_res, self.opaque_residuals, self._refs), self._linear


register_pytree_node(Pullback, Pullback._flatten, lambda linear, rest: Pullback(linear, *rest))


def pullback_of(
    linear: Tape, point: Differentiable, opaque: list[Array], reread: Flags
) -> Pullback:
    """The pullback for a `linear` tape that takes `opaque` values and the `reread` arguments."""
    kept = [alias(x) for x in chosen(point.primals, reread)]  # safe from later assignments
    leaves = spread(reread, kept, NotNeeded())
    trees = point.arguments.structure.children()
    groups = split_list(leaves, *(tree.num_leaves for tree in trees))
    args_res = [
        group[0] if tree.num_nodes == tree.num_leaves == 1 else group
        for tree, group in zip(trees, groups, strict=False)
    ]
    refs = [use.ref for use in point.state if use.is_backward and use.ref is not None]
    return Pullback(_LinearMap(linear, point, reread), args_res, opaque, refs)


class _Linearized(NamedTuple):
    result: Any
    aux: Any
    linear: Tape
    # What the linear tape takes first: these values, and then the arguments that it rereads.
    opaque: list[Array]
    reread: Flags


def _linearized(point: Differentiable) -> _Linearized:
    parts = reverse_mode.linearize(point.tape_to_reverse, point.perturbed, point.differentiated)
    result, aux, residuals = point.run(prune(parts.forward))
    captured = point.traced.captured
    of_captured, of_arguments = split_list(parts.reread, len(captured))
    opaque = [*residuals, *map(alias, chosen(captured, of_captured))]
    return _Linearized(result, aux, parts.linear, opaque, of_arguments)


def push_forward_at(point: Differentiable) -> tuple[Any, Any, Callable[..., Any]]:
    """The result, the auxiliary value, and the derivative as a function of tangents."""
    result, aux, linear, opaque, reread = _linearized(point)
    saved = [*opaque, *map(alias, chosen(point.primals, reread))]
    return result, aux, Partial(_LinearMap(linear, point, reread).push_forward, saved)


def pull_back_at(point: Differentiable) -> tuple[Any, Any, Pullback]:
    """The result, the auxiliary value, and the derivative as a function of a cotangent."""
    point = point.with_state(backward=True)
    result, aux, linear, opaque, reread = _linearized(point)
    return result, aux, pullback_of(linear, point, opaque, reread)
