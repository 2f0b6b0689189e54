"""`plax run`: run a program, and time it."""

import argparse
import re
import statistics
import time
from typing import Any

import numpy as np

import plax
from plax._core.array import Array
from plax._core.buffers import to_host
from plax._saving.trees import free_name
from plax.cli import target
from plax.cli.destination import Destination
from plax.cli.errors import UsageError, writing
from plax.cli.output import Report, declare_json, in_seconds, plural, table
from plax.cli.samples import arrays_for, declare_seed
from plax.cli.timing import repeated, seconds_of
from txpr.inspection.values import is_inexact, widened
from txpr.text.printer import one_line
from txpr.types import FLOAT, KEY, KINDS, NDArray, key_words

EXAMPLES = """
plax run model.py:loss 'f32[4,2]' 'f32[8,4]' --seed 1
plax run model.py:loss params.safetensors batch.npy --transform grad -o gradient.npz
plax run saved.txpr inputs.npz --time
"""
# How each kind of file starts if this command wrote it. The first array of an archive is a result.
_STARTS = {
    ".npy": re.compile(rb"\x93NUMPY"),
    ".npz": re.compile(rb"PK\x05\x06|PK\x03\x04.{26}(result|new\.)", re.DOTALL),
    ".safetensors": re.compile(rb'.*\\"tree\\":\{\\"dict\\":\[(\]|\[\\"(result|new\.))', re.DOTALL),
}
_MAX_PRINTED = 8
_MAX_IN_JSON = 4096


def declare(parser: argparse.ArgumentParser) -> None:
    target.declare(parser)
    declare_seed(parser)
    parser.add_argument("--time", action="store_true", help="report compile and step time")
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="save the results as .npy, .npz or .safetensors"
    )
    declare_json(parser)
    parser.set_defaults(prints=True)


def run(arguments: argparse.Namespace) -> Report:
    destination = _destination(arguments.output) if arguments.output else None
    program = target.load(arguments)
    plax.devices()  # starting XLA is no part of the compile time
    start = time.perf_counter()
    names = program.traced().output_names
    traced = time.perf_counter()
    compiled = program.lower().compile()
    times = {"trace_seconds": traced - start, "compile_seconds": time.perf_counter() - traced}
    arrays = arrays_for(program.call, arguments.seed)

    def step() -> Any:
        return plax.block_until_ready(compiled(*arrays))

    results: dict[str, Array] = {}
    for name, x in zip(names, plax.tree.leaves(step()), strict=True):
        results[free_name((name,), results)] = x
    if destination:
        destination.check()
        _save(arguments.output, results)
    rows = [(one_line(name), str(x.type), _summary(to_host(x))) for name, x in results.items()]
    lines = [line[2:] for line in table(rows, "<<<")] if rows else []
    data: dict[str, Any] = {"outputs": [_record(name, x) for name, x in results.items()]}
    if arguments.time:
        steps = repeated(lambda: seconds_of(step))
        times |= {"step_seconds": statistics.median(steps), "best_step_seconds": min(steps)}
        data |= {**times, "steps": len(steps)}
        trace, compiling, median, best = map(in_seconds, times.values())
        lines += ["", f"trace    {trace}", f"compile  {compiling}"]
        lines.append(f"step     {median}, the median of {plural(len(steps), 'run')}; best {best}")
    return Report("\n".join(lines), data)


def _plain(array: NDArray) -> NDArray:
    """`array` in a dtype that NumPy itself has: narrow numbers widen, and keys are integers."""
    if KINDS[array.dtype] == "k":
        return array.view(np.uint64) if array.dtype == KEY else key_words(array)
    if array.dtype.isbuiltin == 1:
        return array
    return array.astype(np.float32 if KINDS[array.dtype] == FLOAT else np.int8)


def _statistics(array: NDArray) -> dict[str, Any]:
    """The counts of NaN and infinities, and the min, mean and max of the finite elements.

    Complex elements count by their magnitudes.
    """
    values = widened(array)
    counts = {"nan": int(np.isnan(values).sum()), "infinite": int(np.isinf(values).sum())}
    finite = values[np.isfinite(values)]
    finite = np.abs(finite) if finite.dtype.kind == "c" else finite
    if not finite.size:
        return counts
    mean = float(np.sum(finite / finite.size))
    return {"min": finite.min().item(), "mean": mean, "max": finite.max().item(), **counts}


def _summary(array: NDArray) -> str:
    if array.size <= _MAX_PRINTED:
        return " ".join(str(_plain(array)).split())
    found = _statistics(array)
    parts = [f"{name} {found[name]:.6g}" for name in ("min", "mean", "max") if name in found]
    parts += [
        f"{found[x]:,} {word}" for x, word in (("nan", "NaN"), ("infinite", "infinite")) if found[x]
    ]
    return ", ".join(parts)


def _record(name: str, x: Array) -> dict[str, Any]:
    array = to_host(x)
    record = {"name": name, "type": str(x.type), "shape": list(x.shape), **_statistics(array)}
    if array.size <= _MAX_IN_JSON:
        values = widened(array)
        if is_inexact(array):  # JSON has no NaN, infinity or complex number, so those are strings
            is_number = np.isfinite(values) & (x.type.kind == "f")
            values = np.where(is_number, values.astype(object), values.astype(str).astype(object))
        record["values"] = values.tolist()
    return record


def _destination(file: str) -> Destination:
    ending = file[file.rfind(".") :]
    if ending not in _STARTS:
        raise UsageError(f"{file} must end in .npy, .npz or .safetensors.")
    return Destination(file, f"a {ending} file of results", _STARTS[ending].match)


def _save(file: str, results: dict[str, Array]) -> None:
    arrays: dict[str, Any] = {name: _plain(to_host(x)) for name, x in results.items()}
    with writing(file):
        if file.endswith(".safetensors"):
            plax.save(file, results)
        elif file.endswith(".npz"):
            np.savez(file, **arrays)
        elif len(arrays) == 1:
            np.save(file, *arrays.values())
        else:
            raise UsageError(f"a .npy file holds one array, but there are {len(arrays)}. Use .npz.")
