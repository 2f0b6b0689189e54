"""What is public stays so: a program written against one release runs on every later one."""

import inspect
import runpy

from tests.support import ROOT

REFERENCE = runpy.run_path(str(ROOT / "tools/reference.py"))


def lines(text):
    return set(text.splitlines())


def test_no_public_name_or_parameter_has_gone():
    assert lines(REFERENCE["PINNED"].read_text("utf-8")) - lines(REFERENCE["surface"]()) == set()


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


def test_every_public_function_has_a_docstring():
    functions = [x for x in REFERENCE["entries"]() if inspect.isfunction(x.value)]
    assert [x.name for x in functions if "." not in x.name and not x.value.__doc__] == []
