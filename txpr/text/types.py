"""Reading a type, such as `f32[8@data,128]{V:i}`."""

import contextlib
import json
import re
from collections.abc import Mapping

from txpr.errors import Error
from txpr.sharding import LETTERS, MeshAxes, MeshAxis, Sharding
from txpr.text.tokens import Line
from txpr.types import DTYPES, ArrayType

SIZE = r"\d{1,19}"
_WORD = r"[A-Za-z_]\w*"


def parse_type(text: str) -> ArrayType:
    """Read a type such as `f32[8,128]`, or `f32[8@data=4,128]` with the size of a mesh axis."""
    line = Line(1, text)
    type = read_type(line, {})
    line.end()
    return type


def read_type(line: Line, sizes: Mapping[str, int]) -> ArrayType:
    """The type that comes next. `sizes` has those of the mesh axes, by their names."""
    position = line.position
    if line.peek() not in DTYPES:
        raise line.expected("a type, such as f32[8,128]")
    dtype = DTYPES[line.take("a dtype")]
    dims = line.enclosed("[]", lambda: _dimension(line, sizes))
    sets = dict(line.enclosed("{}", lambda: _axis_set(line, sizes))) if line.peek() == "{" else {}
    sharding = Sharding((), *(frozenset(sets.get(letter, ())) for letter in LETTERS))
    try:
        return ArrayType(tuple(n for n, _ in dims), dtype, sharding.with_dims(x for _, x in dims))
    except Error as error:
        raise line.error(error.message, position) from None


def read_axis_size(line: Line, sizes: dict[str, int]) -> None:
    """Add an entry such as `data=4` to `sizes`."""
    name = _name(line, line.take("the name of an axis"))
    if name in sizes:
        raise line.error(f"the axis {name!r} is declared twice.")
    line.require("=")
    sizes[name] = int(line.take("a size", SIZE))


def _dimension(line: Line, sizes: Mapping[str, int]) -> tuple[int, MeshAxes]:
    size = int(line.take("a size", SIZE))
    if line.skip("@"):
        return size, _axes(line, sizes)
    if line.peek().startswith("@"):  # one token, as the name of a region is
        return size, (_axis(line, sizes, line.take("an axis")[1:]),)
    return size, ()


def _axis_set(line: Line, sizes: Mapping[str, int]) -> tuple[str, MeshAxes]:
    letter = line.take("V, U or R", "|".join(LETTERS))
    line.require(":")
    return letter, _axes(line, sizes)


def _axes(line: Line, sizes: Mapping[str, int]) -> MeshAxes:
    def one() -> MeshAxis:
        return _axis(line, sizes, line.take("the name of an axis"))

    return tuple(line.enclosed("()", one)) if line.peek() == "(" else (one(),)


def _axis(line: Line, sizes: Mapping[str, int], token: str) -> MeshAxis:
    name = _name(line, token)
    if line.skip("="):
        return name, int(line.take("a size", SIZE))
    if name not in sizes:
        raise line.error(f"the size of the axis {name!r} is not known. Declare it in 'axes'.")
    return name, sizes[name]


def _name(line: Line, token: str) -> str:
    if re.fullmatch(_WORD, token, re.ASCII):
        return token
    with contextlib.suppress(ValueError):
        if token.startswith('"'):
            return str(json.loads(token))
    raise line.error(f"expected the name of an axis, got {token[:40]!r}.")
