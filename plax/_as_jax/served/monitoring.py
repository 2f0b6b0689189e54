"""`jax.monitoring`: libraries report events by name, and whoever has registered is told of them.

plax reports none of its own.
"""

from collections.abc import Callable

from plax._as_jax.registry import serve, serve_as

_MODULES = "jax.monitoring", "jax._src.monitoring"


class _Listeners:
    """The functions to call for each event of one kind, with the names that add and remove them."""

    def __init__(self, register: str, unregister: str) -> None:
        self.functions: list[Callable[..., None]] = []
        for module in _MODULES:
            serve_as(self.functions.append, f"{module}.register_{register}_listener")
            serve_as(self.functions.remove, f"{module}.unregister_{unregister}_listener")

    def tell(self, event: str, /, *values: float, **details: str | int) -> None:
        for function in self.functions.copy():  # one may remove itself
            function(event, *values, **details)


_EVENTS = _Listeners("event", "event")
_SCALARS = _Listeners("scalar", "scalar")
_DURATIONS = _Listeners("event_duration_secs", "event_duration")
_SPANS = _Listeners("event_time_span", "event_time_span")


@serve(*_MODULES)
def record_event(event: str, **details: str | int) -> None:
    _EVENTS.tell(event, **details)


@serve(*_MODULES)
def record_scalar(event: str, value: float, **details: str | int) -> None:
    _SCALARS.tell(event, value, **details)


@serve(*_MODULES)
def record_event_duration_secs(event: str, duration: float, **details: str | int) -> None:
    _DURATIONS.tell(event, duration, **details)


@serve(*_MODULES)
def record_event_time_span(
    event: str, start_time: float, end_time: float, **details: str | int
) -> None:
    _SPANS.tell(event, start_time, end_time, **details)


@serve(*_MODULES)
def clear_event_listeners() -> None:
    for listeners in (_EVENTS, _SCALARS, _DURATIONS, _SPANS):
        listeners.functions.clear()
