"""The module around a tape: its entry function, and what that needs at run time."""

import re
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any, NamedTuple

from lowering.emit.emitter import TOKEN, Emitter, Unit, declared, large_constants, types_of
from txpr.tape import Tape
from txpr.types import ArrayType
from txpr.values import Constant


class Module(NamedTuple):
    text: str
    # The entry function takes these after the tape's inputs.
    constants: tuple[Constant, ...]
    callbacks: tuple[Callable[..., Any], ...]
    output_types: tuple[ArrayType, ...]


def emit(tape: Tape, platform: str, donated: tuple[int, ...] = ()) -> Module:
    unit, constants = Unit(platform), large_constants(tape)
    emitter = Emitter(unit, constants)
    inputs = [emitter.fresh(type) for type in tape.input_types]
    if tape.has_effects:
        emitter.token = [emitter.define("stablehlo.create_token : !stablehlo.token", TOKEN)]
    outputs = emitter.tape(tape, inputs)
    emitter.give(outputs, "return")

    arguments = [declared([x]) for x in (*inputs, *emitter.constants.values())]
    for position, output in _aliases(tape, donated).items():
        arguments[position] += f" {{tf.aliasing_output = {output} : i32}}"
    lines = [
        f"module @jit_{re.sub(r'[^0-9A-Za-z]+', '_', tape.name)} {{",
        f"  func.func public @main({', '.join(arguments)}) -> ({types_of(outputs)}) {{",
        *emitter.lines,
        "  }",
        *unit.functions,
        "}\n",
    ]
    return Module("\n".join(lines), constants, tuple(unit.callbacks), tape.output_types)


def _aliases(tape: Tape, donated: tuple[int, ...]) -> dict[int, int]:
    """Pair donated inputs with outputs of their type, in order, as a step returns its state."""
    outputs: defaultdict[ArrayType, deque[int]] = defaultdict(deque)
    for position, type in enumerate(tape.output_types):
        outputs[type].append(position)
    types = tape.input_types
    return {i: outputs[types[i]].popleft() for i in donated if outputs[types[i]]}
