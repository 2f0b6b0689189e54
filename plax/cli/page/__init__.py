"""The page of `plax view`: its style, its scripts and a program's data, in one file.

The user's text gets in only as JSON, and the scripts only ever show it as text. The page's own
policy forbids every other script, and every request.
"""

import base64
import hashlib
import json
from importlib import resources
from string import Template

from plax.cli.measuring import Measurement
from plax.cli.page.data import describe
from plax.cli.program import Program

# They share one scope, and the last shows the first view.
_SCRIPTS = (
    "format program listing layout viewport graph search panes detail stages controls"
).split()


def is_page(head: bytes) -> bool:
    """Whether a file that starts so was made by `render`."""
    return b"script-src 'sha256-" in head and b"<title>plax</title>" in head


def render(program: Program, measured: Measurement | None) -> str:
    def read(name: str) -> str:
        return resources.files(__name__).joinpath(name).read_text("utf-8")

    script = "\n".join(['"use strict";', *(read(f"{name}.js") for name in _SCRIPTS)])
    return Template(read("page.html")).substitute(
        style=read("page.css"),
        script=script,
        digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=json.dumps(describe(program, measured), separators=(",", ":")).replace("<", "\\u003c"),
    )
