"""The module around a tape: its entry function, and what that needs at run time."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from lowering.emit.emitter import Emitter, Unit, declared
from lowering.emit.kernel import can_run_kernels, in_slab, keep_asynchronous
from lowering.emit.syntax import commas, dense, sharding_attribute, string, tensor
from lowering.kernels.overwrites import with_overwrites
from lowering.kernels.slab import slab_for
from lowering.legalize.constants import large_constants
from lowering.partitioning.annotations import Partition, stated_shardings
from txpr.builder import plain_types
from txpr.mesh import Dims, padded
from txpr.source import Source
from txpr.tape import Tape
from txpr.types import ArrayType
from txpr.values import Constant, Value


class Module(NamedTuple):
    """The StableHLO for a tape, and what is needed to compile and call it."""

    # The text is `before`, the entry function's result types, and `after`.
    before: str
    after: str
    # The entry function takes these after the tape's inputs.
    constants: tuple[Constant, ...]
    callbacks: tuple[Callable[..., Any], ...]
    output_types: tuple[ArrayType, ...]
    # On a mesh: one for each input and constant, and for those outputs that are not left to XLA.
    input_shardings: Sequence[Dims]
    output_shardings: Mapping[int, Dims]
    # The lines that the operations of a partitioned program name, by number.
    sources: tuple[Source, ...]
    # What XLA does not know of plax's own kernels: their scratch memory, and their cost.
    slab_bytes: int
    kernel_cost: Mapping[str, int]
    # If it calls cuDNN's attention: a function that writes the same program without.
    without_cudnn: "Callable[[], Module] | None" = None

    @property
    def text(self) -> str:
        """The whole module."""
        results = (
            f"{tensor(type)}{_attributes(_sharding_entry(self.output_shardings.get(i), type))}"
            for i, type in enumerate(self.output_types)
        )
        return f"{self.before}{commas(results)}{self.after}"

    def with_outputs_sharded(self, shardings: Mapping[int, Dims]) -> "Module":
        """The same module, in which the outputs at these positions are not left to XLA."""
        return self._replace(output_shardings={**self.output_shardings, **shardings})


def _sharding_entry(dims: Dims | None, type: ArrayType) -> list[str]:
    return (
        []
        if dims is None
        else [f"sdy.sharding = #sdy.sharding{sharding_attribute(dims, type.ndim)}"]
    )


def _attributes(entries: Sequence[str]) -> str:
    return f" {{{commas(entries)}}}" if entries else ""


@plain_types()
def emit(
    tape: Tape,
    platform: str,
    donated: tuple[int, ...] = (),
    partition: Partition | None = None,
    holds_constants: bool = False,
    is_located: bool = False,
) -> Module:
    """Write `tape` as a StableHLO module, one operation after another and with no rewriting.

    Args:
        tape: What the entry function computes.
        platform: "cpu", "cuda", "rocm", "tpu" or `ANY_PLATFORM`.
        donated: The positions of the inputs whose memory the outputs may take.
        partition: The mesh and the inputs' shardings, or None on one device.
        holds_constants: Whether large constants are written into the text, and not passed in, so
            that the module stands alone.
        is_located: Whether operations name their source lines even on one device.
    """
    unit = Unit(platform, partition.mesh if partition else (), is_located, holds_constants)
    asked, made = stated_shardings(tape) if partition else ({}, {})
    shardings = {**asked, **partition.given_to(tape)} if partition else {}
    if unit.is_partitioned:
        aliases = _aliases(
            [_kind(x, shardings.get(x, ())) for x in tape.inputs],
            [_kind(y, made[y]) if y in made else None for y in tape.outputs],
            donated,
        )
    else:
        aliases = _aliases(tape.input_types, tape.output_types, donated)
    tape = with_overwrites(tape, aliases)
    constants = large_constants(tape)
    emitter = Emitter(unit, constants)
    inputs = [emitter.fresh(type) for type in tape.input_types]
    if holds_constants:
        for constant, name in emitter.constants.items():
            emitter.line(
                f"{name} = stablehlo.constant {dense(constant.to_numpy())} : {name.mlir_type}"
            )
        constants = ()
    emitter.token = emitter.first_token(tape)
    slab = slab_for(tape)
    if slab and not can_run_kernels(emitter):
        slab = None
    outputs = in_slab(emitter, slab, inputs) if slab else emitter.tape(tape, inputs)
    keep_asynchronous(emitter)
    emitter.give(outputs, "return")

    arguments = [*inputs, *(emitter.constants[x] for x in constants)]
    attributes: list[list[str]] = [[] for _ in arguments]
    locations = [""] * len(arguments)
    opening = [f"module @jit_{re.sub(r'[^0-9A-Za-z]+', '_', tape.name)} {{"]
    input_shardings = [shardings.get(x, ()) for x in (*tape.inputs, *constants) if partition]
    output_shardings = {}
    if unit.is_partitioned:
        opening.append(f"  sdy.mesh @mesh = <[{commas(f'{string(x)}={n}' for x, n in unit.mesh)}]>")
        if unit.callbacks:
            opening.append("  sdy.mesh @first = <[], device_ids=[0]>\n  sdy.mesh @each = <[]>")
        output_shardings = {i: made[x] for i, x in enumerate(tape.outputs) if x in made}
        attributes = [
            _sharding_entry(dims, x.type)
            for dims, x in zip(input_shardings, arguments, strict=True)
        ]
        first_uses = {x: op.source for op in reversed(tape.ops) for x in op.operands}
        locations = [
            unit.locations.of_argument(first_uses.get(x)) for x in (*tape.inputs, *constants)
        ]
        for position in donated:
            if position not in aliases:  # XLA pairs it with an output once it knows the shardings
                attributes[position].append("jax.buffer_donor = true")
    for position, output in aliases.items():
        attributes[position].append(f"tf.aliasing_output = {output} : i32")
    parameters = commas(
        declared([x]) + _attributes(entries) + location
        for x, entries, location in zip(arguments, attributes, locations, strict=True)
    )
    return Module(
        "\n".join([*opening, f"  func.func public @main({parameters}) -> ("]),
        "\n".join([") {", *emitter.lines, "  }", *unit.functions, "}\n"]),
        constants,
        tuple(unit.callbacks),
        tape.output_types,
        input_shardings,
        output_shardings,
        unit.locations.sources,
        slab.size if slab else 0,
        {"flops": unit.kernel_flops, "bytes accessed": unit.kernel_bytes},
    )


def _kind(x: Value, dims: Dims) -> Hashable:
    """What two arrays on a mesh must share for one to take the memory of the other."""
    return x.type, padded(dims, x.ndim)


def _aliases(
    inputs: Sequence[Hashable], outputs: Sequence[Hashable], donated: tuple[int, ...]
) -> dict[int, int]:
    """Pair donated inputs with outputs of their kind, in order, as a step returns its state."""
    free: defaultdict[Hashable, deque[int]] = defaultdict(deque)
    for position, kind in enumerate(outputs):
        free[kind].append(position)
    return {i: free[inputs[i]].popleft() for i in donated if free[inputs[i]]}
