"""The docs' commands and links. Their Python examples run as doctests."""

import re
import shlex

import pytest

from plax.cli import main
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
COMMANDS = [
    c
    for page in PAGES
    for c in re.findall(r"^plax (.*)", page.read_text("utf-8"), re.M)
    if c.startswith("show")
]


@pytest.mark.parametrize("command", COMMANDS)
def test_commands_run(command, monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    assert main(shlex.split(command)) == 0
    assert "return" in capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_paths_exist(page):
    text = page.read_text("utf-8")
    links = [page.parent / link for link in re.findall(r"\]\(([^)#]+\.md)", text)]
    paths = re.findall(r"[` ]((?:txpr|lowering|plax|tests|benchmarks|examples)/[\w/.]*)", text)
    assert [x for x in (*links, *(ROOT / path for path in paths)) if not x.exists()] == []
