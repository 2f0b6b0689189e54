"""The page of `plax view`, used with keys and a mouse in the browsers that are installed."""

import itertools
import json
import re
from pathlib import Path

import pytest

from lowering.inspection.timings import Step, steps_in
from plax.cli import measuring, timing
from plax.cli.output import in_bytes, in_seconds, in_thousands
from tests import browsers
from tests.plax.cli.user import User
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

@plax.jit
def gate(x):
    return plax.nn.softmax(x) * x

def layer(w, x):
    return gate(x @ w) @ w.T

def stack(layers, x):
    for w in layers:
        x = layer(w, x)
    return np.mean(x**2)

def stack_args():
    return [np.ones((48, 48))] * 3, np.ones((64, 48))

def sorting(w, x):
    y = x[:8, :8] @ w
    return np.sort(x, axis=0), y

def 模型(权重, вход):
    return np.sin(权重) * вход

def two_calls(layers, x):
    x = plax.checkpoint(layer)(layers[0], x)
    return plax.checkpoint(layer)(layers[1], x).sum()

def mixed(x):
    return np.sort(x, axis=0), np.sqrt(x) * np.exp(x)
"""
LOSS = "m.py:loss f32[4,4] f32[9,4]"
STACK = "m.py:stack --args m.py:stack_args --transform grad"
# For what depends on the page's data, and on no browser's ways.
IN_ONE_BROWSER = pytest.mark.parametrize("browser", ["chromium"], indirect=True)
CONTRASTS = """() => {
    const canvas = document.createElement("canvas").getContext("2d", { willReadFrequently: true });
    const luminance = (colour) => {
        canvas.fillStyle = colour;
        canvas.fillRect(0, 0, 1, 1);
        const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((x) => x / 255)
            .map((x) => (x <= 0.04045 ? x / 12.92 : ((x + 0.055) / 1.055) ** 2.4));
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    return [...document.querySelectorAll(".row span, .row mark")].map((x) => {
        const ink = luminance(getComputedStyle(x).color);
        const paper = luminance(getComputedStyle(x.closest("mark, .row")).backgroundColor);
        return Math.max(ink / paper, paper / ink);
    });
}"""


@pytest.fixture(
    scope="module", params=["chromium", pytest.param("firefox", marks=pytest.mark.slow)]
)
def browser(request, tmp_path_factory):
    with browsers.started(request.param, tmp_path_factory.mktemp("profile")) as started:
        yield started


@pytest.fixture
def model(command, monkeypatch):
    Path("m.py").write_text(MODEL, "utf-8")
    monkeypatch.syspath_prepend(ROOT)
    monkeypatch.setattr(timing, "SECONDS", 0)


@pytest.fixture(scope="module")
def pages():
    """The page of each command, which all tests and browsers share."""
    return {}


@pytest.fixture
def view(browser, command, model, pages):
    user, numbers = User(browser), itertools.count()

    def visit(line):
        if line not in pages:
            command(f"view {line} -o page.html")
            pages[line] = Path("page.html").read_bytes()
        (file := Path(f"{next(numbers)}.html")).write_bytes(pages[line])
        return user.open(file)

    yield visit
    assert user.errors() == []


def data_of(page):
    return json.loads(re.search(r'application/json">(.*?)</script>', page)[1])


def primitives(lines):
    return [line.split("= ")[1].split()[0] for line in lines]


def test_panes_are_linked(view):
    user = view(LOSS)
    user.click("#source .row", "np.tanh")
    assert primitives(user.selected("tape")) == ["dot_general", "add", "tanh"]
    assert any("stablehlo.tanh" in x for x in user.selected("mlir"))
    user.click("#tape .row", "= tanh")
    assert primitives(user.selected("mlir")) == ["stablehlo.tanh"]
    user.click("#tape .row", "= exp")
    assert primitives(user.selected("mlir")) == ["stablehlo.exponential"]
    user.click("#mlir .row", "stablehlo.dot_general")
    assert primitives(user.selected("tape")) == ["dot_general"]
    assert "np.tanh" in user.selected("source")[0]
    user.stage("simplify")
    assert primitives(user.selected("tape")) == ["dot_general"]
    user.press("Escape")
    assert user.reads(".selected") == []


@pytest.mark.cpu
@IN_ONE_BROWSER
def test_each_product_of_repeated_layers_leads_to_its_own_line_and_back(view):
    """Only its weights tell a product from those of other layers. Four of each layer's read them."""
    user, found = view(STACK), []
    user.search("= dot_general")
    for _ in range(17):
        (row,), (line,) = user.selected("tape"), user.selected("mlir")
        found.append((row, line, "backward pass" in user.text("#detail")))
        user.click("#mlir .selected")
        assert row in user.selected("tape")
        user.press("/", "Enter")
    assert len({line for _, line, _ in found}) == 17
    layers = ["".join(set(re.findall(r"%layers\.(\d)", line))) for _, line, _ in found]
    assert "".join(layers) == "001122" + "22110"
    assert [is_backward for *_, is_backward in found] == [False] * 6 + [True] * 11
    assert all(name in line for row, line, _ in found for name in re.findall(r"layers\.\d", row))


@pytest.mark.slow
@IN_ONE_BROWSER
def test_an_operation_is_followed_through_transforms_and_passes(view):
    user = view(STACK.replace("grad", "grad,vmap:2"))
    user.stage("traced")
    user.search("se layers.1")
    user.press("Escape", "ArrowDown")  # the product after a call whose rule only grad traces
    (product,) = user.selected("tape")
    assert primitives([product]) == ["dot_general"]
    for _ in range(4):
        user.press("ArrowRight")
        (row,) = user.selected("tape")
        transposed = re.search(r"dot_general %\d+, (%\d+)", row)[1]
        assert "layers.1" in user.sees("#tape .row:not(.removed)", f"{transposed}:")[0]["text"]
    user.press(*["ArrowLeft"] * 4)
    assert user.selected("tape") == [product]


@pytest.mark.parametrize("transform", ["grad", "jvp", "vmap:2", "jit", "checkpoint"])
def test_a_transform_keeps_the_step_of_each_operation(command, model, transform):
    page = data_of(command(f"view {STACK.replace('grad', transform)} -o -"))

    def steps(stage):
        """Those of the transpositions, each of which reads its own layer's weights."""
        rows = (x for x in stage["rows"] if "transpose layers." in x["text"])
        return [page["origins"][origin]["step"] for x in rows for origin in x["origins"]]

    before, after = map(steps, page["stages"][:2])
    assert len(set(before)) == 3 and after == before


def test_a_tape_that_is_used_again_names_each_of_its_callers(command, model):
    page = data_of(command("view m.py:two_calls --args m.py:stack_args -o -"))
    (inlined,) = (x for x in page["stages"] if x["name"] == "inline")
    rows = [x for x in inlined["rows"] if x.get("op") == "transpose"]
    assert [page["locations"][x["location"]]["callers"] for x in rows] == [["0:49"], ["0:50"]]


def test_a_line_that_calls_a_function_marks_what_that_does(view):
    user = view("m.py:stack --args m.py:stack_args")
    user.click("#source .row", "x = layer(")
    assert set(primitives(user.selected("tape"))) >= {"dot_general", "call", "transpose"}
    assert not any("reduce_sum" in x and "m.py:36" in x for x in user.selected("tape"))
    user.stage("inline")
    user.click("#source .row", "gate(x @")
    assert "exp" in primitives(user.selected("tape"))


@pytest.mark.parametrize("line", [STACK, LOSS], ids=["stack", "loop"])
def test_every_cost_and_change_is_that_of_the_commands(command, model, line):
    page = data_of(command(f"view {line} -o -"))
    counts = json.loads(command(f"show {line} --list-stages --json"))["stages"]
    changed = [(x, y) for x, y in zip(page["stages"], counts, strict=False) if "rows" in x]
    assert [x["name"] for x in page["stages"]] == [x["name"] for x in counts[:-2]]
    for before, (stage, listed) in zip([None, *changed], changed, strict=False):
        name, totals = stage["name"], stage["totals"]
        cost = json.loads(command(f"cost {line} --stage {name} --json"))
        assert totals.pop("operations") == listed["operations"]
        assert totals == {key: cost[key] for key in totals}
        for key in ("flops", "bytes", "peak_bytes"):
            lines = {x: own.get(key, 0) for x, own in stage["lines"].items()}
            assert lines == {f"0:{row['line']}": row[key] for row in cost["rows"]}
            assert sum(row.get("own", {}).get(key, 0) for row in stage["rows"]) == sum(
                lines.values()
            )
        if before:
            status = int(bool(stage["added"] or stage["removed"]))
            changes = json.loads(command(f"diff {line} --stage {name} --json", status))["changes"]
            shown = [("added", stage["rows"][i]) for i in stage["added"]]
            shown += [("removed", before[0]["rows"][i]) for i, _ in stage["removed"]]
            assert sorted((x, row["text"].strip()) for x, row in shown) == sorted(
                (x["change"], x["text"].partition("   #")[0].strip()) for x in changes
            )


def test_the_screen_has_the_figures_that_the_commands_print(view, command):
    user, cost = view(STACK), json.loads(command(f"cost {STACK} --json"))
    (count,) = re.findall(r"grad +(\d+ operations)", command(f"show {STACK} --list-stages"))
    assert user.text("#totals").startswith(
        f"{count}, {in_thousands(cost['flops'])} FLOPs, {in_bytes(cost['bytes'])} read"
    )
    figures = {int(x["gutter"]): x["figure"] for x in user.sees("#source .row") if x["figure"]}
    assert figures == {x["line"]: in_thousands(x["flops"]) for x in cost["rows"]}
    removed, added = re.findall(r"\d+", command(f"diff {STACK} --stage inline", 1))[-2:]
    assert f"inline+{added}\N{MINUS SIGN}{removed}" in user.reads("#stages button")


def test_numbers_are_rounded_as_the_commands_round_them(browser):
    numbers = [0, 1, 999, 1000, 1125, 1152, 2675, 9995, 99950, 10**7, 10**13]
    script = (ROOT / "plax/cli/page/format.js").read_text()
    each = "(x) => [inThousands(x), inBytes(x), inSeconds(x / 1e9)]"
    printed = browser.run(f"(numbers) => {{ {script}; return numbers.map({each}); }}", numbers)
    assert printed == [[in_thousands(x), in_bytes(x), in_seconds(x / 1e9)] for x in numbers]


def test_search_takes_typed_keys(view):
    user = view(LOSS)
    user.search("tanh")
    assert user.text("#found") == "1 of 3" and user.reads("#tape mark") == ["tanh"]
    user.press("Enter")
    assert user.text("#found") == "2 of 3" and "np.tanh" in user.selected("source")[0]
    user.press("Shift+Enter", "Shift+Enter")
    assert user.text("#found") == "3 of 3" and primitives(user.selected("tape")) == ["tanh"]
    user.press("Tab")
    assert user.focus() != "search"
    user.search("qq")
    assert user.text("#found") == "0 found"
    user.press("Escape")
    user.search("[0] x [0]")  # which lies beyond the right edge
    assert user.reads("#mlir mark") == ["[0] x [0]"]
    user.press("Escape")
    assert (user.focus(), user.text("#found"), user.reads("mark")) == ("mlir", "", [])


def test_next_and_previous_mark_each_change(view):
    user = view(LOSS)
    user.stage("simplify")
    user.click("#next-change")
    (removed,) = user.reads("#tape .removed.selected")
    assert "= exp" in removed and user.text("#changes") == "1 of 1"
    assert "np.exp(h)" in user.selected("source")[0] and user.selected("mlir") == []
    assert "not counted" in user.text("#detail")
    user = view(STACK)
    user.stage("simplify")
    count, seen = int(user.text("#changes")), []
    for _ in range(3):
        user.press("n")
        seen += user.reads("#tape .current.selected")
    assert len(set(seen)) == 3 and user.text("#changes") == f"3 of {count}"
    user.click("#previous-change")
    assert user.reads("#tape .current.selected") == [seen[1]]


def test_the_keyboard_alone_selects_scrolls_folds_and_pans(view):
    user = view(LOSS)
    user.press(*["Tab"] * 5)
    assert user.focus() == "source"
    user.press("Home", *["ArrowDown"] * 7)
    assert "np.tanh" in user.reads("#source .cursor.selected")[0] and user.selected("tape")
    outline = "() => getComputedStyle(document.querySelector('#source .cursor')).outlineWidth"
    assert user.browser.run(outline) == "2px"
    user.press("End")
    assert "np.sqrt(x) *" in user.selected("source")[0] and not user.sees("#source .row", "cell(")
    user.press("3", "PageDown")
    left = user.sees("#mlir .row")[0]["box"][0]
    user.press("Shift+ArrowRight")
    assert user.sees("#mlir .row")[0]["box"][0] < left

    user.press("4", "f", "Home", "ArrowRight")
    assert user.reads("#graph .cursor") == ["\u25b8 rnn"]
    user.press("Enter")
    assert user.reads("#graph .cursor") == ["\u25be rnn"]
    user.press("ArrowRight")
    assert user.reads("#graph .cursor") == primitives(user.selected("tape")) == ["slice"]
    left = user.sees("#graph .cursor")[0]["box"][0]
    user.press("Shift+ArrowRight")
    assert user.sees("#graph .cursor")[0]["box"][0] == pytest.approx(left - 72, abs=1)
    user.press("?")
    assert user.sees("dialog", "Escape")


def test_scopes_and_regions_fold(view):
    user = view(LOSS)
    assert len(user.sees("#graph .node", "tanh")) == 1
    user.click("#fold")
    assert user.reads("#graph .fold") == ["\u25b8 rnn", "\u25b8 head"]
    for name in ("rnn", "scan cell", "tanh"):
        user.click("#graph .node", name)
    assert "np.tanh" in user.selected("source")[0] and not user.sees("#graph .node", "exp")
    user.click("#graph .node", "rnn")
    assert not user.sees("#graph .node", "tanh") and "rnn" in user.selected("graph")[0]


def test_the_graph_zooms_about_the_pointer_and_is_dragged(view):
    user = view(LOSS)
    user.click("#fold")
    left, top, width, _ = user.sees("#graph .node", "head")[0]["box"]
    corner = round(left), round(top)
    user.browser.roll(corner, -120)
    zoomed = user.sees("#graph .node", "head")[0]["box"]
    assert zoomed[:2] == pytest.approx([left, top], abs=2) and zoomed[2] > 1.2 * width
    user.browser.drag((corner[0] + 20, corner[1] + 9), (corner[0] - 80, corner[1] + 29))
    (moved,) = user.sees("#graph .node", "\u25b8 head")
    assert moved["box"][:2] == pytest.approx([zoomed[0] - 100, zoomed[1] + 20], abs=1)


@pytest.mark.slow
def test_a_whole_training_step_stays_readable(view):
    user = view("m.py:step --args m.py:step_args")

    def heights():
        return [x["box"][3] for x in user.sees("#graph .node:not(.open)")]

    assert user.browser.run("() => document.querySelectorAll('.row, .node').length") < 400
    for _ in range(4):
        user.click("#unfold")
        assert len(heights()) >= 3 and min(heights()) > 25
    user.click("#fit")
    assert len(heights()) == user.browser.run(
        "() => document.querySelectorAll('.node:not(.open)').length"
    )
    user.click("#fold")
    assert len(heights()) >= 3 and min(heights()) > 25
    user.search("= gather")
    assert 'params["tokens"][tokens' in user.selected("source")[0]
    user.stage("outline")
    assert user.selected("tape") and user.selected("graph")


def test_the_measure_outlasts_leaving_the_page(view):
    user = view(LOSS)
    user.press("Tab", "ArrowDown", "Tab", "Escape", "ArrowRight")
    before = user.text("#stage-name"), user.sees("#source .row", "np.tanh")[0]["figure"]
    assert before == ("after inline", "1.55 KiB")
    Path("other.html").write_text("<!doctype html><title>other</title>")
    user.browser.open(Path("other.html").absolute().as_uri())
    user.browser.back()
    assert (user.text("#stage-name"), user.sees("#source .row", "np.tanh")[0]["figure"]) == before
    assert user.browser.run("() => document.querySelector('#metric').value") == "bytes"


def test_a_selection_in_an_enlarged_pane_is_followed(view):
    user = view(STACK)
    user.click("#mlir-pane .enlarge")
    assert not user.sees("#tape .row")
    user.press("3", "End", *["ArrowUp"] * 3)
    user.click("#mlir-pane .enlarge")
    assert all(user.selected(pane) for pane in ("source", "tape", "mlir", "graph"))


def steps_with_slow_sorts(events, span, module):
    """The kernels that ran, with times that do not depend on what else the machine does."""
    runs = steps_in(events, span, module)[0].runs
    seconds = {name: 100 if module.instructions[name].opcode == "sort" else 1 for name in runs}
    return [Step(sum(seconds.values()), 0, seconds, runs)]


@pytest.mark.cpu
def test_the_ranked_list_jumps_to_the_costliest_by_any_measure(view, monkeypatch):
    monkeypatch.setattr(measuring, "steps_in", steps_with_slow_sorts)
    user = view("m.py:sorting f32[8,8] f32[256,128] --profile")
    user.click("#ranked .row")
    assert "np.sort" in user.selected("source")[0] and user.text("#totals").endswith("s a step")
    assert re.fullmatch(r"[\d.]+ [num]?s", user.sees("#source .selected")[0]["figure"])
    user = view(LOSS)
    user.press("5", "ArrowDown")
    assert primitives(user.selected("tape")) == ["dot_general"]
    user.press("c", "c", "Home")
    assert user.text("#ranked-by") == "by size of results"
    assert user.sees("#ranked .selected")[0]["figure"] == "16 B"
    user.press("Tab", "ArrowDown", "Tab", "5", "Home")
    assert user.selected("ranked")[0].startswith("m.py:7") and len(user.selected("tape")) == 3


@pytest.mark.cpu
@IN_ONE_BROWSER
def test_a_time_that_is_not_measured_says_so(view):
    user = view("m.py:mixed f32[256,128] --profile")
    figures = {x["text"].split()[1]: x["figure"] for x in user.sees("#ranked .row")}
    assert {name for name, x in figures.items() if x.startswith("~")} == {"sqrt", "exp", "mul"}
    assert "sort" in figures
    user.click("#tape .row", "= exp")
    assert "estimated" in user.text("#detail")


def test_a_narrow_window_stacks_the_panes(view, browser, request):
    browser.resize(640, browsers.HEIGHT)
    request.addfinalizer(lambda: browser.resize(browsers.WIDTH, browsers.HEIGHT))
    user = view(LOSS)
    user.press("5", "Home")
    (graph,), (ranked,) = user.sees("#graph"), user.sees("#ranked")
    assert graph["box"][2] == ranked["box"][2] > 550
    assert ranked["box"][1] < browsers.HEIGHT - 100
    user.press("e")
    assert browsers.HEIGHT > user.sees("#ranked")[0]["box"][3] > 500


@pytest.mark.slow
def test_all_text_can_be_read_in_light_and_dark(view):
    user = view(STACK)
    user.stage("inline")
    user.search("dot_general")
    schemes = ["dark", "light"] if isinstance(user.browser, browsers.Chromium) else [None]
    for scheme in schemes:
        if scheme:
            user.browser.page.emulate_media(color_scheme=scheme)
        assert user.sees("#tape .removed") and min(user.browser.run(CONTRASTS)) >= 4.5


def test_names_are_the_users_own(view):
    user = view("m.py:模型 f32[] f32[]")
    assert user.reads("#tape .header") == ["tape 模型(权重: f32[], вход: f32[]) -> (f32[]) {"]
    assert {"权重", "вход"} <= set(user.reads("#graph .node")) and user.sees("#mlir .row", "%权重")
    for folder, code in [("a", "def f(x):\n  return -x"), ("b", "def f(x):\n  return abs(x)")]:
        Path(folder).mkdir()
        Path(folder, "model.py").write_text(code)
    Path("both.py").write_text("import a.model, b.model\nf = lambda x: a.model.f(b.model.f(x))")
    user = view("both.py:f f32[2]")
    assert [x.partition("# ")[2] for x in user.reads("#tape .row")[1:3]] == [
        "b/model.py:2",
        "a/model.py:2",
    ]
    assert set(user.reads("#source .header")) == {"both.py", "a/model.py", "b/model.py"}
    assert view("plax.numpy:negative f32[2]").text("#totals").startswith("1 operation,")


def test_the_users_text_stays_text(view):
    user = view("m.py:hostile --args m.py:hostile_args")
    assert user.browser.run("() => document.title") == "hostile · plax"
    assert user.browser.run("() => document.querySelectorAll('img, #bold').length") == 0
    assert user.sees("#source .row", "onerror=") and user.sees("#tape .row", "</script><b id")


def test_a_tape_cannot_put_any_file_on_the_page(command, tmp_path):
    for name in ("secret.txt", "model.py"):
        Path(name).write_text(f"contents of {name}")
    ops = f"%0: f32[] = neg x # {tmp_path}/secret.txt:1\n%1: f32[] = neg x # model.py:1"
    Path("a.txpr").write_text(f"tape f(x: f32[]) -> () {{\n{ops}\nreturn\n}}")
    page = command("view a.txpr -o -")
    assert "contents of model.py" in page and "contents of secret" not in page
