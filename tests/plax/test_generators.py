"""The generators `rbg` and `unsafe_rbg`, and XLA's own, against JAX."""

import pickle

import jax
import numpy as np
import pytest

import plax
from plax import lax, random
from plax.errors import ArgumentError, DTypeError, ShapeError
from plax.sharding import NamedSharding, PartitionSpec
from tests.support import WAYS, assert_same

generators = pytest.mark.parametrize("impl", ["rbg", "unsafe_rbg"])
# As floats, the halves of these are NaN that signals, infinity, a subnormal and -0.
WORDS = np.uint32(
    [[1, 0x7FF00000, 0, 0x7FF00000], [1, 0, 0, 2**31], [2, 0x7FF00000, 7, 0], [0] * 4]
)


def draws(px, key):
    r = px.random
    first, second = r.split(r.fold_in(key, 7))
    return [
        r.key_data(r.split(first, (2, 3))),
        *(r.bits(first, (3, 3), dtype) for dtype in ("uint8", "uint32")),
        r.normal(second, (5,)),
        r.bernoulli(second, 0.3, (7,)),
        px.vmap(lambda key: r.randint(key, (2,), 0, 99))(r.split(key, 3)),
    ]


@generators
def test_the_same_numbers_as_jax(impl):
    expected = jax.jit(lambda seed: draws(jax, jax.random.key(seed, impl=impl)))(5)
    for way in WAYS.values():
        assert_same(way(lambda seed: draws(plax, random.key(seed, impl=impl)))(5), expected)
    with plax.default_prng_impl(impl):
        assert_same(draws(plax, random.PRNGKey(5)), expected)
        assert random.key_impl(random.key(0)) == impl


@generators
def test_samplers_that_give_each_element_a_key(impl):
    ours, theirs = (
        r.gamma(r.key(3, impl=impl), np.float32([0.5, 4])) for r in (random, jax.random)
    )
    assert_same(ours, theirs)


def moved(keys, index):
    _, stacked = lax.scan(lambda last, key: (key, last), keys[3], keys)
    padded = keys.at[index + 9].get(mode="fill")[None]
    chosen = plax.numpy.where(np.array([True, False, True, False]), keys, keys[::-1])
    parts = stacked, keys[np.array([2, 1])], keys.at[index].set(keys[1]), padded, chosen
    return plax.numpy.concatenate(parts), keys == keys[index], keys != keys[0]


@pytest.mark.parametrize("is_sharded", [False, True])
def test_every_bit_of_a_key_survives_being_moved(is_sharded):
    keys = random.wrap_key_data(WORDS, impl="unsafe_rbg")
    if is_sharded:
        keys = plax.device_put(
            keys,
            NamedSharding(
                plax.make_mesh((4,), ("x",), (plax.sharding.AxisType.Auto,)), PartitionSpec("x")
            ),
        )
    table = np.concatenate([WORDS, np.full((1, 4), 2**32 - 1, "uint32")])
    for function in (plax.jit(moved), lambda _, i: plax.jit(lambda i: moved(keys, i))(i)):
        result, equal, unequal = function(keys, 2)
        assert_same(random.key_data(result), table[[3, 0, 1, 2, 2, 1, 0, 1, 1, 3, 4, 0, 2, 2, 0]])
        assert (equal.tolist(), unequal.tolist()) == ([0, 0, 1, 0], [0, 1, 1, 1])


def test_tuning_does_not_draw_a_loops_numbers_as_a_batch():
    def total(keys):
        def step(sum, key):
            noise = random.uniform(random.split(key)[0], (4,))
            return sum / 2 + noise, None

        return lax.scan(step, plax.numpy.zeros(4), keys)[0]

    keys = random.split(random.key(0, impl="rbg"), 16)
    assert_same(plax.jit(total)(keys), WAYS["interpreted"](total)(keys))


@generators
def test_each_interpreted_device_draws_from_its_own_key(impl):
    mesh, rows = plax.make_mesh((4,), ("x",), (plax.sharding.AxisType.Auto,)), PartitionSpec("x")

    def draw(keys):
        return lax.map(lambda key: random.bits(key, (5,)), keys)

    keys = random.split(random.key(0, impl=impl), 8)
    sharded = plax.shard_map(draw, mesh=mesh, in_specs=rows, out_specs=rows)
    for way in WAYS.values():
        assert_same(way(lambda: sharded(keys))(), draw(keys))


def test_a_batch_of_loops_goes_on_drawing_when_its_first_lane_has_ended():
    def tries(key, chance):
        def step(state):
            key, draw = random.split(state[0])
            return key, random.uniform(draw) < chance, state[2] + 1

        return lax.while_loop(lambda state: ~state[1] & (state[2] < 999), step, (key, False, 0))[2]

    keys = random.split(random.key(0, impl="rbg"), 8)
    assert plax.vmap(tries)(keys, np.float32([1] + [0.1] * 7)).max() < 200


@generators
def test_a_tape_prints_every_bit_of_its_keys(impl):
    keys = random.wrap_key_data(WORDS, impl=impl)
    assert_same(random.key_data(WAYS["interpreted"](lambda: keys[::-1])()), WORDS[::-1])


def test_keys_are_stored_exported_and_handed_to_jax(tmp_path):
    keys = random.wrap_key_data(WORDS, impl="rbg")
    plax.save(tmp_path / "keys", keys)
    exported = plax.stablehlo.load(plax.stablehlo.export(lambda keys: keys[::-1], keys))
    copies = (
        plax.load(tmp_path / "keys"),
        pickle.loads(pickle.dumps(keys)),
        plax.from_jax(lambda keys: keys)(keys),
        plax.jit(lambda keys: plax.pure_callback(lambda x: x, keys, keys))(keys),
    )
    for copy in copies:
        assert random.key_impl(copy) == "rbg"
        assert_same(random.key_data(copy), WORDS)
    assert_same(exported(keys), WORDS[::-1])
    assert repr(keys[1]) == repr(jax.random.wrap_key_data(WORDS[1], impl="rbg"))


@pytest.mark.parametrize("algorithm", lax.RandomAlgorithm, ids=str)
def test_bits_from_a_state(algorithm):
    def bits(px, state):
        chosen = px.lax.RandomAlgorithm(algorithm.value)
        forms = [((3, 5), "uint32"), ((), "uint32"), ((0,), "uint32"), ((3,), "uint64")]
        return [px.lax.rng_bit_generator(state, *form, chosen) for form in forms]

    state = np.uint32([1, 2, 2**32 - 1, 2**32 - 1])
    with jax.enable_x64(True):
        expected = jax.jit(lambda state: bits(jax, state))(state)
    for way in WAYS.values():
        assert_same(way(lambda state: bits(plax, state))(state), expected)


@pytest.mark.parametrize("way", [lambda f: f, plax.jit], ids=["eager", "jit"])
def test_each_draw_from_the_hidden_state_is_new(way):
    first, second = way(lambda b: [lax.rng_uniform(2.0, b, (50,)) for _ in range(2)])(3.0)
    assert ((first >= 2) & (first < 3)).all()
    assert (first != second).any()


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: random.key(0, impl="rbg", dtype="rbg"), ArgumentError, "not both"),
        (lambda: random.normal(random.PRNGKey(0, impl="rbg")), ShapeError, "default_prng_impl"),
        (lambda: random.key(0) == random.key(0, impl="rbg"), DTypeError, "no dtype"),
        (lambda: lax.rng_bit_generator(WORDS, ()), DTypeError, r"must be u32\[4\]"),
        (lambda: lax.rng_bit_generator(WORDS[0], (), "int32"), DTypeError, "unsigned"),
        (lambda: lax.rng_uniform(np.zeros(2), np.ones(2), (2,)), ShapeError, "scalars"),
    ],
)
def test_mistakes(call, error, words):
    with pytest.raises(error, match=words):
        call()
