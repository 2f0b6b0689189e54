"""The options that libraries set: strict promotion, and those of random keys."""

import itertools

import jax
import numpy as np
import pytest

import plax
import plax.numpy as pnp
from plax import random
from plax._base.options import options
from plax.dtypes import TypePromotionError
from tests.support import assert_same, python

OPERANDS = [True, 2, 2.0, 2j, *(np.ones(2, x) for x in "? u1 i4 f2 f4 c8".split())]
F, N = pnp.ones(2), pnp.arange(2)


def outcome(lib, name, x, y):
    function, condition = getattr(lib.numpy, name), [True] if name == "where" else []
    try:
        with lib.numpy_dtype_promotion("strict"):
            if name == "result_type":
                return function(x, y)
            return lib.eval_shape(lambda: function(*condition, x, y)).dtype
    except lib.dtypes.TypePromotionError:
        return "refused"


@pytest.mark.parametrize("name", ["add", "equal", "where", "result_type", "logical_or"])
def test_strict_promotion_follows_jaxs_rules(name):
    for x, y in itertools.combinations_with_replacement(OPERANDS, 2):
        assert str(outcome(plax, name, x, y)) == str(outcome(jax, name, x, y)), (x, y)


@pytest.mark.parametrize(
    "call",
    [
        lambda: F * N,
        lambda: F @ N,
        lambda: pnp.concatenate([F, N]),
        lambda: pnp.concat([F, N]),
        lambda: pnp.allclose(F, N),
        lambda: pnp.array_equal(F, N),
        lambda: pnp.isin(F, N),
        lambda: pnp.select([N > 0], [F], N),
        lambda: pnp.searchsorted(N, N.astype("i1")),
        lambda: pnp.interp(F, N, F),
        lambda: pnp.histogram2d(F, N),
        lambda: pnp.linalg.outer(F, N),
        lambda: pnp.promote_types("f4", "i4"),
        lambda: plax.tree.map(pnp.add, F, N),
        lambda: plax.lax.associative_scan(lambda a, b: a + b.astype(int), F),
        lambda add=plax.jit(lambda a, b: a + b): add(F, N),  # noqa: B008
    ],
)
def test_strict_promotion_sees_the_users_calls_wherever_they_are(call):
    call()
    with plax.numpy_dtype_promotion("strict"), pytest.raises(TypePromotionError, match="strict"):
        call()


def test_plaxs_own_functions_mix_dtypes_under_strict_promotion():
    def work():
        drawn = random.randint(random.key(0), (2,), 0, 5)
        means = pnp.mean(N), pnp.var(F, where=N > 0), pnp.interp(N, N, F)
        return means, pnp.linspace(0, 1, 3), drawn, N / 2

    with plax.numpy_dtype_promotion("strict"):
        strictly = work()
    assert_same(strictly, work())


def test_raw_keys_can_be_refused():
    raw = random.PRNGKey(0)
    with plax.legacy_prng_key("warn"), pytest.warns(UserWarning, match="raw"):
        random.normal(raw)
    with plax.legacy_prng_key("error"):
        random.normal(random.wrap_key_data(raw))
        with pytest.raises(ValueError, match="raw"):
            random.split(raw)


def test_the_older_layout_of_random_bits_is_jaxs():
    def draws(lib):
        key, sample = lib.random.PRNGKey(7), lib.random
        bits = [sample.bits(key, x, f"uint{n}") for x in [(), (3, 3)] for n in (8, 16, 32, 64)]
        keys = sample.split(key, (2, 3)), sample.fold_in(key, 3)
        return bits, keys, sample.normal(key, (5,)), sample.randint(key, (4,), 0, 9)

    def older(lib):
        with lib.threefry_partitionable(False), lib.enable_x64():
            return lib.jit(lambda: draws(lib))()

    assert_same(older(plax), older(jax))


def test_options_come_from_flags_and_the_environment():
    pytest.importorskip("absl")
    code = """
        import plax
        from absl import app
        plax.config.parse_flags_with_absl()
        print(*map(plax.config.read, ["enable_x64", "legacy_prng_key", "numpy_dtype_promotion"]))
        app.run(lambda _: print(plax.device_count(), plax.random.PRNGKey(0).size))
    """
    flags = "--jax_enable_x64", "--jax_legacy_prng_key=warn", "--jax_num_cpu_devices", "3"
    done = python(code, *flags, JAX_NUMPY_DTYPE_PROMOTION="strict", JAX_DEFAULT_PRNG_IMPL="rbg")
    assert done.stdout == "True warn strict\n3 4\n", done.stderr


def test_parsing_flags_lets_a_test_read_those_of_absl():
    flags = pytest.importorskip("absl.flags")
    plax.config.parse_flags_with_absl()
    assert flags.FLAGS.is_parsed()


def test_dtypes_of_64_bits_can_be_narrowed():
    def requested():
        x = plax.numpy.ones(2)
        arrays = [
            plax.numpy.zeros(2, "float64"),
            plax.numpy.asarray([1], dtype=plax.numpy.dtype("int64")),
            plax.numpy.float64(1),
            x.astype(plax.numpy.uint64),
            x.sum(dtype=plax.numpy.float64),
            plax.random.normal(plax.random.key(0), (), plax.numpy.float64),
        ]
        return {y.dtype.itemsize for y in arrays} | {plax.numpy.result_type(x, "float64").itemsize}

    keys = plax.random.key_data(plax.random.split(plax.random.key(3))).tolist()
    with options.changed(explicit_x64_dtypes="narrow"):
        assert requested() == {4}
        assert plax.random.key_data(plax.random.split(plax.random.key(3))).tolist() == keys
        with plax.enable_x64():
            assert requested() == {8}
    assert requested() == {8}
