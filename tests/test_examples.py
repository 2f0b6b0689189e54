import re
import runpy

import jax
import pytest

import plax
from tests.support import ROOT, SHARED, assert_same, python

WORKLOADS = runpy.run_path(str(ROOT / "benchmarks/workloads.py"))["WORKLOADS"]


def test_digits_are_learnt_without_jax():
    done = python("""
        import runpy, sys
        runpy.run_path("examples/digits.py", run_name="__main__")
        assert "jax" not in sys.modules
    """)
    assert done.returncode == 0, done.stderr
    assert float(re.search(r"held-out accuracy: ([\d.]+)%", done.stdout)[1]) > 95


@pytest.mark.parametrize("name", WORKLOADS)
def test_workloads_give_jaxs_losses(name):
    def losses(px):
        step, state, batch = WORKLOADS[name](px, px.numpy, px.lax)
        step = px.jit(step, donate_argnums=0)
        for _ in range(3):
            state, loss = step(state, batch)
            yield loss

    # Adam divides by the size of a gradient, which magnifies its rounding errors.
    assert_same(list(losses(plax)), list(losses(jax)), 2e-4)


# The other reported cases need functions that plax does not have yet.
REPORTED = """
pow_zero_base_integer_exponents max_min_ties_grad max_many_ties_half softplus_derivatives_at_zero
expm1_tail_grad divide_denominator_grad_range masked_softmax_grad logsumexp_fully_masked_row_grad
scatter_max_clip_grad scatter_mul_duplicates_grad scatter_set_duplicates_grad narrow_index_mixed
nested_dynamic_slice_clamp vmap_nested_gather vmap_clamped_read_grad custom_jvp_rule_more_batched
perturbation_confusion scan_weak_carry_chain static_scalar_type_in_cache_key
static_tuple_type_in_cache_key device_put_copies_numpy_input numpy_constant_mutated_while_tracing
compare_uint32_with_int32 floor_divide_remainder_signs advanced_index_axis_order
"""


@pytest.mark.skipif(not SHARED.is_dir(), reason="the reported cases are not in this checkout")
@pytest.mark.parametrize("name", REPORTED.split())
def test_reported_cases(name):
    runpy.run_path(str(SHARED / "reported/cases.py"))[f"case_{name}"](plax, plax.numpy, plax.lax)
