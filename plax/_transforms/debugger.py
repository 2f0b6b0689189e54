"""A breakpoint in a compiled program.

The Python frames are gone by the time the program runs. So their variables are noted while it is
traced, and a callback puts the values of the traced ones back for a prompt like `pdb`'s.
"""

import cmd
import inspect
import linecache
import pprint
import sys
import traceback
from collections.abc import Sequence
from types import FrameType
from typing import IO, Any, NamedTuple

from lowering.runtime.pytrees import registry
from plax._base.tracebacks import is_hidden, public
from plax._core.array import Array, tracer_of
from plax._core.static_arguments import as_int
from plax._core.trace import current_trace
from plax._transforms.callbacks import debug_callback
from plax.errors import ArgumentError
from txpr.lists import chosen, merge, others

_LINES_AROUND = 5


class _Frame(NamedTuple):
    """What is kept of a Python frame."""

    file: str
    line: int
    function: str
    globals: dict[str, Any]
    locals: dict[str, Any]


class _Prompt(cmd.Cmd):
    """Anything that is not a command is an expression to evaluate."""

    prompt = "(plax) "

    def __init__(self, frames: Sequence[_Frame], stdin: IO[str] | None, stdout: IO[str] | None):
        super().__init__(stdin=stdin, stdout=stdout)
        self.use_rawinput = stdin is None and stdout is None
        self._frames, self._depth = frames, 0

    def _say(self, text: str) -> None:
        print(text, file=self.stdout)

    def _show(self, expression: str, formatted: Any = repr) -> None:
        frame = self._frames[self._depth]
        try:
            self._say(formatted(eval(expression, {**frame.globals, **frame.locals})))
        except Exception as error:
            self._say(f"*** {traceback.format_exception_only(error)[0].strip()}")

    def _place(self, depth: int) -> str:
        file, line, function, *_ = self._frames[depth]
        marker = ">" if depth == self._depth else " "
        return f"{marker} {file}:{line} in {function}\n    {linecache.getline(file, line).strip()}"

    def _move(self, depth: int) -> None:
        self._depth = min(max(depth, 0), len(self._frames) - 1)
        self._say(self._place(self._depth))

    def preloop(self) -> None:
        self._move(0)

    def emptyline(self) -> bool:
        return False

    def default(self, line: str) -> None:
        self._show(line)

    def do_p(self, expression: str) -> None:
        """p EXPRESSION: print a value."""
        self._show(expression)

    def do_pp(self, expression: str) -> None:
        """pp EXPRESSION: print a value over several lines."""
        self._show(expression, pprint.pformat)

    def do_up(self, _: str) -> None:
        """Go to the frame of the caller."""
        self._move(self._depth + 1)

    def do_down(self, _: str) -> None:
        """Go back towards the breakpoint."""
        self._move(self._depth - 1)

    def do_where(self, _: str) -> None:
        """List the frames, the innermost last."""
        self._say("\n".join(map(self._place, reversed(range(len(self._frames))))))

    def do_list(self, _: str) -> None:
        """Show the source around the line of this frame."""
        file, line, *_rest = self._frames[self._depth]
        for number in range(line - _LINES_AROUND, line + _LINES_AROUND + 1):
            if text := linecache.getline(file, number):
                self._say(f"{'->' if number == line else '  '}{number:5} {text.rstrip()}")

    def do_continue(self, _: str) -> bool:
        """Let the program go on."""
        return True

    def do_quit(self, _: str) -> None:
        """End the process."""
        sys.exit()

    do_u, do_d, do_w, do_bt, do_l, do_q = do_up, do_down, do_where, do_where, do_list, do_quit
    do_c = do_cont = do_EOF = do_continue  # noqa: N815


def _is_visible(x: object) -> bool:
    """Whether `x` is an array of a transform that is running."""
    tracer, trace = tracer_of(x) if type(x) is Array else None, current_trace()
    return tracer is not None and trace is not None and tracer.trace in trace.stack()


def _flattened(value: object) -> tuple[list[Any], Any]:
    try:
        return registry.flatten(value)
    except Exception:  # such as for a module that is half built, or a list within itself
        return [value], registry.flatten(0)[1]


class _Variables:
    """The local variables of a frame, of which the `traced` arrays get their values later."""

    def __init__(self, frame: FrameType) -> None:
        code = frame.f_code
        self._frame = _Frame(code.co_filename, frame.f_lineno, code.co_name, frame.f_globals, {})
        self._pending: dict[str, tuple[list[Any], list[bool], Any]] = {}
        self.traced: list[Array] = []
        for name, value in () if frame.f_locals is frame.f_globals else frame.f_locals.items():
            leaves, structure = _flattened(value)
            if any(is_traced := list(map(_is_visible, leaves))):
                self.traced += chosen(leaves, is_traced)
                self._pending[name] = others(leaves, is_traced), is_traced, structure
            else:
                self._frame.locals[name] = value

    def with_values(self, values: Sequence[Any]) -> _Frame:
        """The frame, with one of `values` in the place of each traced array."""
        known, remaining = dict(self._frame.locals), iter(values)
        for name, (rest, is_traced, structure) in self._pending.items():
            own = [next(remaining) for _ in range(sum(is_traced))]
            known[name] = structure.unflatten(merge(is_traced, own, rest))
        return self._frame._replace(locals=known)


@public
def breakpoint(
    *,
    backend: str | None = None,
    filter_frames: bool = True,
    num_frames: int | None = None,
    ordered: bool = True,
    token: Any = None,
    stdin: IO[str] | None = None,
    stdout: IO[str] | None = None,
) -> Any:
    """Stop here when the program runs, at a prompt where traced arrays have their values.

    It takes Python expressions and `pdb`'s commands `p`, `pp`, `up`, `down`, `where`, `list`,
    `continue` and `quit`. It cannot step, nor change what the program computes.

    Args:
        backend, ordered: These change nothing: there is one prompt, and it stops in program order.
        filter_frames: Whether to leave out plax's own frames.
        num_frames: How many frames to keep, from the innermost. By default, all.
        token: Any value.
        stdin, stdout: Streams for the prompt, in the place of the terminal.

    Returns:
        `token`.
    """
    if num_frames is not None and as_int(num_frames, "breakpoint: num_frames") < 1:
        raise ArgumentError(f"breakpoint: num_frames must be positive, got {num_frames}.")
    # The first two are this function's and its wrapper's.
    stack = [frame for frame, _ in traceback.walk_stack(inspect.currentframe())][2:]
    shown = [frame for frame in stack if not (filter_frames and is_hidden(frame))] or stack
    frames = list(map(_Variables, shown[:num_frames]))

    def stop(values: Sequence[Sequence[Any]]) -> None:
        _Prompt(list(map(_Variables.with_values, frames, values)), stdin, stdout).cmdloop()

    debug_callback(stop, [frame.traced for frame in frames])
    return token
