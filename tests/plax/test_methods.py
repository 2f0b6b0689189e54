"""Devices, copies, keys, files and the rest of what arrays offer beside arithmetic."""

import array
import io
import pickle

import numpy as np
import pytest

import plax
import plax.numpy as pnp
from plax import errors, lax
from tests.support import assert_same

X = pnp.ndarange((3, 4), float)
VECTOR_DOT = pnp.vectorize(pnp.dot, signature="(n),(n)->()")


@pytest.mark.cpu
def test_arrays_are_made_on_a_device_and_stay_there():
    other = plax.devices()[1]
    x = pnp.ones((2, 2), device=other)
    made = [
        *(make(2, device=other) for make in (pnp.zeros, pnp.empty, pnp.arange, pnp.eye, pnp.array)),
        *(like(x) for like in (pnp.zeros_like, pnp.empty_like, pnp.ndarange_like, pnp.copy)),
        pnp.full(2, 1.5, device=other),
        pnp.full_like(x, 2),
        lax.full_like(x, 2),
        pnp.linspace(0, 1, 2, device=other),
        pnp.linspace(0, x, 2),
        pnp.asarray(plax.jit(pnp.sin)(X), device=other),
        X.to(other),
        X.to_device(other),
        X.astype(int, device=other),
        x.at[...].set(0),
        x[pnp.arange(0)],
        x.astype(int) + 1,
    ]
    assert [y.devices() for y in made] == [{other}] * len(made)
    assert plax.jit(pnp.sin)(x).device is other and x.committed
    assert not X.committed and x.to("cpu").device is plax.devices("cpu")[0]


@pytest.mark.parametrize(
    "copy",
    [
        pnp.array,
        pnp.copy,
        lambda x: pnp.asarray(x, copy=True),
        lambda x: x.astype(x.dtype),
        lambda x: x.flatten(),
        lambda x: x.at[:0].set(0),
        lambda x: pnp.full(2, x),
        lambda x: pnp.tile(x, 1),
        lambda x: pnp.roll(x, 0),
        lambda x: pnp.put(x, [], [], inplace=False),
        lambda x: +x,
    ],
)
def test_assigning_to_what_numpy_copies_leaves_the_original(copy):
    x = pnp.ones(2)
    y = copy(x)
    y[0] = 5
    assert (x.tolist(), y.tolist()) == ([1, 1], [5, 1])


def test_names_of_our_own():
    picks = [2, 0, 2]
    assert pnp.ndarange_like(X).tolist() == X.tolist() == np.arange(12).reshape(3, 4).tolist()
    assert X.permute(1, 0).narrow(0, -3, 2).tolist() == [[1, 5, 9], [2, 6, 10]]
    assert X.index_select(picks, -1)[1].tolist() == [6, 4, 6]
    assert X.index_add(picks, X[:, :3], 1)[1].tolist() == [9, 5, 16, 7]
    updates = {"set": 7, "add": 12, "multiply": 42, "min": 2, "max": 7}
    for update, result in updates.items():
        put = pnp.put_along_axis(X, np.int32([[3, 3]]), pnp.asarray([2.0, 7]), 1, update)
        assert put[0, 3] == result


def test_the_rest_of_the_methods():
    x = pnp.asarray([3, 1, 2])
    assert 2 in x and 5 not in x and x.tobytes() == np.int32([3, 1, 2]).tobytes()
    assert (x.sort().tolist(), x.cumsum().tolist(), x.compress(x > 1).tolist()) == (
        [1, 2, 3],
        [3, 4, 6],
        [3, 2],
    )
    assert x.is_ready() and x.__array_namespace__() is pnp
    x.delete()
    with pytest.raises(errors.DeletedArrayError):
        x + 1


def test_keys_can_be_moved_but_are_no_numbers():
    keys = plax.random.split(plax.random.key(0), 4)

    def moved(x):
        return [
            pnp.roll(x, 1, 0),
            pnp.repeat(x, 2, 0),
            pnp.take(x, np.int32([3, 0]), 0),
            pnp.concatenate([x, x]),
            x.at[::2].set(x[1]),
            x.at[np.int32([0, 2])].set(x[1]),
            x.at[np.arange(4) > 1].set(x[0]),
        ]

    expected = moved(plax.random.key_data(keys))
    for way in (lambda f: f, plax.jit):
        assert_same([*map(plax.random.key_data, way(moved)(keys))], expected)
    assert plax.jit(lambda: keys)()[3] == keys[3]
    assert repr(plax.random.key(5)) == "Array((), dtype=key<fry>) overlaying:\n[0 5]"
    assert repr(pickle.loads(pickle.dumps(keys))) == str(keys)
    for convert in (np.asarray, int, bool, lambda x: x.tolist()):
        with pytest.raises(TypeError, match=r"random\.key_data"):
            convert(keys[0])


def test_linspace_of_arrays_that_a_jitted_function_closes_over():
    assert plax.jit(lambda ends=X[0]: pnp.linspace(0, ends, 3))()[1].tolist() == [0, 0.5, 1, 1.5]


def test_files_and_bytes():
    for x in (X, X.astype("bfloat16")):
        file = io.BytesIO()
        pnp.save(file, x)
        assert_same(pnp.load(io.BytesIO(file.getvalue())), x)
    data = np.float64([0.1, 2])
    assert_same(pnp.frombuffer(data.tobytes()), data.astype("f4"))
    assert_same(pnp.frombuffer(data.tobytes(), "f8"), data)
    assert_same(pnp.fromstring("1,2", int, sep=","), pnp.fromiter(range(1, 3), int))
    assert_same(pnp.asarray(array.array("h", [1, 2])), np.int16([1, 2]))
    with pnp.printoptions(precision=2):
        assert repr(pnp.asarray([1 / 3])) == "Array([0.33], dtype=float32)"


# fmt: off
BAD = {
    "array: 'cpu' is not a device": lambda: pnp.array(1, device="cpu"),
    "asarray: only a plax array": lambda: pnp.asarray(np.ones(1), copy=False),
    "zeros: 'x' is not a device, a sharding": lambda: pnp.zeros(1, out_sharding="x"),
    "arange: .* finite": lambda: pnp.arange(np.inf),
    "reshape: 'Z' is not an order": lambda: X.reshape(-1, order="Z"),
    "concatenate: a scalar": lambda: pnp.concatenate([1, 2]),
    "stack: cannot write": lambda: pnp.stack([X], 0, X),
    "block: .* equally deep": lambda: pnp.block([X, [X]]),
    "dsplit: axis 2": lambda: pnp.dsplit(X, 2),
    "tile: .* 0 or more": lambda: pnp.tile(X, -1),
    "repeat: .* negative": lambda: X.repeat(-1),
    "repeat: .* one for each": lambda: X.repeat([1, 2], 0),
    "repeat needs .*\nGive total_repeat_length": lambda: plax.jit(pnp.repeat)(X, 2),
    "roll: .* integers": lambda: pnp.roll(X, X[0, 0]),
    "diag: needs a vector or a matrix": lambda: pnp.diag(X[None]),
    "trace: an axis is repeated": lambda: X.trace(0, 1, 1),
    "meshgrid: needs vectors": lambda: pnp.meshgrid(X),
    "narrow: .* no 2 slices": lambda: X.narrow(0, 2, 2),
    "view: .* whole number": lambda: X.T.view("f8"),
    "put: .*\nPass inplace=False": lambda: pnp.put(X, 0, 1),
    "put_along_axis: 'mean' is not an update": lambda: pnp.put_along_axis(X, [[0]], 1, 0, "mean"),
    "choose: index 2 is out of range": lambda: pnp.choose(2, [X, X]),
    "ravel_multi_index: index -1": lambda: pnp.ravel_multi_index((-1, 0), (2, 2)),
    r"add: .* f32\[3\] to the selected shape \(4,\)": lambda: X.at[0].add(X[:, 0]),
    "apply: the function must keep": lambda: X.at[0].apply(pnp.isnan),
    "mask .*\n.*where.*size=": lambda: plax.jit(lambda x: x.at[x > 0].set(x[0]))(X),
    "var: ddof and correction": lambda: X.var(ddof=1, correction=1),
    "average: the weights": lambda: pnp.average(X, 0, X[0]),
    "cross: .* 2 or 3": lambda: pnp.cross(X, X),
    "einsum: cannot order 3": lambda: pnp.einsum("ij,ij,ij", X, X, X, optimize=[(0, 1)]),
    "vectorize: cannot read": lambda: pnp.vectorize(abs, signature="n->n"),
    r"vectorize: f32\[4,3\] .* n = 4": lambda: VECTOR_DOT(X, X.T),
    "finfo: .*\n.*iinfo": lambda: pnp.finfo(int),
    "from_dlpack: list": lambda: pnp.from_dlpack([1]),
}
# fmt: on


@pytest.mark.parametrize("message", BAD)
def test_bad_input(message):
    with pytest.raises(errors.Error, match=message):
        BAD[message]()
