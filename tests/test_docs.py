"""The docs' commands and links. Their Python examples run as doctests."""

import re
import shlex

import pytest

from plax.cli import main
from tests.support import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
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
    paths = re.findall(r"[` ]((?:txpr|lowering|plax|tests|benchmarks|examples)/[\w/.-]*)", text)
    assert [x for x in (*links, *(ROOT / path for path in paths)) if not x.exists()] == []


def anchors(page):
    """The names by which a link reaches the headings of a page, as GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_reach_their_headings(page):
    links = re.findall(r"\]\(([\w/.-]*)#([^)]+)\)", page.read_text("utf-8"))
    assert [(x, to) for x, to in links if to not in anchors(page.parent / x if x else page)] == []
