"""Writing a profile whose timeline calls each kernel by the user's scope and line."""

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

# Given the name of a module in a profile, those that may be meant.
Modules = Callable[[str], Sequence[CompiledModule]]


def write_profile(
    session: Any, profile: bytes, folder: str, modules: Modules, for_perfetto: bool = False
) -> None:
    """Write what a `session` has recorded. With `for_perfetto`, its timeline gets a fixed name."""
    if "://" in folder:  # only XLA can write there
        session.export(profile, folder)
        return
    # Other processes may be writing to the same folder.
    with tempfile.TemporaryDirectory() as own:
        session.export(profile, own)
        for file in list(Path(own).rglob("*.trace.json.gz")):
            timeline = json.loads(gzip.decompress(file.read_bytes()))
            timeline.pop("metadata", None)  # which some releases of Perfetto refuse
            _name_kernels(timeline["traceEvents"], modules)
            file.write_bytes(gzip.compress(json.dumps(timeline).encode(), compresslevel=3))
            if for_perfetto:
                shutil.copyfile(file, file.with_name("perfetto_trace.json.gz"))
        shutil.copytree(Path(own, "plugins"), Path(folder, "plugins"), dirs_exist_ok=True)


def _name_kernels(events: list[dict[str, Any]], modules: Modules) -> None:
    runs = defaultdict(list)
    for event in events:
        if {"hlo_module", "hlo_op"} <= (details := event.get("args", {})).keys():
            runs[details["hlo_module"], details.get("run_id")].append(event)
    known: dict[tuple[str, frozenset[str]], dict[str, list[str]]] = {}
    for (name, _), run in runs.items():
        kernels = frozenset(x["args"]["hlo_op"] for x in run)
        if (name, kernels) not in known:
            known[name, kernels] = _labels(kernels, modules(name))
        for event in run:
            if labels := known[name, kernels].get(event["args"]["hlo_op"]):
                event["name"], event["args"]["lines"] = labels[0], ", ".join(labels)


def _labels(kernels: frozenset[str], modules: Sequence[CompiledModule]) -> dict[str, list[str]]:
    """For each of the `kernels` of one run, its lines, unless the modules that fit disagree."""
    fitting = [x for x in modules if kernels <= x.instructions.keys()]
    found = {}
    for name in kernels:
        answers = {tuple(_lines(x, name)) for x in fitting}
        if len(answers) == 1:
            found[name] = list(answers.pop())
    return found


def _lines(module: CompiledModule, kernel: str) -> dict[str, None]:
    return dict.fromkeys(map(label, module.sources(module.instructions[kernel])))
