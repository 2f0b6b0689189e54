"""The errors that plax raises. Each names the cause, the way out and the user's line.

All derive from `Error`, and from the built-in exceptions that NumPy or JAX raise for the same
fault.
"""

import numpy as np

from lowering.errors import DeletedArrayError, PlatformError, ProcessError, StableHLOError
from lowering.runtime.bindings.versions import core
from lowering.runtime.failures import OutOfMemoryError
from txpr.errors import (
    AmbiguousShardingError,
    ArgumentError,
    CheckError,
    DerivativeError,
    DivisionByZeroError,
    DTypeError,
    Error,
    IndexOutOfRangeError,
    InfinityError,
    NaNError,
    NoMeshError,
    ShapeError,
    ShardingError,
    ShardingTypeError,
    UnsupportedShardingError,
)

__all__ = [
    "AmbiguousShardingError",
    "ArgumentError",
    "AxisError",
    "CheckError",
    "CheckpointError",
    "ConcretizationTypeError",
    "DTypeError",
    "DeletedArrayError",
    "DerivativeError",
    "DivisionByZeroError",
    "Error",
    "ForbiddenError",
    "IndexOutOfRangeError",
    "IndexingError",
    "InfinityError",
    "IntegerOverflowError",
    "JAXIndexError",
    "JAXTypeError",
    "JaxRuntimeError",
    "MissingRuleError",
    "NaNError",
    "NoMeshError",
    "NonConcreteBooleanIndexError",
    "OutOfMemoryError",
    "PlatformError",
    "ProcessError",
    "RecompilationWarning",
    "ShapeError",
    "ShardingError",
    "ShardingTypeError",
    "StableHLOError",
    "TracerArrayConversionError",
    "TracerBoolConversionError",
    "TracerIntegerConversionError",
    "UnboundAxisError",
    "UnexpectedTracerError",
    "UnknownOptionError",
    "UnsupportedShardingError",
]


class AxisError(Error, np.exceptions.AxisError):
    """An array has no such axis."""


class CheckpointError(Error, TypeError, ValueError):
    """A file is not a whole checkpoint, or a pytree cannot be saved or does not match one."""


class ForbiddenError(Error, RuntimeError):
    """A program has done what `no_tracing`, `no_execution` or `transfer_guard` forbids."""


class IndexingError(Error, IndexError, TypeError):
    """An index is out of range, or is not an index."""


class IntegerOverflowError(Error, OverflowError, ValueError):
    """An integer does not fit the dtype that it would take."""


class MissingRuleError(Error, NotImplementedError):
    """A primitive of the user's lacks a rule that a transform needs."""


class UnboundAxisError(ShardingError, NameError):
    """No `shard_map` or `vmap` around the call has an axis of this name."""


class UnknownOptionError(ArgumentError, AttributeError):
    """`config` has no option of this name."""


class RecompilationWarning(UserWarning):
    """One function keeps being compiled for new arguments."""


class ConcretizationTypeError(Error, TypeError):
    """Python needs the value of an array that is being traced."""


class TracerBoolConversionError(ConcretizationTypeError):
    """A Python `if` or `while` needs the value of an array that is being traced."""


class TracerIntegerConversionError(ConcretizationTypeError):
    """A size or a Python index needs the value of an array that is being traced."""


class TracerArrayConversionError(ConcretizationTypeError):
    """NumPy needs the value of an array that is being traced."""


class NonConcreteBooleanIndexError(ConcretizationTypeError, IndexError):
    """Reading by a mask needs the value of an array that is being traced."""


class UnexpectedTracerError(Error, RuntimeError):
    """A traced array was used outside the transform that traced it."""


# JAX's names for the errors of tracing as a whole.
JAXTypeError = ConcretizationTypeError
JAXIndexError = NonConcreteBooleanIndexError

# What XLA itself raises.
JaxRuntimeError: type[RuntimeError] = core.JaxRuntimeError
