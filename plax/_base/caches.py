"""Emptying all of plax's caches at once. A module that keeps one registers it here."""

from collections.abc import Callable

_clearers: list[Callable[[], object]] = []


def on_clear_caches(clear: Callable[[], object]) -> None:
    """Have `plax.clear_caches` call `clear`."""
    _clearers.append(clear)


def clear_caches() -> None:
    """Forget every tape and program, so that each function is traced and compiled anew.

    Programs in the cache on disk stay there; `plax cache clear` removes those.
    """
    for clear in _clearers:
        clear()
