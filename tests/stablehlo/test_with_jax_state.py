"""`from_jax` on JAX's own arrays, and functions that change their arguments, in both bridges."""

import collections
import dataclasses
import functools
import unittest.mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import plax
from plax._interop.jax import jax_in_plax
from plax.errors import ArgumentError, DeletedArrayError
from tests.support import assert_same

BRIDGES = {"from_jax": (plax.from_jax, plax), "to_jax": (plax.to_jax, jax)}
bridges = pytest.mark.parametrize(("convert", "outer"), BRIDGES.values(), ids=BRIDGES)


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class State:
    w: object
    step: object = 0


@jax.tree_util.register_pytree_node_class
class Packed:
    """It makes a new container whenever it is flattened, and leaves out an attribute."""

    __slots__ = ("rows", "uses")

    def __init__(self, rows):
        self.rows, self.uses = list(rows), 0

    def tree_flatten(self):
        return [{"rows": tuple(self.rows)}], None

    @classmethod
    def tree_unflatten(cls, _, children):
        return cls(children[0]["rows"])


class Plain:
    def __init__(self, w):
        self.w = w


KINDS = {
    "float": lambda: jnp.arange(3.0),
    "weak": lambda: jnp.asarray(2.0),
    "bfloat16": lambda: jnp.ones((2, 2), jnp.bfloat16),
    "empty": lambda: jnp.zeros((0, 2), int),
    "committed": lambda: jax.device_put(jnp.arange(3), jax.devices()[-1]),
}


@pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)
def test_jaxs_arrays_come_back_as_jax_would_give_them(make):
    def function(x, rate, host, key, other):
        return x * 2, x, host * rate + other, jax.random.split(key)[1]

    arguments = make(), 0.5, np.ones(2), jax.random.key(1), jnp.ones(2)
    pairs = zip(plax.from_jax(function)(*arguments), jax.jit(function)(*arguments), strict=True)
    for got, wanted in pairs:
        assert isinstance(got, jax.Array) and jax.typeof(got) == jax.typeof(wanted)
        assert (got.sharding, got.committed) == (wanted.sharding, wanted.committed)
        assert (got == wanted).all()


def test_64_bits_follow_jaxs_option_for_jaxs_arrays():
    with jax.enable_x64(True):
        assert plax.from_jax(lambda x, y: x / y)(jnp.ones(()), np.float64(3)).item() == 1 / 3


def test_arrays_of_plax_or_numpy_give_arrays_of_plax():
    add = plax.from_jax(jnp.add)
    assert type(add(jnp.ones(2), plax.numpy.ones(2))) is type(add(np.ones(2), 1.0)) is plax.Array
    assert plax.jit(lambda x: x * add(jnp.ones(()), 1.0))(3.0) == 6


def test_donated_memory_is_used_again():
    @functools.partial(jax.jit, donate_argnames="state")
    def step(x, state):
        return {"w": state["w"] + x, "key": jax.random.fold_in(state["key"], 1)}

    x, state = jnp.ones(64), {"w": jnp.arange(64.0), "key": jax.random.key(0)}
    address = state["w"].unsafe_buffer_pointer()
    new = plax.from_jax(step)(x, state)
    assert new["w"].unsafe_buffer_pointer() == address
    assert state["w"].is_deleted() and state["key"].is_deleted() and not x.is_deleted()
    with pytest.raises(DeletedArrayError):
        plax.from_jax(jnp.sin)(state["w"])
    assert_same(plax.from_jax(step)(new["w"], new)["w"], 2 * np.arange(1, 65, dtype="f4"))
    ours = plax.numpy.ones(64)
    plax.from_jax(step)(x, {"w": ours, "key": plax.random.key(0)})
    assert not ours.is_deleted()


def test_jax_runs_it_under_its_own_transforms_and_on_its_own_meshes():
    sine = plax.from_jax(jnp.sin)
    assert jax.jit(jax.grad(sine))(0.0) == 1
    mesh = jax.make_mesh((len(jax.devices()),), ("i",))
    x = jax.device_put(np.zeros(mesh.size), jax.NamedSharding(mesh, jax.P("i")))
    assert sine(x).sharding == x.sharding


def test_jaxs_options_are_part_of_the_signature():
    function, key = lambda key: jax.random.bits(key, (3,)), jax.random.key(0)
    converted = plax.from_jax(function)
    for flag in (True, False):
        with jax.threefry_partitionable(flag):
            assert_same(converted(key), function(key))


@bridges
def test_a_count_in_a_class_is_traced_unless_its_value_is_needed(convert, outer):
    traces, state = [], State(jnp.ones(2))
    step = convert(lambda s: traces.append(s) or State(s.w * 2, s.step + 1))
    for _ in range(4):
        state = step(state)
    assert (len(traces), state.step, state.w[0]) == (1, 4, 16)
    head = convert(lambda s: s.w.reshape(s.step, -1))
    assert [head(State(jnp.ones(6), n)).shape for n in (2, 3)] == [(2, 3), (3, 2)]


def test_the_integers_that_a_jitted_function_traces_are_traced():
    power = plax.from_jax(jax.jit(lambda x, n: x**n, static_argnums=1))
    assert [power(jnp.float32(2), n) for n in (2, 3)] == [4, 8]
    plus = plax.from_jax(jax.jit(lambda x, n: x + n))
    with unittest.mock.patch.object(jax_in_plax, "tape_of", wraps=jax_in_plax.tape_of) as imports:
        assert [plus(jnp.float32(1), n) for n in range(3)] == [1, 2, 3]
    assert imports.call_count == 1


def item(x):
    x["b"] = x["b"] * 2


def keys(x):
    x["c"] = x.pop("a" if "a" in x else "c") + 1


def swap(x):
    x["a"], x["b"] = x["b"], x["a"] + 1


def append(x):
    x.append(x[-1] * 2)


def attribute(x):
    x.w, x.step = x.w * 2, x.step + 1


def row(x):
    x.rows[0] = x.rows[0] + x.rows[1]


def through_alias(x):
    x[0]["a"] = x[0]["a"] + 1
    x[1]["a"] = x[1]["a"] * 2


def move(x):
    x["to"].append(x["from"].pop())
    x["to"][-1]["a"] += 1


CHANGES = {
    "item": (item, lambda v: {"b": v, "a": 0.1, "name": "x"}),
    "keys": (keys, lambda v: collections.OrderedDict(a=v, b=v)),
    "swap": (swap, lambda v: collections.defaultdict(list, a=v, b=v + 5)),
    "append": (append, lambda v: [v]),
    "attribute": (attribute, State),
    "hidden list": (row, lambda v: Packed([v, v + 1])),
    "alias": (through_alias, lambda v: ({"a": v},) * 2),
    "move": (move, lambda v: {"from": [{"a": v}, {"a": v * 3}], "to": []}),
}


@bridges
@pytest.mark.parametrize(("change", "make"), CHANGES.values(), ids=CHANGES)
def test_a_change_to_an_argument_is_made_at_every_call(convert, outer, change, make):
    converted = convert(lambda x: change(x) or x)
    got, wanted = make(jnp.arange(2.0)), make(jnp.arange(2.0))
    for _ in range(2):
        assert converted(got) is got or type(got) is tuple
        change(wanted)
        assert jax.tree.structure(got) == jax.tree.structure(wanted)
        for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(wanted), strict=True):
            assert np.array_equal(a, b) and (isinstance(a, jax.Array) or a == b)


@bridges
def test_a_change_under_a_transform_is_refused(convert, outer):
    for transform in (outer.jit, outer.grad):
        with pytest.raises(ArgumentError, match="changes a dict among its arguments"):
            transform(convert(lambda x: item(x) or x["b"]))({"b": 1.0})


def test_a_change_keeps_arrays_of_plax():
    state = {"b": plax.numpy.ones(())}
    plax.from_jax(item)(state)
    assert type(state["b"]) is plax.Array and state["b"] == 2


LOST = {
    "array": (lambda x, y: setattr(x, "w", x.w + y), lambda: Plain(1.0)),
    "count": (lambda x, y: setattr(x, "w", x.w + 1), lambda: Plain(1)),
    "inner list": (lambda x, y: x.w.append(1), lambda: Plain([])),
    "unflattened": (lambda x, y: setattr(x, "uses", x.uses + 1), lambda: Packed([1.0])),
}


@bridges
@pytest.mark.parametrize(("change", "make"), LOST.values(), ids=LOST)
def test_a_change_outside_the_pytree_is_refused(convert, outer, change, make):
    with pytest.raises(ArgumentError, match="no part of a pytree"):
        convert(change)(make(), jnp.ones(2))


@bridges
def test_a_plain_object_that_has_changed_is_read_again(convert, outer):
    scaled, scale = convert(lambda s, x: x * s.w), Plain(2.0)
    assert scaled(scale, 1.0) == 2
    scale.w = 3.0
    assert scaled(scale, 1.0) == 3


@pytest.mark.parametrize("ones", [jnp.ones, plax.numpy.ones], ids=["jax", "plax"])
def test_a_ref_is_updated(ones):
    def add(a, b, x):
        a[...] += x
        return b[0]

    ref, converted = jax.new_ref(jnp.zeros(2)), plax.from_jax(add)
    assert [converted(ref, ref, ones(2)) for _ in range(2)] == [1, 2]
    assert_same(ref[...], np.full(2, 2, "f4"))
    with pytest.raises(ArgumentError, match=r"closes over a jax\.Ref"):
        plax.from_jax(lambda x: add(ref, ref, x))(ones(2))
    with pytest.raises(ArgumentError, match=r"is given a jax\.Ref"):
        plax.to_jax(add)(ref, ref, ones(2))


def test_a_cycle_is_refused():
    (cycle := []).append(cycle)
    with pytest.raises(ArgumentError, match="holds itself"):
        plax.from_jax(len)(cycle)


def test_to_jax_keeps_weak_types():
    double = plax.to_jax(lambda x: x * 2)
    assert (double(1.0) * jnp.ones((), jnp.bfloat16)).dtype == jnp.bfloat16
    assert jax.vmap(jax.grad(double))(jnp.ones(1)) == 2
