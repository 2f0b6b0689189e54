"""Operations and attributes that JAX does not write, against XLA on the same text."""

import subprocess
import sys

import numpy as np
import pytest

import plax
import txpr
from tests.stablehlo.programs import module, names_in, on_xla
from tests.support import SHARED, assert_same, checked_tape, generator, sample


def binary(type, *lines):
    return f"{{ ^bb0(%x: {type}[], %y: {type}[]): {' '.join(lines)} $return %z : {type}[] }}"


def by(name, type="f32"):
    return binary(type, f"%z = ${name} %x, %y : {type}[]")


def comparing(direction, type="f32"):
    return f"""{{ ^bb0(%x: {type}[], %y: {type}[]):
        %z = $compare {direction}, %x, %y : ({type}[], {type}[]) -> bool[] $return %z : bool[] }}"""


def counting(start, direction, limit, step, type="i32"):
    return f"""
        %start = $constant dense<{start}> : {type}[]
        %r:2 = $while(%i = %start, %x = %a) : {type}[], f32[] cond {{
          %limit = $constant dense<{limit}> : {type}[]
          %more = $compare {direction}, %i, %limit : ({type}[], {type}[]) -> bool[]
          $return %more : bool[]
        }} do {{
          %step = $constant dense<{step}> : {type}[]
          %j = $add %step, %i : {type}[]
          %y = $add %x, %a : f32[]
          $return %j, %y : {type}[], f32[]
        }}
        return %r#0, %r#1 : {type}[], f32[]"""


def bits(algorithm, words, type):
    body = f"""%s, %r = $rng_bit_generator %a, algorithm = {algorithm} : (u64[{words}]) -> (u64[{words}], {type})
        return %s, %r : u64[{words}], {type}"""
    return [f"u64[{words}] 0 1.8e19"], body, ""


# Neither commutative nor associative, so it shows the order in which elements are combined.
LOPSIDED = binary("f32", "%s = $multiply %y, %y : f32[]", "%z = $subtract %s, %x : f32[]")

# The arguments, the body, and primitives that the tape must have.
ROWS = {
    "constants": ([], """
        %0 = $constant dense<[1.5, 0xFFC0, -0.0]> : bf16[3]
        %1 = $constant dense<[(1.0, 0x7F800000), (-2.5, 0.1)]> : c64[2]
        %2 = $constant dense<[[true, false, true]]> : bool[1,3]
        %3 = $constant dense<18446744073709551615> : u64[2]
        %4 = $constant dense<> : f16[0]
        %5 = $constant dense<"0x0038B87F"> : f8e4m3fn[4]
        %6 = $convert %5 : (f8e4m3fn[4]) -> f32[4]
        return %0, %1, %2, %3, %4, %6 : bf16[3], c64[2], bool[1,3], u64[2], f16[0], f32[4]""", ""),
    "booleans": (["bool[4]", "bool[4]"], """
        %0 = $add %a, %b : bool[4]
        %1 = $multiply %a, %b : bool[4]
        %2 = $dot %a, %b : (bool[4], bool[4]) -> bool[]
        return %0, %1, %2 : bool[4], bool[4], bool[]""", "or and"),
    "complex": (["c64[3]", "c64[3]", "f32[3]"], """
        %0 = $atan2 %a, %b : c64[3]
        %1 = $imag %c : (f32[3]) -> f32[3]
        %2 = $clamp %a, %b, %0 : c64[3]
        %3 = "chlo.constant_like"(%c) {value = 1.5 : f32} : (f32[3]) -> f32[3]
        return %0, %1, %2, %3 : c64[3], f32[3], c64[3], f32[3]""", ""),
    "total order": (["f32[6]"], """
        %k = $constant dense<[0x7FC00000, 0xFFC00000, 0.0, -0.0, 0x7F800000, -1.5]> : f32[6]
        %m = $is_finite %a : (f32[6]) -> bool[6]
        %e = $select %m, %k, %a : bool[6], f32[6]
        %r = $reverse %e, dims = [0] : f32[6]
        %0 = $compare LT, %e, %r, TOTALORDER : (f32[6], f32[6]) -> bool[6]
        %v, %i = chlo.top_k(%e, k = 6) : f32[6] -> (f32[6], i32[6])
        return %0, %i : bool[6], i32[6]""", "top_k"),
    "chlo": (["f32[2,3]", "f32[3]", "i64[3] -9e18 9e18", "u8[3] 0 255"], """
        %0 = chlo.broadcast_add %a, %b {broadcast_dimensions = array<i64: 1>} : (f32[2,3], f32[3]) -> f32[2,3]
        %1 = chlo.is_neg_inf %b : f32[3] -> bool[3]
        %r = $reverse %c, dims = [0] : i64[3]
        %2 = chlo.mulhi %c, %r : i64[3], i64[3] -> i64[3]
        %3 = chlo.mulhi %d, %d : u8[3], u8[3] -> u8[3]
        return %0, %1, %2, %3 : f32[2,3], bool[3], i64[3], u8[3]""", ""),
    "tuples and tokens": (["f32[2]", "i32[]"], """
        %k = $create_token : !$token
        %i = $tuple %a, %b : tuple<f32[2], i32[]>
        %t = $tuple %k, %i, %b : tuple<!$token, tuple<f32[2], i32[]>, i32[]>
        %u = $get_tuple_element %t[1] : (tuple<!$token, tuple<f32[2], i32[]>, i32[]>) -> tuple<f32[2], i32[]>
        %0 = $get_tuple_element %u[1] : (tuple<f32[2], i32[]>) -> i32[]
        %1:2 = $optimization_barrier %a, %0 : f32[2], i32[]
        %2 = $replica_id : u32[]
        return %1#0, %1#1, %2 : f32[2], i32[], u32[]""", "barrier"),
    "older operations": (["f32[2,3]", "f32[3,4]", "i32[2,5] 0 3"], """
        %0 = $broadcast %a, sizes = [4] : (f32[2,3]) -> f32[4,2,3]
        %1 = $einsum %0, %b, config = "kij,jk->ik" : (f32[4,2,3], f32[3,4]) -> f32[2,4]
        %2 = "$torch_index_select"(%a, %c) {dim = 1, batch_dims = 1} : (f32[2,3], i32[2,5]) -> f32[2,5]
        %3 = "$map"(%a, %a) (""" + LOPSIDED + """) {dimensions = array<i64: 0, 1>} : (f32[2,3], f32[2,3]) -> f32[2,3]
        %4 = $get_dimension_size %b, dim = 1 : (f32[3,4]) -> i32[]
        return %1, %2, %3, %4 : f32[2,4], f32[2,5], f32[2,3], i32[]""", "dot_general gather"),
    "mixed products": (["i8[2,3]", "bf16[2,3]", "f32[2,3]"], """
        %0 = $dot_general %a, %a, contracting_dims = [1] x [1] : (i8[2,3], i8[2,3]) -> i32[2,2]
        %1 = $dot_general %b, %c, batching_dims = [1] x [1], contracting_dims = [] x [] : (bf16[2,3], f32[2,3]) -> f32[3,2,2]
        %2 = $dot_general %c, %c, contracting_dims = [0] x [0], precision = [HIGH, DEFAULT] : (f32[2,3], f32[2,3]) -> f16[3,3]
        return %0, %1, %2 : i32[2,2], f32[3,2,2], f16[3,3]""", ""),
    "convolution": (["f32[3,7,4]", "f32[6,3,2]"], """
        %0 = $convolution(%a, %b) dim_numbers = [f, 0, b]x[o, i, 0]->[0, f, b],
          window = {stride = [2], pad = [[-1, 2]], lhs_dilate = [2], rhs_dilate = [3], reverse = [true]}
          {batch_group_count = 2, feature_group_count = 1} : (f32[3,7,4], f32[6,3,2]) -> f32[6,6,2]
        return %0 : f32[6,6,2]""", "conv"),
    "batch norm": (["f32[4,3,2]", "f32[3]", "f32[3] 0.5 2"], """
        %0:3 = "$batch_norm_training"(%a, %b, %c) {epsilon = 0.01 : f32, feature_index = 1} : (f32[4,3,2], f32[3], f32[3]) -> (f32[4,3,2], f32[3], f32[3])
        %1:3 = "$batch_norm_grad"(%a, %b, %b, %c, %0#0) {epsilon = 0.01 : f32, feature_index = 1} : (f32[4,3,2], f32[3], f32[3], f32[3], f32[4,3,2]) -> (f32[4,3,2], f32[3], f32[3])
        return %0#0, %0#1, %0#2, %1#0, %1#1, %1#2 : f32[4,3,2], f32[3], f32[3], f32[4,3,2], f32[3], f32[3]""", ""),
    "gather": (["f32[3,4,5]", "i32[2,2,3] -2 6"], """
        %0 = "$gather"(%a, %b) {slice_sizes = array<i64: 1, 1, 2>, dimension_numbers = #$gather<offset_dims = [1],
          collapsed_slice_dims = [1], operand_batching_dims = [0], start_indices_batching_dims = [2],
          start_index_map = [2, 1], index_vector_dim = 0>} : (f32[3,4,5], i32[2,2,3]) -> f32[2,2,3]
        return %0 : f32[2,2,3]""", "gather"),
    "scatter by a region": (["f32[4,3]", "u8[5] 0 5", "f32[2,5]"], """
        %0 = "$scatter"(%a, %b, %c) (""" + LOPSIDED + """) {scatter_dimension_numbers = #$scatter<update_window_dims = [0],
          inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>} : (f32[4,3], u8[5], f32[2,5]) -> f32[4,3]
        return %0 : f32[4,3]""", "scatter_by"),
    "reduce by a region": (["f32[3,2,4]", "f32[]"], """
        %0 = "$reduce"(%a, %b) (""" + LOPSIDED + """) {dimensions = array<i64: 2, 0>} : (f32[3,2,4], f32[]) -> f32[2]
        %1 = "$reduce"(%a, %b) (""" + by("add") + """) {dimensions = array<i64: 1>} : (f32[3,2,4], f32[]) -> f32[3,4]
        return %0, %1 : f32[2], f32[3,4]""", "reduce_by reduce_sum"),
    "windows": (["f32[4,5]", "f32[]"], "".join(f"""
        %{i} = "$reduce_window"(%a, %b) ({region}) {{window_dimensions = array<i64: 2, 3>, window_strides = array<i64: 2, 1>,
          base_dilations = array<i64: 2, 1>, window_dilations = array<i64: 1, 2>, padding = dense<[[2, 0], [-1, 2]]> : i64[2,2]}}
          : (f32[4,5], f32[]) -> f32[4,2]""" for i, region in enumerate([LOPSIDED, by("minimum")])) + """
        return %0, %1 : f32[4,2], f32[4,2]""", "reduce_window_by reduce_window"),
    "select and scatter": (["i32[4,5] 0 3", "i32[3,2]", "i32[]"], """
        %0 = "$select_and_scatter"(%a, %b, %c) (""" + comparing("LT", "i32") + ", " + by("add", "i32") + """)
          {window_dimensions = array<i64: 3, 3>, window_strides = array<i64: 1, 2>, padding = dense<[[1, 0], [0, 1]]> : i64[2,2]}
          : (i32[4,5], i32[3,2], i32[]) -> i32[4,5]
        return %0 : i32[4,5]""", "scatter"),
    "sort by a region": (["i32[11,2] 0 4", "f32[11,2]"], """
        %0:2 = "$sort"(%a, %b) ({ ^bb0(%x: i32[], %y: i32[], %p: f32[], %q: f32[]):
          %z = $compare GT, %x, %y : (i32[], i32[]) -> bool[] $return %z : bool[]
        }) {dimension = 0, is_stable = true} : (i32[11,2], f32[11,2]) -> (i32[11,2], f32[11,2])
        return %0#0, %0#1 : i32[11,2], f32[11,2]""", "sort_by"),
    "branches": (["i32[] -3 0", "bool[]", "f32[]"], """
        %0 = "$case"(%a) ({ $return %c : f32[] }, {
          %1 = "$if"(%b) ({ %2 = $sine %c : f32[] $return %2 : f32[] }, { %2 = $negate %c : f32[] $return %2 : f32[] }) : (bool[]) -> f32[]
          $return %1 : f32[] }) : (i32[]) -> f32[]
        return %0 : f32[]""", "cond"),
    "counting up": (["f32[]"], counting(-2, "LE", 7, 3), "scan"),
    "counting down": (["f32[]"], counting(9, "GT", 0, -2), "scan"),
    "counting to": (["f32[]"], counting(1, "NE", 7, 2, "u8"), "scan"),
    "no steps": (["f32[]"], counting(5, "LT", 2, 1), "scan"),
    "a counter that wraps": (["f32[]"], counting(250, "NE", 3, 3, "u8"), "while"),
    "triangles": (["c64[2,3,3] 1 2", "c64[2,4,3]"], """
        %0 = "$triangular_solve"(%a, %b) {left_side = false, lower = false, unit_diagonal = false,
          transpose_a = #stablehlo<transpose ADJOINT>} : (c64[2,3,3], c64[2,4,3]) -> c64[2,4,3]
        %p = $constant dense<[[(2.0, 0.0), (0.5, 1.0)], [(9.0, 9.0), (3.0, 0.0)]]> : c64[2,2]
        %1 = $cholesky %p, lower = false : c64[2,2]
        %2 = $slice %1 [0:2, 1:2] : (c64[2,2]) -> c64[2,1]
        return %0, %2 : c64[2,4,3], c64[2,1]""", "triangular_solve cholesky"),
    "chlo's scan": (["f32[2,3]", "f32[2]"], """
        %0:2 = "chlo.scan"(%a, %b) <{dimension = 1, is_reverse = true, operandSegmentSizes = array<i32: 1, 1>, resultSegmentSizes = array<i32: 1, 1>}> ({
          ^bb0(%x: f32[2], %c: f32[2]): %d = $subtract %x, %c : f32[2] $return %c, %d : f32[2], f32[2]
        }) : (f32[2,3], f32[2]) -> (f32[2,3], f32[2])
        return %0#0, %0#1 : f32[2,3], f32[2]""", "scan"),
    "threefry": bits("THREE_FRY", 2, "u32[3,5]"),
    "threefry in 8 bits": bits("THREE_FRY", 2, "u8[3,4,2]"),
    "philox": bits("PHILOX", 3, "u64[3]"),
    "the default generator": bits("DEFAULT", 2, "u16[7]"),
}  # fmt: skip


@pytest.mark.parametrize("name", ROWS)
def test_an_operation_gives_what_xla_gives_in_every_way(name):
    specs, body, wanted = ROWS[name]
    text, rng = module(specs, body), generator(name)
    function = plax.stablehlo.load(text)
    examples = [[sample(spec, rng) for spec in specs] for _ in range(2)]
    expected = [on_xla(text, *example) for example in examples]
    tape = checked_tape(function, *map(plax.from_numpy, examples[0]))
    assert names_in(tape) >= set(wanted.split())
    assert_same(txpr.interpret(tape, *examples[0]), expected[0])
    assert_same(function(*examples[0]), expected[0])
    stacks = [plax.from_numpy(np.stack(pair)) for pair in zip(*examples, strict=True)]
    both = txpr.interpret(checked_tape(plax.vmap(function, axis_size=2), *stacks), *stacks)
    assert_same(both, [np.stack(pair) for pair in zip(*expected, strict=True)])


@pytest.mark.parametrize("name", [name for name in ROWS if "region" in name] + ["windows"])
def test_a_region_that_is_not_recognised_has_derivatives_too(name):
    specs, body, _ = ROWS[name]
    specs, body = [spec.replace("f32", "f64") for spec in specs], body.replace("f32", "f64")
    function, rng = plax.stablehlo.load(module(specs, body)), generator(name)
    arrays = [plax.from_numpy(sample(spec, rng)) for spec in specs]
    moving = [i for i, x in enumerate(arrays) if x.dtype == "f8"]

    def total(step):
        moved = [x + step * x * x if i in moving else x for i, x in enumerate(arrays)]
        return sum(plax.numpy.sum(y * plax.numpy.arange(y.shape[-1])) for y in function(*moved))

    zero = plax.from_numpy(np.array(0.0))
    (slope,) = txpr.interpret(checked_tape(plax.grad(total), zero), zero)
    ends = [txpr.interpret(plax.make_tape(total)(zero), step)[0] for step in (1e-6, -1e-6)]
    np.testing.assert_allclose(slope, (ends[0] - ends[1]) / 2e-6, rtol=1e-6)


def test_the_dynamic_operations_are_read_where_their_shapes_are_static():
    body = """
        %shape = $constant dense<[3, 2]> : i32[2]
        %ones = $constant dense<1> : i32[2]
        %0 = $dynamic_reshape %a, %shape : (f32[6], i32[2]) -> f32[3,2]
        %1 = $dynamic_iota %shape, dim = 0 : (i32[2]) -> f32[3,2]
        %2 = $dynamic_pad %0, %b, %ones, %ones, %ones : (f32[3,2], f32[], i32[2], i32[2], i32[2]) -> f32[7,5]
        %3 = $real_dynamic_slice %2, %ones, %shape, %ones : (f32[7,5], i32[2], i32[2], i32[2]) -> f32[2,1]
        return %1, %3 : f32[3,2], f32[2,1]"""
    iota, part = plax.stablehlo.load(module(["f32[6]", "f32[]"], body))(np.arange(1, 7.0), 9)
    assert (iota.tolist(), part.tolist()) == ([[0, 0], [1, 1], [2, 2]], [[1], [9]])


def test_a_loop_whose_whole_body_is_a_call_is_a_scan():
    state = "i32[], i32[], f32[]"
    long = "".join(f"%x{i + 1} = $negate %x{i} : f32[]\n" for i in range(40))
    step = f"""func.func private @step(%i: i32[], %n: i32[], %x0: f32[]) -> ({state}) {{ {long}
        %one = $constant dense<1> : i32[]
        %j = $add %i, %one : i32[]
        %y = $multiply %x40, %x0 : f32[]
        return %j, %n, %y : {state} }}"""
    body = f"""
        %zero = $constant dense<0> : i32[]
        %three = $constant dense<3> : i32[]
        %0:3 = $while(%i = %zero, %n = %three, %x = %a) : {state} cond {{
          %more = $compare LT, %i, %n : (i32[], i32[]) -> bool[]
          $return %more : bool[]
        }} do {{
          %1:3 = func.call @step(%i, %n, %x) : ({state}) -> ({state})
          $return %1#0, %1#1, %1#2 : {state}
        }}
        return %0#2 : f32[]"""
    eighth = plax.stablehlo.load(module(["f32[]"], body, step))
    assert txpr.interpret(checked_tape(plax.grad(lambda x: eighth(x)[0]), 2.0), 2.0) == (8 * 2**7,)


def test_ragged_products():
    def ragged(y, numbers, result):
        return f""""chlo.ragged_dot"(%a, {y[0]}, %c) {{ragged_dot_dimension_numbers = #chlo.ragged_dot<{numbers}>}}
            : (f32[5,2], {y[1]}, i32[2]) -> {result}"""

    summed = "lhs_contracting_dimensions = [{0}], rhs_contracting_dimensions = [{0}], lhs_ragged_dimensions = [0]"
    body = f"""
        %0 = {ragged(("%b", "f32[2,2,4]"), summed.format(1) + ", rhs_group_dimensions = [0]", "f32[5,4]")}
        %1 = {ragged(("%0", "f32[5,4]"), summed.format(0), "f32[2,2,4]")}
        return %0, %1 : f32[5,4], f32[2,2,4]"""
    specs = ["f32[5,2]", "f32[2,2,4]", "i32[2]"]
    x, w = (sample(spec, generator(spec)) for spec in specs[:2])
    rows, sums = plax.stablehlo.load(module(specs, body))(x, w, np.array([1, 3]))
    y = np.concatenate([x[:1] @ w[0], x[1:4] @ w[1], np.zeros((1, 4), "f4")])
    assert_same((rows, sums), (y, np.stack([x[:1].T @ y[:1], x[1:4].T @ y[1:4]])))


def test_each_run_of_rng_draws_anew():
    body = """
        %shape = $constant dense<[100]> : i64[1]
        %0 = $rng %a, %b, %shape, distribution = UNIFORM : (f32[], f32[], i64[1]) -> f32[100]
        %1 = $rng %a, %b, %shape, distribution = UNIFORM : (f32[], f32[], i64[1]) -> f32[100]
        return %0, %1 : f32[100], f32[100]"""
    first, second = np.array(plax.stablehlo.load(module(["f32[]"] * 2, body))(2, 3))
    assert 2 <= first.min() < 2.2 < 2.8 < first.max() < 3
    assert (first != second).mean() > 0.9


@pytest.mark.skipif(not SHARED.is_dir(), reason="StableHLO's test programs are not here")
def test_a_sample_of_stablehlos_own_programs():
    script = SHARED / "stablehlo-testdata/conformance.py"
    command = [sys.executable, script, "--every", "67", "--ways", "reparsed,vmapped"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stdout
