"""Writing small modules, and running them on XLA without plax."""

import re

import jax
import numpy as np
from jaxlib import xla_client

from lowering.emit.syntax import tensor
from txpr.tape import definitions
from txpr.text.types import parse_type

_TYPE = r"\b(?:bool|[iufc]\d+\w*|bf16)\[[\d,]*\]"


def with_mlir_types(text):
    """`text` with a tape's types as MLIR's, and `$op` for `stablehlo.op`."""
    return re.sub(_TYPE, lambda found: tensor(parse_type(found[0])), text).replace(
        "$", "stablehlo."
    )


def module(specs, body, functions=""):
    """A module whose `@main` takes `%a`, `%b`..., and whose `body` ends in a `return`."""
    arguments = ", ".join(
        f"%{name}: {spec.split()[0]}" for name, spec in zip("abcdef", specs, strict=False)
    )
    results = body.rpartition("return")[2].partition(":")[2].strip()
    return with_mlir_types(
        f"func.func @main({arguments}) -> ({results}) {{\n{body}\n}}\n{functions}"
    )


def on_xla(program, *arrays):
    device = jax.devices()[0]
    executable = device.client.compile_and_load(program, [device], xla_client.CompileOptions())
    with jax.enable_x64(True):
        return [np.asarray(x) for x in executable.execute(list(map(jax.device_put, arrays)))]


def text_of(function, *arrays, **options):
    return jax.jit(function, keep_unused=True).lower(*arrays).as_text(**options)


def names_in(tape):
    return {op.name for _, body in definitions(tape) if body for op in body.ops}
