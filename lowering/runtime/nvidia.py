"""What can be learnt of this machine's NVIDIA GPUs without XLA, and without taking their memory."""

import ctypes
import os

# How the names begin under which XLA calls cuDNN's fused attention.
CUDNN_ATTENTION = "__cudnn$fmha"
# The driver's files on Linux, in a container and under WSL. jax looks for the same.
_DRIVER_FILES = ("/dev/nvidia0", "/dev/nvidiactl", "/dev/dxg")


def why_no_gpu() -> str | None:
    """The reason that this process can have no NVIDIA GPU, or None if it may have one."""
    if not any(map(os.path.exists, _DRIVER_FILES)):
        return "this machine has no NVIDIA GPU, or no driver for one."
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return "CUDA_VISIBLE_DEVICES hides every GPU."
    return None


def gpu_count() -> int | None:
    """How many GPUs the driver shows to this process, or None if it does not say."""
    try:
        driver, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
    except OSError:
        return None
    has_failed = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    return None if has_failed else count.value
