"""The commands in the docs print what the docs say. `...` stands for anything."""

import doctest
import re
from pathlib import Path

import pytest

from tests.support import ROOT

SESSIONS = [
    session
    for page in ("command-line.md", "finding-faults.md")
    for session in re.findall(
        r"^\$ plax (?!launch)(.*)\n((?:(?!\$ |```).*\n)*)",
        (ROOT / "docs" / page).read_text("utf-8"),
        re.MULTILINE,
    )
]


@pytest.mark.cpu
@pytest.mark.parametrize(("line", "shown"), SESSIONS, ids=[line for line, _ in SESSIONS])
def test_a_command_prints_what_is_shown(command, line, shown):
    Path("examples").symlink_to(ROOT / "examples")
    printed = command(line, status=int("FAILED" in shown or shown.startswith("---")))
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    assert doctest.OutputChecker().check_output(shown, printed, flags), printed
