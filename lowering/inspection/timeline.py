"""Writing a profile whose timeline calls each kernel by the user's scope and line."""

import gzip
import json
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from lowering.inspection.compiled import CompiledModule
from lowering.inspection.locations import label
from lowering.inspection.xspace import Labels, with_labels
from lowering.runtime.bindings.profiler import Data

# Given the name of a module in a profile, those that may be meant.
Modules = Callable[[str], Sequence[CompiledModule]]


class _Launch(NamedTuple):
    """One run of a kernel, within one `run` of a `module`."""

    module: str
    run: int | None
    kernel: str


def write_profile(
    session: Any, profile: bytes, folder: str, modules: Modules, for_perfetto: bool = False
) -> None:
    """Write what a `session` has recorded. With `for_perfetto`, its timeline gets a fixed name."""
    profile = with_labels(profile, _labels_of_events(profile, modules))
    if "://" in folder:  # only XLA can write there
        session.export(profile, folder)
        return
    # Other processes may be writing to the same folder.
    with tempfile.TemporaryDirectory() as own:
        session.export(profile, own)
        for file in list(Path(own).rglob("*.trace.json.gz")):
            timeline = json.loads(gzip.decompress(file.read_bytes()))
            timeline.pop("metadata", None)  # which some releases of Perfetto refuse
            file.write_bytes(gzip.compress(json.dumps(timeline).encode(), compresslevel=3))
            if for_perfetto:
                shutil.copyfile(file, file.with_name("perfetto_trace.json.gz"))
        shutil.copytree(Path(own, "plugins"), Path(folder, "plugins"), dirs_exist_ok=True)


def _labels_of_events(profile: bytes, modules: Modules) -> Iterator[Labels]:
    """For each event in order, its lines if it is a kernel's."""
    planes = Data.from_serialized_xspace(profile).planes
    launches = [_launch(x) for plane in planes for line in plane.lines for x in line.events]
    kernels = defaultdict(set)
    for x in filter(None, launches):
        kernels[x.module, x.run].add(x.kernel)
    runs = {run: (run[0], frozenset(names)) for run, names in kernels.items()}
    labels = {(name, own): _labels(own, modules(name)) for name, own in set(runs.values())}
    return (labels[runs[x.module, x.run]].get(x.kernel, ()) if x else () for x in launches)


def _launch(event: Any) -> _Launch | None:
    stats = dict(event.stats)
    if not {"hlo_module", "hlo_op"} <= stats.keys():
        return None
    return _Launch(stats["hlo_module"], stats.get("run_id"), stats["hlo_op"])


def _labels(kernels: frozenset[str], modules: Sequence[CompiledModule]) -> dict[str, Labels]:
    """For each of the `kernels` of one run, its lines, unless the modules that fit disagree."""
    fitting = [x for x in modules if kernels <= x.instructions.keys()]
    found = {}
    for name in kernels:
        answers = {_lines(x, name) for x in fitting}
        if len(answers) == 1:
            found[name] = answers.pop()
    return found


def _lines(module: CompiledModule, kernel: str) -> Labels:
    return tuple(dict.fromkeys(map(label, module.sources(module.instructions[kernel]))))
