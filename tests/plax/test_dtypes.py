import itertools
import operator

import jax
import numpy as np
import pytest

import plax
import plax.numpy as pnp
from plax import grad, jit, lax
from tests.support import WAYS
from txpr.types import DTYPES

WIDE = plax.from_numpy(np.array([1.0]))
RAW = np.array([0.1])
COMMON = [
    dtype
    for name, dtype in DTYPES.items()
    if name[:2] not in "f8 f4 i2 i4 u2 u4" and not dtype.names
]


@pytest.mark.parametrize("x64", [False, True])
def test_promotion_is_jaxs(x64, option):
    option("jax_enable_x64", x64)
    operands = [True, 1, 1.0, 1j, *(np.ones(1, dtype) for dtype in COMMON)]
    with jax.enable_x64(x64):
        for (a, b), name in itertools.product(
            itertools.product(operands, repeat=2), ("add", "divide")
        ):
            ours = getattr(pnp, name)(a, b)
            theirs = jax.eval_shape(getattr(jax.numpy, name), a, b).dtype
            dtypes = {pnp.result_type(x) for x in (a, b)}
            if theirs == "int32" and np.dtype("uint32") in dtypes:
                theirs = np.dtype("int64")  # where JAX wraps
            assert ours.dtype == theirs, (a, b, name)


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_uint32_with_a_signed_integer_does_not_wrap_or_widen_what_it_indexes(way):
    def mixed(u, i):
        key, table = plax.random.key(0), pnp.zeros((3, 3), "int32")
        kept = [table[u, i], table.at[i, u].add(u % 2), plax.random.randint(key, (2,), i, u)]
        kept += [lax.dynamic_slice(table, (u, i), (1, 1)), pnp.roll(table, u), pnp.take(table, u)]
        return u + i, pnp.maximum(u, i), u / i, kept

    total, larger, quotient, kept = way(mixed)(pnp.uint32(2**32 - 1), pnp.int32(-1))
    assert (total.item(), larger.item(), quotient.dtype) == (2**32 - 2, 2**32 - 1, "float32")
    assert {x.dtype.name for x in kept} == {"int32"}


@pytest.mark.parametrize(
    ("make", "dtype"),
    [
        (lambda: pnp.asarray(RAW), "float32"),
        (lambda: pnp.asarray(RAW.astype(">f8")), "float32"),
        (lambda: pnp.ones(1) * np.float64(2), "float32"),
        (lambda: pnp.asarray([1, 2]), "int32"),
        (lambda: pnp.zeros(1, float), "float32"),
        (lambda: jit(pnp.sin)(RAW), "float32"),
        (lambda: plax.device_put(RAW + 0j), "complex64"),
        (lambda: jit(lambda x, n: x)(RAW, plax.from_numpy(np.int64(1))), "float32"),
        (lambda: pnp.asarray(RAW, "float64"), "float64"),
        (lambda: pnp.zeros(1).astype(np.float64) + 1, "float64"),
        (lambda: pnp.asarray(WIDE), "float64"),
        (lambda: jit(grad(lambda x: pnp.sin(x).sum()))(WIDE), "float64"),
        (lambda: pnp.arange(3, dtype=pnp.int64).sum(), "int64"),
        (lambda: pnp.ones(2, "float16") * jit(lambda x: x * 2)(1.0), "float16"),
    ],
)
def test_widths(make, dtype):
    assert make().dtype == dtype


@pytest.mark.parametrize("way", [lambda f: f, jit])
@pytest.mark.parametrize("other", [RAW, 0.1, np.float64(0.1)])
def test_nothing_narrows_beside_a_64_bit_array(other, way):
    assert way(pnp.multiply)(WIDE, other).item() == way(lax.mul)(other, WIDE).item() == 0.1
    assert grad(way(lambda x, y: (x * y).sum()))(WIDE, other).item() == 0.1


def test_switching_the_default_width_traces_again(option):
    ones = jit(lambda: pnp.ones(1))
    assert ones().dtype == "float32"
    option("enable_x64", True)
    assert ones().dtype == pnp.asarray(RAW).dtype == "float64"


@pytest.mark.parametrize(
    "make",
    [
        lambda: pnp.asarray(2**31),
        lambda: pnp.asarray([0, -(2**31) - 1]),
        lambda: pnp.asarray([2**64], "uint64"),
        lambda: pnp.asarray(np.uint64([2**32])),
        lambda: pnp.arange(2) * 2**40,
        lambda: pnp.arange(2**31 - 1, 2**31 + 1),
        lambda: pnp.ones(1, "uint8") + -1,
        lambda: pnp.ones(1, "uint8") * pnp.full(1, 300),
        lambda: pnp.full(1, np.int64(2**40), "int32"),
        lambda: pnp.zeros(1, "int8").at[0].set(np.int64(300)),
        lambda: [jit(pnp.add)(pnp.ones(1, "uint8"), n) for n in (1, 300)],
        lambda: jit(lambda x, n: jit(pnp.maximum)(x, n))(pnp.ones(1, "uint8"), -1),
        lambda: jit(lambda n: pnp.ones(2, "int8") * n).lower(3).compile()(300),
        lambda: lax.scan(lambda c, x: (c + x, None), 300, pnp.ones(2, "int8")),
        lambda: jit(pnp.negative)(np.int64(2**40)),
    ],
)
def test_integers_never_wrap_on_entry(make):
    with pytest.raises(OverflowError, match="does not fit"):
        make()


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
@pytest.mark.parametrize("compare", [operator.lt, operator.ge, operator.eq])
def test_integers_compare_by_value(compare, way):
    columns = [
        np.uint32([0, 2**32 - 1]),
        np.int8([-1, 5]),
        np.uint64([5, 2**63]),
        np.int64([-(2**63), 5]),
    ]
    numbers = [-1, 5, 2**31, 2**70]

    def table(*arrays):
        pairs = [(a, b) for a in arrays for b in (*arrays, *numbers)]
        return [compare(*pair[::order]) for pair in pairs for order in (1, -1)]

    results = way(table)(*map(plax.from_numpy, columns))
    assert [x.tolist() for x in results] == [
        x.tolist() for x in table(*(c.astype(object) for c in columns))
    ]


def test_a_weak_carry_takes_the_dtype_that_reaches_it():
    carry, _ = lax.scan(
        lambda s, x: ((s[0] + x, s[0], s[1]), None), (0, 0.0, 0), np.float16([1, 2, 3])
    )
    assert [(x.dtype, x.item()) for x in carry] == [("float16", 6), ("float16", 3), ("float16", 1)]


def test_scalar_types():
    assert pnp.float32(1).dtype == pnp.float32 == np.float32
    assert np.zeros(1, pnp.bfloat16).dtype.name == "bfloat16"
    assert pnp.issubdtype(pnp.bfloat16, pnp.floating) and not pnp.issubdtype(pnp.int8, pnp.inexact)
    assert (pnp.finfo(pnp.float16).max, pnp.iinfo(pnp.ones(1, "i1")).max) == (65504, 127)
    assert pnp.result_type(pnp.int8, 1, np.ones(1, "u1")) == "int16"


def test_questions_about_dtypes_have_jaxs_answers():
    def answers(px):
        np_, key = px.numpy, px.random.key(0).dtype
        abstract = "signedinteger unsignedinteger integer floating inexact number generic".split()
        sorts = [*(getattr(np_, name) for name in abstract), px.dtypes.prng_key, px.dtypes.extended]
        dtypes = [*COMMON, np_.float8_e4m3fn, np_.float32, float, "int8"]
        narrow = [dtype for dtype in COMMON if dtype.itemsize < 8]
        things = [1, 1j, "a", None, [1.0], np.ones(()), np_.ones(()), np_.ones(1, "complex64")]
        return [
            [
                np_.issubdtype(a, b)
                for a in (*dtypes, key, np_.floating)
                for b in (*sorts, np_.int8)
            ],
            [np_.isdtype(a, b) for a in COMMON for b in ("integral", ("bool", "real floating"))],
            [np_.promote_types(a, b) for a in narrow for b in narrow if "uint32" not in (a, b)],
            [px.dtypes.canonicalize_dtype(dtype) for dtype in dtypes],
            [(np_.isscalar(x), np_.iscomplexobj(x)) for x in things if x is not things[2]],
            [
                px.dtypes.canonicalize_dtype(x)
                for x in (np_.float_, np_.int_, np_.uint, np_.complex_)
            ],
            [isinstance(x, px.typing.ArrayLike) for x in things],
            px.dtypes.result_type(1, 2.0, return_weak_type_flag=True),
            (px.dtypes.scalar_type_of(np_.uint8(1)), np_.finfo(np_.float8_e5m2).max),
            (np_.finfo(float).eps, np_.iinfo(int).max),
        ]

    for ours, theirs in zip(answers(plax), answers(jax), strict=True):
        assert ours == theirs


def test_no_digit_is_lost_on_the_way():
    assert pnp.asarray([np.uint64(2**63 + 1), 1], "uint64").tolist() == [2**63 + 1, 1]
    assert pnp.round(pnp.asarray([123456789, 15, 25, -15]), -1).tolist() == [123456790, 20, 20, -20]
    assert pnp.clip(RAW, 0, WIDE).item() == 0.1
    assert pnp.zeros(1, "uint32").at[0].set(np.int64(2**31 + 5)).item() == 2**31 + 5
    assert pnp.full(1, 5, "uint8").at[0].min(pnp.int32(256)).item() == 5


@pytest.mark.parametrize(
    "left, right, result",
    [
        ("bfloat16", "float32", "float32"),
        ("float16", "bfloat16", "bfloat16"),
        ("float8_e4m3fn", "float8_e5m2", "float8_e5m2"),
        ("int8", "bfloat16", "bfloat16"),
        ("uint8", "int8", "int8"),
        ("float32", "complex64", "complex64"),
    ],
)
def test_a_lax_product_of_two_dtypes_rounds_neither(left, right, result):
    x, y = pnp.array([1.125, 208 if left != "int8" else 99]).astype(left), pnp.array([3, -2], right)
    assert plax.lax.dot(x, y).dtype == plax.lax.dot(y, x).dtype == result
    wide = "complex64" if result == "complex64" else "float32"
    want = np.asarray(x).astype(wide) @ np.asarray(y).astype(wide)
    for dot in (plax.lax.dot, plax.jit(plax.lax.dot, static_argnums=(2, 3))):
        assert dot(x, y, None, wide) == want
