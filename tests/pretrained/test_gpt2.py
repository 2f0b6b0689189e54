import json
import re
import shutil

import gpt2
import gpt2_generate
import numpy as np
import pytest
import scipy.special

import plax
from tests.support import assert_same, generator

PROMPTS = generator("prompts").integers(256, size=(2, 5), dtype="int32")
KEY = plax.random.key(0)


@pytest.fixture(scope="module")
def model(tiny_gpt2):
    return gpt2.load(str(tiny_gpt2))


def numpy_logits(weights, config, row):
    """One sequence, a head at a time, in float64."""
    w = {name: np.asarray(x).astype("f8") for name, x in weights.items()}

    def norm(name, x):
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
        return x * w[f"{name}.weight"] + w[f"{name}.bias"]

    def linear(name, x):
        return x @ w[f"{name}.weight"] + w[f"{name}.bias"]

    def head(q, k, v):
        scores = np.where(np.tri(len(row)), q @ k.T / np.sqrt(q.shape[1]), -np.inf)
        return scipy.special.softmax(scores, axis=1) @ v

    x = w["wte.weight"][row] + w["wpe.weight"][: len(row)]
    for h in (f"h.{i}" for i in range(config.n_layer)):
        qkv = np.hsplit(linear(f"{h}.attn.c_attn", norm(f"{h}.ln_1", x)), 3)
        heads = map(head, *(np.hsplit(part, config.n_head) for part in qkv))
        x = x + linear(f"{h}.attn.c_proj", np.hstack(list(heads)))
        y = linear(f"{h}.mlp.c_fc", norm(f"{h}.ln_2", x))
        y = y / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (y + 0.044715 * y**3)))
        x = x + linear(f"{h}.mlp.c_proj", y)
    return norm("ln_f", x) @ w["wte.weight"].T


def likeliest(model, row, steps):
    for _ in range(steps):
        row = [*row, numpy_logits(*model, row)[-1].argmax()]
    return row[-steps:]


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-5), ("bfloat16", 0.1)])
def test_logits(model, dtype, tolerance):
    weights, config = model
    want = np.array([numpy_logits(*model, row) for row in PROMPTS], "f4")
    assert_same(gpt2.logits(gpt2.cast(weights, dtype), config, PROMPTS), want, tolerance)


@pytest.mark.parametrize(
    ("steps", "temperature", "top_k"), [(27, 0.0, 50), (1, 0.0, 50), (6, 5.0, 1)]
)
def test_the_cache_gives_the_tokens_of_whole_passes(model, steps, temperature, top_k):
    got = gpt2_generate.generate(*model, PROMPTS, KEY, steps, temperature, top_k)
    assert got.tolist() == [likeliest(model, row, steps) for row in PROMPTS]


def test_a_row_ends_at_its_own_end_of_text(model):
    weights, config = model
    rows = [likeliest(model, row, 8) for row in PROMPTS]
    end = next(int(token) for token in rows[0] if token != rows[1][0])
    want = [np.where(np.cumsum(np.equal(row, end)), -1, row).tolist() for row in rows]
    got = gpt2_generate.generate(weights, config._replace(eos_token_id=end), PROMPTS, KEY, 8)
    assert got.tolist() == want


def test_tokens_are_drawn_with_the_chances_of_the_best(model):
    prompts = np.tile(PROMPTS[0], (4000, 1))
    drawn = np.asarray(gpt2_generate.generate(*model, prompts, KEY, 1, 0.5, 3))
    scores = numpy_logits(*model, PROMPTS[0])[-1]
    best = np.argsort(scores)[-3:]
    chances = scipy.special.softmax(scores[best] / 0.5)
    assert np.isin(drawn, best).all()
    assert (drawn == best).mean(0) == pytest.approx(chances, abs=0.03)


def test_the_command_continues_the_prompt_by_its_seed(tiny_gpt2, capsys):
    def text(seed):
        options = ["--tokens", "9", "--dtype", "bfloat16", "--seed", seed]
        gpt2_generate.main(["Café", "--model", str(tiny_gpt2), *options])
        return capsys.readouterr().out

    assert text("1").startswith("Café")
    assert text("1") == text("1") != text("2")


def with_config(**changes):
    def change(folder):
        path = folder / "config.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))

    return change


def with_file(name, content):
    return lambda folder: (folder / name).write_bytes(content)


MISTAKES = {
    "there is no folder": ("hi", shutil.rmtree),
    "has no tokenizer.json": ("hi", lambda folder: (folder / "tokenizer.json").unlink()),
    "config.json is not a JSON object": ("hi", with_file("config.json", b"{")),
    "tokenizer.json is not a tokenizer": ("hi", with_file("tokenizer.json", b"{}")),
    "model.safetensors": ("hi", with_file("model.safetensors", b"version https://")),
    "its model_type is 'bert'": ("hi", with_config(model_type="bert")),
    "its activation_function is 'relu'": ("hi", with_config(activation_function="relu")),
    "h.2.ln_1.weight must be (16,), and it has none": ("hi", with_config(n_layer=3)),
    "wte.weight must be (257, 8), and it has (257, 16)": ("hi", with_config(n_embd=8)),
    "the prompt has 29 tokens": ("x" * 29, with_config()),
    "the prompt has 0 tokens": ("", with_config()),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes(message, tiny_gpt2, tmp_path):
    prompt, spoil = MISTAKES[message]
    spoil(folder := shutil.copytree(tiny_gpt2, tmp_path / "model"))
    with pytest.raises(SystemExit, match=f"^error: .*{re.escape(message)}"):
        gpt2_generate.main([prompt, "--model", str(folder), "--tokens", "4"])
