"""StableHLO both ways: any program as a function to transform, and a function as an artifact."""

import os
from collections.abc import Callable

from lowering.importer import import_tape
from plax._array import Array
from plax._boundary import public
from plax._imported import function_of

__all__ = ["load"]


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
