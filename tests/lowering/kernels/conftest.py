"""With `PLAX_TEST_CALLS=FOLDER`, these tests record their kernels' calls for tests/native/."""

import os

import pytest

from lowering.emit import kernel, native_call
from tests.native.calls import Recorder

FOLDER = os.environ.get("PLAX_TEST_CALLS")
RECORDER = Recorder(FOLDER) if FOLDER else None


@pytest.fixture(autouse=RECORDER is not None)
def recording(request, monkeypatch):
    if request.node.get_closest_marker("unrecorded"):
        yield
        return
    plan_for, call_target, plans = kernel.plan_for, native_call.call_target, {}

    def remembered(name, body):
        plans[name] = plan_for(name, body)
        return plans[name]

    def recorded(name):
        return RECORDER.call_target(name, plans[name]) if name in plans else call_target(name)

    monkeypatch.setattr(kernel, "plan_for", remembered)
    monkeypatch.setattr(native_call, "call_target", recorded)
    yield
    RECORDER.save(request.node.nodeid)
