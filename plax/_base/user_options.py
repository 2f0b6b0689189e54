"""Options of the user's own, on which a traced function may depend as it does on plax's."""

import contextlib
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

from plax._base.options import Options, options, set_for_process
from plax._base.tracebacks import public
from plax.errors import ArgumentError

_Pairs = frozenset[tuple[Hashable, Hashable]]


class UserOption:
    """What `make_user_context` gives."""

    def __init__(self, default: Any) -> None:
        self._default = default

    @contextlib.contextmanager
    def __call__(self, new_value: Hashable) -> Iterator[None]:
        with options.changed(user_overrides=self._set_among(options.user_overrides, new_value)):
            yield

    @property
    def value(self) -> Any:
        """The value in effect on this thread."""
        return dict(options.user_overrides).get(self, self.get_global())

    def get_global(self) -> Any:
        """The value for the process, whatever a block has set."""
        return dict(Options.user_values).get(self, self._default)

    def set_global(self, new_value: Hashable) -> None:
        set_for_process("user_values", self._set_among(Options.user_values, new_value))

    def _set_among(self, pairs: Iterable[tuple[Hashable, Hashable]], value: Hashable) -> _Pairs:
        try:
            return frozenset({**dict(pairs), self: value}.items())
        except TypeError:
            raise ArgumentError(
                f"the value of a user's context must be hashable, got {value!r:.60}."
            ) from None

    def __repr__(self) -> str:
        return f"make_user_context({self._default!r})"


@public
def make_user_context(default_value: Any = None) -> UserOption:
    """Make an option of your own. A jitted function is traced again for each of its values.

    A global variable would not do, as a function that reads one keeps the value that it first saw.

    Args:
        default_value: Its value until another is set.

    Returns:
        An object whose `value` is the one in effect. Calling it with a hashable value gives a
        context manager for this thread, and `set_global` and `get_global` are for the process.

    Examples:
        >>> import plax
        >>> scale = plax.make_user_context(1)
        >>> scaled = plax.jit(lambda x: x * scale.value)
        >>> with scale(3):
        ...     print(scaled(2))
        6
        >>> print(scaled(2))
        2
    """
    return UserOption(default_value)
