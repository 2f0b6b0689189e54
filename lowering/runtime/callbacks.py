"""Calls from a running program to Python, and bringing their exceptions back."""

from __future__ import annotations

import itertools
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from txpr.errors import Error
from txpr.interpret import evaluate
from txpr.primitive import Primitive
from txpr.source import Source
from txpr.tape import Op
from txpr.types import ArrayType, DType, storage_dtype

# XLA keeps only the text of an exception, so the text has the exception's key in this table.
_raised: dict[int, BaseException] = {}
_numbers = itertools.count()
_MARK = "a callback of plax raised exception number "
# The callbacks of programs that Ctrl-C has interrupted. Calling one ends its program.
stopped: set[Callback] = set()


@dataclass(frozen=True)
class Callback:
    """The NumPy rule of one operation. Equal ones let programs share an executable."""

    primitive: Primitive
    params: tuple[tuple[str, Any], ...]
    dtypes: tuple[DType, ...]
    results: tuple[ArrayType, ...]
    source: Source | None

    @staticmethod
    def of(op: Op) -> Callback:
        dtypes, results = tuple(x.dtype for x in op.operands), tuple(x.type for x in op.results)
        return Callback(op.primitive, tuple(op.params.items()), dtypes, results, op.source)

    def __call__(self, *arguments: Any) -> tuple[Any, ...]:
        token, given = (
            (arguments[:1], arguments[1:]) if self.primitive.has_effect else ((), arguments)
        )
        if stopped and self in stopped:
            raise RuntimeError("the program was interrupted")
        try:
            # Copies, as XLA reuses the memory.
            arrays = [np.array(x).view(dtype) for x, dtype in zip(given, self.dtypes, strict=True)]
            results = evaluate(self.primitive, arrays, dict(self.params), (), self.results)
        except BaseException as error:
            if isinstance(error, Error):
                error.locate(self.source)
            _raised[number := next(_numbers)] = error
            raise RuntimeError(f"{_MARK}{number}") from None
        return (*token, *(x.view(storage_dtype(x.dtype)) for x in results))


def original(error: BaseException) -> BaseException:
    """The exception of a callback that is behind an error from XLA, or else that error."""
    found = re.search(rf"{_MARK}(\d+)", str(error))
    if found:
        return _raised.pop(int(found[1]), error)
    # Python takes a signal on entering the callback, before that can catch anything.
    is_interrupted = re.search(r"^KeyboardInterrupt\b", str(error), re.MULTILINE)
    return KeyboardInterrupt() if is_interrupted else error
