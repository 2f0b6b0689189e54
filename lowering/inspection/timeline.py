"""Writing a profile whose timeline calls each kernel by the user's scope and line."""

import functools
import gzip
import json
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from lowering.inspection.compiled import CompiledModule
from lowering.inspection.locations import label
from lowering.inspection.xspace import Labels, Launch, launches_in, with_labels

# Given the name of a module in a profile, those that may be meant.
Modules = Callable[[str], Sequence[CompiledModule]]


def write_profile(
    session: Any, profile: bytes, folder: str, modules: Modules, for_perfetto: bool = False
) -> None:
    """Write what a `session` has recorded. With `for_perfetto`, its timeline gets a fixed name."""
    profile = with_labels(profile, _labels_of_launches(profile, modules))
    if "://" in folder:  # only XLA can write there
        session.export(profile, folder)
        return
    # Other processes may be writing to the same folder.
    with tempfile.TemporaryDirectory() as own:
        session.export(profile, own)
        for file in list(Path(own).rglob("*.trace.json.gz")):
            timeline = json.loads(gzip.decompress(file.read_bytes()))
            # Perfetto reports XLA's empty last event as lost data, and may refuse its metadata.
            timeline["traceEvents"] = list(filter(None, timeline["traceEvents"]))
            timeline.pop("metadata", None)
            file.write_bytes(gzip.compress(json.dumps(timeline).encode(), compresslevel=3))
            if for_perfetto:
                shutil.copyfile(file, file.with_name("perfetto_trace.json.gz"))
        shutil.copytree(Path(own, "plugins"), Path(folder, "plugins"), dirs_exist_ok=True)


def _labels_of_launches(profile: bytes, modules: Modules) -> dict[Launch, Labels]:
    runs = defaultdict(set)
    for x in launches_in(profile):
        runs[x.module, x.run].add(x.kernel)
    labels = functools.cache(lambda module, kernels: _labels(kernels, modules(module)))
    return {
        Launch(module, run, kernel): own
        for (module, run), kernels in runs.items()
        for kernel, own in labels(module, frozenset(kernels)).items()
    }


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
