"""Choosing among functions: by a value that may be traced, or by the platform."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from lowering.runtime.client import default_device
from lowering.runtime.pytrees import registry
from plax._base.options import options
from plax._base.tracebacks import public
from plax._core.array import Array, ArrayLike, alias, is_traced
from plax._core.buffers import to_host
from plax._core.coercion import as_array
from plax._core.concrete import known_value
from plax._core.dispatch import apply_all, apply_tape
from plax._core.promotion import cast, result_dtype
from plax._core.trace import Trace
from plax._core.trace_state import Kind
from plax._staging.arguments import enter_leaves
from plax._staging.float0 import bool_as_float0, float0_as_bool
from plax._staging.functions import check_callable, leaf_names, name_of
from plax._staging.references import are_references, passed_in
from plax._staging.traced import Traced, close, share_captures
from plax._staging.tree_errors import difference
from plax.errors import ArgumentError, DTypeError, ShapeError, ShardingTypeError
from txpr.builder import Builder
from txpr.compose import convert
from txpr.errors import mismatch
from txpr.lists import chosen, merge, others
from txpr.passes.retype import common_types, retype
from txpr.primitives.regions.cond import taken
from txpr.tape import Tape
from txpr.types import BITS, I32, DType

__all__ = ["cond", "platform_dependent", "switch"]

_NOT_GIVEN: Any = object()


class _NoFunctionError(ArgumentError, NotImplementedError):
    """`platform_dependent` has none for a platform. JAX raises a `NotImplementedError`."""


def _common_dtypes(
    name: str, labels: Sequence[str], branches: Sequence[Traced]
) -> list[tuple[DType, bool]]:
    """The dtype and weakness of each leaf of the result, on which the branches must agree.

    Only a weak leaf may change its dtype. `labels` names the branches in errors.
    """
    results = [branch.stand_in for branch in branches]

    def disagreement(i: int, j: int, path: str, a: object, b: object) -> str:
        return (
            f"{name}: the branches must return the same types, but {path} is {a} from {labels[i]} "
            f"and {b} from {labels[j]}.\n"
            "Return the same structure from each, with astype, broadcast_to or reshard where they "
            "differ."
        )

    for j, branch in enumerate(branches):
        if branch.outputs.structure != branches[0].outputs.structure:
            raise ArgumentError(disagreement(0, j, *difference("result", results[0], results[j])))
    agreed = []
    columns = zip(*(registry.flatten(result)[0] for result in results), strict=True)
    for position, column in enumerate(columns):
        if type(column[0]) is not Array:
            continue
        i = next((i for i, x in enumerate(column) if not x.weak_type), 0)
        for j, x in enumerate(column):
            fits = x.dtype == column[i].dtype or (
                x.weak_type
                and (
                    column[i].weak_type or result_dtype(name, (x, column[i]))[0] == column[i].dtype
                )
            )
            model = column[i].type
            is_apart = options.checks_shardings and model.sharding.conflicts_with(x.type.sharding)
            if x.shape != model.shape or not fits or is_apart:
                path = leaf_names([("result", results[0])])[position]
                is_alike = x.shape == model.shape and fits
                error = ShardingTypeError if is_alike else mismatch(x.shape, model.shape)
                raise error(disagreement(i, j, path, model, x.type))
        agreed.append(result_dtype(name, column))
    return agreed


def _converting_outputs(tape: Tape, dtypes: Sequence[DType]) -> Tape:
    """`tape`, with its first outputs converted to `dtypes`."""
    with Builder(tape.name, tape.inputs, tape.ops) as builder:
        return builder.finish([*map(convert, tape.outputs, dtypes), *tape.outputs[len(dtypes) :]])


def _apply_cond(index: Array, tapes: Sequence[Tape], operands: Sequence[Array]) -> list[Array]:
    """Apply the `cond` primitive, whose branches are `tapes`.

    Where all of them return one operand unchanged, the result is that operand, so that `vmap` need
    not map it.
    """
    results = apply_all("cond", [cast(index, I32), *operands], tuple(tapes), {})
    positions = [{x: i for i, x in enumerate(tape.inputs)} for tape in tapes]
    for i in range(len(results)):
        source, *rivals = {own.get(t.outputs[i]) for own, t in zip(positions, tapes, strict=True)}
        if source is not None and not rivals:
            results[i] = alias(operands[source], weak=False)
    return results


def _choose(
    name: str, index: Array, functions: dict[str, Callable[..., Any]], operands: tuple[Any, ...]
) -> Any:
    """Trace all `functions`, keyed by their names for errors, and apply the one at `index`."""
    given, structure = registry.flatten(operands)
    leaves = float0_as_bool(given)
    names = leaf_names((f"operand{i}", x) for i, x in enumerate(operands))
    is_ref = are_references(leaves, name, lambda: names)
    refs, ref_names, names = chosen(leaves, is_ref), chosen(names, is_ref), others(names, is_ref)
    arrays = enter_leaves(others(leaves, is_ref), name, lambda: names, "Close over it.")
    if options.disable_jit and (known := known_value(index)) is not None:
        fun = taken(list(functions.values()), int(known))
        return fun(*structure.unflatten(bool_as_float0(merge(is_ref, refs, arrays), given)))
    branches = []
    for fun in functions.values():
        check_callable(fun, name)
        with Trace(name_of(fun), name, Kind.BRANCH) as trace:
            arguments = merge(
                is_ref,
                [passed_in(trace, *pair) for pair in zip(refs, ref_names, strict=True)],
                [trace.argument_like(*pair) for pair in zip(arrays, names, strict=True)],
            )
            result = fun(*structure.unflatten(bool_as_float0(arguments, given)))
            branches.append(close(trace, result, may_write=True))
    agreed = _common_dtypes(name, list(functions), branches)
    first, *_ = branches = share_captures(branches)
    tapes = [_converting_outputs(x.tape, [dtype for dtype, _ in agreed]) for x in branches]
    if not is_traced(index):  # the others were traced only to be checked
        tape = taken(tapes, int(to_host(index)))
        if not all(x.has_plain_edges for x in tapes):
            tape = retype(tape, tape.input_types, common_types([x.output_types for x in tapes]))
        results = apply_tape(tape, [*first.captured, *arrays])
    else:
        results = _apply_cond(index, tapes, [*first.captured, *arrays])
    outputs = first.outputs._replace(weak=tuple(weak for _, weak in agreed))
    return outputs.rebuild(first.written_back(results))


def _scalar(value: ArrayLike, name: str, role: str, kinds: str) -> Array:
    """`value` as an array, which must be a scalar of one of `kinds`. `role` names it in errors."""
    x = as_array(value, f"{name}: {role}")
    if x.ndim or x.type.kind not in kinds:
        raise (ShapeError if x.ndim else DTypeError)(
            f"{name}: {role} must be {'an integer' if kinds == BITS else 'a real'} scalar, "
            f"got {x.type}.\nChoose element by element with plax.numpy.where, or use vmap."
        )
    return x


def _operands(name: str, operands: tuple[Any, ...], operand: Any) -> tuple[Any, ...]:
    """The operands of the branches, whether they were given by position or as `operand=`."""
    if operand is _NOT_GIVEN:
        return operands
    if operands:
        raise ArgumentError(f"{name}: give operands by position or one as operand=, not both.")
    return (operand,)


@public
def cond(
    pred: ArrayLike,
    true_fun: Callable[..., Any],
    false_fun: Callable[..., Any],
    *operands: Any,
    operand: Any = _NOT_GIVEN,
) -> Any:
    """Call `true_fun` or `false_fun`, according to a predicate that may be traced.

    Both functions are traced, even if `pred` is known, but only the chosen one runs. If `vmap` maps
    `pred`, both run for the whole batch. Even so, the branch that an element does not take has no
    effect for it, and adds no NaN to its gradient.

    Args:
        pred: A boolean scalar, or a real one that is true unless it is 0. To choose element by
            element, use `plax.numpy.where`.
        true_fun, false_fun: Functions of `operands` that return the same structure, shapes and
            dtypes. A Python number takes the dtype that the other function gives.
        *operands: Arrays or pytrees that the chosen function is called with, as traced values. The
            functions may also close over arrays, and must close over anything else.
        operand: One operand, by keyword, instead of `operands`.

    Returns:
        `true_fun(*operands)` if `pred` is true, and otherwise `false_fun(*operands)`.

    Examples:
        >>> import plax
        >>> from plax import lax, numpy as np
        >>> collatz = plax.jit(lambda n: lax.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1))
        >>> print(collatz(6), collatz(7))
        3 22

        The root of -4 is not taken, so its NaN stays out of the gradient:

        >>> root = plax.vmap(lambda x: lax.cond(x > 0, np.sqrt, lambda x: 3 * x, x))
        >>> print(plax.grad(lambda x: root(x).sum())(np.array([-4.0, 4.0])))
        [3.   0.25]
    """
    if len(operands) == 2 and callable(operands[1]) and not callable(true_fun):
        # JAX's first form, `cond(pred, x, f, y, g)`, which libraries still use.
        f, g, operands = false_fun, operands[1], (true_fun, operands[0])
        true_fun, false_fun = (lambda x, _: f(x)), (lambda _, y: g(y))
    x = _scalar(pred, "cond", "the predicate", "biuf")
    index = x != 0 if x.type.kind != "b" else x
    functions = {"false_fun": false_fun, "true_fun": true_fun}
    return _choose("cond", index, functions, _operands("cond", operands, operand))


@public
def switch(
    index: ArrayLike,
    branches: Sequence[Callable[..., Any]],
    *operands: Any,
    operand: Any = _NOT_GIVEN,
) -> Any:
    """Call one of several functions, according to an index that may be traced.

    All are traced, but only the chosen one runs, unless `vmap` maps `index`. See `cond`.

    Args:
        index: An integer or boolean scalar. It is clamped to the range of `branches`, so a negative
            one takes the first.
        branches: At least one function of `operands`. All return the same structure, shapes and
            dtypes.
        *operands: Arrays or pytrees that the chosen function is called with, as traced values. The
            functions may also close over arrays, and must close over anything else.
        operand: One operand, by keyword, instead of `operands`.

    Returns:
        `branches[index](*operands)`.

    Examples:
        >>> import plax
        >>> from plax import lax, numpy as np
        >>> step = plax.jit(lambda i, x: lax.switch(i, [np.negative, np.square, np.sign], x))
        >>> print(step(0, 3), step(1, 3), step(7, 3))
        -3 9 1
    """
    x = _scalar(index, "switch", "the index", BITS)
    functions = {f"branch {i}": branch for i, branch in enumerate(branches)}
    if not functions:
        raise ArgumentError("switch: needs at least one branch.")
    if x.itemsize >= I32.itemsize and x.dtype != I32:  # which would wrap on the way to int32
        x = x.clip(0, len(functions))
    return _choose("switch", x, functions, _operands("switch", operands, operand))


@public
def platform_dependent(
    *args: Any, default: Callable[..., Any] | None = None, **per_platform: Callable[..., Any]
) -> Any:
    """Call the function that is meant for the platform of the default device, or of an export.

    The choice is made while tracing, and the other functions are not traced. So a tape holds only
    one of them, and a program for several platforms must choose the same for all.

    Args:
        *args: What the chosen function is called with.
        default: The function for a platform that has none of its own. Without it, that is an error.
        **per_platform: Functions for `cpu`, `cuda`, `rocm` or `tpu`.

    Returns:
        Whatever the chosen function returns.
    """
    platforms = options.lowering_platforms or [(options.default_device or default_device()).backend]
    function = per_platform.get(platforms[0], default)
    if any(per_platform.get(other, default) != function for other in platforms):
        raise ArgumentError(
            f"platform_dependent: one program cannot choose among {', '.join(platforms)}.\n"
            "Export the function for each platform by itself."
        )
    if function is None:
        raise _NoFunctionError(
            f"platform_dependent: there is no function for {platforms[0]}.\nGive one, or a default."
        )
    return function(*args)
