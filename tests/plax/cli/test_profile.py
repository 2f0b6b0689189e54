"""`plax profile`. What is asserted of real times holds whatever the machine does meanwhile."""

import gzip
import itertools
import json
from collections import Counter
from pathlib import Path

import pytest

import plax
import plax.numpy as np
from lowering.inspection.compiled import CompiledModule, by_name
from lowering.inspection.timings import Step, as_unprofiled, steps_in
from lowering.runtime.bindings.profiler import Event
from plax.cli import recording, timing

pytestmark = pytest.mark.cpu

MODEL = """\
import functools, plax, plax.numpy as np

@plax.jit
def layer(w, x):
    return np.tanh(x @ w)

def loss(w, x):
    with plax.named_scope("first"):
        h = layer(w, x)
    with plax.named_scope("second"):
        h = h @ w.T
    return np.mean(h**2)

def sorting(w, x):
    y = x[:8, :8] @ w
    return np.sort(x, axis=0), y

def loops(w, x):
    x = plax.lax.scan(lambda h, _: (h @ w, None), x, None, length=5)[0]
    x = plax.lax.while_loop(lambda c: c[0] < 3 + 0 * c[1][0, 0], lambda c: (c[0] + 1, c[1] @ w), (0.0, x))[1]
    x = plax.lax.cond(x.max() > np.inf, lambda: x @ w @ w, lambda: x @ w)
    return plax.lax.while_loop(lambda s: s < 100, lambda s: s + 1, x[0, 0] * 0)

def attention(q, k):
    scores = q @ k.T
    return np.sum((plax.nn.softmax(scores) @ k) ** 2)

def large(w, x):
    a = x @ w
    b = np.tanh(a) @ w.T
    return b.T @ a

@functools.partial(plax.jit, donate_argnums=0)
def update(w, x):
    plax.debug.print("a step")
    return w - x.T @ x

@plax.custom_vjp
def sorts_its_cotangent(x):
    return 2 * x

sorts_its_cotangent.defvjp(lambda x: (2 * x, None), lambda _, g: (np.sort(g, axis=0),))

def sorting_backward(x):
    return np.sum(sorts_its_cotangent(x) ** 2)

def sorting_in_a_loop(x):
    def body(h, _):
        h = h + h[0, 0]
        return np.sort(h[::-1], axis=0), None
    return plax.lax.scan(body, x, None, length=3)[0]

def in_place(cache, x):
    cache[0] = x

def in_place_args():
    return plax.new_ref(np.zeros((1024, 256))), np.ones(256)

dumping = plax.jit(lambda x: x + 1, compiler_options={"xla_dump_to": "dump"})
"""
LOSS, PRODUCT = "m.py:loss f32[128,128] f32[256,128]", 2 * 256 * 128 * 128


@pytest.fixture
def profile(command, monkeypatch):
    Path("m.py").write_text(MODEL)
    monkeypatch.setattr(timing, "SECONDS", 0)
    return lambda line: json.loads(command(f"profile {line} --json"))


def by_name_in(records):
    return {x["name"]: x for x in records}


@pytest.mark.parametrize("mesh", ["", "--mesh data=4"])
@pytest.mark.parametrize("tuning", [True, False], ids=["own kernels", "XLA's"])
def test_lines_and_scopes_have_their_own_work_forward_and_backward(profile, option, tuning, mesh):
    option("tuning", tuning)
    found = profile(f"{LOSS.replace('256', '256@data') if mesh else LOSS} --transform grad {mesh}")
    lines, scopes = by_name_in(found["lines"]), by_name_in(found["scopes"])
    for record, products in [(lines["m.py:5"], 1), (scopes["first"], 1), (scopes["second"], 2)]:
        assert record["forward"]["flops"] == pytest.approx(PRODUCT, rel=0.05)
        assert record["backward"]["flops"] == pytest.approx(products * PRODUCT, rel=0.05)
        assert record["flops_per_second"] == record["flops"] / record["seconds"]
        assert min(record[x]["seconds"] for x in ("forward", "backward")) > 0
    for records in (found["lines"], found["scopes"]):
        assert sum(x["seconds"] for x in records) == pytest.approx(found["step_seconds"])
    kinds = {x["kind"]: x for x in found["kernels"]}
    assert all(x["lines"] for x in found["kernels"])
    assert found["devices"] == (4 if mesh else 1) and ("all_reduce" in kinds) == bool(mesh)
    assert all(x["lines"] and x["runs"] == 1 for x in found["kernels"] if x["kind"] == "all_reduce")


def test_what_attention_computes_again_is_backward_work(profile):
    found = profile("m.py:attention f32[512,32] f32[512,32] --transform grad")
    scores, product = by_name_in(found["lines"])["m.py:25"], 2 * 512 * 512 * 32
    has_kernels = any(x["kind"] == "plax tiles" for x in found["kernels"])
    assert scores["forward"]["flops"] == pytest.approx(product, rel=0.05)
    assert scores["backward"]["flops"] == pytest.approx(
        (2 if has_kernels else 1) * product, rel=0.05
    )


@pytest.mark.parametrize(
    ("line", "slow", "direction"),
    [
        ("m.py:sorting f32[8,8] f32[2048,128]", 16, "forward"),
        ("m.py:sorting f32[8,8] f32[2048,128@a] --mesh a=2", 16, "forward"),
        ("m.py:sorting_backward f32[2048,128] --transform grad", 42, "backward"),
        ("m.py:sorting_in_a_loop f32[2048,64]", 50, "forward"),
    ],
    ids=["beside a product", "on a mesh", "backward", "in a loop"],
)
def test_a_line_has_the_time_of_its_own_kernels(profile, line, slow, direction):
    """The rows add up to the step by construction, but nothing gives a line the others' time."""
    found = profile(line)
    lines, name = by_name_in(x for x in found["lines"] if x["file"]), f"m.py:{slow}"
    (sort,) = (x for x in found["kernels"] if x["kind"] == "XLA sort")
    assert len(lines) > 1 and sort["lines"] == [name]
    assert sort["runs"] == (3 if "loop" in line else 1)
    assert 0 < sort["seconds"] <= lines[name][direction]["seconds"] + 1e-12
    for name, record in lines.items():
        own = sum(x["seconds"] for x in found["kernels"] if name in x["lines"])
        assert record["seconds"] <= own + 1e-12


def test_a_reference_is_written_in_place(profile):
    found = profile("m.py:in_place --args m.py:in_place_args")
    assert found["peak_bytes"] == pytest.approx(4 * 1024 * 256, rel=0.05)


def test_the_targets_compiler_options_reach_xla(profile):
    profile("m.py:dumping f32[2]")
    assert any(Path("dump").iterdir())


def test_a_kernel_moves_only_its_operands_and_results(profile):
    (line,) = (x for x in profile("m.py:layer f32[128,128] f32[256,128]")["lines"] if x["file"])
    product, activation = 4 * (128 * 128 + 2 * 256 * 128), 4 * 2 * 256 * 128
    assert line["bytes"] in (product, product + activation)


def test_loops_and_branches_count_the_runs_that_happen(profile, command):
    np.save("w.npy", np.eye(128))
    found = profile("m.py:loops w.npy f32[256,128]")
    lines = by_name_in(found["lines"])
    assert all(x["lines"] for x in found["kernels"] if x["kind"] == "XLA copy")  # of a carry
    products = [lines[f"m.py:{n}"]["flops"] / PRODUCT for n in (19, 20, 21)]
    assert products == pytest.approx([5, 3, 1], rel=0.01)
    # XLA makes one kernel of so small a loop, and nothing says how often it goes round.
    assert lines["m.py:22"]["seconds"] > 0 and lines["m.py:22"]["flops"] is None


@pytest.mark.parametrize("tuning", [True, False], ids=["own kernels", "XLA's"])
def test_the_peak_lists_what_is_stored(profile, option, tuning):
    option("tuning", tuning)
    found = profile("m.py:large f32[16,1024] f32[4096,16]")
    largest = found["at_peak"][0]
    assert largest["type"] in ("f32[4096,1024]", "f32[1024,4096]") and largest["line"] in (29, 30)
    held = found["argument_bytes"] + sum(x["bytes"] for x in found["at_peak"])
    assert held == pytest.approx(found["peak_bytes"], rel=0.1)


def test_the_time_to_a_first_result_has_each_part(profile, command):
    first = profile(LOSS)["first_result"]
    passes, total = first.pop("pass_seconds"), first.pop("seconds")
    assert first.keys() == {"trace_seconds", "emit_seconds", "compile_seconds", "run_seconds"}
    assert {"inline", "simplify", "canonical", "outline"} <= passes.keys()
    assert sum(first.values()) + sum(passes.values()) == pytest.approx(total)
    assert "nothing in this program is sharded" in command(f"profile {LOSS} --mesh a=2", 2)
    assert "cannot write m.py" in command(f"profile {LOSS} --trace m.py", 2)


def test_a_step_may_donate_print_or_do_nothing(profile, command):
    assert profile("m.py:update f32[64,64] f32[8,64]")["steps"] == 3
    Path("same.txpr").write_text("tape f(x: f32[2]) -> (f32[2]) {\nreturn x\n}")
    assert "(calling and waiting)" in command("profile same.txpr")


HLO = """
%body (p: f32[]) -> f32[] {
  %p = f32[] parameter(0)
  ROOT %inner = f32[] negate(%p)
}
ENTRY %main (x: f32[]) -> f32[] {
  %x = f32[] parameter(0)
  %a = f32[] sine(%x)
  %b = f32[] cosine(%x)
  %sum = f32[] all-reduce(%b)
  ROOT %loop = f32[] while(%a), condition=%body, body=%body
}
"""


def event(name, start, end, thread=0):
    """From words, with times in microseconds."""
    return Event(name.replace("_", " "), 1e3 * int(start), 1e3 * int(end), int(thread))


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ("a 10 30, b 30 90", {"a": 20, "b": 60}),
        ("a 10 50, b 30 90", {"a": 30, "b": 50}),
        ("a 10 30, b 40 90", {"a": 20, "b": 60}),
        ("a 10 30, b 70 90", {"a": 20, "b": 30}),
        ("a 10 11, end:_a 40 40 1, b 40 41 1, end:_b 90 90", {"a": 30, "b": 50}),
        ("a 10 11, b 40 88 1, end:_b 89 90 1, end:_a 91 92 1", {"a": 30, "b": 50}),
        ("a 10 11, b 11 40, end:_b 40 41, end:_a 90 90", {"a": 65, "b": 15}),
        ("a 10 11, end:_a 110 110 1", {"a": 90}),
        ("a 10 20, end:_a 20 20, b 20 21", {"a": 10, "b": 80}),
        ("a 10 20, loop 20 90, inner 25 50, inner 60 90", {"a": 10, "inner": 70}),
        ("loop 10 90, other 20 30, a 110 120", {"loop": 80}),
        ("a 10 90, a 20 30 1, end:_a 30 30 1, b 30 90 1, end:_a 90 90, end:_b 90 90 1", {"a": 50, "b": 30}),
        ("a 10 30, a 10 70, sum 30 90, sum 70 90", {"a": 60, "sum": 20}),
    ],
    ids=[
        "in turn", "at once", "a pause", "a long pause", "on other threads",
        "an end recorded after the next kernel", "a kernel between handing over and helping",
        "an end recorded after the step", "an end never recorded", "a loop",
        "a loop as one kernel", "two devices", "waiting for another device",
    ],
)  # fmt: skip
def test_a_step_is_divided_among_its_kernels(events, expected):
    profile = [event(*x.split()) for x in f"step 0 100, {events}".split(",")]
    (step,) = steps_in(profile, "step", CompiledModule(HLO, by_name(())))
    assert step.seconds == pytest.approx(100e-6)
    assert {name: 1e6 * x for name, x in step.kernels.items()} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("profiled", "step", "expected"),
    [
        ([(2500, 1000)], 2100, (1000, 1000)),
        ([(1000, 1000), (4000, 9000), (5000, 1000)], 2100, (1000, 1000)),
        ([(1000, 1000)], 4200, (2000, 2000)),
        ([(5000, 3100)], 2600, (1000, 1550)),
    ],
    ids=["recording", "interruptions", "a slower machine", "more than recording explains"],
)
def test_what_the_profiler_adds_is_taken_off_the_kernels_that_run_often(profiled, step, expected):
    """In microseconds, of which 100 are outside the kernels."""
    runs = Counter(short=1000, long=1)
    steps = [
        Step(
            1e-6 * (short + long + 100), 100e-6, {"short": 1e-6 * short, "long": 1e-6 * long}, runs
        )
        for short, long in profiled
    ]
    kernels = as_unprofiled(steps, [1e-6 * step]).kernels
    assert (1e6 * kernels["short"], 1e6 * kernels["long"]) == pytest.approx(expected, rel=0.005)


def test_pauses_between_kernels_shrink_with_the_recording():
    profiled = Step(3.3e-3, 0, {"short": 3e-3}, Counter(short=1000))
    assert as_unprofiled([profiled], [0.8e-3]).kernels == {"short": pytest.approx(0.8e-3 / 1.1)}


def test_a_profile_that_fills_the_memory_is_given_up(profile, command, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(
            recording, "_peak_bytes", itertools.count(0, 2 * recording.MAX_BYTES).__next__
        )
        assert "too many kernels to record" in command(f"profile {LOSS}", 2)
    assert profile(LOSS)["kernels"]  # which XLA would refuse while the first went on


def kernel_names(folder, pattern="*.trace.json.gz"):
    (file,) = Path(folder).rglob(pattern)
    events = json.loads(gzip.decompress(file.read_bytes()))["traceEvents"]
    assert all("ph" in x for x in events)  # or Perfetto warns of lost data
    return {x["name"] for x in events if "lines" in x.get("args", {})}


def test_the_commands_trace_has_scopes_and_lines(profile):
    profile(f"{LOSS} --transform grad --trace out")
    assert {"first/m.py:5", "backward/second/m.py:11"} <= kernel_names("out")
    (whole,) = Path("out").rglob("*.xplane.pb")
    assert b"backward/second/m.py:11" in whole.read_bytes()


@pytest.mark.parametrize("spec", [None, plax.P("i")], ids=["one device", "a mesh"])
def test_a_profile_of_any_program_has_scopes_and_lines(tmp_path, spec):
    def loss(w, x):
        with plax.named_scope("encoder"):
            return np.sum(plax.jit(np.sort)(x @ w) * x)

    w, x = np.ones((64, 64)), np.ones((64, 64))
    if spec:
        x = plax.device_put(x, plax.NamedSharding(plax.make_mesh((2,), ("i",)), spec))
    compiled_before = plax.jit(plax.grad(loss))
    compiled_before(w, x).block_until_ready()
    with plax.profiler.trace(tmp_path, create_perfetto_trace=True):
        compiled_before(w, x).block_until_ready()
        plax.jit(lambda x: np.cumsum(x))(x).block_until_ready()
    first = loss.__code__.co_firstlineno
    line = f"encoder/test_profile.py:{first + 2}"
    expected = {line, f"backward/{line}", f"test_profile.py:{first + 11}"}
    assert expected <= kernel_names(tmp_path, "perfetto_trace.json.gz")
    (whole,) = tmp_path.rglob("*.xplane.pb")
    assert all(x.encode() in whole.read_bytes() for x in expected)
