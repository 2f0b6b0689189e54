"""The classes of a jitted function and of its stages: `jit(f).trace(x).lower().compile()`."""

from collections.abc import Mapping
from typing import Any, TypeAlias

from plax._transforms.jit.jit import Jitted as Wrapped
from plax._transforms.jit.stages import ArgInfo, Compiled, Lowered
from plax._transforms.jit.stages import Recorded as Traced

__all__ = ["ArgInfo", "Compiled", "CompilerOptions", "Lowered", "Traced", "Wrapped"]

CompilerOptions: TypeAlias = Mapping[str, Any]
