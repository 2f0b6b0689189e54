"""StableHLO both ways: any program as a function to transform, and a function as an artifact."""

import os
from collections.abc import Callable
from typing import Any

from lowering.export import DEFAULT_VERSION, without_checks
from lowering.importer import import_tape
from plax._base.tracebacks import public
from plax._core.array import Array
from plax._interop.export.modules import artifact_of, closed_tape
from plax._interop.imported import function_of
from plax._staging.functions import check_callable
from plax._staging.selection import Selection
from plax._staging.signature import Signature
from plax._transforms.jit.jit import Jitted
from plax._transforms.jit.stages import for_platforms

__all__ = ["export", "load"]


@public
def load(
    source: str | bytes | os.PathLike[str], entry: str = "main"
) -> Callable[..., tuple[Array, ...]]:
    """Import a StableHLO program as a function that works under every transform.

    A program with custom calls is native code: load only one that you would trust as such.

    Args:
        source: The program as text, bytecode or a portable artifact, or the `Path` of a file of
            one. A `str` is always taken as text.
        entry: The name of the function in it to import.

    Returns:
        A function that takes flat arrays, of exactly the types that the program declares, and
        returns a tuple of arrays. Python numbers take the declared dtypes.

    Examples:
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
    """Write a function as a portable StableHLO artifact, which runs without plax.

    Args:
        fun: The function to trace. Arrays that it closes over become constants of the program, and
            so do its static arguments if it is jitted. Host callbacks are refused.
        *args: Example arguments, of which only the types and shardings count. A `ShapeDtypeStruct`
            may stand for an array.
        version: The version of StableHLO to write. The default is one that every supported jaxlib
            reads.
        platform: A platform to tune the program for, such as "cpu". With None it runs on any.
        drop_checks: Whether to leave out calls of `debug.check`, which are otherwise refused.

    Returns:
        The artifact's bytes. Its `@main` takes the leaves of `args` and gives the leaves of the
        result. A random key is two uint32 words there.

    Examples:
        >>> import plax
        >>> slope = plax.stablehlo.export(plax.grad(plax.numpy.sin), 0.0)
        >>> print(*plax.stablehlo.load(slope)(0.0))
        1.0
    """
    check_callable(fun, "export")
    static = fun._static if isinstance(fun, Jitted) else Selection()
    call = Signature("export", fun, static, args, {}, is_abstract=True)
    with for_platforms(None if platform is None else (platform,)):
        tape = closed_tape(call.trace())
    return artifact_of(
        without_checks(tape) if drop_checks else tape, call.arrays, platform, version
    )
