"""With `dynamic_axes`, an array of a frequent size is padded and cropped where it is."""

import numpy as np
import pytest

import plax
from plax._transforms.jit.dynamic import resizing


@pytest.mark.parametrize("is_placed", [False, True])
def test_round_trips_end_once_they_have_cost_a_compilation(is_placed, events, monkeypatch):
    monkeypatch.setattr(resizing, "_COST_OF_COMPILING", 3 * resizing._COST_OF_WAITING)
    padded, device = plax.jit(lambda x: x - x.mean(), dynamic_axes=0), plax.devices()[-1]
    x = plax.device_put(np.arange(5, dtype="f4"), device if is_placed else None)
    x, counts = plax.jit(lambda x: x + 0)(x), []
    for _ in range(4):
        events.clear()
        y = padded(x)
        counts.append((events["fetch"], events["compile"]))
        assert y.tolist() == [-2, -1, 0, 1, 2] and y.device is x.device
    assert counts == [(2, 1), (2, 0), (0, 2), (0, 0)]
