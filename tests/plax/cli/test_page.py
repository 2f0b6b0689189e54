"""The page of `plax view`, used in a real browser. They skip where there is no Chromium."""

import shutil
from pathlib import Path

import pytest

from tests.support import ROOT

MODEL = """
import plax, plax.numpy as np
from benchmarks.workloads import gpt

def loss(w, xs):
    def cell(h, x):
        return np.tanh(h @ w + x), None
    with plax.named_scope("rnn"):
        h = plax.lax.scan(cell, xs[0], xs)[0]
    with plax.named_scope("head"):
        return np.sum(np.exp(h) * np.exp(h))

def hostile(tree):  # </script><img src=x onerror="document.title='owned'"><!-- $data
    with plax.named_scope("</script><b id='bold'>\\u2028"):
        return np.sin(sum(tree.values())) * 2

def hostile_args():
    return ({"<img src=x>": 1.0, "'\\"": 2.0},)

def step(state, batch):
    return gpt(plax, np, plax.lax)[0](state, batch)

def step_args():
    return gpt(plax, np, plax.lax)[1:]
"""
# Chromium must reach for nothing, and neither may the page.
FLAGS = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync".split()
FLAGS += ["--host-resolver-rules=MAP * ~NOTFOUND"]


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        pytest.skip("Chromium is not installed")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=FLAGS)


@pytest.fixture
def view(browser, command, monkeypatch):
    Path("m.py").write_text(MODEL)
    monkeypatch.syspath_prepend(ROOT)
    page, events = browser.new_page(viewport={"width": 1400, "height": 850}), []
    page.on("pageerror", events.append)
    page.on("console", lambda message: events.append(message.text))
    page.on(
        "request", lambda request: request.is_navigation_request() or events.append(request.url)
    )

    def visit(line):
        command(f"view {line} -o page.html")
        page.goto(Path("page.html").absolute().as_uri())
        return page

    yield visit
    page.close()
    assert events == []


def selected(page, pane):
    return page.locator(f"#{pane} .selected").all_text_contents()


def click(page, pane, text):
    page.locator(f"#{pane} .row", has_text=text).first.click(position={"x": 60, "y": 9})


def test_panes_are_linked_and_passes_show_their_changes(view):
    page = view("m.py:loss f32[4,4] f32[9,4]")
    click(page, "source", "np.tanh")
    assert [x.split("= ")[1].split()[0] for x in selected(page, "tape")] == [
        "dot_general",
        "add",
        "tanh",
    ]
    assert any("stablehlo.tanh" in x for x in selected(page, "mlir"))
    click(page, "mlir", "stablehlo.exponential")
    ((line,), (row,)) = selected(page, "source"), selected(page, "tape")
    assert "np.exp(h)" in line and "= exp" in row
    click(page, "tape", "= tanh")
    assert ["stablehlo.tanh" in x for x in selected(page, "mlir")] == [True]

    page.click("#stages button:has-text('simplify')")
    assert any("= exp" in x for x in page.locator("#tape .removed").all_text_contents())
    assert "= tanh" in selected(page, "tape")[0]
    page.click("#next-change")
    assert "np.exp(h)" in selected(page, "source")[0]
    page.keyboard.press("ArrowLeft")
    assert page.locator("#tape .removed").count() == 0

    def heat(text):
        row = page.locator("#source .row", has_text=text)
        return float(row.evaluate("row => row.style.getPropertyValue('--heat')"))

    assert heat("np.tanh") == 1 > heat("np.exp") > heat("def cell") == 0
    page.select_option("#metric", "")
    assert heat("np.tanh") == 0


def test_scopes_and_regions_fold(view):
    page = view("m.py:loss f32[4,4] f32[9,4]")

    def shown(text):
        return page.locator("#graph .node", has_text=text)

    assert shown("tanh").count() == 1
    page.click("#fold")
    assert (shown("tanh").count(), shown("scan").count(), shown("exp").count()) == (0, 0, 0)
    for name in ("rnn", "scan cell", "tanh"):
        shown(name).click()
    assert "np.tanh" in selected(page, "source")[0] and shown("exp").count() == 0
    shown("rnn").locator("text").first.click()
    assert shown("tanh").count() == 0 and "rnn" in selected(page, "graph")[0]


def test_the_users_text_stays_text(view):
    page = view("m.py:hostile --args m.py:hostile_args")
    assert page.title() == "hostile · plax" and page.locator("img, #bold").count() == 0
    assert "onerror=" in page.inner_text("#source") and "</script><b id" in page.inner_text("#tape")


def test_a_whole_training_step_is_searched_without_drawing_all_of_it(view):
    page = view("m.py:step --args m.py:step_args")
    assert page.locator(".row").count() < 300 and page.locator(".node").count() <= 120
    page.keyboard.press("/")
    page.keyboard.insert_text("= scatter")
    assert page.inner_text("#found").startswith("1 of ") and page.locator("#tape mark").count() > 0
    page.keyboard.press("Enter")
    assert page.inner_text("#found").startswith("2 of ")
    assert 'params["tokens"][tokens' in selected(page, "source")[0]
    assert any("scatter" in x for x in selected(page, "mlir"))
    for button in page.locator("#stages button").all():
        button.click()
        assert selected(page, "tape") and selected(page, "graph")


def test_a_tape_cannot_put_any_file_on_the_page(command, tmp_path):
    for name in ("secret.txt", "model.py"):
        Path(name).write_text(f"contents of {name}")
    ops = f"%0: f32[] = neg x # {tmp_path}/secret.txt:1\n%1: f32[] = neg x # model.py:1"
    Path("a.txpr").write_text(f"tape f(x: f32[]) -> () {{\n{ops}\nreturn\n}}")
    page = command("view a.txpr -o -")
    assert "contents of model.py" in page and "contents of secret" not in page
