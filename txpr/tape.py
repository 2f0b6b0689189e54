"""The tape: a list of operations in SSA form, immutable once built.

Because nothing here changes, tapes share operations and values freely, and what a pass derives
from a tape can be kept on it.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    Concatenate,
    NamedTuple,
    ParamSpec,
    TypeAlias,
    TypeVar,
)

from txpr.source import Source
from txpr.types import ArrayType, Flags
from txpr.values import Constant, Fixed, Value

if TYPE_CHECKING:  # an operation names its primitive, whose rules take operations
    from txpr.primitive import Primitive

P = ParamSpec("P")
T = TypeVar("T")

Params: TypeAlias = Mapping[str, Any]
Region: TypeAlias = "Tape | Rule"

# A rule may define a new function with a new rule, without end. Text and equality stop here.
MAX_RULE_DEPTH = 8


class Op(NamedTuple):
    """One use of a primitive.

    Attributes:
        primitive: What it does.
        operands: The values that it reads.
        params: Its static parameters by name, all hashable, with the defaults filled in.
        regions: The tapes that it runs, such as a loop's body, and any derivative rule.
        results: The values that it defines.
        source: The user's line that it comes from.
    """

    primitive: Primitive
    operands: tuple[Value, ...]
    params: Params
    regions: tuple[Region, ...]
    results: tuple[Value, ...]
    source: Source | None

    @property
    def name(self) -> str:
        """The name of the primitive."""
        return self.primitive.name

    @property
    def body(self) -> Tape:
        """The first region, which must be a tape and not a derivative rule."""
        body = self.regions[0]
        assert isinstance(body, Tape)
        return body

    @property
    def tapes(self) -> tuple[Tape, ...]:
        """The regions that may run: all but the derivative rules."""
        return tuple([x for x in self.regions if isinstance(x, Tape)]) if self.regions else ()

    @property
    def has_effects(self) -> bool:
        """Whether it acts on the world, itself or in a region that it runs."""
        return has_effects(self.primitive, self.regions)


def has_effects(primitive: Primitive, regions: tuple[Region, ...]) -> bool:
    """As `Op.has_effects`, for an operation that is yet to be recorded."""
    if regions and any(isinstance(region, Tape) and region.has_effects for region in regions):
        return True
    return primitive.has_effect


class Tape:
    """A function of arrays, as a list of strict operations. `str` gives its text.

    `plax.make_tape` makes one from a Python function, and `txpr.parse` from text. A tape never
    changes. Two are equal when they do the same operations on the same constants; names and source
    lines do not count.

    Attributes:
        name: What its text and error messages call it.
        inputs: The values that it takes, each with a `type` and perhaps a `name`.
        ops: Its operations in order. Each has a `name`, `operands`, `params`, `regions`, `results`
            and a `source`.
        outputs: The values that it gives.

    Examples:
        >>> import plax
        >>> import plax.numpy as np
        >>> tape = plax.make_tape(lambda x: np.sin(x) * x)(np.ones(3))
        >>> [op.name for op in tape.ops], tape.output_types
        (['sin', 'mul'], (f32[3],))
    """

    # The printers are written in terms of this class, so they install themselves.
    _print: ClassVar[Callable[[Tape], str]]
    _repr_html_: ClassVar[Callable[[Tape], str]]

    def __init__(
        self, name: str, inputs: Iterable[Value], ops: Iterable[Op], outputs: Iterable[Value]
    ) -> None:
        self.name = name
        self.inputs = tuple(inputs)
        self.ops = tuple(ops)
        self.outputs = tuple(outputs)
        self._derived: dict[Hashable, Any] = {}

    @property
    def input_types(self) -> tuple[ArrayType, ...]:
        """The type of each input, which has a `shape` and a `dtype`."""
        return tuple(value.type for value in self.inputs)

    @property
    def output_types(self) -> tuple[ArrayType, ...]:
        """The type of each output, which has a `shape` and a `dtype`."""
        return tuple(value.type for value in self.outputs)

    @functools.cached_property
    def has_plain_edges(self) -> bool:
        """Whether the types of its inputs and outputs name no mesh axis."""
        return all(map(operator.attrgetter("type.is_plain"), self.inputs + self.outputs))

    @functools.cached_property
    def has_effects(self) -> bool:
        """Whether running it does more than give outputs, as a print or a check does."""
        return any(op.has_effects for op in self.ops)

    @functools.cached_property
    def constants(self) -> tuple[Constant, ...]:
        """The captured arrays that running this tape reads, in order of first use."""
        found: dict[Constant, None] = {}
        for op in self.ops:
            found.update((x, None) for x in op.operands if type(x) is Constant)
            for region in op.regions:
                if isinstance(region, Tape):
                    found.update(dict.fromkeys(region.constants))
        found.update((x, None) for x in self.outputs if type(x) is Constant)
        return tuple(found)

    def _regions(self) -> Iterator[Region]:
        return (region for op in self.ops for region in op.regions)

    def _structure(self) -> Iterator[Hashable]:
        """Everything that equality compares except the regions, an operation at a time."""
        numbers: dict[Value, int] = {value: i for i, value in enumerate(self.inputs)}

        def refer(values: tuple[Value, ...]) -> Hashable:
            return tuple(x.key if isinstance(x, Fixed) else numbers[x] for x in values)

        yield self.input_types, len(self.ops)
        for op in self.ops:
            kinds = tuple(map(type, op.regions))
            yield op.name, refer(op.operands), frozenset(op.params.items()), kinds
            for result in op.results:
                numbers[result] = len(numbers)
        yield refer(self.outputs)

    @functools.cached_property
    def _hash(self) -> int:
        bodies = [hash(region) for region in self._regions() if isinstance(region, Tape)]
        return hash((*map(hash, self._structure()), *bodies))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Tape):
            return NotImplemented
        # Rules refer back to themselves, so a pair that is met again is taken to be equal.
        pending: deque[tuple[Region, Region, int]] = deque([(self, other, 0)])
        seen = set()
        while pending:
            left, right, depth = pending.popleft()
            if left is right or (id(left), id(right)) in seen:
                continue
            seen.add((id(left), id(right)))
            if isinstance(left, Rule) and isinstance(right, Rule):
                if left.is_costly and right.is_costly:
                    return False
                depth = _depth_inside(right if right.is_costly else left, depth)
            a, b = _contents(left, depth), _contents(right, depth)
            if a is None or b is None:
                if a is not b:
                    return False
            elif any(x != y for x, y in zip(a._structure(), b._structure(), strict=False)):
                return False
            else:
                pending.extend(
                    (x, y, depth) for x, y in zip(a._regions(), b._regions(), strict=True)
                )
        return True

    def __str__(self) -> str:
        return Tape._print(self)

    __repr__ = __str__


class Rule:
    """A custom derivative rule: a region that is traced when first needed, and then kept.

    It may refer to itself. One that can skip work for tangents that are zero has a way to
    `specialise`: given which tangents may be nonzero, that gives a tape of the same types.

    One that `is_costly` may trace a large program, full of such rules again. So a search through
    the regions of a tape stops at it or just inside it, and it equals no other that is costly.
    One that `is_reverse` gives its tangents by their transpose, as that of a `custom_vjp` does.
    """

    # As for a tape. Its own follow from those of the operation that holds it.
    has_plain_edges = True

    def __init__(
        self,
        name: str,
        trace: Callable[[], Tape],
        specialise: Callable[[Flags], Tape] | None = None,
        *,
        is_costly: bool = False,
        is_reverse: bool = False,
    ) -> None:
        self.name = name
        self.is_costly = is_costly
        self.is_reverse = is_reverse
        self._derived: dict[Hashable, Any] = {}
        self._trace = trace
        self._specialise = specialise
        self.traced: Tape | None = None

    def force(self) -> Tape:
        """The rule's tape, which the first call traces."""
        if self.traced is None:
            self.traced = self._trace()
        return self.traced

    def specialised(self, perturbed: Flags) -> Tape:
        """The rule's tape for when only the `perturbed` operands have tangents."""
        if self._specialise is None:
            return self.force()
        if perturbed not in self._derived:
            self._derived[perturbed] = self._specialise(perturbed)
        tape: Tape = self._derived[perturbed]
        return tape

    def transformed(self, transform: Callable[..., Tape], *options: Hashable) -> Rule:
        """The rule `transform(tape, *options)`. Asking twice gives one object, so cycles close."""
        rule = Rule(
            self.name,
            lambda: transform(self.force(), *options),
            lambda perturbed: transform(self.specialised(perturbed), *options),
            is_costly=self.is_costly,
            is_reverse=self.is_reverse,
        )
        kept: Rule = self._derived.setdefault((transform, options), rule)
        return kept


def _depth_inside(rule: Rule, depth: int) -> int:
    return max(depth + 1, MAX_RULE_DEPTH) if rule.is_costly else depth + 1


def _contents(region: Region, depth: int) -> Tape | None:
    """The tape of a region, or None for a rule that is too deep or cannot be traced."""
    if isinstance(region, Tape):
        return region
    if depth > MAX_RULE_DEPTH:
        return None
    try:
        return region.force()
    except Exception:  # the user's rule is at fault only once a derivative needs it
        return None


def definitions(tape: Tape, with_costly: bool = True) -> list[tuple[Region, Tape | None]]:
    """`tape` and every region that it reaches, each once and with its contents, nearest first."""
    found: dict[int, tuple[Region, Tape | None]] = {}
    pending: deque[tuple[Region, int]] = deque([(tape, 0)])
    while pending:
        region, depth = pending.popleft()
        if id(region) not in found:
            if isinstance(region, Rule):
                if region.is_costly and not with_costly:
                    continue
                depth = _depth_inside(region, depth)
            contents = _contents(region, depth)
            found[id(region)] = region, contents
            if contents is not None:
                pending.extend((inner, depth) for inner in contents._regions())
    return list(found.values())


def cached_on_tape(derive: Callable[Concatenate[Tape, P], T]) -> Callable[Concatenate[Tape, P], T]:
    """Cache a function's result on its tape, so that a region is transformed once for all uses."""

    @functools.wraps(derive)
    def remembering(tape: Tape, /, *args: P.args, **kwargs: P.kwargs) -> T:
        key = (derive, args, *kwargs.items())
        if key not in tape._derived:
            result = derive(tape, *args, **kwargs)
            # A tape that held itself would outlive its last user, and its constants with it.
            tape._derived.setdefault(key, None if result is tape else result)
        kept = tape._derived[key]
        return tape if kept is None else kept  # type: ignore[return-value]

    return remembering


@cached_on_tape
def use_counts(tape: Tape) -> Counter[Value]:
    """How often each value is an operand or an output of `tape`."""
    return Counter(itertools.chain(*[op.operands for op in tape.ops], tape.outputs))
