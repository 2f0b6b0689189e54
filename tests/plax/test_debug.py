import io
import re

import numpy as np
import pytest

import plax
import plax.numpy as pnp
from plax import debug, grad, jit, lax, vmap
from tests.support import WAYS

XS = np.float32([1, 2])
PROMPT = "(plax) "


def noisy(x):
    debug.print("a {}", x)
    debug.print("b")
    y = x * x
    debug.print("c {y}", y=y)
    return y


def looped(xs, **options):
    return lax.scan(lambda total, x: (total + noisy(x), None), 0.0, xs, **options)[0]


ONE, TWO = ["a 1.0", "b", "c 1.0"], ["a 2.0", "b", "c 4.0"]
PROGRAMS = {
    "plain": (lambda xs: noisy(xs[1]), TWO),
    "result unused": (lambda xs: (jit(noisy)(xs[1]), None)[1], TWO),
    "grad": (lambda xs: grad(noisy)(xs[1]), TWO),
    "second grad of jit": (lambda xs: grad(grad(jit(noisy)))(xs[1]), TWO),
    "pulled back twice": (lambda xs: list(map(plax.vjp(noisy, xs[1])[1], (1.0, 2.0))), TWO),
    "vmap": (vmap(noisy), ["a 1.0", "a 2.0", "b", "c 1.0", "c 4.0"]),
    "scan": (looped, ONE + TWO),
    "reversed, unrolled": (lambda xs: looped(xs, reverse=True, unroll=2), TWO + ONE),
    "grad of scan": (grad(looped), ONE + TWO),
    "around a scan": (lambda xs: (noisy(xs[1]), looped(xs), noisy(xs[0])), TWO + ONE + TWO + ONE),
}


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
@pytest.mark.parametrize(("program", "lines"), PROGRAMS.values(), ids=PROGRAMS)
def test_lines_come_once_and_in_order(program, lines, way, capsys):
    function = way(program)
    for _ in range(2):
        function(pnp.asarray(XS))
        assert capsys.readouterr().out.splitlines() == lines


def test_working_out_a_value_repeats_no_effect(capsys):
    assert grad(lambda x: y if (y := jit(noisy)(x)) > 0 else -y)(2.0) == 4
    assert capsys.readouterr().out.splitlines() == TWO


def test_formats(capsys):
    def show(x):
        debug.print("{{{0:5.2f}}} {1[k]} {1} {x.shape} {2}", x[0], {"k": x[1]}, "{text}", x=x)
        debug.print("{} {:.1f}", x.astype(int), x[0].astype(pnp.bfloat16))

    jit(show)(XS)
    assert capsys.readouterr().out == "{ 1.00} 2.0 {'k': 2.0} (2,) {text}\n[1 2] 1.0\n"


def test_named_scopes_reach_the_backward_pass():
    def f(x):
        with plax.named_scope("outer"):
            return plax.named_scope("inner")(pnp.sin)(x)

    assert {op.source.scope for op in plax.make_tape(grad(f))(1.0).ops} == {"outer/inner"}


def test_outside_jit_a_line_comes_even_if_grad_then_fails(capsys):
    with pytest.raises(plax.errors.ShapeError):
        grad(lambda x: noisy(x) @ x)(2.0)
    assert capsys.readouterr().out.splitlines() == TWO


def test_a_breakpoint_shows_the_values_of_each_frame_at_each_step():
    commands, shown = (
        io.StringIO("p state['sum'] + x\nnope\nup\nlabel, xs\nlist\nc\nx\n"),
        io.StringIO(),
    )

    def step(total, x):
        state = {"sum": total, "name": "running"}
        plax.debug.breakpoint(stdin=commands, stdout=shown, num_frames=2)
        return state["sum"] + x, None

    def summed(xs, label="outer"):
        return plax.lax.scan(step, 10.0, xs)[0]

    assert plax.jit(plax.grad(summed))(np.float32([1, 2])).tolist() == [1, 1]
    stop, value, error, caller, variables, listing, again, second, _ = shown.getvalue().split(
        PROMPT
    )
    assert "in step" in stop and "in summed" in caller and again == stop
    assert "11.0" in value and "NameError" in error and "2." in second
    assert variables.startswith("('outer', array([1., 2.]") and re.search(r"->.*lax\.scan", listing)


def test_log_writes_to_the_logger(caplog):
    with caplog.at_level("INFO", "plax"):
        plax.vmap(lambda x: plax.debug.log("{name} is {:.1f}%", x, name="x"))(np.float32([1, 2]))
    assert caplog.messages == ["x is 1.0%", "x is 2.0%"]


def test_inspecting_shardings():
    rows, seen = plax.NamedSharding(plax.make_mesh((2,), ("i",)), plax.P("i")), []

    def inspect(x):
        plax.debug.inspect_array_sharding([x, x + 1], callback=seen.append)

    for way in (inspect, plax.jit(inspect)):
        way(plax.device_put(np.ones(4), rows))
    assert [x.spec for x in seen] == [rows.spec] * 4
