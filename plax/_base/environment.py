"""What a report of a fault should say about the installation."""

import importlib.metadata
import os
import platform
import sys

from lowering.kernels.library import build_name
from lowering.runtime import client, processes
from plax._base.tracebacks import public


@public
def print_environment_info(return_string: bool = False) -> str | None:
    """Print the versions, the devices and the environment variables on which results may depend.

    Args:
        return_string: Whether to return the text instead.

    Returns:
        The text, or None if it was printed.
    """
    first = client.default_device()
    facts = {
        "plax": sys.modules["plax"].__version__,
        **{name: importlib.metadata.version(name) for name in ("jaxlib", "numpy")},
        "python": platform.python_version(),
        "platform": platform.platform(),
        "devices": f"{len(client.devices(first.backend))} x {first.device_kind}",
        "processes": processes.process_count(),
        "kernels": build_name() or "none",
    }
    variables = sorted(x for x in os.environ.items() if x[0].startswith(("PLAX_", "JAX_", "XLA_")))
    text = "\n".join([*map("%s: %s".__mod__, facts.items()), *map("=".join, variables)])
    if return_string:
        return text
    print(text)
    return None
