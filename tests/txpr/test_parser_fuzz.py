"""Damaged text is read, or refused with a line. PLAX_FUZZ_SEEDS=100 makes the search longer."""

import functools
import os
import random
import re

import pytest

import plax
import txpr
from tests.support import ROOT, generator, sample
from tests.txpr.cases import CASES
from txpr.primitive import PRIMITIVES
from txpr.types import DTYPES

MUTANTS = 1500
TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|[%$@]?[\w.+-]+|\s+|.')
NUMBERS = [0, 1, 2, 3, -1, -2, 64, 65, 2**31, 2**62, 2**63 - 1, -(2**63), 10**30]
ODD = ["", *'[](){}"\\#@%$=,:\0\r\t\x0c\ufeff\ud800é٣']
ODD += '[] () [[0]] none true nan 1e999 0x7f 1j "" ->'.split()


@functools.cache
def corpus():
    """Tapes with every kind of primitive, parameter and region."""
    texts = [(ROOT / "tests/samples/version1.txpr").read_text()] * 20
    for case in {case.name.rpartition("-")[0]: case for case in CASES}.values():
        arrays = [plax.from_numpy(sample(spec, generator(case.name))) for spec in case.specs]
        texts.append(str(plax.make_tape(functools.partial(case.function, plax.lax))(*arrays)))

    def exchange(x):
        lax, pairs = plax.lax, [(0, 1), (1, 0)]
        x = lax.all_to_all(lax.ppermute(x, "i", pairs), "i", 1, 0, tiled=True) + lax.axis_index("i")
        return lax.psum_scatter(lax.all_gather(x, "i"), "i") + lax.psum(x, "i")

    def sharded(x):
        rows = plax.NamedSharding(plax.make_mesh((2,), ("i",)), plax.P("i"))
        x = plax.shard_map(exchange, mesh=rows.mesh, in_specs=rows.spec, out_specs=rows.spec)(x)
        x = plax.lax.with_sharding_constraint(plax.checkpoint(plax.numpy.sin)(x), rows)
        return plax.pure_callback(abs, plax.ShapeDtypeStruct(x.shape, x.dtype), x)

    texts += [str(plax.make_tape(sharded)(plax.numpy.ones((4, 2))))] * 20
    return [text for text in texts if len(text) < 3000]


def mutated(text, rng):
    tokens, lines = TOKEN.findall(text), text.split("\n")
    i, row = rng.randrange(len(tokens)), rng.randrange(len(lines))

    def replace_one(pattern, choices):
        positions = [i for i, token in enumerate(tokens) if re.fullmatch(pattern, token)]
        tokens[rng.choice(positions or [i])] = str(rng.choice(choices))
        return "".join(tokens)

    def replace_in_parameter(choices):
        found = list(re.finditer(r"(?<=\w=)\S+", text)) or [re.match("", text)]
        whole = rng.choice(found)
        part = rng.choice([re.match(".*", whole[0]), *re.finditer(r"-?\w+|\[[^][]*\]", whole[0])])
        start, end = (whole.start() + x for x in part.span())
        return f"{text[:start]}{rng.choice(choices)}{text[end:]}"

    return rng.choice(
        [
            lambda: replace_one(r"\S+", ODD),
            lambda: replace_one(r"\S+", tokens),
            lambda: replace_one(r"-?\d+", NUMBERS),
            lambda: replace_one(r"%\d+|arg\d", ["%0", "%1", "arg0", "arg1", "1.0", "f32[](0.0)"]),
            lambda: replace_one("|".join(PRIMITIVES.complete()), list(PRIMITIVES)),
            lambda: replace_in_parameter(NUMBERS),
            lambda: replace_in_parameter([*NUMBERS, "[]", "[0]", "[0,0]", "[[],[]]", "none", "x"]),
            # Throughout, so that the text gets as far as the type rules.
            lambda: text.replace(rng.choice(["f32", "f64", "i32"]), rng.choice(list(DTYPES))),
            lambda: re.sub(rf"\b{rng.randrange(1, 6)}(?=[],])", str(rng.choice(NUMBERS)), text),
            lambda: re.sub(r"(?<=\d\d)\[[\d,]*\]", rng.choice(["[]", "[0]", "[1,1,1]"]), text),
            lambda: re.sub(r"(= \w+) [^=\n]*?(?= \w+=| *#|$)", r"\1", text, count=1, flags=re.M),
            lambda: "".join(tokens[:i] + tokens[i + rng.randrange(1, 6) :]),
            lambda: "\n".join([*lines[:row], rng.choice(lines), *lines[row + rng.randrange(2) :]]),
            lambda: text[: rng.randrange(len(text) + 1)] or "\n",
        ]
    )()


@pytest.mark.parametrize("seed", range(int(os.environ.get("PLAX_FUZZ_SEEDS", "1"))))
def test_damaged_text_is_read_or_refused_with_a_line(seed):
    rng, read = random.Random(seed), 0
    for _ in range(MUTANTS):
        text = rng.choice(corpus())
        for _ in range(rng.choice([1, 1, 1, 2, 3])):
            text = mutated(text, rng) or "\n"
        try:
            tape = txpr.parse(text)
        except txpr.ParseError as error:
            lines = re.split(r"\r\n?|\n", text)
            assert 1 <= error.line <= len(lines), text
            assert 1 <= error.column <= len(lines[error.line - 1]) + 1, text
        else:
            txpr.verify(tape)
            assert txpr.parse(str(tape)) == tape, text
            read += 1
    assert MUTANTS / 20 < read < MUTANTS / 2


@pytest.mark.parametrize("piece", ['"\\', "[", "(", "9", "a:", "# a:1", "@a ", " "])
def test_a_very_long_line_is_refused(piece):
    # Whatever took time in the square of the length would never end.
    value = piece * (300_000 // len(piece))
    with pytest.raises(txpr.ParseError):
        txpr.parse(f"tape f(x: f32[]) -> () {{\n  %0: f32[] = neg x a={value}\n  return\n}}")
