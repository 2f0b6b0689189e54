"""StableHLO both ways: any program as a function to transform, and a function as an artifact."""

import os
from collections.abc import Callable
from typing import Any

from lowering.export import (
    DEFAULT_VERSION,
    artifact,
    standalone_text,
    with_keys_as_words,
    without_checks,
)
from lowering.importer import import_tape
from plax._base.tracebacks import public
from plax._core.array import Array
from plax._core.program import mesh_for, partition_for, sharding_on_mesh
from plax._interop.imported import function_of
from plax._staging.functions import check_callable
from plax._staging.selection import Selection
from plax._staging.signature import Signature
from plax._transforms.jit.jit import Jitted
from plax.errors import ArgumentError

__all__ = ["export", "load"]


@public
def load(
    source: str | bytes | os.PathLike[str], entry: str = "main"
) -> Callable[..., tuple[Array, ...]]:
    """The function `entry` of a StableHLO program, which works under every transform.

    `source` is text, bytecode or a portable artifact, or the `Path` of a file of one. The function
    takes flat arrays of the types that the program declares, and returns a tuple. A program with
    custom calls is native code: load only one that you would trust as such.

    >>> import plax
    >>> square = plax.stablehlo.load('''
    ...   func.func @main(%x: tensor<f32>) -> tensor<f32> {
    ...     %y = stablehlo.multiply %x, %x : tensor<f32>
    ...     return %y : tensor<f32>
    ...   }''')
    >>> print(plax.grad(lambda x: square(x)[0])(3.0))
    6.0
    """
    return function_of(import_tape(source, entry))


@public
def export(
    fun: Callable[..., Any],
    /,
    *args: Any,
    version: str = DEFAULT_VERSION,
    platform: str | None = None,
    drop_checks: bool = False,
) -> bytes:
    """`fun` as a portable artifact of a StableHLO `version`, which runs without plax.

    Its `@main` takes the leaves of `args`, for which `ShapeDtypeStruct`s may stand, and gives the
    leaves of the result. Arrays that `fun` closes over are in it. It runs on any platform, unless
    `platform` names one to tune it for. Host callbacks are refused, and so are checks unless
    `drop_checks` leaves them out.

    >>> import plax
    >>> slope = plax.stablehlo.export(plax.grad(plax.numpy.sin), 0.0)
    >>> print(*plax.stablehlo.load(slope)(0.0))
    1.0
    """
    check_callable(fun, "export")
    static = fun._static if isinstance(fun, Jitted) else Selection()
    call = Signature("export", fun, static, args, {}, is_abstract=True)
    tape, captured, *_ = call.trace()
    if captured:
        raise ArgumentError(
            f"export: {tape.name} closes over a value that is being traced.\n"
            "Pass that value as an argument."
        )
    tape, partition = with_keys_as_words(without_checks(tape) if drop_checks else tape), None
    if (mesh := mesh_for(tape, call.device_or_mesh)) is not None:
        partition = partition_for(tape, mesh, list(map(sharding_on_mesh, call.arrays)))
    return artifact(standalone_text(tape, platform, partition), version)
