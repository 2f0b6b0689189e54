"""`help()` explains every argument and the result, and the most used functions have an example."""

import doctest
import enum
import inspect
import re
import runpy
import textwrap
import typing

import pytest

from tests.support import ROOT

REFERENCE = runpy.run_path(str(ROOT / "tools/reference.py"))

# The functions that public JAX programs call most.
MOST_USED = {
    "plax": """
        jit grad vmap device_put value_and_grad make_mesh typeof named_call jvp devices shard_map
        set_mesh device_count vjp custom_jvp custom_vjp jacfwd jacrev eval_shape make_jaxpr remat
        linearize linear_transpose named_scope pure_callback ensure_compile_time_eval default_device
        local_devices block_until_ready reshard make_array_from_process_local_data P NamedSharding
        ShapeDtypeStruct""",
    "plax.numpy": """
        sum mean array sqrt zeros exp where dot zeros_like maximum arange log ones concatenate abs
        stack ones_like argmax minimum clip reshape tanh sin cos expand_dims broadcast_to max finfo
        split asarray square pad einsum allclose full tensordot take sign astype real matmul squeeze
        hstack eye take_along_axis repeat logical_not linspace full_like issubdtype iscomplexobj
        isnan isinf isfinite shape ndim power vdot any imag conj meshgrid logical_and logaddexp
        vectorize sort searchsorted diag cumsum vstack transpose round nan_to_num min tile""",
    "plax.numpy.linalg": "norm svd matrix_norm cholesky",
    "plax.random": """
        split normal key PRNGKey uniform fold_in bernoulli permutation randint categorical
        choice""",
    "plax.lax": """
        scan cond fori_loop while_loop rsqrt top_k stop_gradient switch select max reduce_window
        padtype_to_pads dynamic_slice_in_dim dynamic_update_slice_in_dim with_sharding_constraint
        pmean psum_scatter psum""",
    "plax.tree_util": """
        tree_map tree_unflatten tree_flatten tree_structure register_pytree_node_class tree_leaves
        tree_all register_static""",
    "plax.tree": "map flatten unflatten leaves structure",
    "plax.sharding": "Mesh auto_axes",
    "plax.nn": "relu softmax log_softmax one_hot softplus silu sigmoid gelu logsumexp",
    "plax.nn.initializers": "zeros ones constant he_normal",
    "plax.scipy.stats.norm": "logpdf",
    "plax.scipy.special": "logsumexp",
    "plax.config": "update",
    "plax.debug": "visualize_array_sharding print",
}


def is_function(entry):
    """Functions, methods, and the classes whose constructors users call."""
    value = getattr(entry.value, "__func__", entry.value)
    if isinstance(value, type):
        is_record = issubclass(value, tuple | enum.Enum | Exception) or hasattr(value, "dtype")
        if (
            is_record
            or typing.Protocol in value.__bases__
            or entry.name in REFERENCE["MADE_BY_PLAX"]
        ):
            return False
    return callable(value) and REFERENCE["is_ours"](value)


ENTRIES = {f"{x.module}.{x.name}": x for x in REFERENCE["entries"]()}
FUNCTIONS = {name: x for name, x in ENTRIES.items() if is_function(x)}


def section(doc, heading):
    found = re.search(rf"^{heading}:\n((?:    .*\n|\n)+)", doc + "\n", re.MULTILINE)
    return textwrap.dedent(found[1]).strip() if found else ""


def faults(entry):
    function = getattr(entry.value, "__func__", entry.value)
    doc = inspect.getdoc(function) or ""
    if not doc:
        yield "has no docstring"
    signature = inspect.signature(function)
    parameters = list(signature.parameters)
    if "." in entry.name and not isinstance(entry.value, staticmethod):
        del parameters[:1]
    # A line such as "x1, x2: The operands." explains several.
    heads = re.findall(r"^(?! )([*\w, ]+): \S", section(doc, "Args"), re.MULTILINE)
    explained = [name.strip(" *") for head in heads for name in head.split(",")]
    if missing := [name for name in parameters if name not in explained]:
        yield f"does not explain {', '.join(missing)}"
    takes_any = any(
        x.kind in (x.VAR_KEYWORD, x.VAR_POSITIONAL) for x in signature.parameters.values()
    )
    if not takes_any and (extra := [x for x in explained if x not in signature.parameters]):
        yield f"has no parameter {', '.join(extra)}"
    has_result = signature.return_annotation not in (None, "None") and not isinstance(
        function, type
    )
    is_plain_method = "." in entry.name and not parameters  # its summary says what it gives
    if has_result and not is_plain_method and not section(doc, "Returns"):
        yield "does not say what it returns"


@pytest.mark.parametrize("module", sorted({x.module for x in FUNCTIONS.values()}))
def test_every_argument_and_result_is_explained(module):
    own = [x for x in FUNCTIONS.values() if x.module == module]
    assert [f"{x.name} {fault}" for x in own for fault in faults(x)] == []


@pytest.mark.parametrize("module", MOST_USED)
def test_the_most_used_have_an_example(module):
    docs = {name: ENTRIES[f"{module}.{name}"].value.__doc__ for name in MOST_USED[module].split()}
    assert [name for name, doc in docs.items() if ">>> " not in (doc or "")] == []


@pytest.mark.cpu
@pytest.mark.parametrize("module", sorted({x.module for x in FUNCTIONS.values()}))
def test_the_examples_work_as_help_shows_them(module):
    """Each with no names but those that it imports, and whatever kind of object it belongs to."""
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    docs = {x.value.__doc__: name for name, x in FUNCTIONS.items() if x.module == module}
    for doc, name in docs.items():
        runner.run(doctest.DocTestParser().get_doctest(doc or "", {}, name, None, None))
    assert runner.failures == 0
