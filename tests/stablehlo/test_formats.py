"""What `load` takes, and what it says of what it cannot take."""

import io
import re

import jax
import numpy as np
import pytest
from jax import lax
from jaxlib.mlir.dialects import stablehlo

import plax
import txpr
from lowering.importer import import_tape
from lowering.runtime.bindings.mlir import parse
from plax.errors import ArgumentError, DTypeError, PlatformError, ShapeError, StableHLOError
from tests.stablehlo.programs import module, text_of, with_mlir_types
from tests.support import ROOT, python
from txpr.tape import definitions

load = plax.stablehlo.load
X = np.array([1, 2], "f4")
DOUBLE = module(["f32[2]"], "  %0 = $add %a, %a : f32[2]\n  return %0 : f32[2]")


def bytecode(text):
    parse(text).operation.write_bytecode(file := io.BytesIO())
    return file.getvalue()


def double(x):
    return x + x


ARTIFACT = jax.export.export(jax.jit(double))(X).mlir_module_serialized
NEWER = re.sub(rb"_v1\.\d\d", b"_v9.99", ARTIFACT)
FORMS = {
    "text": DOUBLE,
    "bytes": DOUBLE.encode(),
    "bom": "\ufeff" + DOUBLE.replace("\n", "\r\n"),
    "bom in bytes": DOUBLE.replace("\n", "\r\n").encode("utf-8-sig"),
    "generic": parse(DOUBLE).operation.get_asm(print_generic_op_form=True),
    "bytecode": bytearray(bytecode(DOUBLE)),
    "artifact": ARTIFACT,
    "newer version": NEWER,
    "text of an artifact": parse(ARTIFACT).operation.get_asm(),
    "unnamed version": ARTIFACT.replace(b"StableHLO_v", b"MLIRxxx-tru"),
    "accents": DOUBLE.replace(
        ": tensor<2xf32>\n  return", ': tensor<2xf32> loc("\\C3\\A9\\\\FF%FF")\n  return'
    ),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_tape(name, tmp_path):
    source, path = FORMS[name], tmp_path / "double.mlir"
    path.write_bytes(source.encode() if isinstance(source, str) else source)
    assert import_tape(source) == import_tape(path) == plax.make_tape(double)(X)


def test_operations_keep_their_lines(tmp_path):
    (path := tmp_path / "double.mlir").write_text(DOUBLE)
    assert import_tape(path).ops[0].source[:2] == (str(path), 2)
    tape = import_tape(ARTIFACT)
    assert tape.ops[0].source[:3] == (__file__, double.__code__.co_firstlineno + 1, "double")
    assert tape.inputs[0].name == "x"


def test_another_entry_and_a_composite():
    body = """%0 = $composite "my.twice" %a {decomposition = @twice} : (f32[2]) -> f32[2]
        return %0 : f32[2]"""
    text = module(["f32[2]"], body, DOUBLE.replace("@main", "private @twice"))
    assert load(text)(X)[0].tolist() == load(text, "twice")(X)[0].tolist() == [2, 4]


def test_chlo_is_found_again_in_an_artifact():
    exported = jax.export.export(jax.jit(lambda x: lax.top_k(lax.erf(x), 1)))(X)
    assert {"erf", "top_k"} <= {op.name for op in import_tape(exported.mlir_module_serialized).ops}


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16", "complex64", "bool", "uint8"])
def test_large_constants(dtype):
    table = (np.arange(300) % 7 * 0.3).astype(dtype)
    (constant,) = import_tape(
        jax.export.export(jax.jit(lambda: table))().mlir_module_serialized
    ).outputs
    assert constant.to_numpy().tobytes() == table.tobytes()


def test_constants_in_resources():
    text = module([], "%0 = $constant dense_resource<w> : f32[2]\nreturn %0 : f32[2]")
    resources = (
        f'{{-# dialect_resources: {{ builtin: {{ w: "0x04000000{X.tobytes().hex()}" }} }} #-}}'
    )
    assert load(text + resources)()[0].tolist() == [1, 2]


def test_a_function_is_read_once_however_often_it_is_called():
    def level(n):
        call = f"call @f{n - 1}(%a) : (f32[]) -> f32[]" if n else "$sine %a : f32[]"
        body = f"%0 = {call}\n%1 = {call.replace('%a', '%0')}\nreturn %1 : f32[]"
        return module(["f32[]"], body).replace("@main", f"@f{n}")

    tape = import_tape("".join(map(level, range(50))), "f49")  # of 2**50 sines
    assert len(definitions(tape)) < 50


def with_type(type):
    return f"// a line\nfunc.func @main(%a: {type}) -> {type} {{\n  return %a : {type}\n}}"


def with_line(line, functions=""):
    return module(["f32[2]"], f"\n{line}\nreturn %a : f32[2]", functions)


QUANTISED = "tensor<2x!quant.uniform<i8:f32, 0.5:3>>"
LOCATED = '%0 = $custom_call @f(%a) : (f32[2]) -> tensor<?xf32> loc("f(x)"("model.py":7:1))'
BAD = {
    "syntax": (DOUBLE.replace("%a, %a", "%a; %a"), "line 2: this is not valid StableHLO"),
    "types": (DOUBLE.replace("%a : tensor<2", "%a : tensor<3"), "line 2: .*different type"),
    "cut text": (DOUBLE[:-20], "line 3: this is not valid"),
    "empty": ("", "no function @main. The module has none"),
    "no entry": (DOUBLE.replace("main", "other"), "no function @main. The module has @other"),
    "no body": ("func.func private @main()", "line 1: @main must have a body"),
    "cut artifact": (ARTIFACT[:-40], "cut short or damaged"),
    "cut bytecode": (bytecode(DOUBLE)[:60], "cut short or damaged"),
    "damaged name": (ARTIFACT.replace(b"double", b"doub\xffe"), "damaged: the name .* is not UTF-8"),
    "only the magic": (ARTIFACT[:4], "cut short or damaged"),
    "not text": (b"\n\xff\xfe", "line 2: .*neither MLIR bytecode nor UTF-8"),
    "wrapped": (b"\xff\0\0" + ARTIFACT, "mlir_module_serialized"),
    "damaged symbol": (DOUBLE + '"func.func"() ({}) {sym_name = "\\FF", sym_visibility = "private", function_type = () -> ()} : () -> ()', "a name or an attribute is malformed"),
    "too new": (NEWER.replace(b"add_v1", b"add_v9"), r"9\.99\.\d+, is too new.*add_v9"),
    "dynamic": (with_type("tensor<?x2xf32>"), "line 2: argument 0 of main: .*dynamic shape"),
    "unranked": (with_type("tensor<*xf32>"), "line 2: .*dynamic shape"),
    "located": (with_line(LOCATED), r"(?s)line 3: .*dynamic shape.*made at model.py:7"),
    "quantised": (with_type(QUANTISED), "line 2: .*quantised"),
    "quantised artifact": (stablehlo.serialize_portable_artifact_str(with_type(QUANTISED), "1.10.0"), "quantised"),
    "dtype": (with_type("tensor<2xi3>"), "line 2: .*no dtype for the elements of tensor<2xi3>"),
    "scalar": (with_type("f32"), "line 2: .*f32 is not a tensor"),
    "unknown": (with_line("%0 = $frobnicate %a : f32[2]"), "line 3: .*stablehlo.frobnicate"),
    "other dialect": (with_line("%0 = arith.addf %a, %a : f32[2]"), "line 3: arith.addf: plax cannot"),
    "recursion": (with_line("%0 = call @main(%a) : (f32[2]) -> f32[2]"), "line 3: .*calls itself"),
    "elided": (with_line("%0 = $constant dense_resource<__elided__> : f32[2]"), "(?s)line 3: .*eliding"),
    "callback": (text_of(lambda x: jax.pure_callback(np.sin, x, x), X), "python_cpu_callback is a host"),
    "a location as an attribute": (bytecode(with_line('%0 = $custom_call @f(%a) {mhlo.backend_config = {a = loc("a":1:1)}} : (f32[2]) -> f32[2]')), "a location stands in"),
    "an attribute of another kind": (with_line("%0:2 = $custom_call @TopK(%a) {mhlo.attributes = 1} : (f32[2]) -> (f32[1], i32[1])"), "attribute is malformed"),
    "smallest": (with_line("%0:2 = $custom_call @mhlo.topk(%a) {mhlo.attributes = {largest = false}} : (f32[2]) -> (f32[1], i32[1])"), "only take the largest"),
    "collective": (with_line('%0 = "$collective_permute"(%a) {source_target_pairs = dense<[[0, 1]]> : i64[1,2]} : (f32[2]) -> f32[2]'), "line 3: .*several devices"),
}  # fmt: skip


@pytest.mark.parametrize("name", BAD)
def test_bad_input_gives_its_cause_and_line(name, capfd):
    source, message = BAD[name]
    with pytest.raises(StableHLOError, match=message):
        load(source)
    assert capfd.readouterr().err == ""


def test_a_flipped_bit_gives_a_program_or_an_error(capfd):
    sample, causes = (ROOT / "tests/samples/stablehlo-1.15.0.mlirbc").read_bytes(), []
    for position in range(0, 630, 21):
        damaged = bytearray(sample)
        damaged[position] ^= 1 << position % 8
        try:
            txpr.verify(import_tape(damaged))
        except StableHLOError as error:
            causes.append(error.cause)
    assert any("reader crashed" in cause for cause in causes)
    assert load(ARTIFACT)(X)[0].tolist() == [2, 4] and capfd.readouterr().err == ""


def test_bytecode_is_read_after_its_worker_has_ended_and_in_threads_and_forks():
    code = f"""
        import concurrent.futures, os
        from lowering.runtime.bindings import bytecode
        artifact = {ARTIFACT!r}
        text = bytecode.as_text(artifact)
        if os.fork() == 0:
            os._exit(bytecode._worker is not None or bytecode.as_text(artifact) != text)
        bytecode._worker._process.kill()
        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            print(set(pool.map(bytecode.as_text, [artifact] * 20)) == {{text}}, os.wait()[1])
    """
    done = python(code, PYTHONWARNINGS="always::ResourceWarning")
    assert (done.stdout, done.stderr) == ("True 0\n", "")


def test_a_python_that_does_not_start_is_not_blamed_on_the_file(monkeypatch, tmp_path):
    monkeypatch.setattr("lowering.runtime.bindings.bytecode._worker", None)
    monkeypatch.setattr("sys.executable", str(tmp_path / "python"))
    with pytest.raises(PlatformError, match="does not start"):
        load(ARTIFACT)


@pytest.mark.parametrize("source", ["model.mlir", None, io.StringIO(DOUBLE)])
def test_a_source_of_the_wrong_kind(source):
    with pytest.raises(ArgumentError, match="Path"):
        load(source)


def test_arguments_keep_the_declared_dtypes():
    function = load(
        module(["f64[]", "i64[1]", "bf16[]"], "return %a, %b, %c : f64[], i64[1], bf16[]")
    )
    for tenth in (0.1, np.float64(0.1)):
        a, b, c = function(tenth, np.array([2**40]), 3)
        assert (a.item(), b.item(), c.dtype.name) == (0.1, 2**40, "bfloat16")
    assert load(DOUBLE)(np.ones(2))[0].dtype == "f4"


@pytest.mark.parametrize(
    ("args", "error", "message"),
    [
        ((), ArgumentError, r"takes 1 arrays, \(f32\[2\]\), got 0"),
        ((np.ones(3),), ShapeError, r"argument 0 must be f32\[2\], got f32\[3\]"),
        ((np.ones(2, "i4"),), DTypeError, r"must be f32\[2\], got i32\[2\]"),
        (({"w": X},), ArgumentError, "argument 0: expected an array"),
    ],
)
def test_wrong_arguments(args, error, message):
    with pytest.raises(error, match=message):
        load(DOUBLE)(*args)


def test_jax_is_not_imported():
    code = f"""
        import sys, plax
        f = plax.stablehlo.load(plax.stablehlo.export(plax.stablehlo.load({with_mlir_types(DOUBLE)!r}), plax.numpy.ones(2)))
        print(f(plax.numpy.ones(2))[0], "jax" in sys.modules)
    """
    assert python(code).stdout == "[2. 2.] False\n"
