"""Running on the CPU what is emitted for an accelerator.

XLA's CPU backend runs a module of plain operations. One that calls an accelerator's library is
imported and interpreted, with a model of each call from `library_models`.
"""

import functools
import re

import numpy as np

import plax
import txpr
from lowering.emit import Partition, emit
from lowering.importer import import_module
from lowering.importer.formats import parse
from lowering.pipeline import prepare
from lowering.runtime import buffers
from lowering.runtime.client import devices
from lowering.runtime.compile.executable import compile_text
from lowering.target import Target, target_for
from plax._core.array import from_buffer
from tests.library_models import MODELS
from txpr.builder import bind_all
from txpr.host import HostObject


def lowered(target, function, *arrays, count=1):
    """The module of `function` for a `Target`, or for the one that a platform has here.

    On a `count` of devices, each array is sharded along its first axis.
    """
    target = target if isinstance(target, Target) else target_for(target, count > 1)
    tape = plax.make_tape(function)(*map(plax.from_numpy, arrays))
    mesh = Partition((("x", count),), dict.fromkeys(tape.inputs, (("x",),))) if count > 1 else None
    return emit(prepare(tape, target), target.platform, partition=mesh)


def run_as(target, function, *arrays):
    """The flat results of `function`, as it is lowered for `target`."""
    module = lowered(target, function, *arrays)
    constants = [constant.to_numpy() for constant in module.constants]
    return run_text(module.text, module.output_types, *arrays, *constants)


def run_text(text, output_types, *arrays):
    if calls_in(text) & MODELS.keys() - {"Eigh"}:  # which XLA expands for the CPU too
        return run_with_models(text, *arrays)
    device = devices("cpu")[0]
    results = compile_text(text, (), output_types, device).run(
        [buffers.put(x, device) for x in arrays]
    )
    pairs = zip(results, output_types, strict=True)
    return [np.asarray(from_buffer(x, type, False, None)) for x, type in pairs]


def calls_in(text):
    return set(re.findall(r'custom_call @"?([\w$.]+)', text))


def run_with_models(text, *arrays):
    calls = {name: functools.partial(_modelled, model) for name, model in MODELS.items()}
    return list(txpr.interpret(import_module(parse(text, ""), calls=calls), *arrays))


def _modelled(model, op, *operands):
    """Import a custom call as a call of `model`, which sees matrices as a library does."""
    options = op.get("mhlo.backend_config") or op.get("backend_config") or {}
    options = {"config": options} if isinstance(options, str) else options
    layouts = op.get("operand_layouts"), op.get("result_layouts")

    def by_columns(arrays, layouts):
        if not model.takes_columns or layouts is None:
            return arrays
        rank = max(x.ndim for x in operands)
        pairs = zip(arrays, layouts, strict=True)
        return [x.mT if x.ndim == rank and order[0] == rank - 1 else x for x, order in pairs]

    def run(types, *arrays):
        results = model.function(options, types, *by_columns(arrays, layouts[0]))
        results = by_columns(list(map(np.asarray, results)), layouts[1])
        assert [x.shape for x in results] == [type.shape for type in types]
        return [x.astype(type.dtype) for x, type in zip(results, types, strict=True)]

    types = {"shapes": tuple(x.shape for x in op.types), "dtypes": tuple(x.dtype for x in op.types)}
    return bind_all("pure_callback", operands, function=HostObject("model", run), **types)
