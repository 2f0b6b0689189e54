"""Promotion and broadcasting: done once, here, and recorded as ordinary operations."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from plax._base.options import options, watching
from plax._core.array import Array, with_weakness
from plax._core.buffers import to_host
from plax._core.coercion import as_array, check_fits, from_number, number_like, wide_kinds
from plax._core.dispatch import apply
from plax._core.dtypes import (
    PYTHON_KINDS,
    DTypeLike,
    as_dtype,
    float0,
    is_wide,
    names_float0,
    of_kind,
    promote_dtypes,
)
from plax._core.recipes import known
from plax._core.strict_promotion import check_strictly, check_users_operands
from plax._core.trace import current_trace
from plax._core.weak import remember_operation, widened
from plax.errors import ArgumentError, ShapeError
from txpr.errors import warn
from txpr.interpret import evaluate
from txpr.passes.widen import WIDER
from txpr.primitive import PRIMITIVES
from txpr.types import ANY, INTEGER, KINDS, ArrayType, DType, Shape
from txpr.values import Literal

_NUMBERS = {python: (of_kind(kind, False), kind != "b") for python, kind in PYTHON_KINDS.items()}
_KINDS_FROM = {"b": "biufc", "i": "iufc", "f": "fc", "c": "c"}


def _literal(x: Array) -> Literal | None:
    """The one number that `x` is, if arithmetic on it can be done now and anywhere."""
    if x._literal is None or x._placement is not None:
        return None
    trace = current_trace()
    return x._literal if trace is None or x._first_version > trace.context.closure_version else None


def cast(x: Array, dtype: DType, weak: bool = False) -> Array:
    """`x` converted to `dtype`, with the given weakness."""
    if x.type.dtype == dtype:
        result = with_weakness(x, weak)
        if result is not x and dtype in WIDER and (literal := _literal(x)):
            result._recipe = known(literal)
        return result
    if x._weak and x.type.dtype in WIDER and dtype in WIDER.values():
        return cast(widened(x), dtype, weak)
    if literal := _literal(x):
        type, convert = x.type.with_dtype(dtype), PRIMITIVES["convert_element_type"]
        (scalar,) = evaluate(convert, [literal.scalar], {"dtype": dtype}, (), [type])
        rounded = Literal(type, scalar)
        if (weak or x._weak) and dtype in WIDER and x.type.kind != "c":
            rounded.written = literal.written
        return Array(type, weak, literal=rounded)
    result = apply("convert_element_type", x, dtype=dtype)
    if weak and not x.type.is_inexact:  # an integer may have more digits than a float32
        remember_operation(result, PRIMITIVES["convert_element_type"], [x], {"dtype": dtype})
    return with_weakness(result, weak)


def check_narrowing(x: Array, dtype: DType) -> None:
    """Raise if integers in `x` do not fit `dtype`. A jitted argument is checked at each call."""
    if x.type.kind not in INTEGER or KINDS[dtype] not in INTEGER or np.can_cast(x.dtype, dtype):
        return
    if (tracer := x._tracer) is None:
        check_fits(literal.scalar if (literal := _literal(x)) else to_host(x), dtype)
    elif (outer := tracer.trace.value_outside(tracer.value)) is not None:
        check_narrowing(outer, dtype)
    elif tracer.value in tracer.trace.inputs:
        tracer.trace.findings.narrowed.add((tracer.value, dtype))


def _promoted(x: Any, dtype: DType, weak: bool) -> Array:
    """An array or a Python number in the dtype that promotion chose. No weak integer wraps."""
    if type(x) is not Array:
        return from_number(x, dtype, weak)
    if x._weak and x.type.dtype != dtype:
        check_narrowing(x, dtype)
    return cast(x, dtype, weak) if weak else _typed(x, dtype)


def _typed(x: Array, dtype: DType) -> Array:
    """`x` in a dtype that the user has chosen, after which no more digits can be asked of it."""
    result = cast(x, dtype)
    if result is not x:
        result._recipe = None
    return result


def broadcast(x: Array, shape: Shape, dims: Sequence[int] | None = None) -> Array:
    """Broadcast to `shape`. Without `dims`, the axes of `x` are the last ones."""
    if dims is None:
        if x.type.shape == shape:
            return x
        dims = range(len(shape) - x.type.ndim, len(shape))
    params = {"shape": shape, "dims": tuple(dims)}
    if literal := _literal(x):
        (type,) = PRIMITIVES["broadcast_in_dim"].infer_types([x.type], (), **params)
        return Array(type, x._weak, None, literal.of_type(type))
    return apply("broadcast_in_dim", x, **params)


def common_shape(name: str, shapes: Sequence[Shape]) -> Shape:
    """The shape to which `shapes` broadcast, by NumPy's rule."""
    common: Shape = ()
    for shape in shapes:
        if not common or shape == common:
            common = shape
        elif shape:
            rank = max(len(shape), len(common))
            pairs = list(zip(*((1,) * (rank - len(s)) + s for s in (common, shape)), strict=True))
            if any(a != b and 1 not in (a, b) for a, b in pairs):
                raise ShapeError(
                    f"{name}: cannot broadcast the shapes {' and '.join(map(str, shapes))}.\n"
                    "Counting from the last axis, sizes must be equal or 1: add axes with None."
                )
            common = tuple(b if a == 1 else a for a, b in pairs)
    return common


def _entered(name: str, operands: Sequence[Any]) -> Sequence[Any]:
    """The operands as arrays, except Python numbers, which stay until their dtype is known."""
    for operand in operands:
        if type(operand) is not Array and type(operand) not in _NUMBERS:
            wide = wide_kinds(operands)
            return [x if type(x) in _NUMBERS else as_array(x, name, wide) for x in operands]
    return operands


def _result(operands: Sequence[Any], at_least: str, name: str = "") -> tuple[DType, bool]:
    dtypes = [(x.type.dtype, x._weak) if type(x) is Array else _NUMBERS[type(x)] for x in operands]
    if watching.is_on and options.strict_operation == name:
        check_users_operands(name, dtypes)
    return promote_dtypes(tuple(dtypes), at_least, options.enable_x64)


def check_mixing(name: str, operands: Sequence[Any]) -> None:
    """Apply strict promotion to `operands` that the function `name` does not promote itself."""
    if watching.is_on and options.strict_operation == name:
        _result(_entered(name, operands), "b", name)


def result_dtype(name: str, operands: Sequence[Any]) -> tuple[DType, bool]:
    """The dtype to which `operands` promote, and whether it is weak."""
    return _result(_entered(name, operands), "b")


def _evident_type(operands: Sequence[Any], at_least: str) -> ArrayType | None:
    """The fast path: the one type of the arrays, if none is weak or needs to be converted."""
    common, kinds = None, _KINDS_FROM[at_least]
    for x in operands:
        if type(x) is Array:
            if x._weak or (common is not None and x.type is not common):
                return None
            common = x.type
        elif type(x) not in PYTHON_KINDS:
            return None
        elif len(fitting := _KINDS_FROM[PYTHON_KINDS[type(x)]]) < len(kinds):
            kinds = fitting
    return common if common is not None and common.kind in kinds else None


def promote(name: str, operands: Sequence[Any], at_least: str = "b") -> list[Array]:
    """The operands as arrays of one dtype, whose kind is `at_least` "b", "i" or "f"."""
    if len(operands) == 1 and _evident_type(operands, at_least):
        return [operands[0]]
    operands = _entered(name, operands)
    dtype, weak = _result(operands, at_least, name)
    return [_promoted(x, dtype, weak) for x in operands]


def _report_rank_promotion(name: str, shapes: Sequence[Shape]) -> None:
    if len({len(shape) for shape in shapes if shape}) > 1:
        message = (
            f"{name}: the shapes {' and '.join(map(str, shapes))} differ in rank, and the option "
            f"numpy_rank_promotion is {options.numpy_rank_promotion!r}.\nAdd the axes with None."
        )
        if options.numpy_rank_promotion == "raise":
            raise ShapeError(message)
        warn(message, UserWarning)


def align(name: str, operands: Sequence[Any], at_least: str = "b") -> list[Array]:
    """The operands as arrays of one dtype and one shape."""
    if common := _evident_type(operands, at_least):
        arrays = []
        for x in operands:
            arrays.append(x if type(x) is Array else number_like(x, common))
        return arrays
    operands = _entered(name, operands)
    dtype, weak = _result(operands, at_least, name)
    shapes = [x.type.shape for x in operands if type(x) is Array]
    shape = common_shape(name, shapes)
    if watching.is_on and options.numpy_rank_promotion != "allow" and options.operation == name:
        _report_rank_promotion(name, shapes)
    return [
        broadcast(_promoted(x, dtype, weak), shape)
        if type(x) is Array
        else from_number(x, dtype, weak, shape)
        for x in operands
    ]


def adopt(value: Any, dtype: DType, name: str) -> Array:
    """`value` as an array, which is of `dtype` if it is weak and promotion would give that."""
    if type(value) is Array and value.type.dtype == dtype:
        return value
    model = from_number(0, dtype, False)
    if type(value) not in _NUMBERS:
        array = value = as_array(value, name, wide_kinds([model]))
        if not array._weak:
            return array
    if _result([value, model], "b")[0] != dtype:
        return as_array(value, name)
    return _promoted(value, dtype, weak=KINDS[dtype] != "b")


def as_array_of(value: Any, dtype: DTypeLike, name: str) -> Array:
    """`value` as an array, in the dtype of a `dtype=` argument if that was given."""
    return as_array(value, name) if dtype is None else converted(value, as_dtype(dtype), name)


def converted(value: Any, dtype: DType, name: str) -> Array:
    """`value` in `dtype`, without a detour through 32 bits. Python's and NumPy's int64 must fit."""
    if type(value) is int and KINDS[dtype] != "b":
        return from_number(value, dtype, False)
    x = as_array(value, name, ANY)
    if x._weak or (x is not value and is_wide(x.dtype)):
        check_narrowing(x, dtype)
    return _typed(x, dtype)


def _as_operand(value: Any) -> Any:
    """An operand that promotes as `value` does, which may be a dtype or only describe an array."""
    if isinstance(value, type) and value in PYTHON_KINDS:
        return value()
    if isinstance(value, type | np.dtype | str | None):
        return from_number(0, as_dtype(value), weak=False)
    if hasattr(value, "dtype") and not hasattr(value, "__array__"):
        return from_number(0, as_dtype(value.dtype), getattr(value, "weak_type", False))
    return value


def promotion_of(args: Sequence[Any], is_strict: bool = False) -> tuple[DType, bool]:
    """The dtype to which arrays, numbers or dtypes promote, and whether it is weak."""
    if not args:
        raise ArgumentError("result_type: needs at least one array, number or dtype.")
    if all(names_float0(getattr(value, "dtype", value)) for value in args):
        return float0, False
    operands = _entered("result_type", [_as_operand(value) for value in args])
    if is_strict:
        check_strictly("result_type", [_result([x], "b") for x in operands])
    return _result(operands, "b")
