"""`install` makes plax take CPU devices for NVIDIA GPUs, and run on them by default.

They have a client of their own, as a GPU has. Programs are lowered for "cuda", so all that plax
does differently there is run, but for the calls of NVIDIA's libraries: a program that has one is
lowered for the CPU instead. Processes that a test starts run on the CPU.
"""

import re

from lowering import pipeline
from lowering.runtime import client, nvidia, plugins
from lowering.runtime.bindings.versions import xla
from lowering.runtime.compile import executable, options
from plax._core import program

_LIBRARY_CALL = re.compile(r'custom_call @"?(cu|__cudnn)')


def _labelled(device, backend, handle, construct=client.Device.__init__):
    construct(device, backend, handle)
    if backend == "cuda":
        device.platform, device.device_kind = "gpu", "a CPU that stands in for a GPU"


def _lower(tape, platform, *args):
    module = pipeline.lower(tape, platform, *args)
    return pipeline.lower(tape, "cpu", *args) if _LIBRARY_CALL.search(module.text) else module


def _load(text, *args, load=executable.load):
    return load(text.replace("xla_ffi_python_gpu_callback", "xla_ffi_python_cpu_callback"), *args)


def install():
    client.Device.__init__ = _labelled
    program.lower, executable.load = _lower, _load
    nvidia.why_no_gpu = lambda: None
    options.cuda_toolkit = lambda: None
    plugins.is_installed = lambda backend: backend == "cuda"
    plugins.client_of_jax = lambda backend: xla.make_cpu_client(asynchronous=True, num_devices=4)
    client.configure("platform", "cuda")
    client.default_device()
