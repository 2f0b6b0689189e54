"""The real weights, against `transformers` on PyTorch. It downloads 400 MB, so it runs on request:

PLAX_TEST_PRETRAINED=1 pytest tests/pretrained/test_references.py -s
"""

import importlib
import os
import re

import gpt2
import gpt2_fine_tune
import gpt2_generate
import numpy as np
import pytest
import resnet
import resnet_saliency
from inputs import model_file

import plax

pytestmark = [
    pytest.mark.skipif(not os.environ.get("PLAX_TEST_PRETRAINED"), reason="it downloads models"),
    pytest.mark.filterwarnings("default"),
]

TEXT = "The lighthouse keeper counted the ships that passed each night, and wrote their names in a"


@pytest.fixture(scope="module")
def torch():
    return importlib.import_module("torch")


@pytest.fixture(scope="module")
def transformers():
    return importlib.import_module("transformers")


@pytest.fixture(scope="module")
def language(transformers):
    weights, config = gpt2.load()
    tokens = np.array([gpt2.load_tokenizer(gpt2.DEFAULT, config).encode(TEXT).ids])
    return weights, config, tokens, transformers.GPT2LMHeadModel.from_pretrained(gpt2.DEFAULT)


def assert_within(limit, got, want, what):
    error = abs(np.asarray(got) - want.detach().numpy()).max()
    print(f"\n{what}: off by at most {error:.1e}")
    assert error < limit


@pytest.mark.parametrize("repeats", [1, 50])
def test_gpt2_logits(repeats, language, torch):
    weights, config, tokens, reference = language
    tokens = np.tile(tokens, repeats)
    with torch.no_grad():
        want = reference(torch.tensor(tokens)).logits
    assert_within(1e-3, gpt2.logits(weights, config, tokens), want, f"{tokens.size} tokens' logits")


def test_gpt2_generates_the_same_tokens(language, torch):
    weights, config, tokens, reference = language
    want = reference.generate(torch.tensor(tokens), max_new_tokens=30, do_sample=False)
    got = gpt2_generate.generate(weights, config, tokens, plax.random.key(0), 30)
    assert got.tolist() == want[:, tokens.size :].tolist()


def test_gpt2_loss_and_gradient(language, torch):
    weights, config, tokens, reference = language
    want = reference(torch.tensor(tokens), labels=torch.tensor(tokens)).loss
    want.backward()
    both = plax.jit(plax.value_and_grad(gpt2_fine_tune.loss), static_argnums=(1, 3))
    loss, gradient = both(weights, config, tokens, "float32")
    assert_within(1e-4, loss, want, "the loss")
    named = dict(reference.transformer.named_parameters())
    got = np.concatenate([np.ravel(gradient[name]) for name in named])
    assert_within(1e-3, got, torch.cat([x.grad.ravel() for x in named.values()]), "the gradient")


def test_transformers_reads_a_fine_tuned_model(tiny_gpt2, torch, transformers, tmp_path):
    (tmp_path / "text.txt").write_text(TEXT)
    options = ["--model", tiny_gpt2, "--out", tmp_path, "--length", 16, "--steps", 3, "--rate", 0.1]
    gpt2_fine_tune.main(list(map(str, [tmp_path / "text.txt", *options])))
    tokens = np.arange(20)[None]
    want = transformers.GPT2LMHeadModel.from_pretrained(tmp_path)(torch.tensor(tokens)).logits
    assert_within(1e-4, gpt2.logits(*gpt2.load(str(tmp_path)), tokens), want, "a tuned model")


# From timm's names to those of the same network in `transformers`.
RENAMES = [
    (r"^conv1", "resnet.embedder.embedder.convolution"),
    (r"^bn1", "resnet.embedder.embedder.normalization"),
    (r"^layer(\d)\.", lambda m: f"resnet.encoder.stages.{int(m[1]) - 1}.layers."),
    (r"\.conv(\d)", lambda m: f".layer.{int(m[1]) - 1}.convolution"),
    (r"\.bn(\d)", lambda m: f".layer.{int(m[1]) - 1}.normalization"),
    (r"downsample\.0", "shortcut.convolution"),
    (r"downsample\.1", "shortcut.normalization"),
    (r"^fc", "classifier.1"),
]


def test_resnet_logits_and_saliency(torch, transformers):
    from safetensors.torch import load_file
    from sklearn.datasets import load_sample_images

    tensors = load_file(model_file(resnet.DEFAULT, "model.safetensors"))
    for pattern, new in RENAMES:
        tensors = {re.sub(pattern, new, name): x for name, x in tensors.items()}
    config = transformers.ResNetConfig(
        layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], num_labels=1000
    )
    reference = transformers.ResNetForImageClassification(config).eval()
    reference.load_state_dict(tensors)

    weights, recipe = resnet.load()
    photos = [resnet_saliency.read_picture(x, 224, 0.95) for x in load_sample_images().filenames]
    images = ((np.array(photos) - recipe["mean"]) / recipe["std"]).transpose(0, 3, 1, 2)
    given = torch.tensor(images, dtype=torch.float32, requires_grad=True)
    want = reference(given).logits
    assert_within(1e-3, resnet.logits(weights, images), want, "the logits")

    want.max(1).values.sum().backward()
    got, want = resnet.saliency(weights, images, want.argmax(1).numpy()), given.grad.abs().amax(1)
    assert_within(1e-3, got / want.max().item(), want / want.max(), "the saliency, of its largest")
