"""Functions with a reverse-mode rule of their own.

Such a function is a `custom_jvp` whose rule runs the forward function, and gives as the tangent the
linear map of which the backward function is the transpose.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lowering.runtime.pytrees import registry
from plax._base.options import options
from plax._base.tracebacks import public
from plax._core.abstract import ShapeDtypeStruct, SymbolicZero
from plax._core.array import Array, alias, from_host, from_literal, is_traced
from plax._core.coercion import as_arrays
from plax._core.dispatch import apply_all, apply_tape
from plax._core.promotion import adopt, cast
from plax._core.trace import Trace, contents_key, current_context, current_trace
from plax._core.trace_state import Context, Kind
from plax._staging.functions import argument_names, leaf_names, name_of, wrapping
from plax._staging.traced import Traced, close, is_float0, share_captures
from plax._staging.tree_errors import described, difference, is_pair
from plax._transforms.autodiff.tangent_space import TangentSpace
from plax._transforms.callbacks import call_on_host
from plax._transforms.custom.jvp import CustomFunction
from plax._transforms.custom.references import ReferenceCall
from plax.errors import ArgumentError, ConcretizationTypeError, DerivativeError
from plax.tree_util import tree_map
from txpr.lists import chosen, merge, others, spread
from txpr.tape import Rule, Tape
from txpr.types import Flags


@dataclasses.dataclass(slots=True)
class CustomVJPPrimal:
    """What the forward function gets for each leaf under `symbolic_zeros=True`.

    Args:
        value: The leaf.
        perturbed: Whether it is being differentiated.
    """

    value: Any
    perturbed: bool


@public
def custom_vjp_primal_tree_values(tree: Any) -> Any:
    """The arguments of a forward function under `symbolic_zeros=True`, without their flags.

    Args:
        tree: A pytree whose leaves are all `CustomVJPPrimal`s.

    Returns:
        The same pytree, with the `value` of each.
    """

    def value(leaf: Any) -> Any:
        if not isinstance(leaf, CustomVJPPrimal):
            raise ArgumentError(f"expected a CustomVJPPrimal as each leaf, got {leaf!r:.60}.")
        return leaf.value

    return tree_map(value, tree)


def _with_flag(primal: Array, tangent: Array | SymbolicZero) -> CustomVJPPrimal:
    return CustomVJPPrimal(primal, not isinstance(tangent, SymbolicZero))


def _tangent_space(tree: Any, name: str) -> TangentSpace:
    leaves, structure = registry.flatten(tree)
    arrays = as_arrays(leaves, name)
    return TangentSpace(
        structure, tuple(x.type for x in arrays), tuple(x.weak_type for x in arrays)
    )


class _Late(NamedTuple):
    """What a backward function that is traced after its call needs to know of that call."""

    context: Context
    # The traced arrays that it may read.
    known: Sequence[Array]


class _Backward(NamedTuple):
    """The backward function of one call."""

    bwd: Callable[..., Any]
    owner: str
    nondiff: Sequence[Any]
    names: Sequence[str]
    primals: tuple[Any, ...]
    result: TangentSpace
    leaves: Sequence[Any]
    # Under `symbolic_zeros`, which of the inexact results have a cotangent.
    given: Flags | None = None

    def traced(self, residuals: Any, late: _Late | None = None) -> Traced:
        """The tape from cotangents of the inexact results to those of the inexact arguments."""
        try:
            return self._trace(self._checked, residuals, late)
        except ConcretizationTypeError:
            if (current_context() if late is None else late.context).is_staging:
                raise
        # Outside `jit` a backward function may use the cotangent's value, so call it on that.
        return self._trace(self._on_host, residuals, late)

    def _trace(
        self, run: Callable[[Any, list[Array]], list[Array]], residuals: Any, late: _Late | None
    ) -> Traced:
        context = late and dataclasses.replace(late.context, is_staging=True, derivative_order=0)
        with Trace(name_of(self.bwd), "custom_vjp", Kind.CUSTOM, context) as trace:
            for x in late.known if late else ():
                trace.capture(x)
            cotangents = [
                trace.argument_like(x, "cotangent", x.type.cotangent) for x in self._inexact_results
            ]
            return close(trace, run(residuals, cotangents))

    @property
    def _inexact_results(self) -> list[Array]:
        return chosen(as_arrays(self.leaves, self.owner), self.result.has_tangent)

    def apply_now(self, residuals: Any, tangents: Sequence[Array]) -> list[Array]:
        """The tangents of the inexact results, from those of the inexact arguments."""
        tape, known, *_ = self.traced(residuals)
        return apply_all("from_transpose", [*known, *tangents], (tape,), {"known": len(known)})

    def apply_late(self, residuals: Any, tangents: Sequence[Array], is_local: bool) -> list[Array]:
        """As `apply_now`, but `bwd` is traced when reverse mode knows which cotangents are zero."""
        context, everything = current_context(), (True,) * sum(self.result.has_tangent)
        needed = registry.flatten((residuals, self.nondiff))[0]
        needed += context.enclosing_rule.captured if context.enclosing_rule else ()
        if is_local:  # only a trace can show what it closes over
            with contextlib.suppress(Exception):  # the later trace raises again, if it matters
                needed += self._replace(given=everything).traced(residuals).captured
        known = list({contents_key(x): alias(x) for x in needed if is_traced(x)}.values())
        late, settings = _Late(dataclasses.replace(context), known), options.of_this_thread()

        def trace_later(given: Flags = everything) -> Tape:
            with options.changed(**settings):
                return self._replace(given=given).traced(residuals, late).tape

        rule = Rule(name_of(self.bwd), trace_later, trace_later, is_costly=True)
        types = chosen(self.result.types, self.result.has_tangent)
        shapes, dtypes = tuple(x.shape for x in types), tuple(x.dtype for x in types)
        params = {"known": len(known), "shapes": shapes, "dtypes": dtypes}
        return apply_all("from_transpose_rule", [*known, *tangents], (rule,), params)

    def _shown(self, cotangents: list[Array]) -> Any:
        """The cotangents of the inexact results, as the pytree that `bwd` gets."""
        tree = self.result.unflatten_tangents(cotangents)
        if self.given is None:
            return tree
        pairs = zip(
            registry.flatten(tree)[0],
            spread(self.result.has_tangent, self.given, False),
            strict=True,
        )
        return self.result.structure.unflatten(
            [x if flag else SymbolicZero(ShapeDtypeStruct(x.shape, x.dtype)) for x, flag in pairs]
        )

    def _on_host(self, residuals: Any, cotangents: list[Array]) -> list[Array]:
        def call(*trees: Any) -> list[Array]:
            nondiff, *rest = tree_map(lambda x: from_host(x) if type(x) is np.ndarray else x, trees)
            return self._replace(nondiff=nondiff)._checked(*rest)

        call.__name__ = name_of(self.bwd)
        like = [x for x in registry.flatten(self.primals)[0] if x.type.is_inexact]
        results: list[Array] = call_on_host(call, like, self.nondiff, residuals, cotangents)
        return results

    def _checked(self, residuals: Any, cotangents: list[Array]) -> list[Array]:
        given = self.bwd(*self.nondiff, residuals, self._shown(cotangents))
        subject = f"{name_of(self.bwd)}, the backward rule of {self.owner},"
        if not isinstance(given, tuple | list) or len(given) != len(self.primals):
            raise DerivativeError(
                f"{subject} must return a tuple with a cotangent for each of "
                f"({', '.join(self.names)}), that is {described(self.primals)}, "
                f"but returns {described(given)}.\nWrite (x,) for one, and None for a zero."
            )
        triples = zip(self.names, self.primals, given, strict=True)
        return [x for triple in triples for x in _cotangent_leaves(subject, *triple)]


def _in_structure_of(part: Any, given: Any) -> Any:
    """None stands for a subtree of zeros, and an array for an object that wraps just one."""
    if given is None:
        return tree_map(lambda x: from_literal(x.type.cotangent, 0), part)
    structure = registry.flatten(part)[1]
    is_wrapper = structure.num_leaves == 1 and type(part) not in (tuple, list, dict)
    return structure.unflatten([given]) if is_wrapper else given


def _cotangent_leaves(subject: str, name: str, primal: Any, cotangent: Any) -> list[Array]:
    """The cotangent of each inexact leaf of `primal`."""
    arrays, structure = registry.flatten(primal)
    given, prefix = registry.flatten(cotangent, lambda x: x is None)
    try:
        parts = prefix.flatten_up_to(primal)
    except ValueError:
        parts = None
    if parts is not None:
        cotangent = prefix.unflatten(list(map(_in_structure_of, parts, given)))
    leaves, returned = registry.flatten(cotangent)
    if returned != structure:
        path, wanted, got = difference(name, primal, cotangent)
        raise DerivativeError(
            f"{subject} returns {got} for {path}, which is {wanted}.\n"
            "Give each cotangent the structure of its argument."
        )
    checked = []
    for x, leaf, path in zip(arrays, leaves, leaf_names([(name, primal)]), strict=True):
        if x.type.is_inexact:
            if isinstance(leaf, SymbolicZero):
                leaf = from_literal(x.type.with_shape(leaf.shape), 0)
            dx = (
                from_literal(x.type.cotangent, 0)
                if is_float0(leaf)
                else adopt(leaf, x.dtype, subject)
            )
            if (dx.type.kind, dx.shape) == (x.type.kind, x.shape):
                dx = cast(dx, x.dtype)  # a rule may compute in more bits
            if dx.type.plain is not x.type.plain:
                raise DerivativeError(
                    f"{subject} returns {dx.type} for {path}, which is {x.type}.\n"
                    "Give each cotangent the shape and dtype of its argument."
                )
            checked.append(dx)
    return checked


def _forward(fwd: Callable[..., Any], owner: str, args: Sequence[Any]) -> Any:
    pair = fwd(*args)
    if not is_pair(pair):
        raise DerivativeError(
            f"{name_of(fwd)}, the forward rule of {owner}, must return a pair "
            f"(result, residuals), got {described(pair)}.\nUse None for no residuals."
        )
    return pair


def _unless_residuals_are_unused(forward: Callable[[], Any], plain: Callable[[], Any]) -> Any:
    """What `forward` gives, recorded so that `plain` may yet give the result in its place."""
    with Trace(name_of(plain), "custom_vjp", Kind.CUSTOM) as trace:
        function = close(trace, plain())
    with Trace(f"{name_of(plain)}_forward", "custom_vjp", Kind.CUSTOM) as trace:
        pair = forward()
        rule = close(trace, tuple(pair), registry.flatten(pair[0])[1].num_leaves)
    rule, function = share_captures([rule, function])
    fits = rule.result_types[: len(function.result_types)] == function.result_types
    if fits and not (rule.tape.has_effects or function.tape.has_effects):
        outputs = apply_all("forward_rule", rule.captured, (rule.tape, function.tape), {})
    else:
        outputs = apply_tape(rule.tape, rule.captured)
    return rule.outputs.rebuild(outputs)


class custom_vjp(CustomFunction):  # noqa: N801
    """A function whose reverse-mode derivative is given by a rule.

    Give it the rule with `defvjp`. If that is linear in its cotangent, it gives forward mode too.

    Args:
        fun: The function. It takes no keyword-only arguments.
        nondiff_argnums, nondiff_argnames: The positions and the names of arguments that are not
            differentiated, and may be any Python values.

    Examples:
        >>> import plax, plax.numpy as np
        >>> @plax.custom_vjp
        ... def clip_gradient(x):
        ...     return x
        >>> clip_gradient.defvjp(lambda x: (x, None), lambda _, g: (np.clip(g, -1, 1),))
        >>> print(plax.grad(lambda x: 5 * clip_gradient(x))(2.0))
        1.0
    """

    _TRANSFORM, _SETTER = "custom_vjp", "defvjp"
    fwd: Callable[..., Any] | None = None
    bwd: Callable[..., Any] | None = None
    optimize_remat = False

    def _without_references(self, call: ReferenceCall) -> CustomFunction:
        fwd, bwd = self.fwd, self.bwd
        assert fwd is not None and bwd is not None
        marked = CustomVJPPrimal if self._has_symbolic_zeros else None
        call.probe(lambda: call.try_vjp(fwd, bwd, marked))
        pure = custom_vjp(call.pure_function(), call.nondiff_argnums)
        pure.defvjp(call.pure_forward(fwd, marked), call.pure_backward(bwd), marked is not None)
        return pure

    def defvjp(
        self,
        fwd: Callable[..., Any],
        bwd: Callable[..., Any],
        symbolic_zeros: bool = False,
        optimize_remat: bool = False,
    ) -> None:
        """Set the two halves of the derivative rule.

        Args:
            fwd: A function with the parameters of this one. It returns `(result, residuals)`, where
                the residuals are whatever `bwd` needs.
            bwd: A function `(*nondiff, residuals, cotangent)`. It returns a tuple with a cotangent,
                or None for zero, for each argument that is not among `nondiff`.
            symbolic_zeros: Whether `fwd` gets each leaf as a `CustomVJPPrimal`, which says whether
                it is being differentiated, and `bwd` gets a `SymbolicZero` for each cotangent that
                is known to be zero.
            optimize_remat: Whether the function itself runs in the place of `fwd` where no
                residual is kept, as under `checkpoint`. That helps if `fwd` is a kernel.
        """
        owner, is_local = name_of(self._fun), current_trace() is not None

        def rule(*args: Any) -> tuple[Any, Any]:
            *nondiff, primals, tangents = args
            positions = self._nondiff.among(len(nondiff) + len(primals))
            is_nondiff = [i in positions for i in range(len(nondiff) + len(primals))]
            shown = tree_map(_with_flag, primals, tangents) if symbolic_zeros else primals
            forward = functools.partial(_forward, fwd, owner, merge(is_nondiff, nondiff, shown))
            if optimize_remat:
                plain = functools.partial(self._fun, *merge(is_nondiff, nondiff, primals))
                pair = _unless_residuals_are_unused(forward, plain)
            else:
                pair = forward()
            result = _tangent_space(pair[0], f"the forward rule of {owner}")
            if not any(result.has_tangent):
                return pair[0], result.unflatten_tangents([])
            names = others(argument_names(self._fun, len(is_nondiff)), is_nondiff)
            leaves = registry.flatten(pair[0])[0]
            backward = _Backward(bwd, owner, nondiff, names, primals, result, leaves)
            pairs = zip(registry.flatten(primals)[0], registry.flatten(tangents)[0], strict=True)
            linear = [
                dx if type(dx) is Array else from_literal(x.type, 0)
                for x, dx in pairs
                if x.type.is_inexact
            ]
            return pair[0], result.unflatten_tangents(
                backward.apply_late(pair[1], linear, is_local)
                if symbolic_zeros
                else backward.apply_now(pair[1], linear)
            )

        self._set_rule(rule, symbolic_zeros)
        self.fwd, self.bwd, self.optimize_remat = fwd, bwd, optimize_remat


@public
def custom_gradient(fun: Callable[..., Any]) -> custom_vjp:
    """A `custom_vjp`, from one function that returns its result and its backward function.

    Args:
        fun: A function that returns `(result, backward)`. `backward` takes a cotangent of the
            result, and gives one for the argument, or a tuple of them for several arguments.

    Returns:
        A function that gives the result alone, and has that gradient.

    Examples:
        >>> import plax
        >>> reverse_gradient = plax.custom_gradient(lambda x: (x, lambda g: -g))
        >>> print(plax.grad(reverse_gradient)(3.0))
        -1.0
    """

    def backward(residuals: tuple[Callable[[Any], Any], int], cotangent: Any) -> Any:
        given = residuals[0](cotangent)
        return given if residuals[1] > 1 or (type(given) is tuple and len(given) == 1) else (given,)

    def forward(*args: Any) -> tuple[Any, Any]:
        result, pullback = fun(*args)
        return result, (pullback, len(args))

    function = custom_vjp(wrapping(fun, lambda *args: fun(*args)[0]))
    function.defvjp(forward, backward)
    return function
