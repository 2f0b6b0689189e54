"""Logging or refusing the movement of arrays, as `transfer_guard` asks."""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Literal

from plax._base.options import options, watching
from plax.errors import ForbiddenError
from txpr.errors import log
from txpr.source import user_source

Direction = Literal["host_to_device", "device_to_device", "device_to_host"]
_DIRECTIONS: tuple[Direction, ...] = ("host_to_device", "device_to_device", "device_to_host")

_is_asked_for = contextvars.ContextVar("is_asked_for", default=False)


@contextlib.contextmanager
def asked_for() -> Iterator[None]:
    """A block whose transfers are explicit, as those of `device_put` and `device_get` are."""
    token = _is_asked_for.set(True)
    try:
        yield
    finally:
        _is_asked_for.reset(token)


def _level(direction: Direction) -> str:
    return getattr(options, f"transfer_guard_{direction}") or options.transfer_guard


def is_guarded() -> bool:
    return watching.is_on and any(_level(direction) != "allow" for direction in _DIRECTIONS)


def check_transfer(direction: Direction, what: str) -> None:
    """Log or raise, if the guard for `direction` says so. `what` describes the array."""
    action, _, scope = _level(direction).partition("_")
    if action == "allow" or (_is_asked_for.get() and scope != "explicit"):
        return
    transfer = f"{what} moves from {direction.replace('_', ' ')}"
    if action == "log":
        log(f"transfer_guard: {transfer}, at {user_source()}")
        return
    remedy = "device_get" if direction == "device_to_host" else "device_put"
    raise ForbiddenError(
        f"transfer_guard: {transfer}, which is disallowed."
        + ("" if scope == "explicit" else f"\nMove it with plax.{remedy}.")
    )
