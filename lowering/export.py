"""A tape as a module that needs nothing of plax: it holds its constants, and calls no Python."""

import re
import typing

from lowering.emit import Partition
from lowering.emit.emitter import ANY_PLATFORM
from lowering.emit.module import emit
from lowering.errors import StableHLOError
from lowering.pipeline import prepare
from lowering.runtime.bindings.mlir import as_version, serialize, stablehlo_versions
from lowering.runtime.callbacks import Callback
from lowering.target import Target
from txpr.builder import Builder
from txpr.compose import keys_of_words, words_of_keys
from txpr.errors import ArgumentError
from txpr.memory import collector_paused
from txpr.mesh import size_of
from txpr.passes.rewrite import rewrite
from txpr.tape import Tape
from txpr.types import DTYPES, ArrayType
from txpr.values import Value

# Every jaxlib that plax runs on reads it.
DEFAULT_VERSION = "1.15.0"
# StableHLO ends the process on a number that it cannot read.
_VERSION = re.compile(r"[0-9]{1,9}\.[0-9]{1,9}\.[0-9]{1,9}")
_WORD = DTYPES["u32"]
_WAYS_OUT = {
    "check": "A debug.check makes one, and so does a while_loop's max_steps. "
    "Pass drop_checks=True to leave them out."
}
_PLATFORMS = ("cpu", "cuda", "rocm", "tpu")


@collector_paused()
def standalone_text(tape: Tape, platform: str | None, partition: Partition | None = None) -> str:
    """The StableHLO text of `tape` for one platform, or with None, for any."""
    if platform is not None and platform not in _PLATFORMS:
        raise ArgumentError(
            f"export: there is no platform {platform!r}.\n"
            f"Use one of {', '.join(_PLATFORMS)}, or None for all."
        )
    platform, devices = platform or ANY_PLATFORM, size_of(partition.mesh) if partition else 1
    prepared = prepare(tape, Target(platform), tuned=False)
    module = emit(prepared, platform, partition=partition, holds_constants=True)
    if module.callbacks:
        callback = typing.cast(Callback, module.callbacks[0])
        name, function = callback.primitive.name, dict(callback.params).get("function")
        called = f" of {str(function).partition('#')[0]}" if function else ""
        raise StableHLOError(
            f"{name}{called} is a host callback, and only plax can run its Python.\n"
            + _WAYS_OUT.get(name, "Take it out, or return the values and use them outside."),
            origin=callback.source,
        )
    counts = f"mhlo.num_partitions = {devices} : i32, mhlo.num_replicas = 1 : i32"
    return module.text.replace(" {", f" attributes {{{counts}}} {{", 1)


def without_checks(tape: Tape) -> Tape:
    """`tape` without its `check` operations, which would call back to Python."""
    return rewrite(tape, lambda op, *_: () if op.name == "check" else None, without_checks)


def with_keys_as_words(tape: Tape) -> Tape:
    """`tape`, taking and giving each random key as its words along a last axis, as JAX does."""
    if all(x.type.kind != "k" for x in (*tape.inputs, *tape.outputs)):
        return tape

    def declared(x: Value) -> Value:
        if x.type.kind != "k":
            return builder.input(x.type, x.name)
        words = ArrayType((*x.shape, x.dtype.itemsize // _WORD.itemsize), _WORD)
        return keys_of_words(builder.input(words, x.name), x.dtype)

    with Builder(tape.name) as builder:
        outputs = builder.replay(tape, [declared(x) for x in tape.inputs])
        return builder.finish([words_of_keys(y) if y.type.kind == "k" else y for y in outputs])


def artifact(text: str, version: str) -> bytes:
    """The module `text` as a portable artifact of a StableHLO `version`."""
    oldest, newest = stablehlo_versions()
    if not (isinstance(version, str) and _VERSION.fullmatch(version)):
        raise ArgumentError(f"export: a version is a string such as '1.15.0', got {version!r:.60}.")
    if not as_version(oldest) <= as_version(version) <= as_version(newest):
        raise StableHLOError(
            f"this jaxlib writes the StableHLO versions {oldest} to {newest}, not {version}."
        )
    try:
        return serialize(text, version)
    except ValueError as error:
        raise StableHLOError(
            f"the program cannot be written as StableHLO {version}: {error!s:.400}\n"
            "Ask for a later version."
        ) from None
