"""`plax devices`: what is there to run on, and which versions."""

import argparse
import importlib.metadata
import platform
import re

import plax
from lowering.kernels.library import Absent, Library, library
from lowering.runtime import nvidia, plugins
from plax.cli.output import HEADINGS, Report, declare_json, plural, table

EXAMPLES = """
plax devices
PLAX_CPU_DEVICES=4 plax devices --json
"""
_PACKAGES = re.compile(r"jaxlib|jax|jax[-_]\w+[-_](plugin|pjrt)|libtpu|numpy|scipy|ml[-_]dtypes")


def declare(parser: argparse.ArgumentParser) -> None:
    declare_json(parser)


def _described(native: Library | Absent) -> str:
    if isinstance(native, Library):
        return f"plax's own, for {native.variant}, beside XLA's"
    return f"XLA's alone. plax's own are absent: {native.reason}"


def run(arguments: argparse.Namespace) -> Report:
    # The platform that programs get, and the CPU, which is always there.
    found = list(dict.fromkeys([*plax.devices(), *plax.devices("cpu")]))
    installed = ((x.name, x.version) for x in importlib.metadata.distributions())
    versions = {"plax": plax.__version__, "python": platform.python_version()}
    versions |= dict(sorted(x for x in installed if _PACKAGES.fullmatch(x[0] or "")))
    records = [
        {"id": x.id, "platform": x.platform, "kind": x.device_kind, "process": x.process_index}
        for x in found
    ]
    rows = [(repr(x), x.device_kind, f"process {x.process_index}") for x in found]
    title = f"{plural(len(found), 'device')}; programs run on {plax.default_backend()}"
    native = library()
    kernels = native.variant if isinstance(native, Library) else None
    lines = [title, *table(rows, "<<<")]
    if plugins.is_installed("cuda") and (reason := nvidia.why_no_gpu()):
        lines.append(f"  The CUDA plugin is installed, but {reason}")
    lines += ["\nKernels for the CPU", f"  {_described(native)}"]
    lines += ["\nVersions", *table(versions.items(), "<<")]
    data = {
        "platform": plax.default_backend(),
        "devices": records,
        "kernels": kernels,
        "versions": versions,
    }
    return Report("\n".join(lines), data, colours=HEADINGS)
