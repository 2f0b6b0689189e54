"""What is public stays so: a program written against one release runs on every later one."""

import re
import runpy

import pytest

from tests.support import ROOT

REFERENCE = runpy.run_path(str(ROOT / "tools/reference.py"))


def lines(text):
    return set(text.splitlines())


def parsed(line):
    """A name, and its parameters with the markers `/` and `*`, or None where none are promised."""
    name, _, rest = line.partition("(")
    if rest in ("", "*args, **kwargs)") or name.rpartition(".")[2] in REFERENCE["MADE_BY_PLAX"]:
        return name, None
    return name, re.findall(r"(?:\([^)]*\)|'[^']*'|[^, ])+", rest[:-1])


def is_honoured(promised, current):
    """Whether every call that fits the `promised` parameters fits the `current` ones."""
    if promised is None or promised == current:
        return True
    named = [x for x in promised if not x.startswith("**")]
    added = (current or [])[len(named) :]
    return (current or [])[: len(named)] == named and all("=" in x or "*" in x for x in added)


@pytest.mark.parametrize(
    ("current", "is_fine"),
    [("f(x, a=(1, 2), *, b=0)", True), ("f(x)", False), ("f(x, a=(1, 2), b)", False), ("f", False)],
)
def test_a_function_may_only_gain_optional_parameters(current, is_fine):
    assert is_honoured(parsed("f(x, a=(1, 2))")[1], parsed(current)[1]) == is_fine


def test_no_public_name_or_parameter_has_gone():
    current = dict(map(parsed, lines(REFERENCE["surface"]())))
    pinned = map(parsed, lines(REFERENCE["PINNED"].read_text("utf-8")))
    assert [x for x, old in pinned if x not in current or not is_honoured(old, current[x])] == []


def test_no_name_has_become_public_by_accident():
    """If one is meant to be, run `python tools/reference.py --pin`."""
    assert lines(REFERENCE["surface"]()) - lines(REFERENCE["PINNED"].read_text("utf-8")) == set()


def test_the_reference_is_current():
    """If it is not, run `python tools/reference.py`."""
    assert lines(REFERENCE["PAGE"].read_text("utf-8")) == lines(REFERENCE["page"]())


def test_the_table_of_lazy_names_is_current():
    """If it is not, run `python tools/lazy_table.py`."""
    tool = runpy.run_path(str(ROOT / "tools/lazy_table.py"))
    assert tool["TABLE"].read_text("utf-8") == tool["table"]()
