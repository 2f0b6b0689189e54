"""Running a jitted function that uses references, which it overwrites in place."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from lowering.runtime.client import Device
from lowering.runtime.pytrees import registry
from lowering.runtime.sharding import NamedSharding, Placement
from plax._core.array import Array, abstract_array
from plax._core.buffers import common_device_or_mesh
from plax._core.program import Program, program_for
from plax._core.references import Ref, exclusive_contents, slot_of
from plax._staging.references import Use, check_unaliased
from plax._staging.traced import Outputs, Traced
from plax.tree_util import treedef_tuple
from txpr.builder import Builder, bind
from txpr.lists import split_list
from txpr.tape import Tape, cached_on_tape
from txpr.values import Literal


class PureCall(NamedTuple):
    """A call as its program sees it, in which references are values.

    If the function uses any, `traced` is `(*contents, *arrays) -> (new contents, result)`.
    """

    traced: Traced
    # Of the operands, only the types and the placements.
    operands: list[Array]
    donated: tuple[int, ...]

    @staticmethod
    def of(
        traced: Traced, refs: Sequence[Ref], arrays: Sequence[Array], donated: tuple[int, ...]
    ) -> "PureCall":
        """The call with these arguments. `donated` has positions among the `arrays`."""
        if not traced.uses:
            return PureCall(traced, list(arrays), donated)
        uses = forward_uses(traced)
        targets = [use.target(refs) for use in uses]
        return PureCall(
            _as_pure(traced, [ref.placement for ref in targets]),
            [*(abstract_array(ref.type, False, ref.placement) for ref in targets), *arrays],
            (*_overwritten(traced), *(len(uses) + i for i in donated)),
        )

    def program(self, device: Device | None, find: Callable[..., Program] = program_for) -> Program:
        """The program, which runs on `device` or else where the operands are."""
        where = device or common_device_or_mesh(self.operands)
        return find(self.traced.tape, self.operands, where, self.donated)


def forward_uses(traced: Traced) -> list[Use]:
    """The uses without those of backward states, which only a derivative has need of."""
    return [use for use in traced.uses if not use.is_backward]


def _overwritten(traced: Traced) -> list[int]:
    """The positions among the `forward_uses` of the contents that give up their memory.

    None do in a program that may fail halfway, which must leave the references as they were.
    """
    if _may_raise(traced.tape):
        return []
    return [i for i, use in enumerate(forward_uses(traced)) if use.is_written]


@cached_on_tape
def _may_raise(tape: Tape) -> bool:
    """Whether `tape` has a check, or calls a Python function."""
    return any(
        (op.primitive.is_on_host and op.name != "print") or any(map(_may_raise, op.tapes))
        for op in tape.ops
    )


def _as_pure(traced: Traced, placements: Sequence[Placement | None]) -> Traced:
    """The function of a `PureCall`, in which each reference keeps its placement.

    Donated inputs are paired with outputs in order, so each reference gets its own memory back.
    """
    tape, outputs, states = traced.tape, traced.outputs, {*traced.uses} - {*forward_uses(traced)}
    placement_of = dict(zip(forward_uses(traced), placements, strict=True))
    unused = {use.input for use in states}
    with Builder(tape.name) as builder:
        operands = [
            Literal(x.type, 0) if i in unused else builder.input(x.type, x.name)
            for i, x in enumerate(tape.inputs)
        ]
        results, last = split_list(builder.replay(tape, operands), len(outputs.weak))
        written = []
        for use, x in zip(traced.writes, last, strict=True):
            if isinstance(sharding := placement_of.get(use), NamedSharding):
                x = bind("sharding_constraint", x, **sharding.tape_params)
            if use not in states:
                written.append(x)
        pure = builder.finish([*written, *results])
    count, leaf = len(written), registry.flatten(0)[1]
    return traced._replace(
        tape=pure,
        uses=(),
        outputs=Outputs(
            treedef_tuple([treedef_tuple([leaf] * count), outputs.structure]),
            (False,) * count + outputs.weak,
            {count + position: x for position, x in outputs.untraced.items()},
            tuple((count + position, kind) for position, kind in outputs.offloaded),
        ),
        narrowed=tuple((len(placements) + i, dtype) for i, dtype in traced.narrowed),
        wide=tuple(len(placements) + i for i in traced.wide),
    )


_Run = Callable[[Sequence[Array]], Any]


class ReferenceRunner:
    """As a `Runner`, for a function that is given references or closes over some.

    `prepare` gets the references and the arrays of a call, and gives what runs its `PureCall`. It
    is asked again when the references have other placements. `names` are those of the references.
    """

    def __init__(
        self,
        traced: Traced,
        names: Sequence[str],
        prepare: Callable[[Sequence[Ref], Sequence[Array]], _Run],
    ) -> None:
        self._traced, self._names, self._prepare = traced, names, prepare
        self._uses = forward_uses(traced)
        self._written = [i for i, use in enumerate(self._uses) if use.is_written]
        self._overwritten = _overwritten(traced)
        self._prepared: dict[tuple[Placement | None, ...], _Run] = {}
        self.calls = 0

    def run(self, leaves: Sequence[Any]) -> Any:
        """Call the function on `leaves`, which are its references and its arrays, each in order."""
        refs = [x for x in leaves if type(x) is Ref]
        arrays = [x for x in leaves if type(x) is not Ref]
        check_unaliased(f"jit({self._traced.tape.name})", refs, self._names, self._traced.uses)
        targets = [use.target(refs) for use in self._uses]
        slots = list(map(slot_of, targets))
        placements = tuple([ref.placement for ref in targets])
        if (run := self._prepared.get(placements)) is None:
            run = self._prepared[placements] = self._prepare(refs, arrays)
        if not self._traced.uses:
            return run(arrays)
        for position in self._overwritten:
            if not slots[position].is_exclusive:
                exclusive_contents(targets[position])
        written, result = run([*[slot.contents for slot in slots], *arrays])
        for position, x in zip(self._written, written, strict=True):
            slots[position].hold(x, is_exclusive=True)
        return result
