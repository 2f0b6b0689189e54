"""optax, with `jax` renamed to `plax` in a copy, gives what the original does on JAX."""

import importlib
import pathlib
import re
import sys

import jax
import numpy as np
import pytest

import plax

optax = pytest.importorskip("optax")

NAMES = {"jax": "plax", "optax": "optax_on_plax"}
X = np.random.default_rng(0).normal(size=(6, 3)).astype("float32")


@pytest.fixture(scope="module")
def renamed(tmp_path_factory):
    source, folder = pathlib.Path(optax.__file__).parent, tmp_path_factory.mktemp("renamed")
    for path in source.rglob("*.py"):
        copy = folder / NAMES["optax"] / path.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        text = re.sub(r"\b(jax|optax)\b", lambda found: NAMES[found[0]], path.read_text("utf-8"))
        copy.write_text(text, "utf-8")
    sys.path.append(str(folder))
    yield importlib.import_module(NAMES["optax"])
    sys.path.remove(str(folder))


def assert_agree(program, renamed):
    got, want = plax.tree.leaves(program(plax, renamed)), jax.tree.leaves(program(jax, optax))
    assert len(got) == len(want) > 0
    for ours, theirs in zip(got, want, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5, strict=True)


def evaluated(text, library, **names):
    return eval(text, vars(library) | names)


OPTIMISERS = [
    *(f"{name}(0.01)" for name in "adabelief adafactor lamb lion radam sm3".split()),
    "noisy_sgd(0.01, key=0)",
    "chain(clip_by_global_norm(1.0), adamw(warmup_cosine_decay_schedule(0.0, 0.1, 1, 5)))",
    "chain(zero_nans(), adaptive_grad_clip(0.1), sgd(0.1, 0.9, nesterov=True), ema(0.5))",
    "inject_hyperparams(rmsprop)(exponential_decay(0.1, 2, 0.5), centered=True)",
    "partition({'a': adam(0.1, mu_dtype='float32'), 'b': set_to_zero()}, {'w': 'a', 'b': 'b'})",
    "apply_if_finite(MultiSteps(adagrad(0.1), 2), 3)",
    "chain(sgd(1.0), scale_by_backtracking_linesearch(5))",
    "lbfgs()",
    "contrib.muon(0.01)",
    "chain(contrib.schedule_free_adamw(0.1), contrib.reduce_on_plateau())",
]


@pytest.mark.parametrize("text", OPTIMISERS)
def test_training(text, renamed):
    def program(lib, library):
        optimiser = library.with_extra_args_support(evaluated(text, library))

        def loss(params):
            return library.l2_loss(lib.numpy.tanh(X @ params["w"] + params["b"]), X[:, :2]).mean()

        def step(carry, _):
            params, state = carry
            value, grad = lib.value_and_grad(loss)(params)
            extra = {"value": value, "grad": grad, "value_fn": loss}
            updates, state = optimiser.update(grad, state, params, **extra)
            return (library.apply_updates(params, updates), state), value

        params = {"w": lib.numpy.asarray(X[3:, 1:]), "b": lib.numpy.full(2, 0.5, "float32")}
        (params, _), values = lib.lax.scan(step, (params, optimiser.init(params)), length=4)
        return params, values

    assert_agree(program, renamed)


FUNCTIONS = [
    "softmax_cross_entropy_with_integer_labels(x, np.arange(6) % 3) + cosine_distance(x, x**2)",
    "sigmoid_focal_loss(x, x > 0) + huber_loss(x, 1 - x) + log_cosh(x)",
    "ctc_loss(x[None], np.zeros((1, 6)), np.array([[1, 2]]), np.zeros((1, 2)))",
    "projections.projection_simplex(x) + projections.projection_l1_ball(x)",
    "x[assignment.hungarian_algorithm(x)] * tree.norm({'a': x})",
]


@pytest.mark.parametrize("text", FUNCTIONS)
def test_values_and_gradients(text, renamed):
    def program(lib, library):
        total = lambda x: (evaluated(text, library, x=x, np=lib.numpy) ** 2).sum()  # noqa: E731
        return lib.jit(lib.value_and_grad(total))(X)

    assert_agree(program, renamed)
