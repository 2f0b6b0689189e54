"""The hooks by which libraries report events and hide their files, and what they only declare."""

import traceback

import pytest

import plax
from plax._as_jax.finder import NAMES
from plax._as_jax.placeholders import NotServedError
from plax._base import tracebacks


@pytest.mark.parametrize(
    ("record", "register", "unregister", "values"),
    [
        ("event", "event", "event", ()),
        ("scalar", "scalar", "scalar", (2,)),
        ("event_duration_secs", "event_duration_secs", "event_duration", (0.5,)),
        ("event_time_span", "event_time_span", "event_time_span", (1.0, 3.0)),
    ],
)
def test_listeners_hear_events_until_they_are_removed(record, register, unregister, values):
    monitoring, heard = NAMES["jax.monitoring"], []

    def listener(*args, **details):
        heard.append((args, details))

    for remove in (monitoring[f"unregister_{unregister}_listener"], None):
        monitoring[f"register_{register}_listener"](listener)
        monitoring[f"record_{record}"]("/saved", *values, step=3)
        remove(listener) if remove else monitoring["clear_event_listeners"]()
        monitoring[f"record_{record}"]("/unheard", *values)
    assert heard == [(("/saved", *values), {"step": 3})] * 2


def library_function():
    names = {"__file__": "/library/core.py"}
    exec(compile("def apply(f, x):\n    return f(x) * 2", "/library/core.py", "exec"), names)
    return names["apply"]


def test_an_excluded_file_leaves_tracebacks():
    util = NAMES["jax._src.traceback_util"]

    def files():
        with pytest.raises(ZeroDivisionError) as caught:
            util["api_boundary"](library_function())(lambda x: 1 / x, 0)
        return [frame.filename for frame in traceback.extract_tb(caught.tb)]

    util["register_exclusion"]("/library/core.py")
    hidden = files()
    util["_exclude_paths"].remove("/library/core.py")
    assert "/library/core.py" in files()
    assert "/library/core.py" not in hidden
    assert hidden[-1] == __file__
    assert not tracebacks.hidden_paths


def test_an_excluded_file_is_not_the_source_of_operations(monkeypatch):
    def source():
        return plax.make_tape(lambda x: library_function()(abs, x))(1.0).ops[-1].source.file

    monkeypatch.setattr("txpr.source._passed_over", ())
    assert source() == "/library/core.py"
    NAMES["jax.extend.source_info_util"]["register_exclusion"]("/library")
    assert source() == __file__


def test_what_may_be_declared_cannot_be_used():
    primitive = type("Mine", (NAMES["jax.experimental.hijax"]["HiPrimitive"],), {})("mine")
    with pytest.raises(NotServedError, match="HiPrimitive"):
        primitive.bind(1.0)
    with pytest.raises(NotServedError, match=r"jax\.experimental\.cur_qdd"):
        NAMES["jax.experimental"]["cur_qdd"](1.0)
    dtype = NAMES["jax._src.dtypes"]["ExtendedDType"]()
    assert plax.numpy.ones(2).dtype != dtype
    with pytest.raises(NotServedError, match="ExtendedDType"):
        plax.numpy.ones(2, dtype)


def test_the_started_back_ends_are_known():
    started = NAMES["jax._src.xla_bridge"]["_backends"]
    device = plax.devices("cpu")[0]
    assert started.get("cpu") == device.client
    assert started.get("tpu") is None
