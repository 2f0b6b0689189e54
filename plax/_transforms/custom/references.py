"""A call of a function that has a rule of its own, and uses references.

A rule is traced when it is needed, and so cannot touch the caller's references. The call is made to
another custom function instead, a pure one, which lends each reference its contents for as long as
the user's function or rule runs, and gives the new contents beside the result.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

from lowering.runtime.pytrees import registry
from plax._core.abstract import SymbolicZero
from plax._core.array import Array, from_literal
from plax._core.backward_state import as_state, backward_state, from_state
from plax._core.dtypes import float0
from plax._core.references import ClosedOverByRuleError, Ref, Slot, contents, holding, lent, store
from plax._core.trace import Trace
from plax._core.trace_state import Kind
from plax._staging.arguments import enter_leaves
from plax._staging.functions import leaf_names, name_of, named_arguments
from plax._staging.references import Use, are_references, check_not_returned, uses_of
from plax._staging.selection import Selection
from plax._staging.tree_errors import is_pair
from plax.errors import ArgumentError
from plax.tree_util import tree_map
from txpr.lists import chosen, merge, others
from txpr.types import ArrayType

Function = Callable[..., Any]

# The functions whose rules are being tried out. A rule often calls its own function.
being_probed: ContextVar[tuple[Function, ...]] = ContextVar("being_probed", default=())


def _as_array(tangent: Any) -> Any:
    """A tangent or a cotangent, with zeros for a symbolic zero."""
    if isinstance(tangent, SymbolicZero) and tangent.dtype != float0:
        return from_literal(ArrayType(tangent.shape, tangent.dtype), 0)
    return tangent


@contextlib.contextmanager
def _lending(refs: Sequence[Ref], arrays: Sequence[Array]) -> Iterator[dict[Ref, Slot]]:
    # Their backward states go nowhere: the rules of what a rule calls give no first derivative.
    states = list(map(backward_state, refs))
    with lent([*refs, *states], [*arrays, *(from_literal(x.type, 0) for x in states)]) as slots:
        yield dict(zip(refs, slots, strict=False))


class ReferenceCall:
    """One call of `fun`, and the pure function and rules that stand for it.

    The pure function takes the same arguments, with contents for the references among those that
    are differentiated, and closes over the contents of any others. It has one more argument, a
    pair: the contents of the arguments that are written, and the backward states of the references
    that a backward rule uses. It gives `(result, contents of all that are written, those states)`.
    """

    def __init__(
        self, transform: str, fun: Function, nondiff: Selection, args: Sequence[Any]
    ) -> None:
        self._subject, self._fun = f"{transform}({name_of(fun)})", fun
        self._is_nondiff = [i in nondiff.among(len(args)) for i in range(len(args))]
        self.nondiff_argnums = chosen(range(len(args)), self._is_nondiff)
        self._nondiff = chosen(args, self._is_nondiff)
        leaves, self._structure = registry.flatten(tuple(others(args, self._is_nondiff)))
        names = leaf_names(others(named_arguments(fun, args, {}), self._is_nondiff))
        self._is_ref = are_references(leaves, self._subject, lambda: names)
        self._passed: list[Ref] = chosen(leaves, self._is_ref)
        self._arrays = enter_leaves(
            others(leaves, self._is_ref), transform, lambda: others(names, self._is_ref)
        )
        # What trying the function and its rule shows: the other references that they use, with
        # their contents; those that they write; and those that a backward rule uses.
        self._closed_over: dict[Ref, Array] = {}
        self._written: list[Ref] = []
        self._backward: list[Ref] = []

    def _primals(self, at_references: Sequence[Any], like: Any = None) -> Any:
        """The differentiated arguments, or a tree `like` them, with other leaves for references."""
        rest = self._arrays if like is None else others(self._leaves(like), self._is_ref)
        return self._structure.unflatten(merge(self._is_ref, at_references, rest))

    def _leaves(self, tree: Any) -> list[Any]:
        leaves: list[Any] = self._structure.flatten_up_to(tree)
        return leaves

    def _arguments(self, nondiff: Sequence[Any], primals: Sequence[Any]) -> list[Any]:
        return merge(self._is_nondiff, nondiff, primals)

    def call_plainly(self) -> Any:
        """Call the function without its rule."""
        result = self._fun(*self._arguments(self._nondiff, self._primals(self._passed)))
        check_not_returned(self._subject, result)
        return result

    @contextlib.contextmanager
    def _probing(self) -> Iterator[list[Use]]:
        """Record the block only to learn which references it uses. The list has them afterwards."""
        found: list[Use] = []
        token = being_probed.set((*being_probed.get(), self._fun))
        try:
            with Trace(name_of(self._fun), "custom", Kind.CHECKPOINT) as trace:
                trace.context.is_staging = True
                try:
                    yield found
                except ClosedOverByRuleError:  # by the rule of a function around this one
                    raise
                except Exception:  # it fails again if the call or a derivative needs it
                    pass
                found += [use for use in uses_of(trace)[0] if not use.is_backward]
        finally:
            being_probed.reset(token)

    def probe(self, try_rule: Callable[[], object]) -> None:
        """Learn which references the function uses, and which its rule does in `try_rule`."""
        with self._probing() as uses:
            self.call_plainly()
            try_rule()
        touched = [use.target() for use in uses]
        self._closed_over = {ref: contents(ref) for ref in touched if ref not in self._passed}
        self._written = chosen(touched, [use.is_written for use in uses])

    def _lending(self, passed: Sequence[Array]) -> contextlib.AbstractContextManager[Any]:
        """Give the references their contents at the call. Those of the arguments are `passed`."""
        refs = [*self._passed, *self._closed_over]
        return _lending(refs, [*passed, *self._closed_over.values()])

    def _separated(self, args: Sequence[Any]) -> tuple[list[Any], tuple[Any, ...], Any]:
        """The arguments of the pure function: the nondiff ones, the primals, and the states."""
        *own, (_, states) = args
        return chosen(own, self._is_nondiff), tuple(others(own, self._is_nondiff)), states

    def _last_contents(self, slots: dict[Ref, Slot]) -> list[Array]:
        return [slots[ref].contents for ref in self._written]

    def pure_function(self) -> Function:
        def function(*args: Any) -> Any:
            nondiff, primals, states = self._separated(args)
            with self._lending(chosen(self._leaves(primals), self._is_ref)) as slots:
                result = self._fun(*self._arguments(nondiff, self._primals(self._passed, primals)))
                check_not_returned(self._subject, result)
                return result, self._last_contents(slots), states

        function.__name__ = name_of(self._fun)
        return function

    def run(self, pure: Function) -> Any:
        """Call the `pure` custom function, store what it has written, and give the result."""
        states = list(map(backward_state, self._backward))
        passed_on = [contents(ref) for ref in self._written if ref in self._passed]
        args = self._arguments(self._nondiff, self._primals(list(map(contents, self._passed))))
        result, written, last = pure(*args, (passed_on, list(map(contents, states))))
        for ref, x in zip([*self._written, *states], [*written, *last], strict=True):
            store(ref, x)
        return result

    def try_jvp(self, rule: Function) -> None:
        zeros = [holding(from_literal(ref.type, 0)) for ref in self._passed]
        rule(*self._nondiff, self._primals(self._passed), self._primals(zeros))

    def pure_jvp(self, rule: Function) -> Function:
        """The rule of the pure function. The user's gets a reference for the tangent of each."""

        def jvp(*args: Any) -> Any:
            *nondiff, (*primals, _), (*tangents, _) = args
            given = map(_as_array, chosen(self._leaves(tuple(tangents)), self._is_ref))
            of_refs = [holding(dx) if type(dx) is Array else dx for dx in given]
            with self._lending(chosen(self._leaves(tuple(primals)), self._is_ref)) as slots:
                pair = rule(
                    *nondiff,
                    self._primals(self._passed, tuple(primals)),
                    self._primals(of_refs, tuple(tangents)),
                )
            if not is_pair(pair):
                return pair
            tangent_of = dict(zip(self._passed, of_refs, strict=True))
            last = [
                contents(dx) if type(dx := tangent_of.get(x)) is Ref else from_literal(x.type, 0)
                for x in self._written
            ]
            return (pair[0], self._last_contents(slots), []), (pair[1], last, [])

        return jvp

    def try_vjp(self, fwd: Function, bwd: Function, marked: Function | None) -> None:
        primals = self._primals(self._passed)
        shown = tree_map(lambda x: marked(x, True), primals) if marked else primals
        result, residuals = fwd(*self._arguments(self._nondiff, shown))
        with self._probing() as uses:
            bwd(*self._nondiff, residuals, result)
        self._backward = [use.target() for use in uses]

    def pure_forward(self, fwd: Function, marked: Function | None) -> Function:
        """The forward rule of the pure function. Under `symbolic_zeros`, leaves are `marked`."""

        def forward(*args: Any) -> Any:
            nondiff, primals, states = self._separated(args)
            passed, shown = chosen(self._leaves(primals), self._is_ref), self._passed
            if marked:
                shown = [marked(ref, x.perturbed) for ref, x in zip(shown, passed, strict=True)]
                passed, states = [x.value for x in passed], [x.value for x in states]
            with self._lending(passed) as slots:
                pair = fwd(*self._arguments(nondiff, self._primals(shown, primals)))
            if not is_pair(pair):
                return pair
            if any(type(x) is Ref and x not in slots for x in registry.flatten(pair[1])[0]):
                raise ArgumentError(
                    f"{self._subject}: the forward rule keeps a reference that it has made among "
                    "its residuals.\nKeep the contents, or pass the reference as an argument."
                )
            kept = [slots[ref].contents for ref in self._backward]
            return (pair[0], self._last_contents(slots), states), (pair[1], kept)

        forward.__name__ = name_of(fwd)
        return forward

    def pure_backward(self, bwd: Function) -> Function:
        def backward(*args: Any) -> Any:
            *nondiff, (residuals, kept), (cotangent, of_written, of_states) = args
            now = list(map(from_state, map(_as_array, of_states), kept))
            with _lending(self._backward, now) as slots:
                given = bwd(*nondiff, residuals, cotangent)
            if not isinstance(given, tuple | list):
                return given
            passed_on = chosen(of_written, [ref in self._passed for ref in self._written])
            return *given, (passed_on, [as_state(slot.contents) for slot in slots.values()])

        backward.__name__ = name_of(bwd)
        return backward
