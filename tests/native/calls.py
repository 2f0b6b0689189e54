"""Recording the calls that XLA makes of the kernels, for `driver.cc` to replay.

A call is two files. `NAME.call` has the kernel's symbol in 64 bytes, and then 64-bit numbers: how
many operands, results and arrays there are, each array's bytes, and the plan with its length
first. The operands follow, and then the count of runs and the numbers of each. `NAME.pickle` has
what the results should be.
"""

import ctypes
import hashlib
import pickle
from pathlib import Path
from typing import NamedTuple

import numpy as np

import txpr
from lowering.kernels.library import library
from lowering.runtime.bindings.kernels import capsule, register

# The threads of the pool, how many run the call at once, 1 if its arrays are in a slab, and from
# which end of its candidates a result chooses an operand to overwrite.
RUNS = [(1, 1, 0, None), (2, 1, 0, 0), (5, 2, 1, -1)]
Handler = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)


class Expected(NamedTuple):
    test: str
    kernel: str
    # A rough measure of the call's time: its arithmetic and its bytes.
    work: int
    results: list[np.ndarray]
    # In elements.
    largest_operand: int


def _word(address, index):
    return ctypes.c_int64.from_address(address + 8 * index).value


def _address(frame, position):
    """As `Call::array`, for an operand. The layout of an `XLA_FFI_CallFrame` is in native/xla.h."""
    operands, attribute_count, attributes = (_word(frame, i) for i in (9, 17, 20))
    place, row_bytes = position, 0
    if attribute_count > 1 and _word(positions := _word(attributes, 1), 1):
        place, row_bytes = (_word(_word(positions, 2), 2 * position + i) for i in range(2))

    def data(place):
        return _word(_word(operands, place), 3)

    if place < 0:
        return _word(data(0), 0) + ~place
    return data(place) + (row_bytes and row_bytes * ctypes.c_int32.from_address(data(0)).value)


def _operands(frame, inputs):
    return [
        np.frombuffer(ctypes.string_at(_address(frame, i), x.type.nbytes), x.dtype).reshape(x.shape)
        for i, x in enumerate(inputs)
    ]


def _places(plan, count, end):
    """For each of a call's `count` arrays, the position of the one whose memory it takes."""
    body, places = plan.body, list(range(count))
    for result, candidates in plan.overwritable.items() if end is not None else ():
        dtype = body.outputs[result].dtype
        free = [i for i in candidates if body.inputs[i].dtype == dtype and places.count(i) == 1]
        if free:
            places[len(body.inputs) + result] = free[end]
    return places


def _encoded(name, plan, operands):
    body = plan.body
    sizes = [x.type.nbytes for x in (*body.inputs, *body.outputs)]
    sizes += [plan.workspace_bytes] if plan.workspace_bytes else []
    head = [len(operands), len(body.outputs), len(sizes), *sizes, len(plan.words), *plan.words]
    runs = [x for *counts, end in RUNS for x in (*counts, *_places(plan, len(sizes), end))]
    arrays = [np.array(head, np.int64), *operands, np.array([len(RUNS), *runs], np.int64)]
    return f"plax_{name}".encode().ljust(64, b"\0") + b"".join(x.tobytes() for x in arrays)


class Recorder:
    """Gives each plan a call target of its own, which keeps the operands of its first call."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        # XLA holds their addresses for good.
        self._handlers = []
        self._calls = []

    def call_target(self, name, plan):
        kernel, unseen = Handler((f"plax_{name}", library().handle)), iter([plan])

        def handle(frame):
            is_a_question = _word(frame, 1)  # about the version, in an extension
            if not is_a_question and next(unseen, None):
                self._calls.append((name, plan, _operands(frame, plan.body.inputs)))
            return kernel(frame)

        self._handlers.append(Handler(handle))
        target = f"plax_{name}_{len(self._handlers)}"
        register(target, capsule(self._handlers[-1]), "cpu")
        return target

    def save(self, test):
        """Write the calls since the last time, each with what its body gives."""
        while self._calls:
            name, plan, operands = self._calls.pop()
            encoded = _encoded(name, plan, operands)
            path = self.folder / f"{name}-{hashlib.sha1(encoded).hexdigest()[:12]}.call"
            if path.exists():
                continue
            path.write_bytes(encoded)
            with np.errstate(all="ignore"):
                results = list(map(np.asarray, txpr.interpret(plan.body, *operands)))
            work = txpr.cost.total_flops(plan.body) + sum(x.nbytes for x in operands + results)
            expected = Expected(
                test, name, work, results, max((x.size for x in operands), default=0)
            )
            path.with_suffix(".pickle").write_bytes(pickle.dumps(expected))
