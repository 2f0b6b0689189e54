"""Keys and samplers, against JAX for the same seed."""

import inspect

import jax
import numpy as np
import pytest

import plax
import plax.numpy as pnp
from plax import random
from plax.errors import ArgumentError, AxisError, DTypeError, ShapeError
from tests.draws import COV, DRAWS, LOOPS, SEED, SHAPES, WEIGHTS, from_jax
from tests.support import WAYS, assert_same

ALL = DRAWS | LOOPS
# Each loop takes seconds to compile, and these three have all of them.
COMPILED = [*DRAWS, "loggamma", "poisson", "multinomial"]


@pytest.mark.parametrize("name", ALL)
def test_the_same_numbers_as_jax(name):
    def draw(seed):
        return ALL[name](random, random.key(seed))

    for way in WAYS if name in COMPILED else ["eager", "interpreted"]:
        assert_same(WAYS[way](draw)(SEED), from_jax(name))


@pytest.mark.parametrize("name", ALL)
def test_each_of_a_batch_of_raw_keys_draws_what_it_would_alone(name):
    def draw(key):
        return ALL[name](random, key)

    keys = pnp.stack([random.PRNGKey(SEED), random.PRNGKey(1)])
    expected = map(np.stack, zip(from_jax(name), plax.tree.leaves(draw(keys[1])), strict=True))
    assert_same(WAYS["interpreted"](plax.vmap(draw))(keys), list(expected))


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("seed", [5, -5, 2**31 + 1, 2**40 + 3, np.int64(-7)])
def test_seeds_of_any_size(seed, x64, option):
    option("enable_x64", x64)
    with jax.enable_x64(x64):
        expected = jax.random.uniform(jax.random.PRNGKey(seed), (3,))
    for make in (random.key, random.PRNGKey):
        assert_same(random.uniform(make(seed), (3,)), expected)


def test_sixty_four_bits_need_no_switch():
    def draw(r, wide):
        key = r.key(3)
        return [
            r.bits(key, (3,), "uint64"),
            r.randint(key, (3,), -5, 2**40, "int64"),
            r.normal(key, (3,), "float64"),
            r.uniform(key, (3,), minval=wide, maxval=2.1),
            r.truncated_normal(key, wide, 2.1),
            r.bernoulli(key, wide, (9,)),
        ]

    with jax.enable_x64(True):
        expected = jax.jit(lambda wide: draw(jax.random, wide))(np.float64(0.3))
    assert_same(draw(random, pnp.float64(0.3)), expected)


def test_keys_stay_typed_or_raw():
    typed, raw = random.key(7), random.PRNGKey(7)
    for make in (random.split, random.clone, lambda key: random.fold_in(key, 1)):
        assert make(typed).dtype == random.key_dtype()
        assert_same(make(raw), random.key_data(make(typed)))
        assert (random.wrap_key_data(make(raw)) == make(typed)).all()
    assert random.key_impl(typed) == random.key_impl(raw) == "threefry2x32"


@pytest.mark.parametrize("name", sorted(set(random.__all__) & set(dir(jax.random))))
def test_arguments_have_jaxs_names_and_order(name):
    ours, theirs = (
        list(inspect.signature(getattr(r, name)).parameters) for r in (random, jax.random)
    )
    assert ours[: len(theirs)] == theirs


@pytest.mark.parametrize("span", [70_000, 2**22 - 999, 2**30, 2**31 - 1])
def test_randint_keeps_jaxs_numbers_where_they_are_even(span):
    ours, theirs = (r.randint(r.key(0), (20_000,), 0, span) for r in (random, jax.random))
    assert_same(ours, theirs)


def test_a_large_draw_starts_as_a_small_one_does():
    key = random.key(1)
    assert_same(random.normal(key, (600, 600))[0], random.normal(key, (600,)))


def test_normal_samples_agree_in_the_tails():
    def draw():
        return random.normal(random.PRNGKey(1), (100_000,))

    np.testing.assert_array_max_ulp(np.asarray(draw()), np.asarray(plax.jit(draw)()), 8)


def test_rand_and_randn():
    key, model = random.key(0), np.zeros((2, 3), np.float16)
    assert_same(random.rand(key, (4,), 2, 5), random.uniform(key, (4,)) * 3 + 2)
    assert_same(random.randn(key, (4,), 2, 5), random.normal(key, (4,)) * 5 + 2)
    assert_same(random.rand_like(key, model, upper=2), random.uniform(key, (2, 3), "float16") * 2)
    assert_same(random.randn_like(key, np.arange(3), mean=1), random.normal(key, (3,)) + 1)


KEY = random.key(0)
BAD = [
    (lambda: random.normal(0), DTypeError, "normal: expected a key.*\n.*PRNGKey"),
    (lambda: random.split(np.zeros(3, "uint32")), ShapeError, r"split: expected a key.*u32\[3\]"),
    (lambda: random.normal(random.split(KEY)), ShapeError, "expected one key.*\n.*vmap"),
    (lambda: random.key(1.5), ArgumentError, "key: expected an integer scalar"),
    (lambda: random.key(KEY), ArgumentError, "integer scalar, got prng_key"),
    (lambda: random.key(0, impl="dice"), ArgumentError, "no generator"),
    (lambda: random.wrap_key_data(KEY), DTypeError, "expected uint32 words"),
    (lambda: random.uniform(KEY, (2,), "int32"), DTypeError, "uniform: the dtype must be floating"),
    (lambda: random.uniform(KEY, (-2, -1)), ShapeError, "must not be negative"),
    (lambda: random.normal(KEY, (2.0,)), ArgumentError, "normal: expected an integer"),
    (lambda: random.normal(KEY, out_sharding="x"), ArgumentError, "not a device, a sharding"),
    (lambda: random.gamma(KEY), ArgumentError, "gamma: missing"),
    (lambda: random.gamma(KEY, 1j), DTypeError, "gamma: a parameter"),
    (lambda: random.gamma(KEY, SHAPES, (3, 1)), ShapeError, r"\(3,\) do not broadcast"),
    (lambda: random.gumbel(KEY, mode="x"), ArgumentError, "mode cannot be 'x'"),
    (lambda: random.permutation(KEY, 2.5), TypeError, "integer"),
    (lambda: random.choice(KEY, 3, (4,), False), ArgumentError, "4 of 3 without replacement"),
    (lambda: random.choice(KEY, 0), ArgumentError, "cannot draw 1 of 0"),
    (lambda: random.choice(KEY, 3, p=WEIGHTS), ShapeError, "a weight for each of 3"),
    (lambda: random.categorical(KEY, WEIGHTS, 1), AxisError, "categorical: axis 1"),
    (lambda: random.dirichlet(KEY, 1.0), ShapeError, "dirichlet: alpha needs"),
    (lambda: random.multinomial(KEY, 3, 1.0), ShapeError, "multinomial: p needs"),
    (lambda: random.multivariate_normal(KEY, SHAPES, COV), ShapeError, r"f32\[3\] and f32\[2,2\]"),
]


@pytest.mark.parametrize(("call", "error", "message"), BAD, ids=[row[2] for row in BAD])
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
@pytest.mark.parametrize("count", [0, 1, 128, 129])
def test_typed_keys_split_alike_on_both_sides_of_the_packed_cipher(count, way):
    keys = way(lambda key: plax.random.split(key, count))(plax.random.key(2**32 - 1))
    expected = jax.random.split(jax.random.PRNGKey(2**32 - 1), count)
    assert_same(plax.random.key_data(keys), expected)


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_the_least_uniform_draw_gives_finite_samples(way):
    names = "uniform gumbel logistic laplace cauchy normal exponential".split()
    seed = 780233  # its first draw has a mantissa of zero, as one in 2**23 has
    got = way(lambda key: [getattr(random, name)(key) for name in names])(random.PRNGKey(seed))
    want = [getattr(jax.random, name)(jax.random.PRNGKey(seed)) for name in names]
    assert got[0] == 0
    assert np.isfinite(got).all()
    np.testing.assert_allclose(got[:4], want[:4], 1e-5)
