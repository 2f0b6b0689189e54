"""A write under a condition touches only what it writes."""

import numpy as np
import pytest

import plax
import plax.numpy as pnp
from plax import lax
from tests.support import assert_same
from tests.tuning import operations, tuned

# Each takes a buffer of 200 rows, a position and a row.
WRITES = {
    "set": lambda x, i, y: x.at[i].set(y),
    "add twice at one place": lambda x, i, y: x.at[pnp.stack([i, i])].add(y),
    "multiply an element": lambda x, i, y: x.at[i, 1].multiply(y[0]),
    "unsigned": lambda x, i, y: x.at[i.astype("uint8")].min(y),
    "window": lambda x, i, y: lax.dynamic_update_slice(x, y[None, :3], (i, i)),
    "fixed window": lambda x, i, y: lax.dynamic_update_slice(x, y[None], (3, 0)),
    "in turn": lambda x, i, y: x.at[i].set(y).at[i - 1].add(y).at[i].multiply(y),
}
# Each makes a write depend on the sign of the row's first element.
CONDITIONS = {
    "where": lambda f: lambda x, i, y: pnp.where(y[0] > 0, f(x, i, y), x),
    "where not": lambda f: lambda x, i, y: pnp.where(y[0] > 0, x, f(x, i, y)),
    "either": lambda f: lambda x, i, y: pnp.where(y[0] > 0, f(x, i, y), f(x, i // 2, -y)),
    "nested": lambda f: lambda x, i, y: pnp.where(y[0] > 0, pnp.where(y[1] > 0, f(x, i, y), x), x),
}


def whole_selects(tape, size):
    return [op for op in operations(tape, "select") if op.results[0].type.size >= size]


@pytest.mark.parametrize("batch", [(), (8,), (3, 1, 4)])
@pytest.mark.parametrize("condition", CONDITIONS.values(), ids=CONDITIONS)
@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_only_the_write_is_masked(write, condition, batch):
    function = condition(write)
    for _ in batch:
        function = plax.vmap(function)
    sizes = "".join(f"{n}," for n in batch)
    specs = f"f32[{sizes}200,8]", f"i32[{sizes[:-1]}] -250 250", f"f32[{sizes}8]"
    changed, tape = tuned(function, *specs, compiles=batch == (8,))
    assert "masked_writes" in changed and not whole_selects(tape, 200 * 8)


def test_a_mask_that_differs_within_a_lane_stays():
    def function(x, i, y):
        return pnp.where(x[:, :1] > 0, x.at[i].add(y), x)

    changed, _ = tuned(function, "f32[200,8]", "i32[5] 0 200", "f32[5,8]")
    assert "masked_writes" not in changed


@pytest.mark.cpu
@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_loops_of_different_lengths_fill_their_buffers_in_place(write):
    def fill(x, steps):
        def step(i, x):
            return write(x, i, pnp.sin(x[i - 1] + i))

        return lax.fori_loop(0, steps, step, x)

    args = np.ones((3, 2000, 8), "f4"), np.int32([0, 7, 4])
    compiled = plax.jit(plax.vmap(fill), donate_argnums=0).lower(*args).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < args[0].nbytes / 4
    assert_same(compiled(*args), np.stack(list(map(fill, map(pnp.array, args[0]), args[1]))))
