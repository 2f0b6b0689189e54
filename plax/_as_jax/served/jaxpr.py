"""The classes of which a jaxpr is made, and its text.

Programs may build these themselves. `jaxpr_view.py` makes them from a tape.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from collections.abc import Set as AbstractSet
from string import ascii_lowercase
from typing import Any, NamedTuple

from plax._as_jax.registry import CORE, serve, serve_in
from plax._as_jax.served.avals import type_of
from plax._as_jax.served.primitives import Primitive
from plax._core.abstract import ShapedArray


@serve(*CORE)
class Var:
    """An input of a jaxpr, or a result of one of its equations."""

    def __init__(self, aval: ShapedArray) -> None:
        self.aval = aval

    def __repr__(self) -> str:
        return f"Var(id={id(self)}):{self.aval.str_short()}"


@serve(*CORE)
class DropVar(Var):
    """A result that nothing reads."""

    def __repr__(self) -> str:
        return "_"


@serve(*CORE)
class Literal:
    """An operand whose value, `val`, is written in the jaxpr."""

    def __init__(self, val: Any, aval: ShapedArray) -> None:
        self.val, self.aval = val, aval

    def __repr__(self) -> str:
        return f"Literal({self.val})"


Atom = Var | Literal
serve_in(CORE, "Atom", Atom)


class SourceInfo(NamedTuple):
    """Where an equation comes from: the named scopes that were open, joined by slashes."""

    name_stack: str = ""
    traceback: None = None


@serve(*CORE)
@dataclasses.dataclass(eq=False, repr=False)
class JaxprEqn:
    """One use of a primitive: `outvars = primitive.bind(*invars, **params)`."""

    invars: list[Atom]
    outvars: list[Var]
    primitive: Primitive
    params: dict[str, Any]
    effects: AbstractSet[object] = frozenset()
    source_info: Any = dataclasses.field(default_factory=SourceInfo)
    ctx: Any = None

    def replace(self, **changes: Any) -> JaxprEqn:
        return dataclasses.replace(self, **_given(changes))

    def __repr__(self) -> str:
        return _Printer().equation(self)


serve_in(CORE, "new_jaxpr_eqn", JaxprEqn)


def _given(changes: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in changes.items() if value is not None}


@serve(*CORE)
class Jaxpr:
    """A function from `constvars` and `invars` to `outvars`, as a list of equations."""

    def __init__(
        self,
        constvars: Iterable[Var],
        invars: Iterable[Var],
        outvars: Iterable[Atom],
        eqns: Iterable[JaxprEqn],
        effects: AbstractSet[object] = frozenset(),
        debug_info: Any = None,
    ) -> None:
        self.constvars, self.invars, self.outvars = list(constvars), list(invars), list(outvars)
        self.eqns, self.effects, self.debug_info = list(eqns), effects, debug_info

    @property
    def in_avals(self) -> list[ShapedArray]:
        return [x.aval for x in self.invars]

    @property
    def out_avals(self) -> list[ShapedArray]:
        return [x.aval for x in self.outvars]

    def replace(self, **changes: Any) -> Jaxpr:
        fields = "constvars", "invars", "outvars", "eqns", "effects", "debug_info"
        return Jaxpr(**{**{name: getattr(self, name) for name in fields}, **_given(changes)})

    def pretty_print(self, **style: Any) -> str:
        """The text, of which there is one style."""
        return repr(self)

    def __repr__(self) -> str:
        return _Printer().jaxpr(self)


def _of_jaxpr(name: str) -> Any:
    return property(lambda self: getattr(self.jaxpr, name))


@serve(*CORE)
@dataclasses.dataclass(eq=False, repr=False)
class ClosedJaxpr:
    """A jaxpr with the values of its `constvars`."""

    jaxpr: Jaxpr
    consts: list[Any]

    constvars, invars, outvars = map(_of_jaxpr, ("constvars", "invars", "outvars"))
    eqns, effects, debug_info = map(_of_jaxpr, ("eqns", "effects", "debug_info"))
    in_avals, out_avals, pretty_print = map(_of_jaxpr, ("in_avals", "out_avals", "pretty_print"))

    @property
    def literals(self) -> list[Any]:
        return self.consts

    def replace(self, **changes: Any) -> ClosedJaxpr:
        return dataclasses.replace(self, **_given(changes))

    def map_jaxpr(self, f: Callable[[Jaxpr], Jaxpr]) -> ClosedJaxpr:
        return ClosedJaxpr(f(self.jaxpr), self.consts)

    def __repr__(self) -> str:
        return repr(self.jaxpr)


@serve(*CORE)
def gensym() -> Callable[[ShapedArray], Var]:
    """A function that makes a new variable of a given type."""
    return Var


def _jaxprs_in(value: object) -> list[Jaxpr]:
    parts = value if isinstance(value, tuple) else (value,)
    opened = [x.jaxpr if isinstance(x, ClosedJaxpr) else x for x in parts]
    return [x for x in opened if isinstance(x, Jaxpr)]


@serve(*CORE)
def jaxprs_in_params(params: Mapping[str, Any]) -> Iterator[Jaxpr]:
    for value in params.values():
        yield from _jaxprs_in(value)


@serve(*CORE)
def subjaxprs(jaxpr: Jaxpr) -> Iterator[Jaxpr]:
    """The jaxprs that the equations of `jaxpr` hold, but not those inside them."""
    for eqn in jaxpr.eqns:
        yield from jaxprs_in_params(eqn.params)


def _indented(lines: Iterable[str]) -> str:
    return "".join("\n  " + line.replace("\n", "\n  ") for line in lines)


class _Printer:
    """Writes jaxprs in JAX's notation, and names variables as it meets them."""

    def __init__(self) -> None:
        words = (itertools.product(ascii_lowercase, repeat=n) for n in itertools.count(1))
        names = map("".join, itertools.chain.from_iterable(words))
        self._names: defaultdict[Atom, str] = defaultdict(names.__next__)

    def _typed(self, x: Atom) -> str:
        name = "_" if isinstance(x, DropVar) else self._names[x] if isinstance(x, Var) else x.val
        is_array = isinstance(x, Literal) and x.aval.shape
        return f"{'[...]' if is_array else name!s}:{type_of(x.aval)}"

    def _operand(self, x: Atom) -> str:
        return self._typed(x) if isinstance(x, Literal) else self._names[x]

    def _binders(self, variables: Sequence[Var]) -> str:
        return " ".join(map(self._typed, variables))

    def _parameter(self, value: object) -> str:
        if isinstance(value, ClosedJaxpr | Jaxpr):
            return self.jaxpr(*_jaxprs_in(value))
        if isinstance(value, tuple) and _jaxprs_in(value):
            return f"({_indented(map(self._parameter, value))}\n)"
        return str(value)

    def equation(self, eqn: JaxprEqn) -> str:
        results, shown = self._binders(eqn.outvars), sorted(_given(eqn.params).items())
        params = [f"{name}={self._parameter(value)}" for name, value in shown]
        inside = f"{_indented(params)}\n" if any(jaxprs_in_params(eqn.params)) else " ".join(params)
        head = f"{eqn.primitive}[{inside}]" if params else str(eqn.primitive)
        return " ".join([results, "=", head, *map(self._operand, eqn.invars)])

    def jaxpr(self, jaxpr: Jaxpr) -> str:
        head = f"{{ lambda {self._binders(jaxpr.constvars)}; {self._binders(jaxpr.invars)}. let"
        lines = list(map(self.equation, jaxpr.eqns))
        comma = "," if len(jaxpr.outvars) == 1 else ""
        tail = f"in ({', '.join(map(self._operand, jaxpr.outvars))}{comma}) }}"
        if len(lines) <= 1 and "\n" not in "".join(lines):
            return f"{head} {''.join(lines)} {tail}"
        return head + _indented([*("  " + x.replace("\n", "\n  ") for x in lines), tail])
