import numpy as np
import pytest

import plax
import plax.numpy as pnp
import txpr
from tests.support import ROOT, checked_tape
from txpr.passes.reverse import value_and_gradient
from txpr.types import DTYPES, SUB_BYTE

SAMPLE = (ROOT / "tests/samples/version1.txpr").read_text()
INPUTS = np.eye(2, dtype="f4"), np.arange(6, dtype="f4").reshape(3, 2)


def test_version_2_sample_still_means_the_same():
    tape = txpr.parse((ROOT / "tests/samples/version2.txpr").read_text())
    x, w = np.arange(8, dtype="f4").reshape(4, 2), np.array([1, -2], "f4")
    assert list(map(str, tape.input_types)) == ["f32[4@data,2@model]", "f32[2]{R:data}"]
    total, slope = txpr.interpret(value_and_gradient(tape, (False, True)), x, w)
    assert (total, slope.tolist()) == (2 * (x @ w).sum(), (2 * x.sum(0)).tolist())
    assert txpr.parse(str(tape)) == tape


def test_a_shard_map_of_version_1_gets_its_shardings():
    params = 'mesh=(["i",2]) devices=[0,1] manual=[i] in_dims=(([i]),[]) out_dims=(([i]))'
    tape = txpr.parse(f"""
        txpr 1
        tape main(x: f32[2], w: f32[1]) -> (f32[]) {{
          %0: f32[2] = shard_map x, w {params} @body
          %1: f32[] = reduce_sum %0 axes=[0]
          return %1
        }}
        tape body(x: f32[1], w: f32[1]) -> (f32[1]) {{
          %0: f32[1] = pcast w axes=(["i",2])
          %1: f32[1] = mul x, %0
          return %1
        }}""")
    assert "%1: f32[1]{V:i} = mul" in str(tape)
    x, w = np.float32([2, 3]), np.float32([1])
    assert txpr.interpret(value_and_gradient(tape, (False, True)), x, w)[1] == 5


@pytest.mark.parametrize(
    ("type", "words"),
    [
        ("f32[4@j]", "size of the axis 'j'"),
        ("f32[3@i]", "cannot be split"),
        ("f32[4@i=0]", "cannot be split"),
        ("f32[4@i,4@i]", "only once"),
        ("f32[4@i]{U:i}", "only once"),
        ("f32[4]{X:i}", "V, U or R"),
        ("f32[4@(i,)]", "name of an axis"),
    ],
)
def test_a_bad_sharding_is_refused(type, words):
    with pytest.raises(txpr.ParseError, match=words):
        txpr.parse(f"txpr 2\naxes i=2\ntape f(x: {type}) -> () {{\nreturn\n}}")


def test_axes_of_any_name_and_size_are_read_back():
    header = 'tape f(x: f32[4@"my axis"], y: f32[4@"my axis"=4]) -> () {'
    text = f'txpr 2\naxes "my axis"=2\n\n{header}\n  return\n}}\n'
    assert str(txpr.parse(text)) == text


def test_version_1_sample_still_means_the_same(capsys):
    tape = txpr.parse(SAMPLE)
    total, greatest, constant = txpr.interpret(tape, *INPUTS)
    assert (total, greatest) == (2 * (6 + 9 + 10), 65)
    assert constant.view("u4").tolist() == [0x3F000000, 0xFF800000, 0x7FC00001]
    assert capsys.readouterr().out == 'total 50.0 # "done"\n'
    gradient = txpr.interpret(value_and_gradient(tape, (False, True)), *INPUTS)[-1]
    assert gradient.tolist() == [[0, 10], [0, 20], [0, 30]]
    assert txpr.parse(str(tape)) == tape


def test_a_tape_reads_like_its_program():
    def loss(w, x):
        return pnp.tanh(x @ w).sum()

    line = loss.__code__.co_firstlineno + 1
    assert str(plax.make_tape(loss)(np.ones((4, 2)), np.ones((8, 4)))) == (
        "txpr 1\n\n"
        "tape loss(w: f32[4,2], x: f32[8,4]) -> (f32[]) {\n"
        f"  %0: f32[8,2] = dot_general x, w contracting=([1],[0])   # test_text.py:{line}\n"
        f"  %1: f32[8,2] = tanh %0                                  # test_text.py:{line}\n"
        f"  %2: f32[]    = reduce_sum %1 axes=[0,1]                 # test_text.py:{line}\n"
        "  return %2\n"
        "}\n"
    )


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + SAMPLE,
        SAMPLE.replace("\n", "\r\n"),
        SAMPLE.replace("\n", "  \n\n").replace("\n  ", "\n\t"),
        SAMPLE.removeprefix("txpr 1").strip(),
        "# a note\n" + SAMPLE,
    ],
)
def test_a_file_as_people_save_it_reads_the_same(saved):
    assert str(txpr.parse(saved)) == str(txpr.parse(SAMPLE))


@pytest.mark.parametrize("size", [0, 1, 50, 300])
@pytest.mark.parametrize("name", DTYPES)
def test_constants_keep_their_bits(name, size):
    bits = np.random.default_rng(size).integers(0, 256, size * DTYPES[name].itemsize, np.uint8)
    width = 1 if name == "bool" else SUB_BYTE.get(DTYPES[name], 8)
    constant = (bits & 2**width - 1).view(DTYPES[name])
    (result,) = txpr.interpret(checked_tape(lambda: plax.from_numpy(constant)))
    assert result.tobytes() == constant.tobytes()
    assert (
        np.asarray(plax.jit(lambda: plax.from_numpy(constant))(), constant.dtype).shape
        == constant.shape
    )


def test_awkward_names_stay_readable():
    def function(nan, f32, tree):
        with plax.named_scope("two\nlines # @x"):
            return nan + f32 + sum(tree.values())

    tape = checked_tape(function, 1.0, 2.0, {"a b": 1.0, "a_b": 2.0, "é\n": 3.0})
    assert [x.name for x in tape.inputs][:4] == ["nan_2", "f32_2", "tree.a_b", "tree.a_b_2"]


def test_equality_sees_structure_and_not_names():
    def tape_of(function):
        return plax.make_tape(function)(np.ones(2))

    assert tape_of(lambda x: x * 2) == tape_of(lambda y: y * 2)
    assert tape_of(lambda x: x * 0.0) != tape_of(lambda x: x * -0.0)
    assert tape_of(lambda x: x + np.arange(2)) != tape_of(lambda x: x + np.arange(1, 3))
    assert txpr.parse(SAMPLE) != txpr.parse(SAMPLE.replace("dx, 10.0", "dx, 11.0"))


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("txpr 1", "txpr 3", 1, "format version 3"),
        ("add %0, x", "addd %0, x", 16, "Did you mean add"),
        ("add %0, x", "add %0, y", 16, "y is not defined"),
        ("add %0, x", "add %0, w", 16, "one shape"),
        ("add %0, x", "add %0", 16, "does not take 1 operands"),
        ("%1: f32[2] = add", "%1: f32[2] = lt", 16, r"gives \(bool\[2\]\)"),
        ("precision=highest", "precision=best", 15, "precision must be"),
        ("ys axes=[0]", "ys axes=[true]", 22, "axes must be"),
        ("ys axes=[0]", "ys", 22, "takes the parameters"),
        ("@total", "@sample", 6, "runs itself"),
        ("@total", "@double_jvp", 8, "takes a tape"),
        ("@total", "@missing", 8, "not defined"),
        ("{0:.1f}", "{0.__class__}", 9, "plain position"),
        ("-inf, ", "", 3, "3 elements, not 2"),
        ("u8[66]", "u8[65]", 4, "65 bytes"),
        ("f32[3,2])", "f32[3,999999999999999999])", 6, "bytes"),
        ("  return %0, %1\n}\n", "", 35, "ends inside"),
    ],
)
def test_a_mistake_is_located(old, new, line, message):
    with pytest.raises(txpr.ParseError, match=message) as caught:
        txpr.parse(SAMPLE.replace(old, new))
    assert caught.value.line == line


def test_verify_refuses_broken_tapes():
    tape = plax.make_tape(lambda x: pnp.sin(x).sum())(np.ones(3))
    first, second = tape.ops
    for ops, message in [
        ([second, first], "not yet defined"),
        ([first, first, second], "defined twice"),
        ([first, second._replace(params={"axes": ()})], r"gives \(f32\[3\]\)"),
    ]:
        with pytest.raises(txpr.VerifyError, match=message):
            txpr.verify(txpr.Tape("broken", tape.inputs, ops, tape.outputs))


def test_interpret_checks_its_arguments_and_shares_no_memory():
    tape, x = plax.make_tape(lambda x: x)(np.ones(3)), np.ones(3, "f4")
    assert not np.shares_memory(txpr.interpret(tape, x)[0], x)
    for args in [(), (np.ones(3),), (x[:2],), (1.0,)]:
        with pytest.raises(txpr.Error, match=r"f32\[3\]"):
            txpr.interpret(tape, *args)
