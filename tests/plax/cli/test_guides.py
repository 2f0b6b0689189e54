"""The commands in the docs print what the docs say. `...` stands for anything."""

import doctest
import re
from pathlib import Path

import pytest

from lowering.runtime.compile.deviceless import can_compile_for_gpus
from tests.support import ROOT

PAGES = "accelerators.md", "command-line.md", "finding-faults.md", "tutorial.md"
TEXT = "".join((ROOT / "docs" / page).read_text("utf-8") for page in PAGES)
SESSIONS = re.findall(r"^\$ plax (?!launch)(.*)\n((?:(?!\$ |```).*\n)*)", TEXT, re.MULTILINE)
# The files that the reader is told to save, each of which starts with its name in a comment.
FILES = re.findall(r"```python\n(# (\w+\.py)\n.*?)```", TEXT, re.DOTALL)


def rows_of(profile):
    """The lines of a profile without its figures. Those differ from run to run, as may the order."""
    figure = r"(?<!\S)(?:[\d.,]+%?(?: (?:[num]?s|[kMG]|[KMG]?i?B)\b)?|-)(?!\S)"
    return {" ".join(re.sub(figure, "", line).split()) for line in profile.splitlines()}


@pytest.mark.cpu
@pytest.mark.parametrize(("line", "shown"), SESSIONS, ids=[line for line, _ in SESSIONS])
def test_a_command_prints_what_is_shown(command, line, shown):
    if "--for" in line and not can_compile_for_gpus():
        pytest.skip("needs the CUDA plugin")
    Path("examples").symlink_to(ROOT / "examples")
    for code, name in FILES:
        Path(name).write_text(code, "utf-8")
    if line.startswith("profile"):
        assert rows_of(shown) - {"..."} <= rows_of(command(f"{line} --top 0"))
        return
    printed = command(line, status=int("FAILED" in shown or shown.startswith("---")))
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    assert doctest.OutputChecker().check_output(shown, printed, flags), printed
